"""The controls' distribution of each of many features, given site and covariates.

A feature is an edge, a region or the scan's level. Its value is a regression's prediction, plus a
residual that has the feature's spread and skew, the site's spread, and tails that all share.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri_exp

from connharm.checks.sites import FEWEST_PEOPLE
from connharm.design.disclosure import FEWEST_SUMMARISED
from connharm.methods.deviations.controls import Controls
from connharm.methods.regression import LEAST_SPREAD, SlopePrior
from connharm.runtime.blocks import EdgeArray, map_tiles
from connharm.stats import group_means, group_sums, ratio

# What all features share is measured on about this many values, and this many features at least.
SAMPLE_VALUES, FEWEST_SAMPLED = 2**16, 128
# The z scores at which the shared shape is measured, where this many values lie beyond them.
KNOTS, FEWEST_BEYOND = np.array([-3, -2.5, -2, -1, 0, 1, 2, 2.5, 3]), 20
# A residual counts as at most this many standard deviations, where one must not decide alone.
FAR = 3.0
# How far the logarithms of sites' spreads differ, before their people are seen.
SITE_SPREADS = 0.2
# A lost connection counts as one that is this many times weaker than expected.
LOST = 100
# The most that a person is taken to have made of their own prediction.
MOST_OWN = 0.4


class Setting(NamedTuple):
    """Where some scans of one site stand among the controls.

    Attributes
    ----------
    site, fit
        Positions among the sites, and among the sets of slopes: the fit's, then each addition's.
    covariates, centre
        The scans', and the mean of the site's controls.
    slope_errors
        The variance that the slopes add to each scan's prediction, in people's variances.
    people, all_people
        The site's controls, and those of the fit, among whom an added site's are not.
    """

    site: int
    fit: int
    covariates: np.ndarray
    centre: np.ndarray
    slope_errors: np.ndarray
    people: float
    all_people: float


@dataclass(frozen=True)
class Distributions:
    """The arrays have features on their last axis. Those named ``site_`` have a row per site.

    Attributes
    ----------
    centre, spread, skew
        The pooled mean, and the residuals' standard deviation and sinh-arcsinh skew. The spread
        is 0 where too few people have the feature for a model of its values.
    freedom, presence
        The spread's degrees of freedom, and the share of the fit's controls who have a value.
    slopes
        (fits, covariates, features).
    knots
        The residuals, (2, knots), that healthy people show at each of some z scores.
    size
        The mean absolute residual.
    steadiness, own_variance
        The variance of a person's mean residual over their scans, as a share of one scan's; and
        the same apart from what all their features share.
    site_mean, site_count
        The intercept, and the people who have a value.
    site_spread, site_unknown
        A factor on all spreads, and the variance of a mean that the site's people do not show.
    """

    centre: np.ndarray
    spread: np.ndarray
    skew: np.ndarray
    freedom: np.ndarray
    presence: np.ndarray
    slopes: np.ndarray
    knots: np.ndarray
    size: np.ndarray
    steadiness: np.ndarray
    own_variance: np.ndarray
    site_mean: np.ndarray
    site_count: np.ndarray
    site_spread: np.ndarray
    site_unknown: np.ndarray

    @classmethod
    def learn(cls, source: EdgeArray, values_of: Callable, controls: Controls) -> Distributions:
        """``values_of`` takes columns of ``source`` to values, with NaN for an absent one."""
        design = controls.design
        regress = partial(_regress, values_of, controls)
        means, counts, slopes, squares, skew = map_tiles(regress, source)
        terms = np.linalg.matrix_rank(controls.precision, 1e-6) if len(slopes) else 0
        people, freedom = counts.sum(axis=0), np.maximum(counts - 1, 0).sum(axis=0) - terms
        is_modelled = (freedom >= FEWEST_SUMMARISED - 1) & _enough(counts).any(axis=0)
        freedom = np.where(is_modelled, freedom, 1)
        spread = is_modelled * np.sqrt(squares.sum(axis=0) / freedom + LEAST_SPREAD**2)
        first = cls(
            centre=is_modelled * np.nan_to_num(ratio((means * counts).sum(axis=0), people)),
            spread=spread,
            skew=_shrunk_skew(skew, people, is_modelled),
            freedom=freedom,
            presence=np.minimum(people / design.people_per_site.sum(), 1),
            slopes=(slopes * is_modelled)[None],
            knots=np.array([[-1.0, 1], [-1, 1]]),
            size=np.ones(()),
            steadiness=np.ones(()),
            own_variance=np.ones(()),
            site_mean=means,
            site_count=counts,
            site_spread=np.ones(len(means)),
            site_unknown=np.ones(len(means)),
        )
        columns, residuals = first._sample(source, values_of, controls)
        factors = _site_spreads(residuals, controls, _usual_size(residuals, controls))
        residuals /= factors[design.site, None]
        spread = is_modelled * np.sqrt(factors**-2 @ squares / freedom + LEAST_SPREAD**2)
        residuals *= first.spread[columns] / spread[columns]
        model = replace(first, spread=spread, site_spread=factors)._with_thin_sites()
        return replace(
            model,
            knots=model._knots(columns, residuals, design.person_share),
            size=_usual_size(residuals, controls),
            steadiness=_steadiness(residuals, controls, centred=False),
            own_variance=_steadiness(residuals, controls, centred=True),
        )._compact()

    def with_sites(
        self, source: EdgeArray, values_of: Callable, controls: Controls
    ) -> Distributions:
        """Add the sites of these controls, whose scans also refine the slopes for them."""
        regress = partial(_regress, values_of, controls)
        known = self.slopes[0].astype(float), self.presence.astype(float)
        means, counts, slopes, *_ = map_tiles(regress, source, *known)
        slopes *= self.spread > 0
        added = replace(self, slopes=slopes[None], site_mean=means, site_count=counts)
        factors = _site_spreads(added._sample(source, values_of, controls)[1], controls, self.size)
        added = replace(added, site_spread=factors)._with_thin_sites()._compact()
        names = ["slopes", *(f.name for f in fields(self) if f.name.startswith("site_"))]
        both = {n: np.concatenate([getattr(self, n), getattr(added, n)]) for n in names}
        return replace(self, **both)

    def gaps(self, values: np.ndarray, at: Setting) -> np.ndarray:
        """The values less those expected, and NaN for a feature without a model."""
        return np.where(self.spread > 0, values - self._expected(at, at.covariates), np.nan)

    def membership(self, values: np.ndarray, at: Setting) -> np.ndarray:
        """How far each scan is one of the controls: about 1 if it is, and 0 if not, (scans, 1).

        A control's residuals are uncorrelated with their prediction. Anyone else's oppose it, by
        the variance of its error (Stein 1981). So no record of the controls is needed.
        """
        known = (self.spread > 0) & _enough(self.site_count[at.site])
        if not known.any():
            return np.zeros((len(values), 1))
        spread = self.spread[known] * self.site_spread[at.site]
        gaps = self.gaps(values, at)[:, known] / spread
        gaps[np.abs(gaps) > 2 * FAR] = np.nan
        people = at.all_people * self.presence[known]
        of_site = self._expected(at, at.centre[None]) - self.centre
        of_slopes = self._expected(at, at.covariates) - of_site - self.centre
        # The two parts of a prediction, each with the variance of its error.
        parts = (
            (of_site, 1 / self.site_count[at.site, known] - (at.fit == 0) / people),
            (of_slopes, at.slope_errors[:, None] / self.presence[known]),
        )
        each = [_agreement(gaps, part[:, known] / spread, errors) for part, errors in parts]
        shared, opposed = np.sum(each, axis=0)
        # Outliers are left out, so the variance is that which the mean absolute residual implies.
        opposed *= self.own_variance * self.size**2 * np.pi / 2
        # The estimate is noisy, and clipping it to 0 and 1 would bias it towards a half.
        return np.nan_to_num(1 + ratio(shared, opposed)).clip(-0.5, 1.5)[:, None]

    def scores(
        self,
        values: np.ndarray,
        at: Setting,
        member: np.ndarray,
        absence_counts: bool = False,
        tuned: float = 0,
    ) -> np.ndarray:
        """The z scores, each as if the scan had been left out of the norms.

        ``tuned`` is what the features' own making has learnt from the fit's controls, as in degrees
        of freedom.
        """
        errors, freedom = self._errors(at), self.freedom
        own = _enough(self.site_count[at.site]) * errors.clip(max=MOST_OWN)
        variance = 1 + self.steadiness * (errors - 2 * member * own)
        if at.fit == 0:
            variance *= 1 + tuned * (1 - member.clip(0, 1)) / freedom
        spread = np.where(self.spread > 0, self.spread, np.nan) * self.site_spread[at.site]
        residuals, member = self.gaps(values, at) / (spread * np.sqrt(variance)), member.clip(0, 1)
        if at.fit == 0:
            residuals = _left_out(residuals, freedom, member)
        scores = self._normal(residuals)
        if not absence_counts:
            return scores
        is_absent = np.isnan(values)
        lacking = self._lacking(at, is_absent, member)
        faint = log_ndtr(np.nan_to_num(self._normal(-np.log(LOST) / spread), nan=-FAR))
        return _among_all(np.nan_to_num(scores), is_absent, lacking, faint)

    def _expected(self, at: Setting, covariates: np.ndarray) -> np.ndarray:
        # Not a matrix product, whose rounding depends on the other scans.
        effects = np.einsum("sp,pf->sf", covariates, self.slopes[at.fit].astype(float))
        return effects + self.site_mean[at.site]

    def _errors(self, at: Setting) -> np.ndarray:
        """The variance of each prediction's error, in people's variances."""
        count = self.site_count[at.site]
        of_mean = np.where(_enough(count), 1 / count.clip(1), self.site_unknown[at.site])
        return of_mean + at.slope_errors[:, None] / self.presence.clip(1 / at.all_people)

    def _normal(self, residuals: np.ndarray) -> np.ndarray:
        """Residuals as z scores. Beyond the outer knots the map goes on straight."""
        even, (known, scores) = _evened(residuals, self.freedom, self.skew), self.knots
        low, high = (np.diff(scores) / np.diff(known))[[0, -1]]
        beyond = low * (even - known[0]).clip(max=0) + high * (even - known[-1]).clip(0)
        return np.interp(even, known, scores) + beyond

    def _lacking(self, at: Setting, is_absent: np.ndarray, member: np.ndarray) -> np.ndarray:
        """The share of the site's people who lack each feature, without the scan's own person.

        The site's count leans on the other sites', as far as the features show them to agree.
        """
        has = self.site_count[at.site].astype(float)
        lacks, inside = (at.people - has).clip(0), at.fit == 0
        others = at.all_people - inside * at.people
        others_have = (at.all_people * self.presence - inside * has).clip(0, others)
        others_lack = (others - others_have).round(3)
        # Mantel and Haenszel's odds ratio, and a beta-binomial's weight by its moments.
        odds = (lacks @ others_have + others) / (has @ others_lack + others) if others else 1
        prior = np.nan_to_num(ratio(odds * others_lack, odds * others_lack + others_have))
        excess = ((lacks / at.people - prior) ** 2).sum() / (prior @ (1 - prior) + 1)
        weight = others / max(others * (excess - 1 / at.people), 1)
        lacks = (lacks.round(3) - member * is_absent).clip(0)
        share = (lacks + weight * prior) / (at.people - member + weight)
        return share.clip(max=1 - 0.5 / (others + at.people))

    def _sample(
        self, source: EdgeArray, values_of: Callable, controls: Controls
    ) -> tuple[np.ndarray, np.ndarray]:
        """Some features' positions, and the controls' studentised residuals on them."""
        design, modelled = controls.design, np.flatnonzero(self.spread > 0)
        ranked = modelled[np.argsort(self.spread[modelled], kind="stable")]
        step = max(len(ranked) // max(SAMPLE_VALUES // len(design), FEWEST_SAMPLED), 1)
        columns = np.sort(ranked[step // 2 :: step])
        counts = self.site_count[:, columns][design.site]
        expected = design.covariates @ self.slopes[0][:, columns]
        gaps = values_of(np.asarray(source[:, columns])) - expected
        gaps -= self.site_mean[:, columns][design.site]
        hats = 1 / counts.clip(1) + controls.slope_errors[:, None] / self.presence[columns]
        # A person's mean over several scans varies less than one scan does.
        hats *= _steadiness(gaps / self.spread[columns], controls, centred=False)
        residuals = np.where(_enough(counts), gaps / self.spread[columns], np.nan)
        return columns, residuals / np.sqrt(1 - hats.clip(max=1 - MOST_OWN))

    def _with_thin_sites(self) -> Distributions:
        """Where too few of a site's people have a feature, it takes the site's typical shift."""
        known = _enough(self.site_count) & (self.spread > 0)
        counts = np.maximum(known.sum(axis=1, keepdims=True), 1)
        gaps = known * (self.site_mean - self.centre)
        shifts = gaps.sum(axis=1, keepdims=True) / counts
        squares = (known * np.nan_to_num(ratio(gaps - shifts, self.spread)) ** 2).sum(axis=1)
        means = np.where(known, self.site_mean, self.centre + shifts) * (self.spread > 0)
        return replace(self, site_mean=means, site_unknown=squares / counts[:, 0])

    def _knots(self, columns: np.ndarray, residuals: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Quantiles of the controls' residuals, each as if its person had been left out."""
        freedom = self.freedom[columns]
        even = _evened(_left_out(residuals, freedom, 1.0), freedom, self.skew[columns])
        known = ~np.isnan(even)
        weights = np.broadcast_to(shares[:, None], even.shape)[known]
        scores = KNOTS[weights.sum() * ndtr(-np.abs(KNOTS)) >= FEWEST_BEYOND]
        if scores.max(initial=0) < 2:
            return self.knots
        order = np.argsort(values := even[known])
        below = weights[order].cumsum() / weights.sum()
        quantiles = np.interp(ndtr(scores), below, values[order])
        # Equal values must not make the map steep without end.
        return np.array([0.99 * quantiles + 0.01 * scores, scores])

    def _compact(self) -> Distributions:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return Distributions(**{n: np.asarray(a, np.float32) for n, a in arrays.items()})


