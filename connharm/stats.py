"""Statistics that several layers need, for many columns at once. A constant column gives NaN."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

SIGNIFICANCE = 0.05
CHANCE = 0.5
# What is left of a column counts as rounding error below this share of its size.
NEGLIGIBLE = 1e-10


class Anova(NamedTuple):
    """Per column: the share of variance that the groups explain, F and its p-value."""

    share: np.ndarray
    statistic: np.ndarray
    p: np.ndarray

    @property
    def cohens_f(self) -> np.ndarray:
        return np.sqrt(ratio(self.share, 1 - self.share))


def ratio(top: np.ndarray | float, bottom: np.ndarray | float) -> np.ndarray:
    """``top / bottom``, and NaN where ``bottom`` is not above 0."""
    return top / np.where(np.asarray(bottom) > 0, bottom, np.nan)


def mean_known(values: np.ndarray | list) -> float:
    """The mean of the values that are not NaN, or NaN."""
    values = np.asarray(values, dtype=float)
    known = ~np.isnan(values)
    return float(values[known].mean()) if known.any() else np.nan


def complete_parts(values: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Group the columns by which rows they lack, and yield each group's known rows and columns."""
    known = ~np.isnan(values.T)
    patterns = [line.tobytes() for line in known]
    for pattern in dict.fromkeys(patterns):
        columns = np.flatnonzero([other == pattern for other in patterns])
        yield known[columns[0]], columns


def squares(values: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", values, values)


def group_sums(
    values: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None, count: int = 0
) -> np.ndarray:
    """Each group's weighted sum of the rows of ``values``, which may have any number of axes.

    ``groups`` are codes from 0. The result has a row for each, and at least ``count`` rows.
    """
    rows, count = len(groups), max(count, groups.max(initial=-1) + 1)
    weights = np.ones(rows) if weights is None else np.asarray(weights, dtype=float)
    if values.ndim == 1:
        return np.bincount(groups, weights * values, count)
    members = sparse.csc_array((weights, groups, np.arange(rows + 1)), (count, rows))
    flat = values.reshape(rows, np.prod(values.shape[1:]))
    return (members @ flat).reshape(count, *values.shape[1:])


def group_means(
    values: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None, count: int = 0
) -> np.ndarray:
    """As `group_sums`, divided by each group's weight. An empty group has a mean of 0."""
    sizes = np.bincount(groups, weights, count)
    return (group_sums(values, groups, weights, count).T / np.where(sizes > 0, sizes, 1)).T


def within_groups(
    values: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Each row less its group's mean."""
    return values - group_means(values, groups, weights)[groups]


def indicators(groups: np.ndarray) -> np.ndarray:
    """A column of 0 and 1 for each group that occurs, in sorted order."""
    return (groups[:, None] == np.unique(groups)).astype(float)


def basis(covariates: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span an intercept and the covariates, which may be collinear."""
    columns = np.column_stack([np.ones(len(covariates)), covariates])
    axes, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return axes[:, sizes > NEGLIGIBLE * sizes[0]]


def residuals(values: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """What a ``basis`` leaves of each column; exactly 0 where that is only rounding error."""
    left = axes @ (axes.T @ values)
    np.subtract(values, left, out=left)
    left[:, squares(left) <= NEGLIGIBLE**2 * squares(values)] = 0
    return left


def standardised(values: np.ndarray, like: np.ndarray | None = None) -> np.ndarray:
    """Columns with the mean and variance of ``like``, or their own, removed; constant ones 0."""
    like = values if like is None else like
    mean, spread = like.mean(axis=0), like.std(axis=0)
    return (values - mean) / np.where(spread > NEGLIGIBLE * np.abs(mean), spread, np.inf)


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Pearson's r of each column with its counterpart."""
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    return ratio(np.einsum("ij,ij->j", first, second), np.sqrt(squares(first) * squares(second)))


def anova(values: np.ndarray, groups: np.ndarray, covariates: np.ndarray | None = None) -> Anova:
    """The F test of the groups in a linear model with the covariates; ``share`` is partial."""
    covariates = np.empty((len(groups), 0)) if covariates is None else covariates
    without, whole = basis(covariates), basis(np.hstack([covariates, indicators(groups)]))
    between, within = whole.shape[1] - without.shape[1], len(groups) - whole.shape[1]
    left = residuals(values, without)
    share = ratio(squares(whole.T @ left), squares(left) * (min(between, within) > 0)).clip(0, 1)
    statistic = share / np.maximum(1 - share, NEGLIGIBLE) * within / max(between, 1)
    return Anova(share, statistic, special.fdtrc(between, within, statistic))


def adjusted_d(values: np.ndarray, first: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """Cohen's d of the marked rows minus the others, given the covariates."""
    own = residuals(first[:, None].astype(float), basis(covariates))
    whole = basis(np.hstack([covariates, own]))
    variance = ratio(squares(residuals(values, whole)), len(first) - whole.shape[1])
    return ratio(own[:, 0] @ values, squares(own) * np.sqrt(variance))


def false_discovery_rates(p: np.ndarray) -> np.ndarray:
    """Benjamini-Hochberg q-values. A NaN stays out of the family."""
    order = np.argsort(p)[: np.isfinite(p).sum()]
    scaled = p[order] * len(order) / np.arange(1, len(order) + 1)
    q = np.full(len(p), np.nan)
    q[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return q
