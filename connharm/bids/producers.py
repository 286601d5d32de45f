"""How each producer names things: what a file holds, as its name tells."""

import re
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import NamedTuple

from connharm.bids.entities import DWI, FUNC
from connharm.bids.measures import UNNAMED_FUNCTIONAL_MEASURE, Producer, measure_in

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

_RELMAT = r"_relmat(\.dense)?\.(tsv|csv|h5|npy)$"
_PROBTRACKX = "fdt_network_matrix"
_DSI_EXTENSIONS = {
    *("gz", "tt", "trk", "tck", "fib", "fz", "src", "sz", "nii", "mat", "txt"),
    *("gqi", "qsdr", "dti"),
}
_MICAPIPE_MEASURES = {"edgeLengths": "meanlength", "weighted_connectome": "weighted"}
_M2G_FOLDERS = ("connectomes_d", "connectomes", "roi-connectomes")


class FileKind(NamedTuple):
    """A file's format, and the atlas and measure if its name gives them."""

    format: str
    atlas: str | None = None
    measure: str | None = None
    producer: Producer | None = None
    datatype: str = DWI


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

    @property
    def measure(self) -> str | None:
        """A ``desc`` mostly tells versions apart, but some name the measure there."""
        loose = (measure_in(self.entities.get(key, "")) for key in ("desc", "param"))
        return self.entities.get("meas") or next(filter(None, loose), None)

    @property
    def namer(self) -> Producer | None:
        """Only ``meas`` and ``stat`` vouch that a name is a measure's."""
        return None if self.entities.keys() & {"meas", "stat"} else Producer.USER


def recognise(name: FileName) -> FileKind | None:
    """What the file holds, or None if it is not named as a connectome."""
    is_functional = FUNC in name.folders or "task" in name.entities or "stat" in name.entities
    if is_functional and DWI not in name.folders:
        return _functional(name)
    for pattern, rule in _RULES:
        if match := pattern.search(name.text):
            return rule(name, match)
    return _connectoflow(name)


def could_be_matrix(name: str) -> bool:
    """A quick test, which most files in a dataset fail."""
    return name.rpartition(".")[2].lower() in FORMAT_OF_EXTENSION or name.endswith(
        (_PROBTRACKX, f"{_PROBTRACKX}_lengths")
    )


def _functional(name: FileName) -> FileKind | None:
    """Only the suffix tells XCP-D's matrices from its other tables, which have a ``stat`` too."""
    if not (match := re.search(_RELMAT, name.text)):
        return None
    kind = _relmat(name, match)
    return kind._replace(measure=kind.measure or UNNAMED_FUNCTIONAL_MEASURE, datatype=FUNC)


def _relmat(name: FileName, match: re.Match[str]) -> FileKind:
    measure = name.entities.get("meas") or name.entities.get("stat") or name.measure
    format = "dense" if name.format == "text" else name.format
    return FileKind(format, name.atlas(), measure, name.namer)


def _connectome_mapper(name: FileName, match: re.Match[str]) -> FileKind:
    format = "edge-table" if name.format == "text" else name.format
    return FileKind(format, name.atlas("label", "res"), None, Producer.CONNECTOME_MAPPER)


def _micapipe(name: FileName, match: re.Match[str]) -> FileKind | None:
    if "atlas" not in name.entities:  # The others are vertex-wise.
        return None
    return FileKind(name.format, name.atlas(), _MICAPIPE_MEASURES.get(match[1]), Producer.MICAPIPE)


def _dsi_studio(name: FileName, match: re.Match[str]) -> FileKind:
    """The words after the tract file's name are the atlas and, in most versions, the metric."""
    format = "mat" if name.format == "mat" else "connectogram"
    _, *words = filter(None, match["stem"].split("."))
    if len(words) > 2 and words[-1] in ("pass", "end"):
        atlas = words[-4] if len(words) > 3 and words[-3] in ("macro", "micro") else words[-3]
        return FileKind(format, atlas, "_".join(words[-2:]), Producer.DSI_STUDIO)
    if len(words) < 2 or words[-2] in _DSI_EXTENSIONS:
        return FileKind(format, words[-1], None, Producer.DSI_STUDIO)
    # After a name with dots of its own, the last word may be the atlas, and so no property.
    is_sure = len(words) > 2 and words[-3] in _DSI_EXTENSIONS
    return FileKind(format, words[-2], words[-1], Producer.DSI_STUDIO if is_sure else None)


def _probtrackx(name: FileName, match: re.Match[str]) -> FileKind:
    if match["lengths"]:
        return FileKind("directed-means", name.atlas(), "meanlength")
    return FileKind("dense", name.atlas())


def _qsirecon(name: FileName, match: re.Match[str]) -> FileKind:
    return FileKind("mat", name.atlas(), name.measure, name.namer)


def _connectome(name: FileName, match: re.Match[str]) -> FileKind | None:
    if len(name.folders) > 1 and name.folders[-2] in _M2G_FOLDERS and name.folders[-1] in name.text:
        return FileKind("edges", re.split("[_-](?:space|res)-", name.folders[-1])[0])
    if match["suffix"] == "adj":  # Only ndmg's folders vouch for this one.
        return None
    measure = "meanlength" if match["suffix"] == "meanlength" else name.measure
    loose = [part for part in name.text[: match.start()].split("_")[1:] if "-" not in part]
    measure = measure or measure_in("_".join(loose))
    desc = name.entities.get("desc", "")  # MRtrix3_connectome names the atlas there.
    atlas = name.atlas() or (None if measure in (desc, measure_in(desc) or "") else desc or None)
    return FileKind(name.format, atlas, measure, name.namer)


def _connectoflow(name: FileName) -> FileKind | None:
    if name.folders[-1:] == ("Compute_Connectivity",) and name.text.endswith(".npy"):
        return FileKind("npy", name.atlas(), PurePath(name.text).stem, Producer.CONNECTOFLOW)
    return None


_RULES: list[tuple[re.Pattern[str], Callable[[FileName, re.Match[str]], FileKind | None]]] = [
    (re.compile(pattern), rule)
    for pattern, rule in [
        (_RELMAT, _relmat),
        (r"_conndata-network_connectivity\.(tsv|mat|graphml|gpickle)$", _connectome_mapper),
        (r"_full-(connectome|edgeLengths|weighted_connectome)\.(shape\.gii|txt)$", _micapipe),
        (r"_(connectivity|[a-z0-9]*connectome|[a-z0-9]+network)\.mat$", _qsirecon),
        (
            r"_(?P<suffix>connectome|connectivity|meanlength|adj)\.(csv|tsv|txt|np[yz]|h5|graphml)$",
            _connectome,
        ),
        (r"^(?P<stem>[^.]+\..*[^.])\.(connectivity\.mat|connectogram\.txt)$", _dsi_studio),
        (rf"{_PROBTRACKX}(?P<lengths>_lengths)?$", _probtrackx),
    ]
]
