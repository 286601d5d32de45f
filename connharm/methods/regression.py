"""Each edge's regression on site and covariates, over the scans that have the edge.

An absent edge has no logarithm, so the methods that model log weights treat it as missing. Every
edge then has its own scans, and its own normal equations.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from connharm.design import Design

# Log weights that vary by less than this differ by rounding, or not at all.
LEAST_SPREAD = 1e-3


class Groups:
    """Weighted sums of scans within groups, such as sites or people, coded from 0."""

    def __init__(self, codes: np.ndarray, weights: np.ndarray) -> None:
        self.codes, self.weights = codes, weights
        self.sizes = np.bincount(codes, weights)
        self._members = sparse.csr_array((weights, (codes, np.arange(len(codes)))))

    def sums(self, values: np.ndarray) -> np.ndarray:
        return self._members @ values

    def means(self, values: np.ndarray) -> np.ndarray:
        return self.sums(values) / self.sizes[:, None]

    def centred(self, values: np.ndarray) -> np.ndarray:
        return values - self.means(values)[self.codes]


@dataclass(frozen=True)
class Fit:
    """The regressions of some edges.

    Attributes
    ----------
    levels, counts
        Each site's mean at covariates of 0, and its weighted number of values, (sites, edges).
    slopes
        (p, edges).
    residuals
        The values less levels and slopes, (scans, edges), and 0 where missing.
    error
        The standard deviation that the regression leaves unexplained, (edges,). For travelling
        subjects it is that within people, whose own levels stay in the residuals.
    """

    levels: np.ndarray
    counts: np.ndarray
    slopes: np.ndarray
    residuals: np.ndarray
    error: np.ndarray


class Regression:
    """Least squares with a level per site. Travelling subjects also get a level each.

    Parameters
    ----------
    weights
        How much each scan counts.
    site_variance
        The variance of site effects, as a multiple of that within sites. If it is finite, sites
        are random effects: the differences between them also inform the slopes, which matters
        where a covariate hardly varies within them.
    """

    def __init__(self, design: Design, weights: np.ndarray, site_variance: float = np.inf) -> None:
        self.design, self.site_variance = design, site_variance
        self.sites = self.groups = Groups(design.site, weights)
        self.columns = design.covariates
        if design.absorbs_people:
            self.groups, self.site_variance = Groups(design.person, weights), np.inf
            self.columns = np.hstack([self.columns, np.eye(len(design.sites))[design.site, 1:]])
        within = self.groups.centred(self.columns)
        # What an edge that every scan has would know of the slopes, (p, p).
        self.precision = within.T * weights @ within
        self._one_person = self.columns.T * weights @ self.columns / weights.sum()

    def slope_variances(self, earlier: np.ndarray | float = 0) -> np.ndarray:
        """What the slopes' error adds to the variance of each site's level, in people's variances.

        It grows with the site's distance from the mean covariates. ``earlier`` is the precision
        that other sites have given the slopes.
        """
        if self.design.absorbs_people:
            return np.zeros(len(self.design.sites))
        centres = self.sites.means(self.columns)
        return (centres @ np.linalg.pinv(self.precision + earlier) * centres).sum(axis=1)

    def fit(
        self,
        values: np.ndarray,
        present: np.ndarray | None = None,
        earlier: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> Fit:
        """Fit ``values``, (scans, edges), which must be 0 where not ``present``.

        ``earlier`` holds other sites' slopes, and their precision as (edges or 1, p, p).
        """
        design, groups = self.design, self.groups
        has = np.ones((len(values), 1)) if present is None else np.asarray(present, float)
        sizes = groups.sums(has)
        coefficients = self._solve(values, has, sizes, earlier)
        rest = (values - self.columns @ coefficients) * has
        means = groups.sums(rest) / _positive(sizes)
        residuals = rest - means[groups.codes] * has
        freedom = np.maximum(sizes - 1, 0).sum(axis=0) - (0 if earlier else len(coefficients))
        error = np.sqrt(groups.weights @ residuals**2 / np.maximum(freedom, 1) + LEAST_SPREAD**2)
        if not design.absorbs_people:
            return Fit(means, sizes, coefficients, residuals, error)
        # A slope within travellers, as of age over some weeks, says nothing of other people.
        slopes, effects = np.split(coefficients, [design.covariates.shape[1]])
        effects, counts = np.pad(effects, ((1, 0), (0, 0))), self.sites.sums(has)
        rest = (values - effects[design.site]) * has
        # Differences within people leave the common level open: it is set to the scans' mean.
        common = groups.weights @ rest / _positive(counts.sum(axis=0))
        return Fit(common + effects, counts, 0 * slopes, rest - common * has, error)

    def _solve(
        self,
        values: np.ndarray,
        has: np.ndarray,
        sizes: np.ndarray,
        earlier: tuple[np.ndarray, np.ndarray] | None,
    ) -> np.ndarray:
        """The coefficients of ``columns``, (columns, edges)."""
        groups, columns, count = self.groups, self.columns, self.columns.shape[1]
        if not count:
            return np.empty((0, values.shape[1]))
        weighted = columns * groups.weights[:, None]
        products = (columns[:, :, None] * weighted[:, None]).reshape(len(columns), -1)
        x_means = np.array([groups.sums(has * x[:, None]) for x in columns.T]) / _positive(sizes)
        y_means = groups.sums(values) / _positive(sizes)
        # Sums about the groups' means, and then what the means say, each by its own precision.
        information = (has.T @ products).reshape(-1, count, count) - _products(x_means, sizes)
        scores = weighted.T @ values - (x_means * (sizes * y_means)).sum(axis=1)
        if self.site_variance < np.inf:
            trust = sizes / (1 + sizes * self.site_variance)
            x_means -= (x_means * trust).sum(1, keepdims=True) / _positive(trust.sum(axis=0))
            information += _products(x_means, trust)
            scores += (x_means * (trust * y_means)).sum(axis=1)
        if earlier is not None:
            information = information + earlier[1]
            scores += (earlier[1] @ earlier[0].T[..., None])[..., 0].T
        # A prior of at most one person bounds the slopes that a rare edge leaves open.
        missing = 1 - sizes.sum(axis=0) / groups.sizes.sum()
        prior = missing[:, None, None] * self._one_person + 1e-9 * np.eye(count)
        return (np.linalg.inv(information + prior) @ scores.T[..., None])[..., 0].T


def _products(means: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weighted sums over groups of the products of (p, groups, edges), as (edges, p, p)."""
    return (means * weights).transpose(2, 0, 1) @ means.transpose(2, 1, 0)


def _positive(sizes: np.ndarray) -> np.ndarray:
    return np.where(sizes > 0, sizes, 1)