def _enough(people: np.ndarray) -> np.ndarray:
    return people > FEWEST_PEOPLE - 1e-3


def _regress(
    values_of: Callable, controls: Controls, tile: np.ndarray, *known: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Each site's intercept, people and squared residuals; the slopes; and the residuals' skew."""
    values, shares = values_of(tile), controls.design.person_share
    present, prior = ~np.isnan(values), None
    if controls.known is not None:
        prior = SlopePrior(known[0], controls.known, known[1])
    fit = controls.regression.fit(np.where(present, values, 0), present, prior)
    squares = group_sums(fit.residuals**2, controls.design.site, shares)
    near = (fit.residuals / fit.error).clip(-FAR, FAR)
    skew = shares @ (near * near * near) / fit.counts.sum(axis=0).clip(1)
    return fit.intercepts, fit.counts, fit.slopes, squares, skew


def _agreement(gaps: np.ndarray, predicted: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Each scan's products of residuals and predictions, and how far below 0 a stranger's fall.

    Both are weighted by how little the true effects in the prediction blur them.
    """
    present = ~np.isnan(gaps)
    counts = present.sum(axis=1, keepdims=True).clip(1)
    predicted = predicted - predicted.mean(axis=1, keepdims=True)
    limit = FAR * np.abs(predicted).mean(axis=1, keepdims=True)
    signal = (errors * (present & (np.abs(predicted) < limit))).sum(axis=1)
    near = predicted.clip(-limit, limit) * present
    near = (near - near.sum(axis=1, keepdims=True) / counts) * present
    weight = np.nan_to_num(ratio(signal, (near**2).sum(axis=1)))
    return weight * np.array([np.nansum(gaps * near, axis=1), signal])


def _shrunk_skew(skews: np.ndarray, people: np.ndarray, is_modelled: np.ndarray) -> np.ndarray:
    """The skews, drawn to their mean as far as chance explains them, as sinh-arcsinh's."""
    if not is_modelled.any():
        return np.zeros(len(skews))
    errors, weights = 6 / people.clip(1), people * is_modelled
    mean = np.average(skews, weights=weights)
    variance = max(np.average((skews - mean) ** 2 - errors, weights=weights), 0)
    # A small skew parameter gives about twice its size in skewness.
    return is_modelled * (mean + (skews - mean) * variance / (variance + errors)) / 2


def _evened(residuals: np.ndarray, freedom: np.ndarray, skew: np.ndarray) -> np.ndarray:
    """Take Student's t to the normal scale, and take out the skew (Jones and Pewsey 2009)."""
    squares = (freedom - 0.5) * np.log1p(residuals**2 / freedom)
    # The skew's own shift of the mean is put back.
    shifted = np.copysign(np.sqrt(squares), residuals) + 1.35 * np.sinh(skew)
    return shifted * np.cosh(skew) - np.sqrt(1 + shifted**2) * np.sinh(skew)


def _left_out(residuals: np.ndarray, freedom: np.ndarray, member: np.ndarray | float) -> np.ndarray:
    """Residuals in the spread that the other controls alone would show."""
    share = member * (np.minimum(residuals**2, FAR**2) - 1) / np.maximum(freedom - 1, 1)
    return residuals / np.sqrt(1 - np.minimum(share, 1 - MOST_OWN))


def _sizes(residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each scan's mean absolute residual, and how many it has."""
    counts = (~np.isnan(residuals)).sum(axis=1)
    return np.abs(np.nan_to_num(residuals)).clip(max=2 * FAR).sum(axis=1) / counts.clip(1), counts


def _usual_size(residuals: np.ndarray, controls: Controls) -> np.ndarray:
    sizes, counts = _sizes(residuals)
    weights = controls.design.person_share * counts
    return np.asarray(np.average(sizes, weights=weights) if weights.any() else 1.0)


def _site_spreads(residuals: np.ndarray, controls: Controls, usual: np.ndarray) -> np.ndarray:
    """Each site's factor on the spreads, drawn to 1 as far as its people leave it open."""
    design, (sizes, counts) = controls.design, _sizes(residuals)
    weights = design.person_share * counts
    means = group_means(sizes, design.site, weights).clip(LEAST_SPREAD)
    variances = group_means((sizes / means[design.site] - 1) ** 2, design.site, weights)
    kept = SITE_SPREADS**2 / (SITE_SPREADS**2 + variances / (design.people_per_site - 1))
    return (means / max(usual, LEAST_SPREAD)) ** (kept * (np.bincount(design.site, weights) > 0))


def _steadiness(residuals: np.ndarray, controls: Controls, centred: bool) -> np.ndarray:
    """The variance of a person's mean residual, as a share of one scan's."""
    design, known = controls.design, ~np.isnan(residuals)
    values = np.nan_to_num(residuals).clip(-2 * FAR, 2 * FAR)
    total = design.person_share @ (values**2).sum(axis=1)
    if centred:
        values = known * (values - values.sum(1, keepdims=True) / known.sum(1)[:, None].clip(1))
    means = group_sums(values, design.person_at_site, design.person_share)
    return np.asarray((means**2).sum() / total if total else 1.0)


def _among_all(
    scores: np.ndarray, is_absent: np.ndarray, lacking: np.ndarray, faint: np.ndarray
) -> np.ndarray:
    """Scores among those who have a feature, as scores among all, of whom some lack it.

    Those share the middle of their ranks. ``faint`` is the log of the least share that is assumed
    to. Very weak values close in on them from above, so that they stay in order.
    """
    with np.errstate(divide="ignore"):
        lacks = np.maximum(np.log(lacking), np.minimum(faint, log_ndtr(-FAR)))
    has, tail = np.log1p(-np.exp(lacks)), log_ndtr(-np.abs(scores))
    passed = np.log(0.5 + 0.5 / (1 + (-2 - scores).clip(0)))
    below = np.logaddexp(lacks + passed, has + np.where(scores < 0, tail, np.log(0.5)))
    below = np.where(is_absent, lacks - np.log(2), below)
    is_upper = (scores >= 0) & ~is_absent
    return np.where(is_upper, -1, 1) * ndtri_exp(np.where(is_upper, has + tail, below))
