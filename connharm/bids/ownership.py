"""Which files of the output folder are connharm's own, and so may be replaced or removed.

A run enters each name in a ledger before it writes the file, so that even a killed run leaves
nothing unrecorded. Every scan, and the group of every atlas, has a ledger of its own, so jobs
never wait for each other and their folders can be merged. Files that state for themselves that
connharm wrote them under that name count too: connharm 0.1.0 kept no ledgers, and a folder may be
passed on without its logs.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from connharm.bids.derivatives import (
    DEVIATION,
    THRESHOLDED,
    GroupStore,
    MatrixStore,
    Stored,
    page_path,
    read_own,
    read_own_json,
    stored_in,
)
from connharm.catalogue import METHODS, desc_label
from connharm.errors import OutputError, itemized
from connharm.runtime.files import write_whole

LEDGERS = Path("logs", "written")

_PAGE_SIGNATURE = b'<meta name="generator" content="connharm '
_FIGURE_IN_REPORT = re.compile(rb'<figure id="figure-(\w+)"')
_FILE_IN_REPORT = re.compile(rb'<code data-file="(\w+\.\w+)"')
# What 0.1.0 could draw. Only its report says which of them it did.
_FIRST_FIGURES = re.compile(
    r"_desc-(age(cat|edges|s)|brainage(predictions)?|clinical\d|contrast(age)?|covariance"
    r"|distribution(edges|levels|s)|(edge|graph|node)effects|heldoutgraph|ma|matched|projection"
    r"|scans|site(detection|means)|summary|vae(agreement)?)_figure\.svg$"
)


class Ledger:
    """The names of connharm's files that belong together.

    Parameters
    ----------
    signed
        Files that are known to be connharm's, whether or not they are listed.
    """

    def __init__(self, root: Path, name: str, signed: Iterable[Path] = ()) -> None:
        self._prefix = os.path.join(root, "")  # noqa: PTH118
        self._path = root / LEDGERS / f"{name}.txt"
        self._saved = self._read()
        self._names = self._saved | set(map(self._name, signed))

    def __contains__(self, path: Path) -> bool:
        return self._name(path) in self._names

    @property
    def is_new(self) -> bool:
        return not self._saved

    def adopt(self, paths: Iterable[Path]) -> None:
        self._names.update(self._name(path) for path in paths if os.path.lexists(path))

    def foreign(self, paths: Iterable[Path]) -> list[Path]:
        """Those of the names under which somebody else has put a file."""
        taken = [path for path in paths if path not in self and os.path.lexists(path)]
        if taken:  # A job beside this one may have written them just now.
            self._names |= self._read()
        return [path for path in taken if path not in self]

    def claim(self, paths: Collection[Path]) -> None:
        """Enter the names of files that are about to be written."""
        refuse_foreign(self.foreign(paths))
        self._names.update(map(self._name, paths))
        self.save()

    def remove(self, paths: Iterable[Path]) -> None:
        """Remove those files that are ours, in order."""
        for path in paths:
            if path in self:
                path.unlink(missing_ok=True)
        self.forget_absent()

    def forget_absent(self) -> None:
        """Give up the names that have no file, so that a user may take them."""
        self._names = {name for name in self._names if os.path.lexists(self._prefix + name)}

    def save(self) -> None:
        if self._names == self._saved:
            return
        if self._names:
            write_whole(self._path, "".join(f"{name}\n" for name in sorted(self._names)))
        else:
            self._path.unlink(missing_ok=True)
        self._saved = set(self._names)

    def _read(self) -> set[str]:
        return set(read_own(self._path).decode(errors="replace").splitlines())

    def _name(self, path: Path) -> str:
        return str(path).removeprefix(self._prefix)


def refuse_foreign(paths: Collection[Path]) -> None:
    if paths:
        raise OutputError(
            itemized(
                "This run needs these names, but has no record that connharm wrote the files:",
                [repr(str(path)) for path in paths],
                "They were left as they are. Rename, move or delete them, and run the same "
                "command again.",
                most=10,
            )
        )


@dataclass(frozen=True)
class ScanFiles:
    """What connharm has stored of one scan, in one atlas and measure.

    Attributes
    ----------
    sidecars
        That of each matrix. It is empty where it is damaged, or a killed run never wrote it.
    """

    ledger: Ledger
    sidecars: dict[Stored, dict[str, Any]]
    thresholded: Stored
    page: Path

    @property
    def source(self) -> dict[str, Any]:
        """The sidecar of the thresholded matrix, which says where the scan came from."""
        return self.sidecars.get(self.thresholded, {})

    def adopt_page(self) -> bytes:
        """Recognise the participant's page, which scans share, and give its text if it is ours."""
        text = read_own(self.page, fetched=False)
        if _PAGE_SIGNATURE in text:
            self.ledger.adopt([self.page])
        return text if self.page in self.ledger else b""


