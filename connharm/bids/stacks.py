"""A study in one file: whose each of its scans is, and what its variables measure."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from connharm.bids.entities import (
    comparable,
    entities_in,
    legal_label,
    scan_entities,
)
from connharm.bids.listed_files import LISTED, row_entities
from connharm.bids.measures import UNNAMED_MEASURE, Producer, kind_of, measure_in, says_nothing
from connharm.bids.participant_tables import (
    PERSON_COLUMNS,
    SESSION_COLUMNS,
    loose_label,
    read_people_sheet,
)
from connharm.bids.producers import FileKind
from connharm.bids.scans import ConnectomeFile, Dataset, scan_name
from connharm.bids.stack_order import require_same_order
from connharm.cohort import PERSON, SCAN
from connharm.errors import DataError, UsageError, quoted
from connharm.formats.connectome import STACK
from connharm.formats.delimited import is_number
from connharm.formats.sheets import Sheet, fold
from connharm.formats.stacks.arrays import read_arrays
from connharm.formats.stacks.stack import ABOUT_ALL, Stack, StackedScan
from connharm.formats.stacks.wide_table import ROW_NAMES, read_wide_table

logger = logging.getLogger(__name__)

_ARRAYS = (".mat", ".npy", ".npz")
_TABLES = (".csv", ".tsv", ".txt")
_PLURALS = {
    **{f"{name}s": PERSON for name in PERSON_COLUMNS},
    **{f"{name}s": SESSION_COLUMNS[0] for name in SESSION_COLUMNS},
    "scan_ids": SCAN,
    "sites": "site",
}
_IDS = (SCAN, *PERSON_COLUMNS, *(name for name, one in _PLURALS.items() if one in (PERSON, SCAN)))
_Row = dict[str, str]


@dataclass(frozen=True, eq=False)
class StackedStudy:
    """The scans of a file that holds them all.

    Attributes
    ----------
    rows
        Each scan's entities, in the file's order.
    columns
        The covariates that the file itself holds, in the same order.
    weight_kind
        The kind that the file states, as connharm's exports do.
    """

    path: Path
    stacks: list[Stack]
    rows: list[_Row]
    columns: Sheet
    weight_kind: str | None

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset(legal_label(self.path.stem) or STACK, self.path.parent, pool=LISTED)

    @cached_property
    def positions(self) -> dict[str, int]:
        """Where each scan lies, by its name in the output."""
        return {
            scan_name(legal_label(r["sub"]), legal_label(r.get("ses", "")), scan_entities(r)): at
            for at, r in enumerate(self.rows)
        }

    def files(self, measure: str | None) -> list[ConnectomeFile]:
        """One for each scan and variable. A measure that nothing names takes the requested name."""
        named = entities_in(self.path.name)
        fallback = named.get("meas") or self._measure_by_name((measure or "").partition("=")[0])
        # Beside FA, a variable such as MD is no diagnosis.
        has_fa = any(comparable(stack.name) == "fa" for stack in self.stacks)
        files = []
        for stack in self.stacks:
            is_telling = len(self.stacks) > 1 or not says_nothing(stack.name)
            own = (stack.name or UNNAMED_MEASURE) if is_telling else None
            for position, row in enumerate(self.rows):
                is_declared = has_fa if own else row.get("meas") or named.get("meas")
                kind = FileKind(
                    STACK,
                    row.get("atlas", named.get("atlas")),
                    own or row.get("meas") or fallback,
                    None if is_declared else Producer.USER,
                )
                scan = StackedScan(stack, position)
                files.append(
                    ConnectomeFile(str(self.path), self.dataset, row["sub"], row, kind, scan)
                )
        return files

    def _measure_by_name(self, requested: str) -> str | None:
        """A request may come from a model, so it cannot turn FA.npy into streamline counts."""
        hint, folder = measure_in(self.path.stem), self.path.parent.name
        hint = hint or (measure_in(folder) if kind_of(folder, Producer.USER) else None)
        plain = kind_of(hint, Producer.USER) if hint else None
        return requested if requested and plain in (None, kind_of(requested)) else hint


def is_stack(path: Path) -> bool:
    """Whether an input is meant as one file of all scans, rather than as a folder."""
    return not path.is_dir() and (path.is_file() or path.suffix.lower() in _ARRAYS + _TABLES)


def open_stack(
    path: Path, covariates: Path | None, edge_order: str | None, scratch: Path | None
) -> StackedStudy:
    """Match a file's scans with a table's rows: by id if the file has ids, and else by position.

    Parameters
    ----------
    scratch
        A folder for the values of a large file. Without one, they stay in memory.
    """
    if path.suffix.lower() not in _ARRAYS + _TABLES:
        raise UsageError(
            f"{path} is neither a folder nor a file of all scans that connharm reads. Save the "
            f"scans as one of {quoted(_ARRAYS + _TABLES)}."
        )
    table = None if covariates is None else _without_comments(read_people_sheet(covariates))
    if path.suffix.lower() in _TABLES:
        found = read_wide_table(path, edge_order, scratch)
    else:
        found = read_arrays(path, _IDS, len(table.rows) if table else 0, edge_order, scratch)
    own = _as_sheet(path, found.columns, found.stacks[0].scans)
    rows = _scans_of(own, table)
    stated = own.find("weight_kind")
    kind = None if stated is None else own.column(stated)[0]
    # Beside a table, the other variables may be older copies or other codings of its columns.
    is_used = table is None or path.suffix.lower() in _TABLES
    kept = [at for at, name in enumerate(own.header) if is_used and name not in ABOUT_ALL]
    own = Sheet(path, [own.header[at] for at in kept], [[r[at] for at in kept] for r in own.rows])
    return StackedStudy(path, found.stacks, rows, own, kind)


def _without_comments(table: Sheet) -> Sheet:
    return Sheet(table.path, table.header, [r for r in table.rows if not r[0].startswith("#")])


def _as_sheet(path: Path, columns: dict[str, list[str]], scans: int) -> Sheet:
    columns = {_PLURALS.get(fold(name), name): cells for name, cells in columns.items()}
    has_ids = any(fold(name) in _IDS for name in columns)
    if not has_ids and not all(map(is_number, columns.get(ROW_NAMES, ()))):
        columns[PERSON] = columns.pop(ROW_NAMES)
    rows = [[cells[row] for cells in columns.values()] for row in range(scans)]
    return Sheet(path, list(columns), rows)


def _entities(sheet: Sheet) -> list[_Row]:
    """Those of each row's columns, completed from any name such as sub-01_ses-2_task-rest."""
    rows = list(row_entities(sheet))
    if (at := sheet.find(SCAN)) is None:
        return rows
    for row, name in zip(rows, sheet.column(at), strict=True):
        if name.startswith("sub-"):
            named = entities_in(name)
            row |= {key: label for key, label in named.items() if key not in row}
        elif name:
            row.setdefault("sub", name)
    return rows


