"""Finding the files beside a scan: its node table, SIFT2's mu and its interface image."""

import glob
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import pandas as pd

from connharm.bids.datasets import absolute, enclosing_datasets, entries
from connharm.bids.discovery import Series
from connharm.bids.labels import comparable, entities_in, legal_label
from connharm.bids.producers import Name
from connharm.bids.scans import Scan
from connharm.errors import DataError, MissingInputError, UsageError, itemized
from connharm.formats.nodes import read_nodes

_SELF_LABELLED = ("mat", "graphml", "connectogram")
_AT_THE_TOP = (
    *("atlas-{}_dseg.tsv", "seg-{}_dseg.tsv", "desc-{}_dseg.tsv"),
    *("desc-{}_lookup.txt", "desc-{}_lookup.csv", "desc-{}_lookup.tsv"),
)
_ATLAS_FOLDERS = ("atlases", "sourcedata/atlases")


def find_nodes(series: list[Series]) -> pd.DataFrame | None:
    """The dseg.tsv or lookup table of the datasets that have one, if they agree."""
    tables: dict[tuple[str, ...], tuple[Path, pd.DataFrame]] = {}
    relied_on = False
    for item in {(item.dataset, item.atlas): item for item in series}.values():
        if path := next(_candidates(item), None):
            nodes = read_nodes(path)
            tables.setdefault(tuple(nodes["label"]), (path, nodes))
            relied_on = relied_on or item.files[0].kind.format not in _SELF_LABELLED
    if len(tables) > 1 and relied_on:
        raise DataError(
            itemized(
                "The datasets' node tables differ, so their matrices may not line up:",
                [f"{path} ({len(nodes)} nodes)" for path, nodes in tables.values()],
                "If they list the same regions in the same order, make the labels equal.",
            )
        )
    return next(iter(tables.values()))[1] if len(tables) == 1 else None


def _candidates(series: Series) -> Iterator[Path]:
    """A dataset's top level is not listed, since it holds every person."""
    root = series.dataset.root
    for folder in (root, *enclosing_datasets(root)):
        named = (folder / pattern.format(series.atlas) for pattern in _AT_THE_TOP)
        yield from (path for path in named if path.is_file() or path.is_symlink())
        for name in _ATLAS_FOLDERS:
            yield from _of_atlas(series.atlas, (folder / name).glob("*/*_dseg.tsv"))
    beside = Path(series.files[0].path).parent
    if beside != root and beside.is_dir():
        paths = (Path(entry.path) for entry in entries(beside) if entry.name.endswith("_dseg.tsv"))
        yield from _of_atlas(series.atlas, paths)


def _of_atlas(atlas: str, paths: Iterator[Path]) -> Iterator[Path]:
    for path in sorted(paths):
        named = Name(path.name, (), entities_in(path.name)).atlas()
        if named and comparable(named) == comparable(atlas):
            yield path


_MU = re.compile(r"(^|[_.-])mu\.txt$")
# Folders above the person's may have names that look like entities.
_ABOVE_PERSON = re.compile(r"^.*/(?=sub-[^/]*/)")
_INTERFACE = re.compile(r"gmwmi.*\.nii(\.gz)?$", re.IGNORECASE)


def find_mu(scan: Scan) -> Path:
    """The ``*_mu.txt`` with SIFT2's coefficient, beside the matrix or in the scan's folder."""
    found = _search(scan, _MU, scan.dataset.root)
    if not found:
        # Outside a BIDS layout, a folder may be shared, so the path must name the person.
        own = re.compile(rf"(?<![a-zA-Z0-9]){re.escape(scan.source_participant)}(?![a-zA-Z0-9])")
        beside = scan.weights.path.parent.glob("*mu.txt")
        named = {path: str(path.relative_to(scan.dataset.root)) for path in beside}
        found = _fitting(scan, [p for p in named if _MU.search(p.name) and own.search(named[p])])
    if not found:
        raise MissingInputError(
            f"--normalize mu needs a *_mu.txt for {scan.name}, and none lies in its folder in "
            f"{scan.dataset.root}. Save it with tcksift2 -out_mu, or put the coefficients' "
            "inverses in a column and give --normalize its name."
        )
    return _only(scan, found, "SIFT2 coefficients", "Keep the one of this tractogram.")


def find_interface_image(scan: Scan, bids_dir: Path, pattern: str | None) -> Path:
    """The scan's image of the grey-white interface.

    Parameters
    ----------
    pattern
        A glob, absolute or relative to `bids_dir`, in which ``{subject}`` and ``{session}`` stand
        for the labels. By default, a ``*gmwmi*.nii[.gz]`` is sought in the scan's folders.
    """
    bids_dir = absolute(bids_dir)
    if pattern:
        filled = _filled(pattern, scan)
        matches = glob.glob(filled, root_dir=bids_dir, recursive=True)  # noqa: PTH207
        # A pattern that spells out, say, one session's image means it for all sessions.
        fixed = [key for key, label in entities_in(pattern).items() if label.isalnum()]
        found = _fitting(scan, [bids_dir / match for match in matches], fixed)
        sought = repr(filled)
    else:
        roots = (scan.dataset.root, *enclosing_datasets(scan.dataset.root), bids_dir)
        found = next(filter(None, (_search(scan, _INTERFACE, root) for root in roots)), [])
        sought = "*gmwmi*.nii[.gz] in its folders"
    remedy = (
        "Name the images with --gmwmi-pattern, as in "
        "'derivatives/act/sub-{subject}/anat/*_gmwmi.nii.gz'."
    )
    if not found:
        raise MissingInputError(f"{scan.name} has no interface image {sought}. {remedy}")
    return _only(scan, found, "interface images", remedy)


def _filled(pattern: str, scan: Scan) -> str:
    if unknown := set(re.findall(r"{[^{}]*}", pattern)) - {"{subject}", "{session}"}:
        raise UsageError(
            f"--gmwmi-pattern has {min(unknown)!r}. It knows only {{subject}} and {{session}}."
        )
    if "{subject}" not in pattern:
        raise UsageError(
            "--gmwmi-pattern lacks {subject}, so it cannot tell people's images apart. "
            "Put {subject} where the label stands."
        )
    filled = pattern.replace("{subject}", glob.escape(scan.source_participant))
    return filled.replace("{session}", glob.escape(scan.session or ""))


def _search(scan: Scan, pattern: re.Pattern[str], root: Path) -> list[Path]:
    paths = (root / f"sub-{scan.source_participant}").rglob("[!.]*")
    return _fitting(scan, [path for path in paths if pattern.search(path.name)])


def _fitting(scan: Scan, paths: Iterable[Path], ignored: Collection[str] = ()) -> list[Path]:
    """The files whose entities agree with the scan's, keeping those that have most of them."""
    person = entities_in(f"sub-{scan.source_participant}")["sub"]
    own = {"sub": legal_label(person), "ses": scan.session, **dict(scan.entities)}
    ranked: dict[int, list[Path]] = {}
    for path in paths:
        named = entities_in(_ABOVE_PERSON.sub("", path.as_posix()))
        shared = [key for key in own if key in named and own[key] and key not in ignored]
        if all(legal_label(named[key]) == own[key] for key in shared):
            ranked.setdefault(len(shared), []).append(path)
    return sorted(ranked[max(ranked)]) if ranked else []


def _only(scan: Scan, paths: list[Path], what: str, remedy: str) -> Path:
    if len(paths) > 1:
        raise UsageError(
            itemized(f"{scan.name} has several {what}:", list(map(str, paths)), remedy)
        )
    return paths[0]
