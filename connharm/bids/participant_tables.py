"""Tables with a row per person or scan: where they are, and which rows belong to each scan."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from connharm.bids.datasets import InputFolder, absolute, enclosing_datasets, input_folders
from connharm.bids.entities import comparable, entities_in, legal_label, without_prefix
from connharm.bids.producers import could_be_matrix
from connharm.bids.scans import Dataset, Query, Scan
from connharm.cohort import PERSON_COLUMNS, SCAN
from connharm.errors import DataError, quoted
from connharm.formats.access import opening, read_json
from connharm.formats.delimited import read_lines, without_zero_decimals
from connharm.formats.sheets import Sheet, fold, read_sheet

logger = logging.getLogger(__name__)

SESSION_COLUMNS = ("session_id", "sessionid", "session-id", "session", "ses_id", "ses")
_FILE_COLUMNS = (
    *("connectome", "connectome_file", "connectome_path", "matrix", "matrix_file", "matrix_path"),
    *("path", "file", "filename", "file_name", "filepath", "file_path"),
)
ENTITY_COLUMNS = ("task", "acq", "run")
BLANKS = ("", "n/a")

_KEYS = frozenset(PERSON_COLUMNS + _FILE_COLUMNS)


@dataclass(frozen=True)
class MatchedTable:
    """A table, or many sessions files with the same header, and which scans its rows are for.

    Attributes
    ----------
    pairs
        The position of a scan, and a row that holds for it.
    sidecar
        The JSON description of each column, by its folded name.
    files
        The file of each row, if they come from several.
    """

    sheet: Sheet
    pairs: list[tuple[int, int]]
    sidecar: Mapping[str, Mapping[str, Any]]
    files: list[Path] = field(default_factory=list)

    def matched_cells(self, position: int) -> set[str]:
        """The distinct cells of a column, in the rows that hold for a scan."""
        return {self.sheet.rows[row][position] for _, row in self.pairs}

    def file_of(self, row: int) -> Path:
        return self.files[row] if self.files else self.sheet.path


def unscanned_people(query: Query, scans: Sequence[Scan], site_column: str) -> dict[str, str]:
    """The people whom a table of participants lists without a scan, each with its file's name."""
    found: dict[str, str] = {}
    for table in find_tables(query, scans, site_column, only_lists=True):
        labels = labels_in(table.sheet, table.sheet.find(*PERSON_COLUMNS), "sub")
        scanned = {labels[row] for _, row in table.pairs} | {s.source_participant for s in scans}
        for label, row in zip(labels, table.sheet.rows, strict=True):
            is_note = label.startswith("#") or (len(row) > 1 and not "".join(row[1:]))
            if label and label not in scanned and not is_note:
                found.setdefault(f"sub-{label}", table.sheet.path.name)
    return dict(sorted(found.items()))


def find_tables(
    query: Query, scans: Sequence[Scan], site_column: str, only_lists: bool = False
) -> Iterator[MatchedTable]:
    """Read participants.tsv, sessions files and phenotype/, and then `Query.covariates`.

    ``only_lists`` leaves out the sessions files and phenotype/, which say who was seen, not who
    takes part.
    """
    given = input_folders(query)
    covered: dict[Path, dict[int, Scan]] = defaultdict(dict)
    by_dataset: dict[str, dict[int, Scan]] = defaultdict(dict)
    for position, scan in enumerate(scans):
        by_dataset[scan.dataset.name][position] = scan
    if query.stack is not None and not only_lists:
        stacked = (scan.weights.stacked for scan in scans)
        pairs = [(at, scan.position) for at, scan in enumerate(stacked) if scan is not None]
        yield MatchedTable(query.stack.columns, pairs, {})
    # Tables that happen to lie beside a stack may be of anything.
    for members in by_dataset.values() if query.stack is None else ():
        for folder in metadata_folders(
            next(iter(members.values())).dataset, absolute(query.bids_dir), given
        ):
            covered[folder] |= members
    extra = absolute(query.covariates) if query.covariates else None
    for folder, members in covered.items():
        owner = _owner(folder, given)
        others = [folder / "sessions.tsv", *sorted(folder.glob("phenotype/[!.]*.tsv"))]
        for path in [folder / "participants.tsv", *others * (not only_lists)]:
            if os.path.lexists(path) and path != extra:
                yield _people_table(path, members, owner, site_column)
        if not only_lists:
            yield from _sessions_tables(folder, members, owner)
    if extra:
        table = _people_table(extra, dict(enumerate(scans)), None, site_column)
        if scans and not table.pairs and not only_lists:
            logger.warning(
                "No row of %s is for any of the scans, such as %s.", extra, scans[0].name
            )
        yield table


