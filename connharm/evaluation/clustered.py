"""Regressions whose standard errors allow for repeated scans and for relatives."""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from connharm.stats import NEGLIGIBLE, basis, ratio, residuals, squares

UPPER_QUANTILE = 0.975
FEWEST_DEGREES_OF_FREEDOM = 3


class TermFit(NamedTuple):
    """Per column, a coefficient, its clustered standard error, and the residual deviation."""

    estimate: np.ndarray
    error: np.ndarray
    freedom: float
    spread: np.ndarray
    residual_freedom: int

    @property
    def p(self) -> np.ndarray:
        return 2 * special.stdtr(self.freedom, -np.abs(ratio(self.estimate, self.error)))


def fit_term(
    values: np.ndarray,
    term: np.ndarray,
    covariates: np.ndarray,
    people: np.ndarray,
    families: np.ndarray | None = None,
) -> TermFit | None:
    """Regress each column of (scans, measures) on a term and covariates, which may be collinear.

    A person's scans share one unit of weight. Standard errors are clustered by family, or else by
    person (CR2, which is HC2 for single scans), with Bell and McCaffrey's degrees of freedom. So
    they hold for repeated scans, for sites and groups of unequal variance, and for a small group.
    The result is None if the term cannot be told from the covariates, or too few people are left.
    """
    _, person, scans_each = np.unique(people, return_inverse=True, return_counts=True)
    cluster = person if families is None else np.unique(families, return_inverse=True)[1]
    root_weights = scans_each[person, None] ** -0.5
    axes = basis(covariates, root_weights)
    freedom = len(scans_each) - axes.shape[1] - 1
    own = residuals(root_weights * term[:, None], axes)[:, 0]
    if min(freedom, cluster.max()) < FEWEST_DEGREES_OF_FREEDOM or not own.any():
        return None
    axes = np.column_stack([axes, own / np.linalg.norm(own)])
    share, weighted = own / (own @ own), root_weights * values
    left = residuals(weighted, axes)
    # A measure that the model fits exactly, such as a constant one, cannot be tested.
    estimate = np.where(left.any(axis=0), share @ weighted, np.nan)
    error, effective = _clustered_error(left, share, axes, cluster)
    return TermFit(estimate, error, effective, np.sqrt(squares(left) / freedom), freedom)


def _clustered_error(
    left: np.ndarray, share: np.ndarray, axes: np.ndarray, cluster: np.ndarray
) -> tuple[np.ndarray, float]:
    """The CR2 standard error of ``share @ values``, and its Satterthwaite degrees of freedom."""
    order = np.argsort(cluster, kind="stable")
    scans_each = np.bincount(cluster)[cluster[order]]
    pulls = np.empty(len(cluster))
    for count in np.unique(scans_each):
        rows = order[scans_each == count].reshape(-1, count)
        # A cluster's part of the hat matrix has few eigenvectors, however large the family.
        vectors, sizes = _left_singular(axes[rows])
        unexplained = 1 - sizes**2
        # Someone alone at a site is fitted exactly, and says nothing about the term.
        gains = np.where(unexplained > NEGLIGIBLE, unexplained.clip(NEGLIGIBLE) ** -0.5, 0)
        along = (gains - 1) * np.einsum("pia,pi->pa", vectors, share[rows])
        pulls[rows] = share[rows] + np.einsum("pia,pa->pi", vectors, along)
    by_cluster = sparse.csr_array((pulls, (cluster, np.arange(len(cluster)))))
    # The clusters' contributions have the covariance diag(own) - shared @ shared.T.
    own, shared = np.bincount(cluster, pulls**2), by_cluster @ axes
    lost = (shared**2).sum(1)
    total = own @ (own - 2 * lost) + ((shared.T @ shared) ** 2).sum()
    return np.linalg.norm(by_cluster @ left, axis=0), (own - lost).sum() ** 2 / total


def _left_singular(stack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each matrix's left singular vectors and its values. A lone row needs no decomposition."""
    if stack.shape[1] == 1:
        return np.ones((len(stack), 1, 1)), np.linalg.norm(stack, axis=2)
    return np.linalg.svd(stack, full_matrices=False)[:2]


def mean_interval(name: str, values: np.ndarray, families: np.ndarray) -> dict:
    """The mean of a value per person, and its `interval`, clustered by family."""
    cluster, count = np.unique(families, return_inverse=True)[1], len(values)
    if not cluster.any():
        return {name: values.mean()}
    share, axes = np.full(count, 1 / count), np.full((count, 1), count**-0.5)
    error, freedom = _clustered_error((values - values.mean())[:, None], share, axes, cluster)
    return interval(name, values.mean(), error[0], freedom)


def interval(name: str, value: np.ndarray, error: np.ndarray, freedom: float) -> dict:
    """A value and the ends of its 95% t interval, under the names of their columns."""
    reach = special.stdtrit(freedom, UPPER_QUANTILE) * error
    return {name: value, f"{name}_low": value - reach, f"{name}_high": value + reach}
