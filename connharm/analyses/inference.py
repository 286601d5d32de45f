"""What the analyses share: their columns, and tests in which each person counts once."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg, sparse, stats

from connharm.cohort import SCAN
from connharm.design import rows_where
from connharm.design.columns import levels_of, numbers_of, require_columns
from connharm.design.terms import columns_of, parse_condition
from connharm.evaluation import UNHARMONIZED
from connharm.graph import counted_once
from connharm.methods import Harmonizer
from connharm.stats import false_discovery_rates


def rows_with(scans: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """Mark the scans that have a value in each column, and stop if a column does not exist."""
    require_columns(scans.iloc[:0], columns)
    return scans[columns].notna().all(axis=1).to_numpy(copy=True)


def rows_meeting(scans: pd.DataFrame, condition: str | None) -> np.ndarray:
    """Mark the scans that are known to meet ``COLUMN=VALUE``; all, if there is no condition."""
    rows = rows_with(scans, [parse_condition(condition)[0]] if condition else [])
    rows[rows] = rows_where(scans[rows], condition)
    return rows


def preserved_columns(estimator: Harmonizer) -> list[str]:
    """The columns that settle which are age and sex. The estimator need not be fitted."""
    if estimator.terms is None and hasattr(estimator, "coding_"):
        return estimator.coding_.columns
    return columns_of(estimator.terms or ())


def site_indicators(scans: pd.DataFrame, column: str) -> np.ndarray:
    """A column of 0 and 1 for each site, (scans, sites)."""
    codes, names = levels_of(scans, column)
    return np.eye(len(names))[codes]


def numeric_columns(scans: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """(scans, columns) of finite numbers."""
    return np.array([numbers_of(scans, name) for name in columns]).reshape(-1, len(scans)).T


UPPER_QUANTILE = 0.975
FEWEST_DEGREES_OF_FREEDOM = 3
NEGLIGIBLE = 1e-9

ColumnTest = Callable[[np.ndarray, np.ndarray], dict[str, np.ndarray]]


def interval(name: str, value: np.ndarray, error: np.ndarray, freedom: float) -> dict:
    """A value and the ends of its 95% t interval, under the names of their columns."""
    reach = stats.t.ppf(UPPER_QUANTILE, freedom) * error
    return {name: value, f"{name}_low": value - reach, f"{name}_high": value + reach}


def with_false_discovery_rates(tests: pd.DataFrame) -> pd.DataFrame:
    """Add Benjamini-Hochberg ``q`` to ``p``. Tests that could not be made do not count."""
    p = tests.reindex(columns=["p"])["p"].to_numpy(float)
    return tests.assign(q=false_discovery_rates(p))


def each_measure(measures: pd.DataFrame, test: ColumnTest) -> pd.DataFrame:
    """Call ``test(values, rows)`` on the rows that each measure has; one result row per measure.

    Measures that are complete in the same rows, which is usually all of them, go in one call.
    """
    values = measures.to_numpy(float)
    patterns, pattern_of = np.unique(np.isfinite(values), axis=1, return_inverse=True)
    results = []
    for index, rows in enumerate(patterns.T):
        columns = pattern_of.ravel() == index
        results.append(
            pd.DataFrame(test(values[rows][:, columns], rows), measures.columns[columns])
        )
    return pd.concat(results).loc[measures.columns].rename_axis("measure").reset_index()


def term_effect(
    values: np.ndarray, term: np.ndarray, covariates: np.ndarray, people: np.ndarray
) -> dict[str, np.ndarray]:
    """Regress each column on a term and covariates, and test the term.

    A person's scans share one unit of weight. Standard errors are clustered by person (CR2, which
    is HC2 for single scans) with Bell and McCaffrey's degrees of freedom, so they hold for
    repeated scans, for sites and groups of unequal variance, and for a small group.

    Parameters
    ----------
    values
        (scans, measures).
    term, people
        (scans,).
    covariates
        (scans, covariates), without an intercept. They may be collinear.

    Returns
    -------
    dict
        ``estimate`` and ``d`` with their intervals, and ``p``, each (measures,). Empty if the term
        cannot be told from the covariates.
    """
    _, person, scans_each = np.unique(people, return_inverse=True, return_counts=True)
    root_weights = scans_each[person, None] ** -0.5
    basis = _basis(covariates, root_weights)
    freedom = len(scans_each) - basis.shape[1] - 1
    own = _residuals(root_weights * term[:, None], basis)[:, 0]
    if freedom < FEWEST_DEGREES_OF_FREEDOM or np.isnan(own).any():
        return {}
    basis = np.column_stack([basis, own / np.linalg.norm(own)])
    share = own / (own @ own)
    weighted = root_weights * values
    residuals = _residuals(weighted, basis)
    estimate = np.where(np.isnan(residuals[0]), np.nan, share @ weighted)
    error, effective = _robust_error(residuals, share, basis, person)
    spread = np.sqrt((residuals**2).sum(0) / freedom)
    d = estimate / spread
    return {
        **interval("estimate", estimate, error, effective),
        **interval("d", d, np.sqrt((error / spread) ** 2 + d**2 / (2 * freedom)), effective),
        "p": 2 * stats.t.sf(np.abs(estimate / error), effective),
    }


def partial_spearman(
    values: np.ndarray, score: np.ndarray, covariates: np.ndarray
) -> dict[str, np.ndarray]:
    """Correlate the ranks of each column with the score's, given the ranks of the covariates.

    Parameters
    ----------
    values, score, covariates
        (people, measures), (people,) and (people, covariates).

    Returns
    -------
    dict
        ``rho`` with its interval (Bonett and Wright's), and ``p``, each (measures,). Empty if
        there are too few people.
    """
    ranks = partial(stats.rankdata, axis=0)
    basis = _basis(ranks(covariates), np.ones((len(score), 1)))
    freedom = len(score) - basis.shape[1] - 1
    if freedom < FEWEST_DEGREES_OF_FREEDOM:
        return {}
    both = np.column_stack([score, values])
    # Ranking would blow the rounding errors of a constant measure up into data.
    varies = np.ptp(both, axis=0) > NEGLIGIBLE * np.abs(both).max(0)
    residuals = _residuals(ranks(both * varies), basis)
    residuals /= np.linalg.norm(residuals, axis=0)
    rho = (residuals[:, 0] @ residuals[:, 1:]).clip(NEGLIGIBLE - 1, 1 - NEGLIGIBLE)
    fisher = interval("rho", np.arctanh(rho), np.sqrt((1 + rho**2 / 2) / (freedom - 1)), np.inf)
    return {
        **{name: np.tanh(value) for name, value in fisher.items()},
        "p": 2 * stats.t.sf(np.abs(rho) * np.sqrt(freedom / (1 - rho**2)), freedom),
    }


def _basis(covariates: np.ndarray, root_weights: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span the weighted intercept and covariates."""
    columns = root_weights * np.column_stack([np.ones(len(covariates)), covariates])
    sizes = np.linalg.norm(columns, axis=0)
    return linalg.orth(columns[:, sizes > 0] / sizes[sizes > 0], NEGLIGIBLE)


def _residuals(columns: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """What the basis leaves of each column; NaN where it leaves nothing."""
    residuals = columns - basis @ (basis.T @ columns)
    left = np.linalg.norm(residuals, axis=0) > NEGLIGIBLE * np.linalg.norm(columns, axis=0)
    return np.where(left, residuals, np.nan)


def _robust_error(
    residuals: np.ndarray, share: np.ndarray, basis: np.ndarray, person: np.ndarray
) -> tuple[np.ndarray, float]:
    """The CR2 standard error of ``share @ values``, and its Satterthwaite degrees of freedom."""
    order = np.argsort(person, kind="stable")
    scans_each = np.bincount(person)[person[order]]
    pulls = np.empty(len(person))
    for count in np.unique(scans_each):
        rows = order[scans_each == count].reshape(-1, count)
        hat = basis[rows] @ basis[rows].transpose(0, 2, 1)
        unexplained, axes = np.linalg.eigh(np.eye(count) - hat)
        # Someone alone at a site is fitted exactly, and says nothing about the term.
        gains = np.where(unexplained > NEGLIGIBLE, unexplained.clip(NEGLIGIBLE) ** -0.5, 0)
        pulls[rows] = np.einsum("pia,pa,pja,pj->pi", axes, gains, axes, share[rows])
    by_person = sparse.csr_array((pulls, (person, np.arange(len(person)))))
    # The people's contributions have the covariance diag(own) - shared @ shared.T.
    own, shared = np.bincount(person, pulls**2), by_person @ basis
    lost = (shared**2).sum(1)
    squares = own @ (own - 2 * lost) + ((shared.T @ shared) ** 2).sum()
    return np.linalg.norm(by_person @ residuals, axis=0), (own - lost).sum() ** 2 / squares


def compared(
    analyse: Callable[[pd.DataFrame, bool], pd.DataFrame],
    scans: pd.DataFrame,
    measures: Mapping[str, pd.DataFrame],
) -> pd.DataFrame:
    """Stack ``analyse(measures, with_site)``, the measures in the order of ``scans``.

    Harmonized data are never tested without site: a harmonizer that protects an unbalanced group
    passes its own estimation error on as a group effect, which the site term absorbs.
    """
    results = []
    for method in sorted(measures, key=lambda name: name != UNHARMONIZED):
        values = measures[method].set_index(SCAN).select_dtypes(np.number).reindex(scans[SCAN])
        # A relative measure can reverse an effect, and would count twice in the FDR.
        values = values[counted_once(values.columns)]
        for with_site in (False, True) if method == UNHARMONIZED else (True,):
            rows = analyse(values, with_site)
            results.append(rows.assign(method=method, adjustment="site" if with_site else "none"))
    return pd.concat(results, ignore_index=True)


def listed(terms: list[str]) -> str:
    """What a model controls for, as the tables state it."""
    return ", ".join(terms) or "none"
