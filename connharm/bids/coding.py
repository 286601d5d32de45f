"""Bringing the cells of a covariate to one spelling."""

import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from connharm.bids.sheets import BLANKS
from connharm.design.demographics import AGE, PER_YEAR, SEX, unit_of
from connharm.formats.numbers import explain_ambiguity, is_number, parse_numbers
from connharm.formats.spreadsheet import Sheet, fold

_MISSING = {*BLANKS, "na", "n.a.", "nan", "null", "#n/a", "<na>", "."}
_SEXES = {
    **dict.fromkeys(["f", "female", "w", "woman", "women", "girl"], "F"),
    **dict.fromkeys(["m", "male", "man", "men", "boy"], "M"),
    **dict.fromkeys(["o", "other"], "O"),
}
_LOOKALIKES = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},
    **{0x00A0: " ", 0x200B: None, 0xFEFF: None},
}
_CAPPED_AGES = {"89+": "89", "90+": "90"}


@dataclass(frozen=True)
class Coding:
    """What some cells of a column mean.

    Attributes
    ----------
    values
        The clean text of each cell, or None if it is missing.
    are_codes
        The sidecar lists the values as levels, so numbers among them are categories.
    problem
        Why some cells, which keep their text, could not be read.
    """

    values: Mapping[str, str | None]
    are_codes: bool = False
    problem: str | None = None


def code_site(cells: Collection[str]) -> Coding:
    """Sites are always text, and only a blank or ``n/a`` is missing."""
    return Coding({c: None if c.strip().lower() in BLANKS else _tidy(c) for c in cells}, True)


def code_column(
    sheet: Sheet,
    position: int,
    cells: Collection[str],
    sidecar: Mapping[str, Any],
    kind: str | None,
) -> Coding:
    """Read some cells of a column, in the light of its other cells and of its sidecar entry.

    ``kind`` says whether to read it as age or as sex.
    """
    name = fold(sheet.header[position])
    texts = {cell: _tidy(cell) for cell in cells if cell.strip().lower() not in _MISSING}
    if kind == AGE or name.startswith("age_"):
        texts = {cell: _CAPPED_AGES.get(text, text) for cell, text in texts.items()}
    numbers, ambiguous = _numbers(sheet, position, set(texts.values()))
    unit = str(sidecar.get("Units", "")).lower().removesuffix("s")
    if kind == AGE and unit in PER_YEAR:
        # Into the unit that the name implies, so that one name means the same in every dataset.
        step = PER_YEAR[unit] / PER_YEAR[unit_of(name)]
        numbers = {text: value / step for text, value in numbers.items()}
    texts = {c: number_text(numbers[t]) if t in numbers else t for c, t in texts.items()}
    levels = _levels(sidecar)
    are_codes = "Format" not in sidecar and bool(texts) and levels.keys() >= set(texts.values())
    if kind == SEX:
        texts = {cell: _sex(text, levels) for cell, text in texts.items()}
    problem = explain_ambiguity(ambiguous[0]) if ambiguous else None
    return Coding({cell: texts.get(cell) for cell in cells}, are_codes, problem)


def number_text(value: float) -> str:
    """The shortest text that gives the number back."""
    return repr(value + 0.0).removesuffix(".0")


def _tidy(cell: str) -> str:
    """Without what does not show, and with full-width digits and letters as plain ones."""
    if cell.isascii():
        return cell.strip()
    return unicodedata.normalize("NFC", cell.translate(_LOOKALIKES)).strip()


def _numbers(sheet: Sheet, position: int, texts: set[str]) -> tuple[dict[str, float], list[str]]:
    numbers, ambiguous = parse_numbers(texts, commas_nearby=True)
    if not ambiguous and not any("," in text for text in texts):
        return numbers, []
    # A cell must read the same whichever people a run selects, so the whole column decides.
    column = texts.union(sheet.column(position))
    numbers, ambiguous = parse_numbers(column, sheet.has_decimal_commas)
    return numbers, [text for text in ambiguous if text in texts]


def _levels(sidecar: Mapping[str, Any]) -> dict[str, str]:
    levels = sidecar.get("Levels")
    if not isinstance(levels, dict):
        return {}
    numbers, _ = parse_numbers([code for code in levels if is_number(code)])
    return {
        number_text(numbers[code]) if code in numbers else code: str(
            meaning.get("Description", "") if isinstance(meaning, dict) else meaning
        )
        for code, meaning in levels.items()
    }


def _sex(text: str, levels: Mapping[str, str]) -> str:
    words = levels.get(text, "").lower().replace(".", " ").replace(",", " ").split()
    meant = {_SEXES[word] for word in words if word in _SEXES}
    return meant.pop() if len(meant) == 1 else _SEXES.get(text.lower().rstrip("."), text)
