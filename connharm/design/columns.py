"""Reading one column of the scans table as numbers or as levels, and refusing doubtful ones."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from connharm.cohort import PERSON, SCAN
from connharm.design.demographics import AGE, SEX, contenders, demographic_of, unit_of
from connharm.design.terms import GRAMMAR, parse_condition
from connharm.errors import DataError, UsageError, choices, itemized, quoted


def require_columns(scans: pd.DataFrame, columns: Iterable[str]) -> None:
    """Stop unless every column exists and has a value for every scan."""
    columns = list(dict.fromkeys(columns))
    absent = [name for name in columns if name not in scans]
    if absent:
        known = [name for name in scans if name != SCAN]
        problems = [
            f"{name!r}. {_namesakes(name, known) or choices(name, known)}" for name in absent
        ]
        odd = any(mark in name for name in absent for mark in "(+, ")
        remedy = "Correct the name, or add the column to participants.tsv or `covariates`."
        remedy += f" {GRAMMAR}" if odd else ""
        raise UsageError(itemized("The covariates have no such column:", problems, remedy))
    gaps = missing_values(scans, columns)
    if gaps:
        raise DataError(
            itemized(
                "Some scans lack a value that the model needs:",
                [f"{scan_name(scans, row)}: {reason}" for row, reason in gaps.items()],
                _filled_namesakes(scans.iloc[list(gaps)], columns)
                or "Fill in the values, or leave these scans out (`exclude_incomplete`).",
            )
        )


def _filled_namesakes(incomplete: pd.DataFrame, columns: list[str]) -> str:
    """Pooled datasets may each have their own name for age or sex."""
    pairs = [
        f"{other!r} for {name!r}"
        for name in columns
        for other in incomplete.columns.difference(columns)
        if demographic_of(name) and demographic_of(other) == demographic_of(name)
        if (incomplete[name].isna() & incomplete[other].notna()).any()
    ]
    remedy = "Give the column one name in all tables, with the same unit and codes."
    return f"They have {' and '.join(pairs)}. {remedy}" if pairs else ""


def _namesakes(name: str, known: list[str]) -> str:
    """Point to age or sex under another name. It is not taken: its unit or codes may differ."""
    kind = demographic_of(name)
    if kind is None or not (others := contenders(known, kind)):
        return ""
    alike = f"is in {unit_of(name)}s" if kind == AGE else "has the same codes"
    return f"The table has {quoted(others)} for {kind}, which may be renamed if it {alike}."


def missing_values(scans: pd.DataFrame, columns: Sequence[str]) -> dict[int, str]:
    """What each incomplete scan lacks, by position."""
    if not columns:
        return {}
    missing = np.column_stack([pd.isna(scans[name].array) for name in columns])
    names = np.array(columns, dtype=object)
    return {
        int(row): f"no value for {quoted(names[missing[row]])}"
        for row in np.flatnonzero(missing.any(axis=1))
    }


def scan_name(scans: pd.DataFrame, row: int) -> str:
    """Name a scan in a message."""
    for column in (SCAN, PERSON):
        if column in scans:
            return str(scans[column].iloc[row])
    return f"row {row}"


def people_of(scans: pd.DataFrame) -> np.ndarray:
    """A code from 0 for each scan's person. Without ``participant_id`` each scan is one person."""
    if PERSON not in scans:
        return np.arange(len(scans))
    codes = pd.factorize(scans[PERSON].array)[0]
    if (codes < 0).any():
        require_columns(scans, [PERSON])
    return codes


def level_text(value: object) -> str:
    """A value as users would type it: the number 1.0 is the level ``1``."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def levels_of(scans: pd.DataFrame, column: str) -> tuple[np.ndarray, list[str]]:
    """Each scan's code (-1 where missing), and the sorted levels as text."""
    codes, values = pd.factorize(scans[column].array)
    texts = [level_text(value) for value in values]
    levels = sorted(set(texts))
    refuse_respellings(levels, column)
    position = {level: code for code, level in enumerate(levels)}
    return np.array([*(position[text] for text in texts), -1])[codes], levels