def metadata_folders(dataset: Dataset, bids_dir: Path, given: Sequence[InputFolder]) -> list[Path]:
    """The folders whose tables and raw sidecars describe a dataset's people, nearest first."""
    tops = [bids_dir, *(named.path for named in given if named.pool == dataset.pool)]
    above = [top for top in tops if dataset.root.is_relative_to(top)]
    top = min(above, key=lambda path: len(path.parts), default=dataset.root)
    between = [folder for folder in dataset.root.parents if top in folder.parents]
    own = list(dict.fromkeys([dataset.root, *between, *_up_to_raw(top)]))
    # `bids_dir` may be just one of the pooled datasets, with another sub-01 than this one's.
    is_anothers = _owner(bids_dir, given) not in (None, dataset.pool)
    if is_anothers and any(map(_has_covariates, own)):
        return own
    return list(dict.fromkeys([*own, *_up_to_raw(bids_dir)]))


def _up_to_raw(folder: Path) -> list[Path]:
    chain = [folder]
    for enclosing in enclosing_datasets(folder):
        if _has_covariates(chain[-1]):
            break
        chain.append(enclosing)
    return chain


def _has_covariates(folder: Path) -> bool:
    """Derivative datasets often have a participants.tsv with nothing but the ids."""
    path = folder / "participants.tsv"
    if not os.path.lexists(path):
        return False
    with opening(path):
        return read_lines(path, most_characters=1000)[0].strip() != "participant_id"


def _owner(folder: Path, given: Sequence[InputFolder]) -> str | None:
    """The one pool that lies in or around this folder, if there is just one."""
    pools = {
        named.pool
        for named in given
        if named.path.is_relative_to(folder) or folder.is_relative_to(named.path)
    }
    return pools.pop() if len(pools) == 1 else None


def _people_table(
    path: Path, scans: Mapping[int, Scan], owner: str | None, site_column: str
) -> MatchedTable:
    sheet = read_people_sheet(path)
    pairs = list(_match_rows(sheet, scans, owner, site_column))
    return MatchedTable(sheet, pairs, _sidecar(path.with_suffix(".json")))


def _sessions_tables(
    folder: Path, scans: Mapping[int, Scan], owner: str | None
) -> list[MatchedTable]:
    people = defaultdict(list)
    for position, scan in scans.items():
        is_plain = owner == scan.dataset.pool or not _is_renamed(scan)
        people[scan.source_participant if is_plain else scan.participant].append(position)
    inherited = _sidecar(folder / "participants.json") | _sidecar(folder / "sessions.json")
    tables: dict[tuple, MatchedTable] = {}
    spans = defaultdict(list)
    for person, positions in people.items():
        stem = f"{folder}/sub-{person}/sub-{person}_sessions"
        if not os.path.lexists(f"{stem}.tsv"):
            continue
        sheet = read_sheet(Path(f"{stem}.tsv"), SESSION_COLUMNS, "'session_id'")
        sidecar = _sidecar(f"{stem}.json")
        key = (*sheet.header, str(sidecar))
        if key not in tables:
            tables[key] = MatchedTable(Sheet(sheet.path, sheet.header, []), [], inherited | sidecar)
        rows = tables[key].sheet.rows
        spans[key].append((positions, range(len(rows), len(rows) + len(sheet.rows))))
        rows.extend(sheet.rows)
        tables[key].files.extend([sheet.path] * len(sheet.rows))
    for key, table in tables.items():
        narrow = _row_narrower(table.sheet)
        for positions, span in spans[key]:
            table.pairs.extend((at, row) for at in positions for row in narrow(span, scans[at]))
    return list(tables.values())


