"""When each person's scans were made, as far as the table tells."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from connharm.cohort import SESSION
from connharm.design.columns import level_text, people_of
from connharm.design.demographics import AGE, PER_YEAR, column_if_clear, letters_of, unit_of
from connharm.design.sessions import in_order_of_time, speaks_of_time, years_in

# How a fitted model names time among its `changes_`. Those are allowed for in the fit, but are no
# part of its `coding_`, since a scan's result must not depend on the person's other scans.
TIME = "time_since_baseline"
YEAR, VISIT = "year", "visit"
# In years. Scans that are closer are repeats of one brain, unless their sessions' names say more.
LONG = 0.25
# Whole numbers that rise by 1 are birthdays, and no measure of time, in fewer people than this.
MOST_PEOPLE = 0.8
# A column tells the time if at most this share of the repeated scans lack it, as baselines may.
MOST_MISSING = 0.5
# Sessions' names are the study's, and not people's own, if they have this many visits each.
SHARED_BY = 2

_UNIT = "(?P<{0}>year|month|week|day)s?"
_ELAPSED = re.compile(
    f"(time|{_UNIT.format('before')})(since|from)?(baseline|bl|first(scan|visit))"
    f"((in)?{_UNIT.format('after')})?|followup(time)?(in)?{_UNIT.format('only')}"
)
_DATE = re.compile("acqtime|(exam|scan|mri|acq|acquisition|visit|session|study)?date(ofscan)?")
_VISIT = re.compile(
    "time|timepoint|viscode2?|event(id|name)?|(ses|session|visit|wave)(number|no|num|id|name|label|code)?"
)


class FollowUp(NamedTuple):
    """The times of a cohort's scans.

    Attributes
    ----------
    time
        Each scan's time since its person's first scan or, if that is missing, since it was due.
    unit
        `YEAR`, or `VISIT` where only the order of the scans is known.
    source
        The column that tells it.
    visit
        Each scan's visit, from 0. Where people share their sessions' names, those decide.
    is_longitudinal
        Whether time has clearly passed: by months, or by names such as ``baseline``.
    """

    time: np.ndarray
    unit: str
    source: str
    visit: np.ndarray
    is_longitudinal: bool

    def of(self, rows: np.ndarray) -> FollowUp:
        """The times of some scans, which still count from their people's first."""
        return self._replace(time=self.time[rows], visit=self.visit[rows])


class _Clock(NamedTuple):
    """A column's values in its own unit, of which ``per_unit`` make a year or a visit."""

    source: str
    unit: str
    per_unit: float
    values: np.ndarray
    counts_from_baseline: bool = False


def follow_up(scans: pd.DataFrame, preserved: Collection[str] = ()) -> FollowUp | None:
    """The times by the best column that has them, or None if nobody has scans at several."""
    person = people_of(scans)
    returns = np.bincount(person)[person] > 1
    if not returns.any():
        return None
    column = _visit_column(scans, person)
    names = pd.Series(None if column is None else scans[column].array, range(len(scans)))
    sessions = None if column is None else _order_of_sessions(names, person)
    for clock in _clocks(scans, preserved, column, sessions):
        time = _since_baseline(clock, person, sessions)
        own = time - _least(time, person)
        if np.isnan(clock.values[returns]).mean() > MOST_MISSING or not own.any():
            continue
        if clock.unit == YEAR and clock.per_unit == 1 and _are_birthdays(own, person, sessions):
            continue
        spans = pd.Series(own / clock.per_unit).groupby(person).max()
        is_long = clock.unit == YEAR and spans[spans > 0].quantile(0.75) >= LONG
        is_long = is_long or any(map(speaks_of_time, names.dropna().unique()))
        visit = _rank_within(time, person)
        if sessions is not None and np.array_equal(_rank_within(sessions, person), visit):
            visit = sessions
        return FollowUp(time / clock.per_unit, clock.unit, clock.source, visit, bool(is_long))
    return None


def time_columns(scans: pd.DataFrame) -> list[str]:
    """Those, other than age, that `follow_up` may read."""
    patterns = (_ELAPSED, _DATE, _VISIT)
    return [name for name in scans if any(each.fullmatch(letters_of(name)) for each in patterns)]


