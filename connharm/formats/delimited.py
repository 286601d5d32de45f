"""The one reader of delimited text, for matrices and tables alike: lines, cells and numbers.

Numbers are read as people and spreadsheets write them, with a decimal point or a decimal comma.
"""

import csv
import io
import re
import struct
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np
import orjson

from connharm.errors import DataError
from connharm.formats.access import read_text

NOT_FINITE = {
    **dict.fromkeys(["", "n/a", "na", "nan", "-nan"], np.nan),
    **dict.fromkeys(["inf", "+inf", "infinity"], np.inf),
    "-inf": -np.inf,
}

_GROUP_MARKS = " '’\u00a0\u202f"
# A point that cannot separate thousands.
_DECIMAL_POINT = re.compile(r"\.(?!\d{3}(?![\deE]))|\.(?<=\d{4}\.)|\.(?<=\D0\.)")
_FROM_POINT = str.maketrans("−", "-", "," + _GROUP_MARKS)
_FROM_COMMA = str.maketrans("−,", "-.", "." + _GROUP_MARKS)
_NUMERALS = b"0123456789.eE+- "
_FORMULA = re.compile(r"[\s']*[=+@-]")
_ZERO_DECIMALS = re.compile(r"(\d+)[.,]0*")


def _number_pattern(decimal: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{group}{_GROUP_MARKS}]\d{{3}})+|\d+)"
    return re.compile(
        rf"[-+−]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?", re.ASCII
    )


_WITH_POINT, _WITH_COMMA = _number_pattern(".", ","), _number_pattern(",", ".")


def read_lines(path: Path, most_characters: int = -1) -> list[str]:
    """A file's lines, without their ends. The last is empty if the file ends with a line break."""
    return read_text(path, most_characters).split("\n")


def rank_delimiters(line: str) -> list[str]:
    """The marks that may separate a line's cells, likeliest first.

    Commas and spaces also occur within numbers and names, so the rarer marks go before them.
    """
    if '"' in line:
        line = re.sub(r'"[^"]*"', "0", line)
    spaced_numbers = " " in line and re.search(r"\d +\d", line) and not re.search("[a-z]{2}", line)
    marks = "\t; ,|" if spaced_numbers and "," in line else "\t;,| "
    return sorted(marks, key=lambda mark: mark != " " and mark not in line)


def split_cells(path: Path, lines: Sequence[str], delimiter: str) -> list[list[str]]:
    """The cells of each row. Quotation marks can hold delimiters and line breaks."""
    text = "\n".join(lines)
    rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))
    if text.count('"') % 2 and "\n" in "".join(rows[-1][-1:]):
        raise DataError(
            f"{path}: a quotation mark in the row of {rows[-1][0][:40]!r} is never closed, which "
            "hides the rows below it. Close or remove it."
        )
    return rows


def parse_numbers(
    texts: Collection[str], commas_nearby: bool = False
) -> tuple[dict[str, float], list[str]]:
    """Read the numbers among texts that were written together, such as the cells of a column.

    ``1,234`` and ``1.234`` have two readings each, and the other texts decide between them.

    Parameters
    ----------
    commas_nearby
        Other parts of the same file have decimal commas.

    Returns
    -------
    numbers
        The value of each text that is a number.
    ambiguous
        The texts whose reading stays open.
    """
    point = {t: float(t.translate(_FROM_POINT)) for t in texts if _WITH_POINT.fullmatch(t)}
    commas_nearby = commas_nearby or _points_look_like_groups(point)
    if not commas_nearby and not any("," in t or t.count(".") > 1 for t in texts):
        return point, []
    comma = {t: float(t.translate(_FROM_COMMA)) for t in texts if _WITH_COMMA.fullmatch(t)}
    shows_points, shows_commas = bool(point.keys() - comma), bool(comma.keys() - point)
    if shows_points != shows_commas:
        return (point if shows_points else comma), []
    open_texts = {t for t in point.keys() & comma if point[t] != comma[t]}
    if commas_nearby and not shows_points and not any("." in t for t in open_texts):
        return comma, []
    numbers = {t: value for t, value in (point | comma).items() if t not in open_texts}
    return numbers, sorted(open_texts)


def parse_plain_numbers(joined: str, delimiter: str) -> np.ndarray | None:
    """Read cells that a program wrote, or give None if they take `parse_numbers`.

    They are parsed as JSON, which is exact and several times faster than `numpy.loadtxt`.
    """
    # Spreadsheets that write 8.550 for 8550 delimit with semicolons or tabs.
    if delimiter not in " ," and "." in joined and not _DECIMAL_POINT.search(joined):
        return None
    data, mark = joined.encode(), delimiter.encode()
    if not data.strip() or data.translate(None, _NUMERALS + mark):
        return None
    try:
        values = orjson.loads(b"[" + data.replace(mark, b",") + b"]")
    except orjson.JSONDecodeError:
        return None
    numbers = np.empty(len(values))
    struct.pack_into(f"{len(values)}d", numbers.data, 0, *values)
    return numbers


def parse_cells(cells: list[str], delimiter: str, place: Callable[[int], str]) -> np.ndarray:
    """Read one scan's weights as they were written. ``place`` words where a bad cell is."""
    distinct = set(cells)
    numbers, ambiguous = parse_numbers(distinct, commas_nearby=delimiter == ";")
    numbers |= {t: NOT_FINITE[t.lower()] for t in distinct if t.lower() in NOT_FINITE}
    if len(numbers) == len(distinct):
        return np.array([numbers[cell] for cell in cells])
    position, cell = next((i, cell) for i, cell in enumerate(cells) if cell not in numbers)
    finding = (
        explain_ambiguity(cell)
        if cell in ambiguous
        else f"{cell[:40]!r} is not a number. Correct it, or make the file again."
    )
    raise DataError(f"{place(position)}: {finding}")


def explain_ambiguity(text: str) -> str:
    """Say why a text from `parse_numbers` was not read, and how to write it."""
    return (
        f"{text!r} could have a decimal mark or a thousands separator. "
        "Write numbers with a decimal point and without separators."
    )


def is_number(text: str) -> bool:
    """Whether the text is a number under either convention."""
    return bool(_WITH_POINT.fullmatch(text) or _WITH_COMMA.fullmatch(text))


def has_decimal_comma(text: str) -> bool:
    """Whether the text is a number only if its comma is the decimal mark."""
    return "," in text and bool(_WITH_COMMA.fullmatch(text)) and not _WITH_POINT.fullmatch(text)


def without_zero_decimals(text: str) -> str:
    """``7`` from ``7.0`` or ``7,00``, as a spreadsheet may save an id or an index."""
    return match[1] if (match := _ZERO_DECIMALS.fullmatch(text)) else text


def guarded(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would take for a formula.

    Text that looks guarded already gets one too, so that `unguarded` gives any text back.
    """
    return f"'{text}" if _FORMULA.match(text) and not is_number(text) else text


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and guarded(cell[1:]) == cell else cell


def _points_look_like_groups(texts: Collection[str]) -> bool:
    """A program that writes 8.550 for a fraction would not write 12 beside it, but 12.000."""
    return any("." in t and t[-1] == "0" for t in texts) and any("." not in t for t in texts)
