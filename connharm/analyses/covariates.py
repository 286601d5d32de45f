"""Reading the analyses' columns, in which a scan may lack a value and is then left out."""

import numpy as np
import pandas as pd

from connharm.design import rows_where
from connharm.design.columns import levels_of, numbers_of, require_columns
from connharm.design.terms import columns_of, parse_condition
from connharm.methods import Harmonizer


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
