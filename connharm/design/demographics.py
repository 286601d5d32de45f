"""What is preserved by default: age and sex, under the names of real tables, and the task."""

import re
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from connharm.design.terms import DEFAULT_TERMS
from connharm.errors import UsageError, quoted

AGE, SEX, TASK = "age", "sex", "task"
DEMOGRAPHICS = (AGE, SEX)
PER_YEAR = {"year": 1.0, "month": 12.0, "week": 365.25 / 7, "day": 365.25}

# Whole names are matched, so that age_of_onset or brain_age, with a word more, are never taken.
_WHOSE = "(participant|subject|subj|sub|patient|pt|child|demo|nacc)?"
_WHEN = "(mri|mriscan|scan|scanning|imaging|acquisition|visit|session|exam|interview|assessment)"
_UNIT = "(in)?((?P<year>y|yrs?|years?)|(?P<month>mos?|months?)|(?P<week>weeks?)|(?P<day>days?))"
_NAMES = {
    AGE: re.compile(
        f"{_WHOSE}(chronological|chron|current|{_WHEN})?age((at)?(timeof)?{_WHEN})?({_UNIT})?"
        f"(at{_WHEN})?"
    ),
    SEX: re.compile(
        f"{_WHOSE}(biological|bio|birth|natal|assigned|genetic|(self)?reported)?(sex|gender)"
        "((assigned)?atbirth)?(code|mf)?"
    ),
}


def letters_of(column: object) -> str:
    """A name without its case and its punctuation."""
    return re.sub(r"[\s_.,/()\[\]-]", "", str(column).casefold())


def demographic_of(column: object) -> str | None:
    """``age`` or ``sex`` if this is one of the usual names for it."""
    return next((kind for kind in DEMOGRAPHICS if _NAMES[kind].fullmatch(letters_of(column))), None)


def unit_of(column: str) -> str:
    """The unit that the name of a column of ages implies, as a key of ``PER_YEAR``."""
    if (name := letters_of(column)) == "interviewage":
        return "month"  # As the NIMH Data Archive defines it.
    match = _NAMES[AGE].fullmatch(name)
    return next((unit for unit in PER_YEAR if match and match[unit]), "year")


def contenders(columns: Iterable[str], kind: str, preserved: Collection[str] = ()) -> list[str]:
    """The columns that could hold age or sex: the exact name first, then a preserved one."""
    found = [column for column in columns if demographic_of(column) == kind]
    exact = [column for column in found if letters_of(column) == kind]
    return exact[:1] or [column for column in found if column in preserved] or found


def _contenders_in(scans: pd.DataFrame, kind: str, preserved: Collection[str]) -> list[str]:
    filled = (c for c in scans if demographic_of(c) == kind and not pd.isna(scans[c].array).all())
    return contenders(filled, kind, preserved)


def column_of(scans: pd.DataFrame, kind: str, preserved: Collection[str] = ()) -> str | None:
    """The column of age or sex, or None if no such column has a value. Stops if several could."""
    found = _contenders_in(scans, kind, preserved)
    if len(found) > 1:
        raise UsageError(
            f"Several columns look like {kind}: {quoted(found)}. Rename the right one to {kind!r}, "
            "or name it alone of these among the terms of `preserve`."
        )
    return found[0] if found else None


def column_if_clear(scans: pd.DataFrame, kind: str, preserved: Collection[str] = ()) -> str | None:
    """As `column_of`, for steps that can do without: None too if several columns could be meant."""
    found = _contenders_in(scans, kind, preserved)
    return found[0] if len(found) == 1 else None


def default_terms(scans: pd.DataFrame, preserved: Collection[str] = ()) -> list[str]:
    """Age, its square and sex, where the table has any value for them, and the task of several."""
    columns = {kind: column_of(scans, kind, preserved) for kind in DEMOGRAPHICS}
    parts = (term.partition("^") for term in DEFAULT_TERMS)
    terms = [f"{columns[kind]}{mark}{power}" for kind, mark, power in parts if columns[kind]]
    return [*terms, TASK] if has_several_tasks(scans) else terms


def has_several_tasks(scans: pd.DataFrame) -> bool:
    """A column of numbers under that name is a score, and no BIDS task."""
    is_text = TASK in scans and not pd.api.types.is_numeric_dtype(scans[TASK])
    return is_text and scans[TASK].nunique() > 1


def ages_of(scans: pd.DataFrame, preserved: Collection[str] = ()) -> np.ndarray:
    """Each scan's age in years, or NaN where it is not a number or no column clearly holds it."""
    column = column_if_clear(scans, AGE, preserved)
    if column is None:
        return np.full(len(scans), np.nan)
    ages = np.asarray(pd.to_numeric(scans[column], errors="coerce"), dtype=float)
    return np.where(np.isfinite(ages), ages / PER_YEAR[unit_of(column)], np.nan)


def sexes_of(scans: pd.DataFrame, preserved: Collection[str] = ()) -> np.ndarray:
    """Each scan's sex as text, which is empty where it is unknown. The code 1.0 is ``1``."""
    column = column_if_clear(scans, SEX, preserved)
    sexes = [None] * len(scans) if column is None else scans[column]
    return np.array(["" if pd.isna(sex) else str(sex).removesuffix(".0") for sex in sexes])
