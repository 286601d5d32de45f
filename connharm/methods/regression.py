"""Each edge's linear regression on site and covariates.

An absent edge has no logarithm, so the methods that model log weights treat it as missing. Every
edge then has its own scans, and its own normal equations: that is `Regression`. Where nothing is
missing and no residuals are wanted, `site_moments` needs only sums over each site's scans.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from connharm.design import Design
from connharm.stats import group_means, group_sums, within_groups

# Log weights that vary by less than this differ by rounding, or not at all.
LEAST_SPREAD = 1e-3
# A sum of squares below this share of the uncentred one is rounding error.
NEGLIGIBLE_SQUARES = 1e-13


class SlopePrior(NamedTuple):
    """What a model's own sites showed of the slopes, for the sites that are added to it.

    Attributes
    ----------
    slopes
        (p, edges).
    precision
        Their precision, (p, p), on an edge that every scan had.
    presence
        The share of the scans that had each edge.
    """

    slopes: np.ndarray
    precision: np.ndarray
    presence: np.ndarray | float = 1.0


class SiteMoments(NamedTuple):
    """A regression as ComBat needs it: slopes as (p, edges), and the rest as (sites, edges)."""

    intercepts: np.ndarray
    slopes: np.ndarray
    squares: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True)
class RegressionFit:
    """The regressions of some edges.

    Attributes
    ----------
    intercepts, counts
        Each site's mean at covariates of 0, and its weighted number of values, (sites, edges).
    slopes
        (p, edges).
    residuals
        The values less intercepts and slopes, (scans, edges), and 0 where missing.
    error
        The standard deviation that the regression leaves unexplained, (edges,).
    """

    intercepts: np.ndarray
    counts: np.ndarray
    slopes: np.ndarray
    residuals: np.ndarray
    error: np.ndarray


class Regression:
    """Least squares with an intercept per site.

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
        self.design, self.weights, self.site_variance = design, weights, site_variance
        within = within_groups(design.covariates, design.site, weights)
        # What an edge that every scan has would know of the slopes, (p, p).
        self.precision = within.T * weights @ within
        self._one_person = design.covariates.T * weights @ design.covariates / weights.sum()

    def fit(
        self, values: np.ndarray, present: np.ndarray | None = None, prior: SlopePrior | None = None
    ) -> RegressionFit:
        """Fit ``values``, (scans, edges), which must be 0 where not ``present``."""
        design, weights = self.design, self.weights
        has = np.ones((len(values), 1)) if present is None else np.asarray(present, float)
        sizes = group_sums(has, design.site, weights)
        slopes = self._solve(values, has, sizes, prior)
        rest = (values - design.covariates @ slopes) * has
        means = group_sums(rest, design.site, weights) / _positive(sizes)
        residuals = rest - means[design.site] * has
        freedom = np.maximum(sizes - 1, 0).sum(axis=0) - (0 if prior else len(slopes))
        error = np.sqrt(weights @ residuals**2 / np.maximum(freedom, 1) + LEAST_SPREAD**2)
        return RegressionFit(means, sizes, slopes, residuals, error)

    def site_covariates(self) -> np.ndarray:
        """Each site's weighted mean covariates, (sites, p)."""
        return group_means(self.design.covariates, self.design.site, self.weights)

    def slope_variances(self, prior_precision: np.ndarray | float = 0) -> np.ndarray:
        """What the slopes' error adds to each site's intercept's variance, in people's variances.

        It grows with the site's distance from the mean covariates.
        """
        centres = self.site_covariates()
        return (centres @ np.linalg.pinv(self.precision + prior_precision) * centres).sum(axis=1)

    def _solve(
        self, values: np.ndarray, has: np.ndarray, sizes: np.ndarray, prior: SlopePrior | None
    ) -> np.ndarray:
        """The slopes, (p, edges)."""
        site, columns = self.design.site, self.design.covariates
        if not (count := columns.shape[1]):
            return np.empty((0, values.shape[1]))
        weighted = columns * self.weights[:, None]
        products = (columns[:, :, None] * weighted[:, None]).reshape(len(columns), -1)
        x_means = np.array([group_sums(has, site, x) for x in weighted.T]) / _positive(sizes)
        y_means = group_sums(values, site, self.weights) / _positive(sizes)
        # Sums about the sites' means, and then what the means say, each by its own precision.
        information = (has.T @ products).reshape(-1, count, count) - _products(x_means, sizes)
        scores = weighted.T @ values - (x_means * (sizes * y_means)).sum(axis=1)
        if self.site_variance < np.inf:
            trust = sizes / (1 + sizes * self.site_variance)
            x_means -= (x_means * trust).sum(1, keepdims=True) / _positive(trust.sum(axis=0))
            information += _products(x_means, trust)
            scores += (x_means * (trust * y_means)).sum(axis=1)
        if prior:
            information = information + np.multiply.outer(prior.presence, prior.precision)
            scores += prior.precision @ prior.slopes * prior.presence
        # A prior of at most one person bounds the slopes that a rare edge leaves open.
        missing = 1 - sizes.sum(axis=0) / self.weights.sum()
        ridge = missing[:, None, None] * self._one_person + 1e-9 * np.eye(count)
        return (np.linalg.inv(information + ridge) @ scores.T[..., None])[..., 0].T


