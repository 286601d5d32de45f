"""Whether two groups change differently over time, judged within each person."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from connharm.analyses.inference import as_cell, each_measure, site_indicators
from connharm.design import Coding, people_of
from connharm.design.demographics import TASK, has_several_tasks
from connharm.design.visits import VISIT, follow_up
from connharm.evaluation.clustered import fit_term, interval
from connharm.evaluation.splits import followed
from connharm.stats import indicators, with_q_values, within_groups

TERM = "group:time"
FEWEST_FOLLOWED = 3


@dataclass(frozen=True)
class Courses:
    """The compared scans, as series over time.

    Attributes
    ----------
    course
        A code for a person's scans while they are in one group and, for retests, at one site.
    time, unit
        Since the course's first scan, and 0 and None where no course has a later one.
    is_longitudinal
        False for retests, whose time is only the number of the visit.
    """

    course: np.ndarray
    time: np.ndarray
    unit: str | None
    is_longitudinal: bool

    @classmethod
    def of(
        cls,
        scans: pd.DataFrame,
        rows: np.ndarray,
        is_case: np.ndarray,
        site: str | None,
        preserved: Collection[str],
    ) -> Courses:
        """``rows`` and ``is_case`` mark scans of the whole table, which settles what time is."""
        sites = pd.factorize(scans[site])[0] if site else np.zeros(len(scans), int)
        keys, time, unit = [people_of(scans), is_case], np.zeros(len(scans)), None
        if (times := followed(scans, sites, preserved)) is not None:
            time, unit = times.time, times.unit
        elif (retests := follow_up(scans, preserved)) is not None:
            keys, time, unit = [*keys, sites], 1.0 * retests.visit, VISIT
        series = pd.Series(time[rows]).groupby([key[rows] for key in keys])
        time = time[rows] - series.transform("min").to_numpy()
        return cls(series.ngroup().to_numpy(), time, unit if time.any() else None, bool(times))

    @property
    def at_outset(self) -> np.ndarray:
        """Mark the scans in which the groups' levels are compared.

        Over time these are the first ones, which no unequal follow-up or dropout can reach.
        """
        return (self.time == 0) | (not self.is_longitudinal)


@dataclass(frozen=True)
class Change:
    """What the test of group × time needs of each scan.

    Attributes
    ----------
    rates, steps
        Columns that may set the rate of change, and that may shift a scan, without site's.
    sites, first_sites
        Indicators of the scan's site, and of that at which its course began.
    """

    scans: pd.DataFrame
    courses: Courses
    is_case: np.ndarray
    families: np.ndarray
    terms: list[str]
    rates: np.ndarray
    steps: np.ndarray
    site_column: str
    sites: np.ndarray
    first_sites: np.ndarray

    @classmethod
    def of(
        cls,
        scans: pd.DataFrame,
        covariates: pd.DataFrame,
        courses: Courses,
        is_case: np.ndarray,
        families: np.ndarray,
        site_column: str,
    ) -> Change | None:
        """None unless both groups were followed. ``covariates`` holds age, sex and task."""
        if _fewest(courses.time > 0, is_case, families) < FEWEST_FOLLOWED:
            return None
        first = pd.Series(courses.time).groupby(courses.course).transform("idxmin").to_numpy()
        at_first = covariates.drop(columns=TASK, errors="ignore").iloc[first]
        coding = Coding.learn(at_first, None, np.zeros(len(scans), int))
        terms = ["person", "time", "time^2", *(f"{term}:time" for term in coding.terms)]
        rates = np.column_stack([np.ones(len(scans)), courses.time, coding.encode(at_first)])
        steps = rates[:, :0]
        if has_several_tasks(covariates):
            terms, steps = [*terms, TASK], indicators(covariates[TASK].to_numpy(str))
        sites = site_indicators(scans, site_column)
        return cls(
            scans, courses, is_case, families, terms, rates, steps, site_column, sites, sites[first]
        )

    def test(self, measures: pd.DataFrame, with_site: bool) -> pd.DataFrame:
        """A row per measure. ``measures`` has a row per scan."""
        course, time, terms = self.courses.course, self.courses.time, self.terms
        rates, steps = self.rates, self.steps
        if with_site:
            # A site's own drift would pass for that of the group which is commoner there.
            rates, steps = np.hstack([rates, self.first_sites]), np.hstack([steps, self.sites])
            terms = [*terms, self.site_column, f"{self.site_column}:time"]
        columns = np.column_stack([self.is_case * time, rates * time[:, None], steps])

        def test(values: np.ndarray, rows: np.ndarray) -> dict:
            is_followed = pd.Series(time[rows]).groupby(course[rows]).transform("nunique") > 1
            values, rows = values[is_followed], np.flatnonzero(rows)[is_followed]
            is_case, families = self.is_case[rows], self.families[rows]
            groups = {"cases": course[rows][is_case], "controls": course[rows][~is_case]}
            sizes = {name: len(set(own)) for name, own in groups.items()}
            if _fewest(np.ones(len(rows), bool), is_case, families) < FEWEST_FOLLOWED:
                return sizes
            values, own = (_within_courses(x, course[rows]) for x in (values, columns[rows]))
            fit = fit_term(values, own[:, 0], own[:, 1:], course[rows], families)
            if fit is None:
                return sizes
            return sizes | interval("estimate", fit.estimate, fit.error, fit.freedom) | {"p": fit.p}

        tests = with_q_values(each_measure(measures, test))
        return tests.assign(term=TERM, covariates=as_cell(terms), time_unit=self.courses.unit)


def _fewest(rows: np.ndarray, is_case: np.ndarray, families: np.ndarray) -> int:
    return min(len(set(families[rows & member])) for member in (is_case, ~is_case))


def _within_courses(values: np.ndarray, course: np.ndarray) -> np.ndarray:
    """Each row less its course's mean. What never changes is exactly 0, with no rounding error."""
    _, first, code = np.unique(course, return_index=True, return_inverse=True)
    return within_groups(values - values[first][code], code)
