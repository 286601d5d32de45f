"""Associations between clinical scores and the graph measures (Shen et al., 2.8.2)."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from connharm.analyses.inference import (
    as_cell,
    each_measure,
    each_method,
    numeric_columns,
    preserved_columns,
    rows_meeting,
    rows_with,
    site_indicators,
)
from connharm.cohort import Cohort
from connharm.design import people_of
from connharm.design.demographics import AGE, column_of
from connharm.design.families import families_of
from connharm.errors import DataError, itemized, quoted
from connharm.evaluation.clustered import FEWEST_DEGREES_OF_FREEDOM, fit_term, interval
from connharm.evaluation.splits import family_of_people
from connharm.methods import Harmonizer
from connharm.results.schema import described
from connharm.results.table import Table
from connharm.stats import (
    NEGLIGIBLE,
    basis,
    group_means,
    partial_spearman,
    ranks,
    ratio,
    residuals,
    with_q_values,
)

logger = logging.getLogger(__name__)

FEWEST_TO_CORRELATE = 8


def clinical(
    cohort: Cohort,
    models: Mapping[str, Harmonizer],
    measures: Mapping[str, pd.DataFrame],
    *,
    columns: Sequence[str],
    subset: str | None = None,
    family_column: str | None = None,
) -> dict[str, Table]:
    """Correlate each score with each graph measure by rank, controlling for age.

    Parameters
    ----------
    models
        The harmonizers by method, which name the site column.
    measures
        For ``none`` and each method, a row per scan: ``scan_id`` and a column per measure.
    columns
        The scores. Each is analysed in the people who have it.
    subset
        ``COLUMN=VALUE``: analyse these scans only.
    family_column
        The column that relatives share. Standard errors are clustered by it.

    Returns
    -------
    dict
        The table ``clinical``.
    """
    estimator = next(iter(models.values()))
    check_clinical(
        cohort.scans, estimator, columns=columns, subset=subset, family_column=family_column
    )
    chosen = rows_meeting(cohort.scans, subset)
    scans, families = cohort.scans[chosen], families_of(cohort.scans, family_column)[chosen]
    age = column_of(scans, AGE, preserved_columns(estimator))
    if age is None:
        logger.warning("There is no column of ages, so the correlations do not control for age.")

    def analyse(values: pd.DataFrame, with_site: bool) -> pd.DataFrame:
        correlate = partial(
            _correlate, scans, families, values, estimator.site_column, age, with_site
        )
        tables = map(correlate, dict.fromkeys(columns))
        return with_q_values(pd.concat(tables, ignore_index=True))

    rows = each_method(analyse, scans, measures)
    return described({"clinical": rows.assign(subset=subset or "all")})


def check_clinical(
    scans: pd.DataFrame,
    estimator: Harmonizer,
    *,
    columns: Sequence[str],
    subset: str | None = None,
    family_column: str | None = None,
) -> None:
    """Stop if `clinical` could not run on these scans. The estimator need not be fitted."""
    rows_with(scans, [estimator.site_column, *columns])
    chosen = rows_meeting(scans, subset)
    scans, families = scans[chosen], families_of(scans, family_column)[chosen]
    units = "families" if family_column else "people"
    age, problems = column_of(scans, AGE, preserved_columns(estimator)), []
    for column in columns:
        controlled = _controlled(age, column)
        known = rows_with(scans, [column, *controlled])
        scored = scans[known]
        scores = pd.to_numeric(scored[column], errors="coerce")
        if not np.isfinite(scores).all():
            words = scored[column][~np.isfinite(scores)].unique()
            problems.append(f"{column!r} holds {quoted(words, most=5)}, and needs numbers")
        elif (count := len(set(families[known]))) < FEWEST_TO_CORRELATE:
            problems.append(
                f"{column!r} is known for {count} {units}, and needs {FEWEST_TO_CORRELATE}"
            )
        elif scores.nunique() == 1:
            problems.append(f"{column!r} is the same for everyone")
        else:
            numeric_columns(scored, controlled)
    if problems:
        raise DataError(
            itemized(
                f"`clinical` cannot use these columns{f' with {subset}' if subset else ''}:",
                problems,
                "Write n/a for a missing score, or name other columns. To compare groups, use "
                "`contrast`.",
            )
        )


def _controlled(age: str | None, score: str) -> list[str]:
    return [] if age is None or age == score else [age]


def _correlate(
    scans: pd.DataFrame,
    families: np.ndarray,
    measures: pd.DataFrame,
    site_column: str,
    age: str | None,
    with_site: bool,
    score: str,
) -> pd.DataFrame:
    controlled = _controlled(age, score)
    scored = rows_with(scans, [score, *controlled])
    scans, families = scans[scored], families[scored]
    known = numeric_columns(scans, [score, *controlled])
    if with_site:
        known = np.hstack([known, site_indicators(scans, site_column)])
        controlled.append(site_column)

    def test(values: np.ndarray, rows: np.ndarray) -> dict:
        people = people_of(scans[rows])
        if (count := len(set(people))) < FEWEST_TO_CORRELATE:
            return {"people": count}
        # Rounding keeps equal scores tied, however many scans they are averaged over.
        means = group_means(known[rows], people).astype(np.float32)
        family = family_of_people(people, families[rows])
        found = rank_correlation(group_means(values, people), means[:, 0], means[:, 1:], family)
        return {"people": count} | found

    return each_measure(measures[scored], test).assign(column=score, covariates=as_cell(controlled))


def rank_correlation(
    values: np.ndarray,
    score: np.ndarray,
    covariates: np.ndarray,
    families: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """`partial_spearman` with Bonett and Wright's interval; empty if there are too few people.

    Where some are relatives, the ranks' regression is clustered by family. That gives the p-value,
    and the interval widens as the standard error does.
    """
    rho, p, freedom = partial_spearman(values, score, covariates)
    if freedom < FEWEST_DEGREES_OF_FREEDOM:
        return {}
    z = np.arctanh(rho.clip(NEGLIGIBLE - 1, 1 - NEGLIGIBLE))
    error, effective = np.sqrt((1 + rho**2 / 2) / (freedom - 1)), np.inf
    if families is not None and len(set(families)) < len(score):
        term, given = ranks(score[:, None]), ranks(covariates)
        fit = fit_term(ranks(values), term[:, 0], given, np.arange(len(score)), families)
        if fit is None:
            return {"rho": rho}
        unclustered = fit.spread / np.linalg.norm(residuals(term, basis(given)))
        error, effective = error * ratio(fit.error, unclustered), fit.freedom
        p = np.where(np.isnan(rho), np.nan, fit.p)
    ends = interval("rho", z, error, effective)
    return {name: np.tanh(value) for name, value in ends.items()} | {"p": p}