def _clocks(
    scans: pd.DataFrame, preserved: Collection[str], visits: str | None, order: np.ndarray | None
) -> Iterator[_Clock]:
    """The columns that may tell the time, best first. ``order`` is that of the ``visits``."""
    for column in scans:
        if match := _ELAPSED.fullmatch(letters_of(column)):
            unit = match["before"] or match["after"] or match["only"] or YEAR
            yield _Clock(column, YEAR, PER_YEAR[unit], _numbers(scans[column]), True)
    for column in scans:
        if _DATE.fullmatch(letters_of(column)):
            yield _Clock(column, YEAR, PER_YEAR["day"], _days(scans[column]))
    if visits is not None:
        codes, names = pd.factorize(scans[visits].array, use_na_sentinel=False)
        labels = pd.Series([level_text(name).removeprefix("ses-") for name in names])
        if labels.str.fullmatch(r"(19|20)\d{6}").all():
            yield _Clock(visits, YEAR, PER_YEAR["day"], _days(labels)[codes])
        if np.isfinite(years := np.array([*map(years_in, names)])).all():
            yield _Clock(visits, YEAR, PER_YEAR["day"], years[codes] * PER_YEAR["day"], True)
    if (age := column_if_clear(scans, AGE, preserved)) is not None:
        yield _Clock(age, YEAR, PER_YEAR[unit_of(age)], _numbers(scans[age]))
    if visits is not None and order is not None:
        yield _Clock(visits, VISIT, 1, order * 1.0)


def _since_baseline(clock: _Clock, person: np.ndarray, sessions: np.ndarray | None) -> np.ndarray:
    """Where a value, or a person's first visit, is missing, it is the usual one for the session."""
    values = clock.values
    time = values if clock.counts_from_baseline else values - _least(values, person)
    if sessions is None:
        return np.nan_to_num(time)
    if not clock.counts_from_baseline:
        # A person's times count from their earliest known value, which may itself be a follow-up.
        usual = pd.Series(time).groupby(sessions).transform("median").to_numpy()
        time = time + np.nan_to_num(_least(np.where(time == 0, usual, np.nan), person))
    usual = pd.Series(time).groupby(sessions).transform("median").to_numpy()
    time = np.where(np.isnan(time), np.where(sessions == 0, 0, usual), time)
    return np.nan_to_num(time)


def _numbers(values: pd.Series) -> np.ndarray:
    return pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)


def _days(values: pd.Series) -> np.ndarray:
    """Whole days, since hours between the scans of one visit are no follow-up."""
    texts = values.astype(object).map(level_text, "ignore")
    dates = pd.to_datetime(texts, errors="coerce", format="ISO8601", utc=True).dt.normalize()
    return _numbers((dates - pd.Timestamp(0, tz="UTC")).dt.days)


def _visit_column(scans: pd.DataFrame, person: np.ndarray) -> str | None:
    """The sessions or, if those do not tell a person's scans apart, a column named like them."""
    named = (name for name in scans if _VISIT.fullmatch(letters_of(name)))
    for column in sorted(named, key=lambda name: name != SESSION):
        codes = pd.factorize(scans[column].array)[0]
        if (codes != _least(codes, person)).any():
            return column
    return None


def _order_of_sessions(sessions: pd.Series, person: np.ndarray) -> np.ndarray:
    """Each session's place among the study's or, where names are people's own, the person's."""
    codes, names = pd.factorize(sessions, use_na_sentinel=False)
    years = np.array([*map(years_in, names)])
    years = years if np.isfinite(years).all() else np.zeros(len(names))
    order = sorted(range(len(names)), key=lambda i: (years[i], in_order_of_time(names[i])))
    place = np.argsort(order)[codes]
    visits = len(np.unique(person * len(names) + codes))
    return place if visits >= SHARED_BY * len(names) else _rank_within(place, person)


def _least(values: np.ndarray, person: np.ndarray) -> np.ndarray:
    """For each scan, the least of its person's known values."""
    least = np.full(person.max() + 1, np.nan)
    np.fmin.at(least, person, values)
    return least[person]


def _rank_within(values: np.ndarray, person: np.ndarray) -> np.ndarray:
    return pd.Series(values).groupby(person).rank("dense").to_numpy(int) - 1


def _are_birthdays(time: np.ndarray, person: np.ndarray, sessions: np.ndarray | None) -> bool:
    if not np.isin(time, (0, 1)).all():
        return False
    visits = np.arange(len(time)) if sessions is None else sessions
    returners = np.unique(person[_rank_within(visits, person) > 0])
    return len(np.unique(person[time > 0])) < MOST_PEOPLE * len(returners)