def combined_sites(parts: Sequence[pd.Series]) -> pd.Series:
    """A site for each combination of these columns, such as ``Oslo+Prisma``."""
    first, *others = (part.astype(object).map(level_text, "ignore").astype("str") for part in parts)
    # Often only the site with two scanners names them.
    return sum((("+" + other).fillna("") for other in others), first)


def refuse_respellings(levels: Iterable[str], column: str) -> None:
    """Stop if two levels differ only in case or spacing."""
    spellings = defaultdict(list)
    for level in levels:
        spellings["".join(level.casefold().split())].append(level)
    clashes = [quoted(group) for group in spellings.values() if len(group) > 1]
    if clashes:
        raise DataError(
            itemized(
                f"Column {column!r} has values that differ only in case or spacing:",
                clashes,
                "Spell them alike if they are the same, or give them clearly different names.",
            )
        )


def codes_among(scans: pd.DataFrame, column: str, known: Sequence[str], remedy: str) -> np.ndarray:
    """Each scan's position among a model's known levels."""
    codes, levels = levels_of(scans, column)
    unknown = [level for level in levels if level not in known]
    if unknown:
        problems = [f"{level!r}. {choices(level, known)}" for level in unknown]
        headline = f"The model was not fitted on these values of {column!r}:"
        raise DataError(itemized(headline, problems, remedy))
    return np.array([known.index(level) for level in levels], dtype=np.intp)[codes]


def holds_numbers(scans: pd.DataFrame, column: str) -> bool:
    """Whether a column is a quantity. One that is mostly numbers, with stray words, is refused."""
    values = scans[column]
    if pd.api.types.is_bool_dtype(values) or isinstance(values.dtype, pd.CategoricalDtype):
        return False
    if pd.api.types.is_numeric_dtype(values):
        return True
    codes, distinct = pd.factorize(values.array)
    is_number = np.array([_is_number(value) for value in distinct])
    if is_number.all():
        # A few numerals kept as text are codes; many are a quantity that was read as text.
        return (
            len(distinct) > 10 or not isinstance(distinct[0], str) or demographic_of(column) == AGE
        )
    if is_number[codes].mean() >= 0.5 or demographic_of(column) == AGE:
        numbers_of(scans, column)
    return False


def _is_number(value: object) -> bool:
    try:
        return not isinstance(value, bool) and bool(np.isfinite(float(str(value))))
    except ValueError:
        return False


def numbers_of(scans: pd.DataFrame, column: str) -> np.ndarray:
    """A column as finite numbers."""
    numbers = np.asarray(pd.to_numeric(scans[column].array, errors="coerce"), dtype=float)
    strays = np.flatnonzero(~np.isfinite(numbers)).tolist()
    if strays:
        raise DataError(
            itemized(
                f"Column {column!r} should hold numbers, but these values are not:",
                [f"{scan_name(scans, row)}: {str(scans[column].iloc[row])!r}" for row in strays],
                "Correct them, write n/a for a missing value, or, if the column is a category, "
                f"preserve it as 'category({column})'.",
                most=20,
            )
        )
    return numbers


def rows_where(scans: pd.DataFrame, condition: str | None) -> np.ndarray:
    """Mark the scans that meet ``COLUMN=VALUE``, or all of them if there is no condition."""
    if condition is None:
        return np.ones(len(scans), dtype=bool)
    column, value = parse_condition(condition)
    require_columns(scans, [column])
    codes, levels = levels_of(scans, column)
    spellings = [value.casefold()]
    if _is_number(value) and pd.api.types.is_numeric_dtype(scans[column]):
        spellings.append(level_text(float(value)))
    if demographic_of(column) == SEX and spellings[0] in ("male", "female", "other"):
        spellings.append(spellings[0][0])
    for code, level in enumerate(levels):
        if level.casefold() in spellings:
            return codes == code
    raise UsageError(f"No scan has {column!r} equal to {value!r}. {choices(value, levels)}")
