"""Statistics that several layers need, for many columns at once. A constant column gives NaN.

Rows are observations. A participant job imports this, so it does without numba and scipy.stats.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

SIGNIFICANCE = 0.05
CHANCE = 0.5
# What is left of a column counts as rounding error below this share of its size.
NEGLIGIBLE = 1e-10
MAD_TO_SD = 1.4826
LEAST_SPREAD = 0.02


class Anova(NamedTuple):
    """Per column: the share of variance that the groups explain, F and its p-value."""

    share: np.ndarray
    statistic: np.ndarray
    p: np.ndarray

    @property
    def cohens_f(self) -> np.ndarray:
        return np.sqrt(ratio(self.share, 1 - self.share))


class RankCorrelation(NamedTuple):
    """Per column, Spearman's rho and its two-sided p-value; and the test's degrees of freedom."""

    rho: np.ndarray
    p: np.ndarray
    freedom: int


class Dropped(NamedTuple):
    """Per scan: the connections and the weight that it had, and what a step took of each."""

    edges: np.ndarray
    weight: np.ndarray
    dropped_edges: np.ndarray
    dropped_weight: np.ndarray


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
    known = np.isfinite(values.T)
    alike: dict[bytes, list[int]] = {}
    for column, pattern in enumerate(np.ascontiguousarray(known)):
        alike.setdefault(pattern.tobytes(), []).append(column)
    for columns in alike.values():
        yield known[columns[0]], np.array(columns)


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
    flat = values.reshape(rows, int(np.prod(values.shape[1:])))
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


def count_dropped(before: np.ndarray, kept: np.ndarray) -> Dropped:
    """Count what (scans, edges) lose by keeping only the marked edges."""
    lost = before * ~kept
    edges, dropped_edges = (np.count_nonzero(weights, axis=1) for weights in (before, lost))
    return Dropped(edges, before.sum(axis=1), dropped_edges, lost.sum(axis=1))


def indicators(groups: np.ndarray) -> np.ndarray:
    """A column of 0 and 1 for each group that occurs, in sorted order."""
    return (groups[:, None] == np.unique(groups)).astype(float)


def basis(covariates: np.ndarray, root_weights: np.ndarray | float = 1.0) -> np.ndarray:
    """Orthonormal columns that span an intercept and the covariates, which may be collinear.

    For weighted least squares, ``root_weights`` are (rows, 1), and multiply the values too.
    """
    columns = root_weights * np.column_stack([np.ones(len(covariates)), covariates])
    # At one length, no column is taken for rounding error because of its unit.
    lengths = np.linalg.norm(columns, axis=0)
    axes, sizes, _ = np.linalg.svd(columns / np.where(lengths > 0, lengths, 1), full_matrices=False)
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


def robust_deviations(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's offsets from its group's medians, and those over a robust standard deviation.

    The values are logarithms, or on a like scale, on which a spread under 2% is of no account.
    """
    frame = pd.DataFrame(values)
    offsets = frame - frame.groupby(groups).transform("median")
    # A small group's own spread is often too small by chance, so that of all rows is the least.
    own, pooled = offsets.abs().groupby(groups).transform("median"), offsets.abs().median()
    spread = (MAD_TO_SD * own.clip(pooled, axis=1)).clip(LEAST_SPREAD)
    return offsets.to_numpy(), (offsets / spread).to_numpy()


def ranks(values: np.ndarray) -> np.ndarray:
    """Each column's ranks from 1, with ties averaged."""
    lines = np.ascontiguousarray(values.T)
    offsets = len(values) * np.arange(len(lines))[:, None]
    order = (lines.argsort(axis=1) + offsets).ravel()
    ordered = lines.ravel()[order].reshape(lines.shape)
    is_new = np.ones(lines.shape, dtype=bool)
    is_new[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = np.flatnonzero(is_new)
    ties = np.diff(starts, append=lines.size)
    result = np.empty(lines.size)
    result[order] = (starts + (ties + 1) / 2).repeat(ties)
    return (result.reshape(lines.shape) - offsets).T


def kruskal(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Kruskal-Wallis statistic of each column, corrected for ties, and its p-value."""
    statistic = (len(groups) - 1) * anova(ranks(values), groups).share
    return statistic, special.chdtrc(len(np.unique(groups)) - 1, statistic)


def brown_forsythe(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Brown-Forsythe statistic of each column, and its p-value."""
    deviations = np.empty_like(values)
    for group in np.unique(groups):
        own = values[groups == group]
        deviations[groups == group] = np.abs(own - np.median(own, axis=0))
    result = anova(deviations, groups)
    return result.statistic, result.p


def partial_spearman(
    values: np.ndarray, score: np.ndarray, covariates: np.ndarray
) -> RankCorrelation:
    """Correlate each column's ranks with the score's, given the ranks of the covariates.

    The covariates are ranked too, as in ppcor and pingouin, so that no increasing transformation
    of any variable changes the result.
    """
    axes, both = basis(ranks(covariates)), np.column_stack([score, values])
    # Ranking would blow the rounding errors of a constant column up into data.
    both *= np.ptp(both, axis=0) > NEGLIGIBLE * np.abs(both).max(axis=0)
    left = residuals(ranks(both), axes)
    sizes = squares(left)
    rho = ratio(left[:, 0] @ left[:, 1:], np.sqrt(sizes[0] * sizes[1:])).clip(-1, 1)
    freedom = len(score) - axes.shape[1] - 1
    return RankCorrelation(rho, special.betainc(freedom / 2, 0.5, 1 - rho**2), freedom)


def auc(
    scores: np.ndarray, positive: np.ndarray, weights: np.ndarray, strata: np.ndarray | None = None
) -> float:
    """The weighted chance that a positive row outscores a negative one of the same stratum."""
    pairs = np.outer(weights[positive], weights[~positive])
    if strata is not None:
        pairs *= strata[positive, None] == strata[~positive]
    wins = np.sign(scores[positive, None] - scores[~positive])
    return float(CHANCE + ratio((pairs * wins).sum(), 2 * pairs.sum()))


def false_discovery_rates(p: np.ndarray) -> np.ndarray:
    """Benjamini-Hochberg q-values. A NaN stays out of the family."""
    order = np.argsort(p)[: np.isfinite(p).sum()]
    scaled = p[order] * len(order) / np.arange(1, len(order) + 1)
    q = np.full(len(p), np.nan)
    q[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return q


def with_q_values(tests: pd.DataFrame) -> pd.DataFrame:
    """Add ``q`` to a family of tests, whose column ``p`` is absent if none could be made."""
    return tests.assign(q=false_discovery_rates(tests.reindex(columns=["p"])["p"].to_numpy(float)))
