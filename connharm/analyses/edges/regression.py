"""The test statistic: a regression of each site's normal scores on the term and the covariates.

Ranking within sites evens out their spreads and tames skewed weights. An observation is the mean
score of a person's scans at one site: for groups, of those that agree in group and covariates.
The statistic z is the partial correlation with the term, scaled to a variance of 1. It rises
with the usual t.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import special

from connharm.analyses.edges.question import Question
from connharm.analyses.edges.shuffles import Shuffles, codes_of
from connharm.runtime.blocks import TILE_VALUES, spans
from connharm.stats import (
    NEGLIGIBLE,
    basis,
    group_means,
    group_sums,
    indicators,
    ranks,
    ratio,
    residuals,
    squares,
)

# A slope on ranks depends on the site's range of ages. A site has its own where it can afford them.
FAMILIES_PER_SLOPE = 7
# An edge that fewer observations have is not tested.
FEWEST_OBSERVATIONS = 5
# The least share of a column that a permutation's covariates are taken to leave.
LEAST_LEFT = 1e-4


class Fit(NamedTuple):
    """Per column: z, its residuals without the term at length 1, and what makes those into a z."""

    z: np.ndarray
    residuals: np.ndarray
    gain: np.ndarray


class Permuted(NamedTuple):
    """The term's product with shuffled residuals, and the length that the covariates leave of them.

    Both are (shuffles, columns). Their ratio, times `Fit.gain`, is z.
    """

    product: np.ndarray
    length: np.ndarray


@dataclass(frozen=True)
class _Stratum:
    """The observations of a large site, or of all small ones: they share their slopes.

    ``regressors`` are the term given the covariates, and then an orthonormal basis of the
    covariates given the sites, (1 + slopes, observations).
    """

    span: slice
    sites: np.ndarray
    root_weights: np.ndarray
    axes: np.ndarray
    regressors: np.ndarray

    @classmethod
    def of(
        cls,
        span: slice,
        term: np.ndarray,
        covariates: np.ndarray,
        sites: np.ndarray,
        root_weights: np.ndarray,
    ) -> _Stratum:
        members, root_weights = indicators(sites[span]), root_weights[span, None]
        nuisance = np.hstack([covariates[span], members])
        levels, axes = basis(members, root_weights), basis(nuisance, root_weights)
        slopes = np.linalg.svd(residuals(axes, levels), full_matrices=False)[0]
        own = residuals(root_weights * term[span, None], axes)
        regressors = np.hstack([own, slopes[:, : axes.shape[1] - levels.shape[1]]]).T
        return cls(span, members.T, root_weights, axes, regressors)

    def fit(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The residuals, and the variance of the term's product with them: as is, and permuted."""
        shares = self._shares(self.regressors[0], 1 - squares(self.axes.T))
        is_complete = ~np.isnan(scores).any(axis=0)
        left = residuals(self.root_weights * np.where(is_complete, scores, 0), self.axes)
        variance, gapped = np.zeros(scores.shape[1]), np.flatnonzero(~is_complete)
        for tile in spans(len(gapped), self.axes.size, TILE_VALUES):
            left[:, gapped[tile]], variance[gapped[tile]] = self._refit(scores[:, gapped[tile]].T)
        permuted = shares @ left**2
        return left, np.where(is_complete, permuted, variance), permuted

    def _refit(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit each of (columns, observations) in those who have it, all in one decomposition."""
        known = ~np.isnan(scores)
        axes, sizes, _ = np.linalg.svd(known[..., None] * self.axes, full_matrices=False)
        axes *= (sizes > NEGLIGIBLE)[:, None]
        values = np.nan_to_num(self.root_weights.T * scores), known * self.regressors[0]
        both = np.stack(values, axis=2)
        left = both - axes @ (axes.mT @ both)
        is_real = (left**2).sum(axis=1) > NEGLIGIBLE**2 * (both**2).sum(axis=1)
        left, own = np.moveaxis(left * is_real[:, None] * known[..., None], 2, 0)
        shares = self._shares(own, known - np.einsum("coa,coa->co", axes, axes))
        return left.T, (shares * left**2).sum(axis=1)

    def _shares(self, own: np.ndarray, free: np.ndarray) -> np.ndarray:
        """What each squared residual adds to that variance, if each site has its own spread.

        ``own`` is what the covariates leave of the term, and ``free`` of each observation.
        """
        freedom = free @ self.sites.T
        freedom = np.where(freedom > NEGLIGIBLE**0.5, freedom, np.inf)
        return (own**2 @ self.sites.T / freedom) @ self.sites


class Regression:
    """A question's design, to be fitted to any number of columns and then permuted."""

    def __init__(self, question: Question) -> None:
        sites, people, term = question.sites, question.people, question.values
        pairs = codes_of(sites, question.families)
        sizes = np.bincount(sites[np.unique(pairs, return_index=True)[1]])
        is_large = sizes >= FAMILIES_PER_SLOPE * question.covariates.shape[1]
        stratum = np.where(is_large[sites], sites, -1)
        self.sites = sites
        apart = (term, *question.covariates.T) if question.has_groups else ()
        self.observations = codes_of(stratum, sites, people, *apart)
        _, first, scans = np.unique(self.observations, return_index=True, return_counts=True)
        term, covariates = (group_means(a, self.observations) for a in (term, question.covariates))
        if not question.has_groups:
            # Rounding keeps equal scores tied, however many scans they are averaged over.
            term = normal_scores(term.astype(np.float32)[:, None])[:, 0]
        sites, people, families = sites[first], people[first], question.families[first]
        root_weights = np.bincount(people)[people] ** -0.5
        ends = np.unique(stratum[first], return_counts=True)[1].cumsum()
        self.strata = [
            _Stratum.of(slice(*span), term, covariates, sites, root_weights)
            for span in pairwise([0, *ends])
        ]
        self.shuffles = Shuffles(codes_of(sites, scans), people, families)
        self.is_clustered = len(families) > families.max() + 1
        self.flips = self.shuffles.orbits.max() > sites.max()
        # A site's mean takes one family's worth from its residuals, which a flip does not restore.
        self._flip_gains = np.sqrt(sizes / np.maximum(sizes - 1, 1))[sites]

    @property
    def size(self) -> int:
        return self.strata[-1].span.stop

    def fit(self, values: np.ndarray) -> Fit:
        """Fit (scans, columns), in which NaN is missing. z is NaN where it cannot be tested."""
        scores = np.empty(values.shape)
        for site in range(self.sites.max() + 1):
            scores[self.sites == site] = normal_scores(values[self.sites == site])
        known = group_sums(~np.isnan(values), self.observations)
        scores = ratio(group_sums(np.where(np.isnan(values), 0, scores), self.observations), known)
        parts, variances, permuted = zip(
            *(stratum.fit(scores[stratum.span]) for stratum in self.strata), strict=True
        )
        left, term = np.vstack(parts), np.concatenate([s.regressors[0] for s in self.strata])
        having = np.count_nonzero(group_sums(np.abs(values) > 0, self.observations), axis=0)
        variance = sum(variances) * (having >= FEWEST_OBSERVATIONS)
        length = np.sqrt(squares(left))
        units = ratio(left, length).T.astype(np.float32)
        z = ratio(term @ left, np.sqrt(variance))
        return Fit(z, units, ratio(length, np.sqrt(sum(permuted))))

    def shuffled(self, random: np.random.Generator, count: int) -> list[np.ndarray]:
        """Each stratum's regressors under random shuffles, (regressors, count, observations).

        Shuffling these is the same as shuffling the residuals the other way, and far cheaper.
        """
        moved, signs = self.shuffles.draw(random, count)
        results = []
        for stratum in self.strata:
            span, regressors = stratum.span, stratum.regressors
            orbits = self.shuffles.orbits[span]
            fixed = group_means(regressors.T, orbits)[orbits].T
            result = (regressors - fixed).astype(np.float32).take(moved[:, span] - span.start, 1)
            if self.flips:
                flipped = (fixed * self._flip_gains[span]).astype(np.float32)
                result += flipped[:, None] * signs[:, span]
            results.append(result)
        return results

    def term_left(self, shuffled: list[np.ndarray]) -> float:
        """What the covariates leave of the shuffled terms' variances, in units of the term's own.

        That is for values of which half is shared within a family, and half is not.
        """
        terms = np.vstack(
            [
                s.root_weights * residuals(np.vstack([s.regressors[0], moved[0]]).T, s.axes)
                for s, moved in zip(self.strata, shuffled, strict=True)
            ]
        )
        variances = squares(terms) + squares(group_sums(terms, self.shuffles.families))
        return float(ratio(variances[1:].sum(), variances[0]))

    def permuted(self, shuffled: list[np.ndarray], left: np.ndarray) -> Permuted:
        """Refit `Fit.residuals` under each shuffle, as Freedman and Lane do."""
        count = shuffled[0].shape[1]
        product, explained = np.zeros((2, count, len(left)), np.float32)
        for stratum, regressors in zip(self.strata, shuffled, strict=True):
            flat = regressors.reshape(-1, regressors.shape[2]) @ left[:, stratum.span].T
            product += flat[:count]
            slopes = flat[count:].reshape(-1, count, len(left))
            explained += np.einsum("sij,sij->ij", slopes, slopes)
        return Permuted(product, np.sqrt(np.maximum(1 - explained, LEAST_LEFT)))


def normal_scores(values: np.ndarray) -> np.ndarray:
    """The normal quantile of each column's ranks (van der Waerden). Ties share one, NaN stays."""
    known = ~np.isnan(values)
    scores = special.ndtri(ranks(values) / (known.sum(axis=0) + 1))
    return np.where(known, scores, np.nan)
