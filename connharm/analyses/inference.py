"""What the analyses share: tests in which each person counts once, and the columns they read."""

from collections.abc import Callable, Collection, Mapping

import numpy as np
import pandas as pd

from connharm.cohort import PERSON, SCAN
from connharm.design import rows_where
from connharm.design.columns import levels_of, numbers_of, require_columns
from connharm.design.demographics import DEMOGRAPHICS, TASK, column_of, default_terms
from connharm.design.terms import columns_of, parse_condition
from connharm.evaluation.clustered import fit_term, interval
from connharm.graph import counted_once
from connharm.methods import Harmonizer
from connharm.results.table import UNHARMONIZED
from connharm.stats import complete_parts, ratio

ColumnTest = Callable[[np.ndarray, np.ndarray], dict[str, np.ndarray]]


def each_method(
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


def each_measure(measures: pd.DataFrame, test: ColumnTest) -> pd.DataFrame:
    """Call ``test(values, rows)`` on the rows that each measure has; one result row per measure.

    Measures that are complete in the same rows, which is usually all of them, go in one call.
    """
    values = measures.to_numpy(float)
    results = [
        pd.DataFrame(test(values[rows][:, columns], rows), measures.columns[columns])
        for rows, columns in complete_parts(values)
    ]
    return pd.concat(results).loc[measures.columns].rename_axis("measure").reset_index()


def term_effect(
    values: np.ndarray,
    term: np.ndarray,
    covariates: np.ndarray,
    people: np.ndarray,
    families: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Test a term by `fit_term`, and give its effect as Cohen's d too.

    Parameters
    ----------
    values
        (scans, measures).
    term, people, families
        (scans,).
    covariates
        (scans, covariates), without an intercept. They may be collinear.

    Returns
    -------
    dict
        ``estimate`` and ``d`` with their intervals, and ``p``, each (measures,). Empty if the term
        cannot be told from the covariates.
    """
    fit = fit_term(values, term, covariates, people, families)
    if fit is None:
        return {}
    d = fit.estimate / fit.spread
    d_error = np.sqrt(ratio(fit.error, fit.spread) ** 2 + d**2 / (2 * fit.residual_freedom))
    return {
        **interval("estimate", fit.estimate, fit.error, fit.freedom),
        **interval("d", d, d_error, fit.freedom),
        "p": fit.p,
    }


def rows_with(scans: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """Mark the scans that have a value in each column, and stop if a column does not exist."""
    require_columns(scans.iloc[:0], columns)
    return scans[columns].notna().all(axis=1).to_numpy(copy=True)


def rows_meeting(scans: pd.DataFrame, condition: str | None) -> np.ndarray:
    """Mark the scans that are known to meet ``COLUMN=VALUE``; all, if there is no condition."""
    rows = rows_with(scans, [parse_condition(condition)[0]] if condition else [])
    rows[rows] = rows_where(scans[rows], condition)
    return rows


def adjusted_rows(
    scans: pd.DataFrame, rows: np.ndarray, column: str, preserved: Collection[str]
) -> tuple[np.ndarray, pd.DataFrame]:
    """Those of the marked scans that have the covariates for a test of ``column``, and their table.

    The table is of all scans. `Coding.learn` takes the default terms from it.
    """
    # Chosen on the whole table, so that no selection of scans can change what age and sex are.
    wanted = [PERSON, SCAN, TASK, *(column_of(scans, kind, preserved) for kind in DEMOGRAPHICS)]
    others = scans[[name for name in wanted if name in scans and name != column]]
    return rows & rows_with(scans, columns_of(default_terms(others[rows]))), others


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


def as_cell(terms: list[str]) -> str:
    """What a model controls for, as the tables state it."""
    return ", ".join(terms) or "none"
