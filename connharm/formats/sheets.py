"""Tables as people save them: any common delimiter or .xlsx, with titles, gaps and stray spaces."""

import io
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from zipfile import ZipFile

from connharm.errors import DataError, quoted
from connharm.formats.access import check_expanded, opening
from connharm.formats.delimited import (
    has_decimal_comma,
    rank_delimiters,
    read_lines,
    split_cells,
    unguarded,
)

_HEADER_WITHIN = 50
_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_WORKBOOKS = (".xls", ".ods", ".numbers")


@dataclass(frozen=True)
class Sheet:
    """A table's column names, and its rows of text, each as long as the header."""

    path: Path
    header: list[str]
    rows: list[list[str]]

    def find(self, *names: str) -> int | None:
        """The position of the first of these folded names that a column has."""
        folded = [fold(name) for name in self.header]
        return next((folded.index(name) for name in names if name in folded), None)

    def column(self, position: int) -> list[str]:
        return [row[position].strip() for row in self.rows]

    @cached_property
    def has_decimal_commas(self) -> bool:
        return any("," in c and has_decimal_comma(c.strip()) for row in self.rows for c in row)


def read_sheet(path: Path, keys: Collection[str], key_name: str, short_rows: bool = False) -> Sheet:
    """Read a table whose header is the first row with a key column.

    Parameters
    ----------
    keys
        Folded names that only the header has.
    key_name
        What to ask for if no row has one.
    short_rows
        Take a row with too few cells to lack its last ones.
    """
    if path.suffix.lower() in _OTHER_WORKBOOKS:
        raise DataError(f"connharm does not read {path.suffix} files. Save {path} as .xlsx or CSV.")
    with opening(path):
        is_workbook = path.suffix.lower() in _WORKBOOKS
        rows = _workbook_rows(path, keys) if is_workbook else _text_rows(path, keys)
    if not rows:
        raise DataError(f"{path} has no column {key_name}. Add it to the table's header.")
    if short_rows:
        rows = [row + [""] * (len(rows[0]) - len(row)) for row in rows]
    plain = [list(map(unguarded, row)) if "'" in "".join(row) else row for row in rows]
    return _rectangular(path, plain)


def is_sheet(path: Path, keys: Collection[str]) -> bool:
    """Whether the file is a workbook, or text with one of these folded names in a header."""
    with opening(path):
        return path.suffix.lower() in _WORKBOOKS + _OTHER_WORKBOOKS or bool(_text_rows(path, keys))


def fold(name: str) -> str:
    """A column's name without regard to case, or to the choice of spaces and underscores."""
    return "_".join(name.casefold().replace("_", " ").split())


def _text_rows(path: Path, keys: Collection[str]) -> list[list[str]]:
    """The header and the rows below it, or nothing if there is no header."""
    lines = read_lines(path)
    for start, line in enumerate(lines[:_HEADER_WITHIN]):
        # Split at spaces, a title such as "Subject list" would pass for the header.
        for delimiter in (mark for mark in rank_delimiters(line) if mark != " "):
            if any(_is_header(row, keys) for row in split_cells(path, [line], delimiter)):
                return split_cells(path, lines[start:], delimiter)
    return []


def _workbook_rows(path: Path, keys: Collection[str]) -> list[list[str]]:
    from openpyxl import load_workbook

    with ZipFile(path) as archive:
        check_expanded(path, sum(member.file_size for member in archive.infolist()))
    workbook = load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    tables = {}
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()
        # Formatting alone can stretch a sheet to a million rows and thousands of columns.
        rows = list(filter(None, map(_filled_cells, sheet.values)))
        starts = [i for i, row in enumerate(rows[:_HEADER_WITHIN]) if _is_header(row, keys)]
        if starts:
            width = max(map(len, rows))
            tables[sheet.title] = [row + [""] * (width - len(row)) for row in rows[starts[0] :]]
    if len(tables) > 1:
        raise DataError(
            f"{path} has a table on several sheets: {quoted(tables)}. "
            "Save the one to use as a file of its own."
        )
    return next(iter(tables.values()), [])


def _filled_cells(row: Sequence[object]) -> list[str]:
    cells = ["" if cell is None else str(cell) for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_header(cells: list[str], keys: Collection[str]) -> bool:
    return any(fold(cell) in keys for cell in cells)


def _rectangular(path: Path, rows: list[list[str]]) -> Sheet:
    """Drop blank rows, notes and unnamed columns, and refuse rows whose cells may have shifted."""
    header = [" ".join(name.split()) for name in rows[0]]
    named = [position for position, name in enumerate(header) if name]
    repeated = [name for name, n in Counter(fold(header[i]) for i in named).items() if n > 1]
    if repeated:
        raise DataError(f"{path} has several columns named {repeated[0]!r}. Rename or remove one.")
    width = named[-1] + 1
    body = [row for row in rows[1:] if "".join(row).strip() and row != rows[0]]
    # One long row among others has a cell too many; if all are long, each ends in a delimiter.
    longest = max(len(header), min((len(row) for row in body if len(row) > 1), default=0))
    body = [row if len(row) == width else _fitted(path, row, width, longest) for row in body]
    if len(named) < width:
        body = [[row[position] for position in named] for row in body]
    return Sheet(path, [header[position] for position in named], body)


def _fitted(path: Path, row: list[str], width: int, longest: int) -> list[str]:
    is_note = len(row) == 1 and not re.search("[\t;,]", row[0])
    if is_note or row[0].startswith("#"):
        return [row[0]] + [""] * (width - 1)
    if width < len(row) <= longest and not "".join(row[width:]).strip():
        return row[:width]
    raise DataError(
        f"{path}: the row of {row[0][:40]!r} has {len(row)} cells under {width} column names, so "
        "its values cannot be placed. Write n/a in empty cells, and put cells that contain the "
        "delimiter, as with a decimal comma, in quotation marks."
    )
