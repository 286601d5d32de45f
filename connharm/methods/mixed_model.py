"""Each edge's regression on site and covariates, with a random effect for each person.

People who were scanned at two sites then show the sites' difference free of who they are, and the
others still count. How far a person's scans agree is learnt per edge, as the *variance ratio*: the
variance between people over that within them. Travelling subjects who are their own controls are
the limit of an endless ratio.
"""

from dataclasses import dataclass

import numpy as np

from connharm.design import Design
from connharm.methods.regression import LEAST_SPREAD, RegressionFit
from connharm.runtime.jit import kernel
from connharm.stats import group_sums, squares, within_groups

# The ratio that stands for an endless one, and the one that the first pass assumes.
OWN_CONTROLS, USUAL_RATIO = 1e6, 2.0
# One step of scoring moves a log mean by no more than this.
LONGEST_STEP = 1.0


@dataclass(frozen=True)
class MixedFit(RegressionFit):
    """A fit whose ``residuals`` and ``error`` still hold the people's own effects.

    Attributes
    ----------
    noise
        (sites, edges). The variances that independent intercepts would need to differ as precisely.
    """

    noise: np.ndarray


class MixedRegression:
    """Generalised least squares on a paired design's covariates, changes and sites.

    ``site_variance`` is as for `Regression`.
    """

    def __init__(self, design: Design, site_variance: float = np.inf) -> None:
        assert design.changes is not None
        self.design, self.site_variance = design, site_variance
        self._terms = np.ascontiguousarray(np.hstack([design.covariates, design.changes]))
        self._order = np.argsort(design.person, kind="stable")
        self._starts = np.r_[0, np.bincount(design.person).cumsum()]
        columns = np.hstack([self._terms, np.eye(len(design.sites))[design.site]])
        changing = within_groups(columns, design.person)
        self._rank_within = np.linalg.matrix_rank(changing.T @ changing, 1e-9, hermitian=True)

    def fit(self, values: np.ndarray, present: np.ndarray | None = None) -> MixedFit:
        """Fit ``values``, (scans, edges), which must be 0 where not ``present``."""
        design, terms = self.design, self._terms.shape[1]
        has = np.ones(values.shape) if present is None else np.ascontiguousarray(present, float)
        counts, visits = group_sums(has, design.site), group_sums(has, design.person)
        level = values.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
        values = np.ascontiguousarray((values - level) * has)
        ratio = np.full(values.shape[1], OWN_CONTROLS if design.absorbs_people else USUAL_RATIO)
        for _ in range(1 if design.absorbs_people else 2):
            coefficients, covariance = self._solve(values, has, counts, ratio)
            slopes, intercepts = np.split(coefficients, [terms])
            residuals = (values - self._terms @ slopes - intercepts[design.site]) * has
            within, total = self._variances(residuals, visits, (counts > 0).sum(axis=0) + terms)
            ratio = total / within - 1
        noise = within * as_independent(covariance[:, terms:, terms:], counts.T).T
        slopes = slopes[: design.covariates.shape[1]]
        error = np.sqrt(total + LEAST_SPREAD**2)
        return MixedFit(intercepts + level, counts, slopes, residuals, error, noise)

    def log_means(
        self, ratios: np.ndarray, present: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """What the pairs add to each site's log mean, and its noise, (sites, edges).

        ``ratios`` are positive values over their means by a fit that took scans as independent.
        This is a step of scoring from there, as in generalised estimating equations.
        """
        fit = self.fit((ratios - 1) * (1 if present is None else present), present)
        return fit.intercepts.clip(-LONGEST_STEP, LONGEST_STEP), fit.noise

    def _solve(
        self, values: np.ndarray, has: np.ndarray, counts: np.ndarray, ratio: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients, (columns, edges), and their covariance, (edges, columns, columns)."""
        terms = self._terms.shape[1]
        information, scores = self._equations(values, has, counts, ratio)
        covariance = np.linalg.inv(information)
        if self.site_variance == np.inf or self.design.absorbs_people or not terms:
            return (covariance @ scores)[..., 0].T, covariance
        # The sites' prior bounds the slopes, and leaves the intercepts to the later shrinkage.
        sites, prior = len(counts), np.zeros(information.shape[1:])
        prior[terms:, terms:] = (np.eye(sites) - 1 / sites) / self.site_variance
        bounded = information + prior / (1 + ratio[:, None, None])
        slopes = np.linalg.solve(bounded, scores)[:, :terms]
        rest = scores[:, terms:] - information[:, terms:, :terms] @ slopes
        intercepts = np.linalg.solve(information[:, terms:, terms:], rest)
        return np.hstack([slopes, intercepts])[..., 0].T, covariance

    def _equations(
        self, values: np.ndarray, has: np.ndarray, counts: np.ndarray, ratio: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        design, terms = self.design, self._terms.shape[1]
        size, edges = terms + len(counts), values.shape[1]
        information, scores = np.zeros((size, size, edges)), np.zeros((size, edges))
        people = self._order, self._starts, np.ascontiguousarray(design.site)
        _add_people(*people, self._terms, values, has, ratio, information, scores)
        information = information.transpose(2, 0, 1) + 1e-12 * np.eye(size)
        # A prior of at most one person bounds the slopes that a rare edge leaves open.
        missing = 1 - counts.sum(axis=0) / len(design) + 1e-6
        weight = missing / (1 + np.where(design.absorbs_people, 0, ratio))
        one_person = self._terms.T @ self._terms / len(design)
        information[:, :terms, :terms] += weight[:, None, None] * one_person
        return information, scores.T[..., None]

    def _variances(
        self, residuals: np.ndarray, visits: np.ndarray, fitted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The variance within people, and the whole variance, (edges,)."""
        whole, scans = squares(residuals), visits.sum(axis=0)
        total = whole / np.maximum(scans - fitted, 1) + np.finfo(float).tiny ** 0.5
        between = (group_sums(residuals, self.design.person) ** 2 / np.maximum(visits, 1)).sum(0)
        freedom = np.maximum(scans - (visits > 0).sum(axis=0) - self._rank_within, 0)
        # One more pair, which agrees by half, keeps a few that agree by chance from deciding alone.
        within = (np.maximum(whole - between, 0) + total / 2) / (freedom + 1)
        return np.minimum(within, total), total


def from_pool(covariance: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The variance of each site's difference from the size-weighted mean, (..., sites)."""
    shares = sizes / np.maximum(sizes.sum(axis=-1, keepdims=True), 1)
    with_pool = (covariance @ shares[..., None])[..., 0]
    own = np.diagonal(covariance, axis1=-2, axis2=-1)
    return own - 2 * with_pool + (shares * with_pool).sum(axis=-1, keepdims=True)


def as_independent(covariance: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The variances, (..., sites), that would give independent sites the same `from_pool`."""
    unit = from_pool(np.eye(sizes.shape[-1]), sizes)
    return np.maximum(from_pool(covariance, sizes), 1e-12) / np.maximum(unit, 1e-12)


@kernel()
def _add_people(
    order: np.ndarray,
    starts: np.ndarray,
    site: np.ndarray,
    terms: np.ndarray,
    values: np.ndarray,
    has: np.ndarray,
    ratio: np.ndarray,
    information: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Add each scan's products, and take away the part that is its person's own effect."""
    count, edges = terms.shape[1], values.shape[1]
    sums, columns = np.zeros(scores.shape), np.arange(len(scores))
    visits, total, went = np.zeros(edges), np.zeros(edges), np.full(len(scores), -1)
    for person in range(len(starts) - 1):
        used = count
        for row in order[starts[person] : starts[person + 1]]:
            own, value, weight = count + site[row], values[row], has[row]
            if went[own] != person:
                went[own], columns[used], used = person, own, used + 1
            for edge in range(edges):
                visits[edge] += weight[edge]
                total[edge] += value[edge]
            for i in range(count + 1):
                a, x = (i, terms[row, i]) if i < count else (own, 1.0)
                for edge in range(edges):
                    sums[a, edge] += x * weight[edge]
                    scores[a, edge] += x * value[edge]
                for j in range(count + 1):
                    b, product = (j, x * terms[row, j]) if j < count else (own, x)
                    for edge in range(edges):
                        information[a, b, edge] += product * weight[edge]
        for edge in range(edges):
            visits[edge] = ratio[edge] / (1 + visits[edge] * ratio[edge])
        for a in columns[:used]:
            for edge in range(edges):
                scores[a, edge] -= visits[edge] * sums[a, edge] * total[edge]
            for b in columns[:used]:
                for edge in range(edges):
                    information[a, b, edge] -= visits[edge] * sums[a, edge] * sums[b, edge]
        for a in columns[:used]:
            sums[a] = 0
        visits[:], total[:] = 0, 0