def _scans_of(own: Sheet, table: Sheet | None) -> list[_Row]:
    rows = _entities(own)
    if own.find(*_IDS) is not None:
        _require_ids(own, rows)
        return rows if table is None else _by_id(own.path, rows, table)
    if table is None:
        raise UsageError(
            f"{own.path} does not say whose its {len(rows)} scans are. Give `covariates` a table "
            "with a row per scan, in the same order, and columns such as participant_id, site, "
            "age and sex."
        )
    listed = _entities(table)
    if len(listed) != len(rows):
        raise DataError(
            f"{own.path} has {len(rows)} scans and no ids, and {table.path} has {len(listed)} "
            "rows. They are matched by position, so give one row per scan, in the same order, and "
            "no other. To leave scans out, name them with `exclude`."
        )
    _require_ids(table, listed)
    require_same_order(own, table, listed)
    logger.info("%s has no ids, so its scans take the rows of %s in order.", own.path, table.path)
    return [row | given for row, given in zip(rows, listed, strict=True)]


def _require_ids(sheet: Sheet, rows: list[_Row]) -> None:
    if lacking := [number for number, row in enumerate(rows, 1) if "sub" not in row]:
        raise DataError(f"{sheet.path} has no id for scan {lacking[0]}. Give each scan one.")


def _by_id(path: Path, rows: list[_Row], table: Sheet) -> list[_Row]:
    """Spell each id as the table does, and take from it a session that the file does not give."""
    listed = _entities(table)
    ids = [loose_label(row["sub"]) for row in rows]
    is_parallel = ids == [loose_label(row.get("sub", "")) for row in listed]
    theirs, ours = defaultdict(list), defaultdict(list)
    for row in listed:
        theirs[loose_label(row.get("sub", ""))].append(row)
    for label, row in zip(ids, rows, strict=True):
        ours[label].append(row)
    if not theirs.keys() & ours.keys():
        raise DataError(
            f"The ids of {path}, such as {rows[0]['sub']!r}, are not those of {table.path}. Write "
            "them alike, or remove the file's, so that the rows are matched by position."
        )
    logger.info("Matching the scans of %s with the rows of %s by id.", path, table.path)
    completed, written = [], {row.get("sub") for row in listed}
    for at, (label, row) in enumerate(zip(ids, rows, strict=True)):
        match = listed[at] if is_parallel else None
        if len(ours[label]) == len(theirs[label]) == 1:
            match = theirs[label][0]
        is_same = match and all(
            loose_label(match[key]) == loose_label(row[key]) for key in match.keys() & row.keys()
        )
        is_another = match and row["sub"] in written and row["sub"] != match["sub"]
        completed.append(row | match if match and is_same and not is_another else row)
    return completed
