"""How each producer names things: what a file holds, and what kind of measure that is."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import PurePath
from typing import NamedTuple

from connharm.bids.entities import comparable

FORMAT_OF_EXTENSION = {
    **dict.fromkeys(["csv", "tsv", "txt", "ssv", "dat"], "text"),
    **dict.fromkeys(["h5", "hdf5"], "hdf5"),
    **dict.fromkeys(["gpickle", "pkl", "pickle"], "pickle"),
    "edgelist": "edges",
    "mat": "mat",
    "npy": "npy",
    "npz": "npz",
    "gii": "gifti",
    "graphml": "graphml",
}
UNNAMED_MEASURE = "weight"

_PROBTRACKX = "fdt_network_matrix"
_M2G_FOLDERS = ("connectomes_d", "connectomes", "roi-connectomes")

# Words in the names of measures, in their `comparable` form.
_LENGTH = re.compile(r"(?<!inv)(?<!inverse)length|(?<!inv)len$")
_STATISTIC = re.compile(r"mean|median|std|average|avg")
_AMOUNT = re.compile(r"count|numberof|density|proportion|normalized")
_SCALAR = re.compile(
    r"(radius\d|sift2?|dti|dki|noddi|mapmri|shore)*"
    r"(g?fa|[mar]d|adc|[mar]k|n?qa|iso|n?rdi\w*|icvf|isovf|odi?|ndi|fw|afd\w*|nufo|rt[oap]p|msd"
    r"|mtr|mtsat|ihmt\w*|[rt][12]|mwf|gratio|sim|span\w*|curl|elongation|irregularity\w*"
    r"|\w*(diameter|area|radiusof)\w*|vol|\w*volumemm3)"
    r"(pass|end)?"
)
_PLAIN_COUNT = re.compile(r"(radius\d)?count(pass|end)?|numberof\w+|sc|weight")


class FileKind(NamedTuple):
    """A file's format, and the atlas and measure if its name gives them."""

    format: str
    atlas: str | None = None
    measure: str | None = None


class FileName(NamedTuple):
    """A file's name, the folders between its person's and it, and the entities of both."""

    text: str
    folders: tuple[str, ...]
    entities: Mapping[str, str]

    @property
    def format(self) -> str:
        return FORMAT_OF_EXTENSION[self.text.rpartition(".")[2].lower()]

    def atlas(self, *variants: str) -> str | None:
        """The atlas with the entities that tell its variants apart."""
        parts = [self.entities.get(key, "") for key in ("atlas", "seg", "scale", *variants)]
        return "".join(parts) or None


def recognise(name: FileName) -> FileKind | None:
    """What the file holds, or None if it is not named as a structural connectome."""
    if "dwi" not in name.folders and ("task" in name.entities or "stat" in name.entities):
        return None
    for pattern, rule in _RULES:
        if match := pattern.search(name.text):
            return rule(name, match)
    return _connectoflow(name)


def could_be_matrix(name: str) -> bool:
    """A quick test, which most files in a dataset fail."""
    return name.rpartition(".")[2].lower() in FORMAT_OF_EXTENSION or name.endswith(
        (_PROBTRACKX, f"{_PROBTRACKX}_lengths")
    )


def _relmat(name: FileName, match: re.Match[str]) -> FileKind:
    measure = name.entities.get("meas") or name.entities.get("stat")
    return FileKind("dense" if name.format == "text" else name.format, name.atlas(), measure)


def _connectome_mapper(name: FileName, match: re.Match[str]) -> FileKind:
    format = "edge-table" if name.format == "text" else name.format
    return FileKind(format, name.atlas("label", "res"))


def _micapipe(name: FileName, match: re.Match[str]) -> FileKind | None:
    if "atlas" not in name.entities:  # The others are vertex-wise.
        return None
    return FileKind(name.format, name.atlas(), "meanlength" if match["lengths"] else None)


def _dsi_studio(name: FileName, match: re.Match[str]) -> FileKind:
    measure = f"{match['value']}_{match['ends']}" if match["value"] else None
    return FileKind("mat" if name.format == "mat" else "connectogram", match["atlas"], measure)