def _sidecar(path: Path | str) -> dict[str, Mapping[str, Any]]:
    fields = read_json(Path(path)) if os.path.lexists(path) else {}
    return {fold(name): entry for name, entry in fields.items() if isinstance(entry, dict)}


def read_people_sheet(path: Path) -> Sheet:
    """Read a table of people. One that only lists files takes the people from their names."""
    sheet = read_sheet(path, _KEYS, "'participant_id'")
    if sheet.find(*PERSON_COLUMNS) is not None:
        return sheet
    position = file_column(sheet, by_name=True)
    if position is None:
        raise DataError(f"{path} has no column 'participant_id'. Add it to the table's header.")
    files = [PurePosixPath(cell.replace("\\", "/")) for cell in sheet.column(position)]
    named = [entities_in(str(file)) for file in files]
    stems = [file.name.partition(".")[0] for file in files]
    if len(set(stems)) < len(set(files)):
        stems = [str(file.parent / stem) for file, stem in zip(files, stems, strict=True)]
    people = [names.get("sub", legal_label(stem)) for names, stem in zip(named, stems, strict=True)]
    added = {"participant_id": people}
    for key, spellings in [("ses", SESSION_COLUMNS), *((key, (key,)) for key in ENTITY_COLUMNS)]:
        if sheet.find(*spellings) is None and any(key in names for names in named):
            added[spellings[0]] = [names.get(key, "") for names in named]
    rows = [[*row, *cells] for row, *cells in zip(sheet.rows, *added.values(), strict=True)]
    return replace(sheet, header=[*sheet.header, *added], rows=rows)


def file_column(sheet: Sheet, by_name: bool) -> int | None:
    """The column of connectome paths: one with a name that says so, or else the only one."""
    names = [fold(name) for name in sheet.header]
    options = [n for n in _FILE_COLUMNS if n in names] if by_name else names
    found = [names.index(name) for name in options if _lists_files(sheet, names.index(name))]
    if len(found) > 1 and not by_name:
        raise DataError(
            f"{sheet.path} has several columns of files. Name that of the weights 'connectome'."
        )
    return found[0] if found else None


def _lists_files(sheet: Sheet, position: int) -> bool:
    cells = (row[position].strip() for row in sheet.rows)
    filled = list(islice((cell for cell in cells if cell.lower() not in BLANKS), 20))
    return any(("." in cell or "_" in cell) and could_be_matrix(cell) for cell in filled)


def labels_in(sheet: Sheet, position: int | None, entity: str) -> list[str]:
    """A key column as labels without their prefix; empty where a row or the table has none."""
    if position is None:
        return [""] * len(sheet.rows)
    return [_label(row[position], entity) for row in sheet.rows]


def _label(cell: str, entity: str) -> str:
    label = without_prefix(cell, entity)
    if label.isalnum():
        return label
    return "" if label.lower() in BLANKS else without_zero_decimals(label)


def _match_rows(
    sheet: Sheet, scans: Mapping[int, Scan], owner: str | None, site_column: str
) -> Iterator[tuple[int, int]]:
    """Pair the positions of scans with their rows in a table of people.

    Parameters
    ----------
    owner
        The pool whose table this is, or None if it may cover several.
    """
    people = _RowsByPerson(sheet, scans.values())
    narrow = _row_narrower(sheet)
    for position, scan in scans.items():
        if not _is_renamed(scan):
            rows = people.rows_of(scan.source_participant, scan)
        elif scan.participant in people.rows:
            rows = people.rows[scan.participant]
        elif owner is None:
            rows = _of_pool(sheet, people.rows_of(scan.source_participant, scan), scan, site_column)
        else:
            is_theirs = owner == scan.dataset.pool
            rows = people.rows_of(scan.source_participant, scan) if is_theirs else []
        for row in narrow(rows, scan):
            yield position, row


