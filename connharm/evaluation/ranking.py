"""Statistics of ranks, for many columns at once."""

import numpy as np
from scipy import special

from connharm.runtime.jit import kernel
from connharm.stats import CHANCE, anova, basis, ratio, residuals, squares


def ranks(values: np.ndarray) -> np.ndarray:
    """Each column's ranks from 1, with ties averaged; several times faster than SciPy's."""
    lines = np.ascontiguousarray(values.T, dtype=np.float64)
    return _midranks(lines, lines.argsort(axis=1)).T


@kernel()
def _midranks(lines: np.ndarray, order: np.ndarray) -> np.ndarray:
    result = np.empty(lines.shape)
    count = lines.shape[1]
    for line in range(len(lines)):
        start = 0
        for end in range(1, count + 1):
            if end == count or lines[line, order[line, end]] != lines[line, order[line, start]]:
                for tied in range(start, end):
                    result[line, order[line, tied]] = (start + end + 1) / 2
                start = end
    return result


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
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's rank correlation with the score, given the covariates, and its p-value."""
    axes = basis(covariates)
    own, left = residuals(ranks(score[:, None]), axes), residuals(ranks(values), axes)
    rho = ratio(own[:, 0] @ left, np.sqrt(squares(own) * squares(left))).clip(-1, 1)
    return rho, correlation_p(rho, len(score) - axes.shape[1] - 1)


def correlation_p(r: np.ndarray, freedom: int) -> np.ndarray:
    """The two-sided p-value of a correlation, by Student's t."""
    return special.betainc(freedom / 2, 0.5, 1 - r**2)


def auc(
    scores: np.ndarray, positive: np.ndarray, weights: np.ndarray, strata: np.ndarray | None = None
) -> float:
    """The weighted chance that a positive row outscores a negative one of the same stratum."""
    pairs = np.outer(weights[positive], weights[~positive])
    if strata is not None:
        pairs *= strata[positive, None] == strata[~positive]
    wins = np.sign(scores[positive, None] - scores[~positive])
    return float(CHANCE + ratio((pairs * wins).sum(), 2 * pairs.sum()))