def _probtrackx(name: FileName, match: re.Match[str]) -> FileKind:
    if match["lengths"]:
        return FileKind("directed-means", name.atlas(), "meanlength")
    return FileKind("dense", name.atlas())


def _qsirecon(name: FileName, match: re.Match[str]) -> FileKind:
    return FileKind("mat", name.atlas(), name.entities.get("meas"))


def _connectome(name: FileName, match: re.Match[str]) -> FileKind | None:
    if len(name.folders) > 1 and name.folders[-2] in _M2G_FOLDERS and name.folders[-1] in name.text:
        return FileKind("edges", re.split("[_-](?:space|res)-", name.folders[-1])[0])
    if match["suffix"] == "adj":  # Only ndmg's folders vouch for this one.
        return None
    measure = "meanlength" if match["suffix"] == "meanlength" else name.entities.get("meas")
    # MRtrix3_connectome names the atlas in desc.
    return FileKind(name.format, name.atlas() or name.entities.get("desc"), measure)


def _connectoflow(name: FileName) -> FileKind | None:
    if name.folders[-1:] == ("Compute_Connectivity",) and name.text.endswith(".npy"):
        return FileKind("npy", name.atlas(), PurePath(name.text).stem)
    return None


_RULES: list[tuple[re.Pattern[str], Callable[[FileName, re.Match[str]], FileKind | None]]] = [
    (re.compile(pattern), rule)
    for pattern, rule in [
        (r"_relmat(\.dense)?\.(tsv|csv|h5|npy)$", _relmat),
        (r"_conndata-network_connectivity\.(tsv|mat|graphml|gpickle)$", _connectome_mapper),
        (r"_(connectivity|[a-z0-9]*connectome|[a-z0-9]+network)\.mat$", _qsirecon),
        (
            r"_(?P<suffix>connectome|connectivity|meanlength|adj)\.(csv|tsv|txt|np[yz]|h5|graphml)$",
            _connectome,
        ),
        (r"_full-(connectome|(?P<lengths>edgeLengths))\.(shape\.gii|txt)$", _micapipe),
        (
            r"\.(?P<atlas>[^.]+)(\.(?P<value>[^.]+)\.+(?P<ends>pass|end))?"
            r"\.(connectivity\.mat|connectogram\.txt)$",
            _dsi_studio,
        ),
        (rf"{_PROBTRACKX}(?P<lengths>_lengths)?$", _probtrackx),
    ]
]


@cache
def is_length(measure: str) -> bool:
    """Whether the measure is the mean, median or spread of the streamlines' lengths."""
    name = comparable(measure)
    return bool(_LENGTH.search(name)) and not _AMOUNT.search(name)


@cache
def is_property(measure: str) -> bool:
    """Whether the measure describes an edge's streamlines, as length and FA do."""
    name = comparable(measure)
    if _AMOUNT.search(name):
        return False
    return is_length(measure) or bool(_STATISTIC.search(name) or _SCALAR.fullmatch(name))


def counts_for(measure: str, offered: Iterable[str]) -> list[str]:
    """The measures that can give a property its thresholds and mask, best first."""
    amounts = [name for name in offered if not is_property(name)]
    return sorted(
        amounts, key=lambda name: (_other_ends(name, measure), not _is_count(name), len(name), name)
    )


def lengths_for(measure: str, offered: Iterable[str]) -> list[str]:
    """The measures that are mean lengths of the same streamlines, best first."""
    means = [n for n in offered if is_length(n) and not re.search("std|median", comparable(n))]
    return sorted(means, key=lambda name: (_other_ends(name, measure), len(name), name))


def _is_count(measure: str) -> bool:
    return bool(_PLAIN_COUNT.fullmatch(comparable(measure)))


def _other_ends(first: str, second: str) -> bool:
    """DSI Studio assigns streamlines to the regions that they pass, or to those they end in."""
    return comparable(first).endswith("pass") != comparable(second).endswith("pass")