def faint_precision(design: Design) -> np.ndarray:
    """That of a prior which only keeps at 0 the slopes that the scans leave open, (p, p)."""
    return 1e-4 * np.eye(design.covariates.shape[1])


def logs_where_present(weights: np.ndarray) -> np.ndarray:
    """The logarithm of each weight, and 0 where it is 0."""
    logs = np.add(weights, weights == 0, dtype=float, order="C")
    return np.log(logs, out=logs)


def site_moments(
    design: Design, values: np.ndarray, estimable: np.ndarray, prior: SlopePrior | None = None
) -> SiteMoments:
    """Regress (scans, edges) with none missing. Only ``estimable`` sites inform an edge's slopes.

    With a ``prior``, the slopes are those that a fit on all sites together would give.
    """
    values, sizes = np.ascontiguousarray(values), design.scans_per_site[:, None]
    means, uncentred = group_means(values, design.site), group_sums(values**2, design.site)
    products = np.empty((len(sizes), design.covariates.shape[1], values.shape[1]))
    for term, covariate in enumerate(design.centred.T):
        products[:, term] = group_sums(values, design.site, covariate)
    slopes = _slopes_from_sums(design.grams, products, estimable, prior)
    intercepts = means - design.site_means @ slopes
    explained = np.einsum("ie,sie->se", slopes, 2 * products - design.grams @ slopes)
    squares = uncentred - sizes * means**2 - explained
    squares[squares <= NEGLIGIBLE_SQUARES * uncentred] = 0
    return SiteMoments(intercepts, slopes, squares, np.broadcast_to(sizes, means.shape))


def site_moments_where_present(
    design: Design, values: np.ndarray, estimable: np.ndarray, prior: SlopePrior | None = None
) -> SiteMoments:
    """As `site_moments`, for values that are NaN where absent."""
    present = ~np.isnan(values) & estimable[design.site]
    values = np.where(present, values, 0)
    fit = Regression(design, np.ones(len(design))).fit(values, present, prior)
    totals, squares = (group_sums(fit.residuals**power, design.site) for power in (1, 2))
    squares -= totals**2 / np.maximum(fit.counts, 1)
    # Equal counts leave only rounding error, which would pass for a very small variance.
    squares[squares <= NEGLIGIBLE_SQUARES * (values**2).max(axis=0)] = 0
    return SiteMoments(fit.intercepts, fit.slopes, squares, fit.counts)


def _slopes_from_sums(
    grams: np.ndarray, products: np.ndarray, estimable: np.ndarray, prior: SlopePrior | None
) -> np.ndarray:
    """Solve each edge's normal equations, summed over its sites. A prior is one more site."""
    if prior:
        grams = np.concatenate([grams, [prior.precision]])
        products = np.concatenate([products, [prior.precision @ prior.slopes]])
        estimable = np.vstack([estimable, np.ones(estimable.shape[1], bool)])
    slopes = np.linalg.inv(grams.sum(axis=0)) @ products.sum(axis=0)
    thin = ~estimable.all(axis=0)
    if thin.any() and len(slopes):
        included = estimable[:, thin].astype(float)
        inverses = np.linalg.pinv(np.tensordot(included, grams, (0, 0)), 1e-10, hermitian=True)
        sums = np.einsum("se,sie->ei", included, products[..., thin])
        slopes[:, thin] = np.einsum("eij,ej->ie", inverses, sums)
    return slopes


def _products(means: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weighted sums over sites of the products of (p, sites, edges), as (edges, p, p)."""
    return (means * weights).transpose(2, 0, 1) @ means.transpose(2, 1, 0)


def _positive(sizes: np.ndarray) -> np.ndarray:
    return np.where(sizes > 0, sizes, 1)
