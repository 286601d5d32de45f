"""The files that a scan's weights are normalised by: SIFT2's mu and the grey-white interface."""

import glob
import math
import re
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from connharm.bids.datasets import absolute, enclosing_datasets
from connharm.bids.entities import entities_in, legal_label
from connharm.bids.scans import Scan
from connharm.errors import DataError, MissingInputError, UsageError, itemized
from connharm.formats.access import check_expanded, opening
from connharm.formats.delimited import parse_numbers, read_lines

_MU = re.compile(r"(^|[_.-])mu\.txt$")
# Folders above the person's may have names that look like entities.
_ABOVE_PERSON = re.compile(r"^.*/(?=sub-[^/]*/)")
_INTERFACE = re.compile(r"gmwmi.*\.nii(\.gz)?$", re.IGNORECASE)
_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}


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
            f"`normalize='mu'` needs a *_mu.txt for {scan.name}, and none lies in its folder in "
            f"{scan.dataset.root}. Save it with tcksift2 -out_mu, or put the coefficients' "
            "inverses in a column and give `normalize` its name."
        )
    return _only(scan, found, "SIFT2 coefficients", "Keep the one of this tractogram.")


def read_mu(path: Path) -> float:
    """The file's one number, which turns sums of streamline weights into cross-sections."""
    with opening(path):
        lines = read_lines(path)
    words = [word for line in lines for word in line.partition("#")[0].split()]
    numbers, _ = parse_numbers(words[:1])
    if len(words) != 1 or not 0 < numbers.get(words[0], 0) < float("inf"):
        raise DataError(
            f"{path} should hold one positive number, SIFT2's coefficient, but has "
            f"{' '.join(words)[:40]!r}. Make it again with tcksift2 -out_mu."
        )
    return numbers[words[0]]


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
        "Name the images with `gmwmi_pattern`, as in "
        "'derivatives/act/sub-{subject}/anat/*_gmwmi.nii.gz'."
    )
    if not found:
        raise MissingInputError(f"{scan.name} has no interface image {sought}. {remedy}")
    return _only(scan, found, "interface images", remedy)


def interface_volume(path: Path) -> float:
    """The volume of an image's positive voxels, in cubic millimetres."""
    import nibabel

    with opening(path):
        image = nibabel.load(path)
        assert isinstance(image, nibabel.spatialimages.SpatialImage)
        if len(image.shape) < 3 or math.prod(image.shape[3:]) != 1:
            raise DataError(
                f"{path} has the shape {image.shape}, and an interface image has three "
                "dimensions. Name the output of 5tt2gmwmi with `gmwmi_pattern`."
            )
        check_expanded(path, math.prod(image.shape) * image.get_data_dtype().itemsize)
        voxels = np.count_nonzero(np.asanyarray(image.dataobj) > 0)
        is_nifti = isinstance(image.header, nibabel.Nifti1Header)
        unit = image.header.get_xyzt_units()[0] if is_nifti else "mm"  # type: ignore[attr-defined]
        sides = np.abs(image.header.get_zooms()[:3], dtype=float) * _MILLIMETRES.get(unit, 1)
    volume = float(voxels * sides.prod())
    if not 0 < volume < np.inf:
        raise DataError(f"{path} marks no interface: its volume is {volume:g}. Make it again.")
    return volume


def _filled(pattern: str, scan: Scan) -> str:
    if unknown := set(re.findall(r"{[^{}]*}", pattern)) - {"{subject}", "{session}"}:
        raise UsageError(
            f"`gmwmi_pattern` has {min(unknown)!r}. It knows only {{subject}} and {{session}}."
        )
    if "{subject}" not in pattern:
        raise UsageError(
            "`gmwmi_pattern` lacks {subject}, so it cannot tell people's images apart. "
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