def stored_scans(
    store: MatrixStore, folders: Iterable[Path], names: Collection[str] | None = None
) -> dict[str, ScanFiles]:
    """The scans of which these folders hold a matrix of ours, or only those with these names."""
    candidates = defaultdict(list)
    for entry in stored_in(folders):
        is_wanted = names is None or entry.scan in names
        if is_wanted and (entry.atlas, entry.measure) == (store.atlas, store.measure):
            candidates[entry._replace(desc=THRESHOLDED)].append(entry)
    found = (scan_files(store.root, *each) for each in candidates.items())
    return {files.thresholded.scan: files for files in found if files.sidecars}


def scan_files(root: Path, thresholded: Stored, candidates: Iterable[Stored] = ()) -> ScanFiles:
    """Sort out which of the matrices that lie under a scan's name are ours."""
    descs = {THRESHOLDED, DEVIATION, *map(desc_label, METHODS)}
    sidecars = {entry: entry.sidecar() for entry in candidates if entry.desc in descs}
    signed = [path for entry, sidecar in sidecars.items() for path in _signed(entry, sidecar)]
    ledger = Ledger(root, thresholded.stem, signed)
    if ledger.is_new:
        for entry, sidecar in sidecars.items():
            if not sidecar and _was_cut_off(root, entry, has_source=bool(signed)):
                ledger.adopt(entry.paths)
    own = {
        entry: sidecar if _signed(entry, sidecar) else {}
        for entry, sidecar in sidecars.items()
        if any(path in ledger and os.path.lexists(path) for path in reversed(entry.paths))
    }
    return ScanFiles(ledger, own, thresholded, page_path(root, thresholded.folder))


def _signed(entry: Stored, sidecar: dict[str, Any]) -> list[Path]:
    """The sidecar and its matrix, unless they are a copy of ours under another name."""
    match sidecar:
        case {"Software": str(software), "Settings": dict(settings), "Sources": [str(source), *_]}:
            if entry.desc == THRESHOLDED:
                fits = "Digest" in sidecar and sidecar.get("Scan", entry.scan) == entry.scan
            else:
                desc = DEVIATION if "NormsID" in sidecar else desc_label(str(sidecar.get("Method")))
                fits = desc == entry.desc and f"/{entry.stem}_desc-" in source
            if fits and software.startswith("pkg:generic/connharm@"):
                endings = "json", settings.get("output_format", "tsv")
                return [*map(entry.path, endings), *entry.tables]
    return []


def _was_cut_off(root: Path, entry: Stored, has_source: bool) -> bool:
    """Whether 0.1.0 was killed between this matrix and its sidecar."""
    if entry.desc != THRESHOLDED:
        return has_source and entry.desc in GroupStore(root, entry.atlas, entry.measure).models()
    made_by = read_own_json(root / "dataset_description.json").get("GeneratedBy", [])
    return {"Name": "connharm", "Version": "0.1.0"} in made_by


def group_ledger(group: GroupStore) -> Ledger:
    """The ledger of one atlas's models, mask, exports, tables, figures and report."""
    models = [path for desc in group.models() for path in group.model(desc)]
    ledger = Ledger(group.root, group.prefix, models)
    if ledger.is_new and (models or group.has_record()):
        ledger.adopt(_unlisted_results(group))
    return ledger


def _unlisted_results(group: GroupStore) -> Iterator[Path]:
    """What the record and the report name, or what a run that did not get so far may have left."""
    from connharm.results.schema import SCHEMAS

    record, report = read_own_json(group.record), read_own(group.report)
    possible = [*SCHEMAS, *(f"model{desc}" for desc in group.models())]
    tables = record.get("tables") or [name for name in possible if _has_dictionary(group, name)]
    yield from (group.record, *group.mask)
    yield from (path for name in tables for path in group.table(name))
    for desc, sidecar in group.exports().items():
        yield from group.export(desc, sidecar["Formats"]) if "Formats" in sidecar else ()
    if _PAGE_SIGNATURE in report:
        names = _FIGURE_IN_REPORT.findall(report)
        yield from (group.report, *(group.figure(f"{name.decode()}.svg") for name in names))
        yield from (group.figure(name.decode()) for name in _FILE_IN_REPORT.findall(report))
    elif record:
        yield from (path for path in group.figures() if _FIRST_FIGURES.search(path.name))


def _has_dictionary(group: GroupStore, table: str) -> bool:
    columns = read_own_json(group.table(table)[1])
    columns.pop("Description", None)
    described = (
        isinstance(c, dict) and list(c) == ["Description", "Format"] for c in columns.values()
    )
    return bool(columns) and all(described)


def nodes_ledger(root: Path, table: Path) -> Ledger:
    """The ledger of an atlas's node table, which all its jobs write alike."""
    is_ours = read_own(table).startswith((b"label\themisphere\n", b"label\themisphere\tx\ty\tz\n"))
    return Ledger(root, table.stem, [table] if is_ours else [])
