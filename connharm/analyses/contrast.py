"""Differences between cases and controls in the graph measures (Shen et al., 2.8.2)."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from connharm.analyses.change import Change, Courses
from connharm.analyses.inference import (
    adjusted_rows,
    as_cell,
    each_measure,
    each_method,
    preserved_columns,
    rows_meeting,
    rows_with,
    site_indicators,
    term_effect,
)
from connharm.cohort import Cohort
from connharm.design import Coding, people_of
from connharm.design.columns import numbers_of
from connharm.design.demographics import AGE, column_of
from connharm.design.families import families_of
from connharm.design.motion import motion_column, motion_of
from connharm.design.visits import VISIT
from connharm.errors import DataError, UsageError
from connharm.methods import Harmonizer
from connharm.results.schema import described
from connharm.results.table import Table
from connharm.stats import with_q_values

logger = logging.getLogger(__name__)

FEWEST_PER_GROUP = 3


@dataclass(frozen=True)
class Groups:
    """The scans of cases and controls, with what the models need of each."""

    scans: pd.DataFrame
    is_case: np.ndarray
    people: np.ndarray
    families: np.ndarray
    terms: list[str]
    covariates: np.ndarray
    ages: np.ndarray | None
    site_column: str
    sites: np.ndarray
    motion: np.ndarray | None
    change: Change | None

    def sizes(self, rows: np.ndarray | bool = True) -> dict[str, int]:
        """The people in each group, among the marked scans."""
        members = {"cases": self.is_case, "controls": ~self.is_case}
        return {name: len(set(self.people[rows & member])) for name, member in members.items()}


def contrast(
    cohort: Cohort,
    models: Mapping[str, Harmonizer],
    measures: Mapping[str, pd.DataFrame],
    *,
    column: str,
    case: str,
    control: str,
    subset: str | None = None,
    family_column: str | None = None,
) -> dict[str, Table]:
    """Test each graph measure for a group difference, and for its change with age and time.

    The models control for age, its square, sex and task, where those exist and vary. Where a
    column holds head motion, the group difference is tested with that in the model too. Where
    people were followed over time, these tests use their first scans, and group × time all.

    Parameters
    ----------
    models
        The harmonizers by method, which name the site column.
    measures
        For ``none`` and each method, a row per scan: ``scan_id`` and a column per measure.
    column, case, control
        The column that holds the groups, and its two levels. Scans of other levels are left out.
    subset
        ``COLUMN=VALUE``: analyse these scans only.
    family_column
        The column that relatives share. Standard errors are clustered by it.

    Returns
    -------
    dict
        The table ``contrast``.
    """
    estimator = next(iter(models.values()))
    known = estimator.site_column, preserved_columns(estimator)
    groups = groups_of(cohort.scans, *known, column, case, control, subset, family_column)
    if groups.ages is None:
        logger.warning("No column of ages varies here, so the contrast does not control for age.")
    rows = each_method(partial(_test_terms, groups), groups.scans, measures)
    if groups.change is not None:
        changes = each_method(groups.change.test, groups.change.scans, measures)
        rows = pd.concat([rows, _in_units_of_d(changes, rows)], ignore_index=True)
    asked = {"column": column, "case": case, "control": control, "subset": subset or "all"}
    return described({"contrast": rows.assign(**asked)})


def _in_units_of_d(changes: pd.DataFrame, differences: pd.DataFrame) -> pd.DataFrame:
    """Add the change in d, by the spread between people that the group difference has."""
    key, ends = ["method", "adjustment", "measure"], ("", "_low", "_high")
    groups = differences[differences["term"] == "group"].set_index(key)
    groups, found = (
        t.reindex(columns=["d", *(f"estimate{e}" for e in ends)]) for t in (groups, changes)
    )
    spread = (groups["estimate"] / groups["d"]).reindex(pd.MultiIndex.from_frame(changes[key]))
    return changes.assign(**{f"d{e}": found[f"estimate{e}"] / spread.to_numpy() for e in ends})


def check_contrast(
    scans: pd.DataFrame,
    estimator: Harmonizer,
    *,
    column: str,
    case: str,
    control: str,
    subset: str | None = None,
    family_column: str | None = None,
) -> None:
    """Stop if `contrast` could not run on these scans. The estimator need not be fitted."""
    known = estimator.site_column, preserved_columns(estimator)
    groups_of(scans, *known, column, case, control, subset, family_column)


def groups_of(
    scans: pd.DataFrame,
    site_column: str,
    preserved: Collection[str],
    column: str,
    case: str,
    control: str,
    subset: str | None,
    family_column: str | None,
) -> Groups:
    """Choose the scans to compare, and code their covariates."""
    cases, controls = _cases_and_controls(scans, column, case, control)
    moved, families = motion_column(scans), families_of(scans, family_column)
    rows = (cases | controls) & rows_meeting(scans, subset) & rows_with(scans, [site_column])
    rows, others = adjusted_rows(scans, rows, column, preserved)
    courses = Courses.of(scans, rows, cases, site_column, preserved)
    change = Change.of(scans[rows], others[rows], courses, cases[rows], families[rows], site_column)
    rows[rows] = courses.at_outset
    scans, is_case, families = scans[rows], cases[rows], families[rows]
    people, sites = people_of(scans), site_indicators(scans, site_column)
    _require_comparable(f"{column}={case},{control}", subset, is_case, people, families, sites)
    coding = Coding.learn(others[rows], None, np.zeros(len(scans), int))
    age = column_of(scans[coding.columns], AGE)
    ages = None if age is None else numbers_of(scans, age)
    covariates, terms = coding.encode(scans), coding.terms
    if (visits := courses.time[courses.at_outset]).any():
        # Retests all count, but one group may have more of them.
        covariates, terms = np.column_stack([covariates, visits]), [*terms, VISIT]
    motion = None if moved is None else motion_of(scans, moved)
    return Groups(
        scans,
        is_case,
        people,
        families,
        terms,
        covariates,
        ages,
        site_column,
        sites,
        motion,
        change,
    )


def _cases_and_controls(
    scans: pd.DataFrame, column: str, case: str, control: str
) -> tuple[np.ndarray, np.ndarray]:
    """Mark the scans of each group."""
    cases, controls = (rows_meeting(scans, f"{column}={level}") for level in (case, control))
    if (cases & controls).any():
        raise UsageError(
            f"The contrast {column}={case},{control} names one level twice. "
            "Write COLUMN=CASE,CONTROL."
        )
    return cases, controls


def _require_comparable(
    term: str,
    subset: str | None,
    is_case: np.ndarray,
    people: np.ndarray,
    families: np.ndarray,
    sites: np.ndarray,
) -> None:
    """Stop unless both groups have enough people, and share a site."""
    among = f" with {subset}" if subset else ""
    sizes = [len(set(families[member])) for member in (is_case, ~is_case)]
    units = "families" if len(set(families)) < len(set(people)) else "people"
    if min(sizes) < FEWEST_PER_GROUP:
        raise DataError(
            f"The contrast {term} needs {FEWEST_PER_GROUP} {units} in each group, and finds "
            f"{sizes[0]} and {sizes[1]}{among}. Compare other levels, or widen the selection."
        )
    if not (sites[is_case].any(0) & sites[~is_case].any(0)).any():
        raise DataError(
            f"In the contrast {term}, no site has both cases and controls{among}, so a group "
            "difference cannot be told from a site difference, by any method. Leave it out."
        )


def _test_terms(groups: Groups, measures: pd.DataFrame, with_site: bool) -> pd.DataFrame:
    sites = groups.sites if with_site else groups.sites[:, :0]
    site_terms = [groups.site_column] if with_site else []
    covariates, terms = np.hstack([groups.covariates, sites]), groups.terms + site_terms
    difference = _test_term(groups, measures, groups.is_case.astype(float), covariates)
    if groups.motion is not None:
        difference = difference.join(_given_motion(groups, measures, groups.motion, covariates))
    tables = [difference.assign(term="group", covariates=as_cell(terms))]
    if groups.ages is not None:
        ages = groups.ages - groups.ages.mean()
        # A site's own slope on age would pass for that of the group which is commoner there.
        covariates = np.column_stack([covariates, groups.is_case, sites * ages[:, None]])
        terms = [*terms, "group", *(f"{site}:age" for site in site_terms)]
        slopes = _test_term(groups, measures, groups.is_case * ages, covariates)
        slopes[slopes.columns.intersection(["d", "d_low", "d_high"])] *= ages.std()
        tables.append(slopes.assign(term="group:age", covariates=as_cell(terms)))
    return pd.concat(tables)


def _given_motion(
    groups: Groups, measures: pd.DataFrame, motion: np.ndarray, covariates: np.ndarray
) -> pd.DataFrame:
    # A scan without a value for motion counts as one without the measures.
    measures = measures.mul(np.where(np.isnan(motion), np.nan, 1), axis=0)
    covariates = np.column_stack([covariates, motion])
    tests = _test_term(groups, measures, groups.is_case.astype(float), covariates)
    return tests.reindex(columns=["d", "p", "q"]).add_suffix("_motion")


def _test_term(
    groups: Groups, measures: pd.DataFrame, term: np.ndarray, covariates: np.ndarray
) -> pd.DataFrame:
    def test(values: np.ndarray, rows: np.ndarray) -> dict:
        sizes = groups.sizes(rows)
        if min(sizes.values()) < FEWEST_PER_GROUP:
            return sizes
        units = groups.people[rows], groups.families[rows]
        return sizes | term_effect(values, term[rows], covariates[rows], *units)

    return with_q_values(each_measure(measures, test))