class _RowsByPerson:
    """A table's rows by person."""

    def __init__(self, sheet: Sheet, scans: Collection[Scan]) -> None:
        self.sheet, self.scans = sheet, scans
        self.rows: dict[str, list[int]] = defaultdict(list)
        for row, label in enumerate(labels_in(sheet, sheet.find(*PERSON_COLUMNS), "sub")):
            self.rows[label].append(row)
        self.rows.pop("", None)

    def rows_of(self, label: str, scan: Scan) -> list[int]:
        """The rows with this label, or else with a spelling of it that is nobody else's."""
        if label in self.rows:
            return self.rows[label]
        spellings = self._spellings.get(loose_label(label), [])
        if not spellings or len(self._scanned.get(loose_label(label), ())) > 1:
            return []
        if len(spellings) > 1:
            raise DataError(
                f"{self.sheet.path} has the ids {quoted(spellings)}, and any could be "
                f"sub-{label}. Write them as the folders do."
            )
        is_another = (scan.dataset.root / f"sub-{spellings[0]}").is_dir() and (
            spellings[0].lower() != label.lower()
        )
        return [] if is_another else self.rows[spellings[0]]

    @cached_property
    def _spellings(self) -> Mapping[str, list[str]]:
        spellings = defaultdict(list)
        for label in self.rows:
            spellings[loose_label(label)].append(label)
        return spellings

    @cached_property
    def _scanned(self) -> Mapping[str, set[str]]:
        labels = defaultdict(set)
        for scan in self.scans:
            labels[loose_label(scan.source_participant)].add(scan.source_participant)
        return labels


def _is_renamed(scan: Scan) -> bool:
    """Whether another pooled dataset has someone with this person's label."""
    return scan.participant != legal_label(scan.source_participant)


def _of_pool(sheet: Sheet, rows: list[int], scan: Scan, site_column: str) -> list[int]:
    """Among rows with a label that several datasets have, those that name this scan's."""
    position = sheet.find("dataset", fold(site_column), "site")
    names = {comparable(name) for name in (scan.dataset.pool, scan.dataset.site or "") if name}
    if position is not None:
        own = [row for row in rows if comparable(sheet.rows[row][position].strip()) in names]
        if own or names.intersection(map(comparable, set(sheet.column(position)))):
            return own
    if rows:
        raise DataError(
            f"Several datasets have a sub-{scan.source_participant}, and {sheet.path} does not say "
            f"whose row it has. Write the id as sub-{scan.participant}, or add a column 'dataset' "
            "with the names given to `derivatives`, such as "
            f"{scan.dataset.site or scan.dataset.pool!r}."
        )
    return []


def _row_narrower(sheet: Sheet) -> Callable[[Sequence[int], Scan], Sequence[int]]:
    """Make the function that picks, from a person's rows, those of one session and run."""
    session_at = sheet.find(*SESSION_COLUMNS)
    sessions = [] if session_at is None else labels_in(sheet, session_at, "ses")
    entities = {
        key: labels_in(sheet, at, key)
        for key in ENTITY_COLUMNS
        if (at := sheet.find(key)) is not None
    }
    names = [] if (at := sheet.find(SCAN)) is None else sheet.column(at)

    def narrow(rows: Sequence[int], scan: Scan) -> Sequence[int]:
        if names and any(names[row] == scan.name for row in rows):
            rows = [row for row in rows if names[row] in (scan.name, *BLANKS)]
        if sessions and scan.session:
            rows = _with_label(rows, sessions, scan.session)
        for key, label in scan.entities:
            if key in entities and len(rows) > 1:
                rows = _with_label(rows, entities[key], label)
        return rows

    return narrow


def _with_label(rows: Sequence[int], labels: Sequence[str], label: str) -> list[int]:
    """A row without a label holds for all."""
    same = [row for row in rows if labels[row] == label]
    same = same or [
        row for row in rows if labels[row] and loose_label(labels[row]) == loose_label(label)
    ]
    return same + [row for row in rows if not labels[row]]


def loose_label(label: str) -> str:
    """A label as it may come back from a spreadsheet, which drops leading zeros."""
    bare = legal_label(label).lower()
    return bare.lstrip("0") or bare[:1]
