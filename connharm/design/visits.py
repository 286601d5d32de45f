"""When each person's scans were made, as far as the table tells."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from connharm.cohort import SESSION
from connharm.design.columns import level_text, people_of
from connharm.design.demographics import AGE, PER_YEAR, column_if_clear, letters_of, unit_of

# How a fitted model names time among its `changes_`. Those are allowed for in the fit, but are no
# part of its `coding_`, since a scan's result must not depend on the person's other scans.
TIME = "time_since_baseline"
YEAR, VISIT = "year", "visit"
DATE = "acq_time"
# In years. Scans that are closer are repeats of one brain, unless their sessions' names say more.
LONG = 0.25
# Whole numbers that rise by 1 are birthdays, and no measure of time, in fewer people than this.
MOST_PEOPLE = 0.8

_UNIT = "(?P<{0}>year|month|week|day)s?"
_ELAPSED = re.compile(
    f"(time|{_UNIT.format('before')})(since|from)?(baseline|bl|first(scan|visit))"
    f"((in)?{_UNIT.format('after')})?|followup(time)?(in)?{_UNIT.format('only')}"
)
_ORDER = re.compile("time|timepoint|(visit|wave)(number|no|num)?")
_FIRST = re.compile("base.*|bl|pre(op|test|treatment|scan)?|before|screen.*|sc|initial")
_LATER = re.compile(r".*(follow|year|month|week).*|post.*|after|fu\d*|[my]\d+|\d+(mo?|yr?s?|wk?s?)")


class FollowUp(NamedTuple):
    """The times of a cohort's scans.

    Attributes
    ----------
    time
        Each scan's time since its person's first scan.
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


def follow_up(scans: pd.DataFrame, preserved: Collection[str] = ()) -> FollowUp | None:
    """The times by the best column that has them, or None if nobody has scans at several."""
    person = people_of(scans)
    returns = np.bincount(person)[person] > 1
    if not returns.any():
        return None
    sessions = _order_of_sessions(scans, person)
    for source, unit, per_unit, values in _clocks(scans, preserved, sessions):
        values = np.where(returns, values, 0)
        time = values - _of_person(values, person, "min")
        if not np.isfinite(values).all() or not time.any():
            continue
        if unit == YEAR and _are_birthdays(time, person, sessions):
            continue
        time, spans = time / per_unit, pd.Series(time / per_unit).groupby(person).max()
        is_long = unit == YEAR and spans[spans > 0].quantile(0.75) >= LONG
        visit = _rank_within(time, person)
        if sessions is not None and _agree(sessions, time, person):
            visit = sessions
        return FollowUp(time, unit, source, visit, bool(is_long) or _names_tell_time(scans))
    return None


def _clocks(
    scans: pd.DataFrame, preserved: Collection[str], sessions: np.ndarray | None
) -> Iterator[tuple[str, str, float, np.ndarray]]:
    """Each column that may tell the time, best first: its unit, its count per unit, its values."""
    for column in scans:
        if match := _ELAPSED.fullmatch(letters_of(column)):
            unit = match["before"] or match["after"] or match["only"] or YEAR
            yield column, YEAR, PER_YEAR[unit], _numbers(scans[column])
    if DATE in scans:
        dates = pd.to_datetime(scans[DATE], errors="coerce", format="ISO8601", utc=True)
        # Hours between the scans of one visit are no follow-up.
        days = _numbers((dates.dt.normalize() - dates.dt.normalize().min()).dt.days)
        yield DATE, YEAR, PER_YEAR["day"], days
    if (age := column_if_clear(scans, AGE, preserved)) is not None:
        yield age, YEAR, PER_YEAR[unit_of(age)], _numbers(scans[age])
    for column in scans:
        if _ORDER.fullmatch(letters_of(column)):
            yield column, VISIT, 1, _numbers(scans[column])
    if sessions is not None:
        yield SESSION, VISIT, 1, sessions


def _numbers(values: pd.Series) -> np.ndarray:
    return pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)


def _order_of_sessions(scans: pd.DataFrame, person: np.ndarray) -> np.ndarray | None:
    """Each session's place among the study's or, where names are people's own, the person's."""
    if SESSION not in scans:
        return None
    codes, names = pd.factorize(scans[SESSION].array, use_na_sentinel=False)
    order = sorted(range(len(names)), key=lambda code: _in_order_of_time(names[code]))
    place = np.argsort(order)[codes]
    visits = len(np.unique(person * len(names) + codes))
    return place if visits >= 2 * len(names) else _rank_within(place, person)


def _label(session: object) -> str:
    return letters_of(level_text(session).removeprefix("ses-"))


def _in_order_of_time(session: object) -> tuple[bool, list[str]]:
    label = _label(session)
    parts = [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", label)]
    return not _FIRST.fullmatch(label), parts


def _names_tell_time(scans: pd.DataFrame) -> bool:
    names = scans[SESSION].dropna().unique() if SESSION in scans else ()
    return any(_LATER.fullmatch(_label(name)) for name in names)


def _of_person(values: np.ndarray, person: np.ndarray, how: str) -> np.ndarray:
    return pd.Series(values).groupby(person).transform(how).to_numpy()


def _rank_within(values: np.ndarray, person: np.ndarray) -> np.ndarray:
    return pd.Series(values).groupby(person).rank("dense").to_numpy(int) - 1


def _agree(sessions: np.ndarray, time: np.ndarray, person: np.ndarray) -> bool:
    return np.array_equal(_rank_within(sessions, person), _rank_within(time, person))


def _are_birthdays(time: np.ndarray, person: np.ndarray, sessions: np.ndarray | None) -> bool:
    if not np.isin(time, (0, 1)).all():
        return False
    visits = np.arange(len(time)) if sessions is None else sessions
    returners = np.unique(person[_rank_within(visits, person) > 0])
    return len(np.unique(person[time > 0])) < MOST_PEOPLE * len(returners)
