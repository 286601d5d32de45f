"""From the fitted scans to each site's distribution of each edge, and its effect on the scale.

A scan's *scale* is the factor that all its weights share. Edges are modelled relative to it, so a
scan that is weaker throughout is not taken for a sparser one.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from connharm.design.leverage import shared_components
from connharm.design.pairing import travelled_share
from connharm.methods.base import Parameters
from connharm.methods.hurdle import shrinkage
from connharm.methods.hurdle.distributions import (
    ABSENT,
    KNOTS,
    Distribution,
    cumulative_shares,
    mended,
    place_knots,
    with_absent,
)
from connharm.methods.hurdle.pairs import Pairs
from connharm.methods.mixed_model import MixedFit, MixedRegression, from_pool
from connharm.methods.pooling import NoisyValues, target_and_shrunk_effects
from connharm.methods.regression import (
    LEAST_SPREAD,
    Regression,
    RegressionFit,
    SlopePrior,
    logs_where_present,
)
from connharm.methods.training_set import TrainingSet
from connharm.runtime.blocks import joined, map_edge_blocks, map_scan_blocks, map_tiles
from connharm.stats import within_groups
from connharm.weights import AMOUNT, WeightKind

# Sites are taken to lie within about this many standard deviations of the pool.
NEAR = 2.0
SITE_VARIANCE = NEAR**2
# Noise is measured on a sample of the edges: this many weights, or else this many edges.
SAMPLE_VALUES, FEWEST_SAMPLED = 2**18, 128
# No edge counts as steadier than this coefficient of variation, so that none decides alone.
STEADIEST = 0.1
# A scan this many median deviations, and this factor, from its site has no say in the site's scale.
STRAY_DEVIATIONS, STRAY_FACTOR = 7, 3


class SiteEffects(NamedTuple):
    """Each site's distributions and log scale relative to the pool's, and their slopes."""

    distributions: list[Distribution]
    log_scales: np.ndarray
    slopes: np.ndarray


class _Baseline(NamedTuple):
    """What the sites share, with edges on the last axis. Knots are relative to ``centre``."""

    slopes: np.ndarray
    presence_slopes: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    knots: np.ndarray


def estimate_site_effects(
    data: TrainingSet, model: Parameters, weights: np.ndarray
) -> tuple[Parameters, SiteEffects]:
    """Learn the sites in ``data``, and what they share unless ``model`` holds that already.

    ``weights`` are those of the edges in a scan's scale.
    """
    design, people = data.design, data.design.people_per_site
    counter = _ShareCounter(data, all_log_scales(weights, data), model)
    known = [model[name] for name in (*_Baseline._fields, "shares")] if model else []
    pooled = model["pooled"] if model else np.asarray(data.estimable.any(axis=0))
    per_edge = (data.estimable, pooled, _paired_shifts(counter, data, pooled), *known)

    # Spread evenly from the least weight in the scale to the most, whatever the order of nodes.
    sizes = (
        weights if data.kind.is_amount else np.concatenate([*map_edge_blocks(_sums, data.edges)])
    )
    order = np.flatnonzero(pooled)[np.argsort(sizes[pooled], kind="stable")]
    step = max(len(order) // max(SAMPLE_VALUES // people.sum(), FEWEST_SAMPLED), 1)
    sampled = order[step // 2 :: step]
    sample = np.asarray(data.edges[:, sampled]), *(array[..., sampled] for array in per_edge)
    visitors = counter.visitor_shares(*sample)
    pairs = Pairs(design, visitors) if design.is_paired else None
    sites_alone = partial(within_groups, groups=np.repeat(np.arange(len(people)), people))
    residuals, variances = (
        (pairs.residuals, pairs.variances) if pairs else (sites_alone, counter.variances)
    )
    noise = shrinkage.Noise(np.split(residuals(visitors), people.cumsum()[:-1]), sampled, variances)
    scores = (
        np.empty((0, len(design))) if model else shrinkage.pattern_weights(noise, design, residuals)
    )
    count = partial(counter.site_shares, scores, pairs)
    shifts, functions, patterns, *parts = map_tiles(
        count, data.edges, *per_edge, results_each=len(people) * (KNOTS + 2)
    )
    # This is by far the fit's largest array, so each step changes it in place, a site at a time.
    shares, baseline = functions[:, :-1], _Baseline(*parts)

    if not data.kind.is_amount:
        _equalise_presence(shares, data, model.get("shares"))
    prior = SlopePrior(model["scale_slopes"], counter.precision) if model else None
    scale = _fit_scales(counter, prior)
    if model:
        pool = model["shares"]
        patterns = shrinkage.patterns_of_shifts(model["patterns"], pool)
    else:
        pool = _pool(shares, people)
    model = model or {
        **baseline._asdict(),
        # The slopes of an edge that one or two people have would give their age and sex.
        "presence_slopes": baseline.presence_slopes * pooled,
        "shares": pool,
        "patterns": shrinkage.as_shifts(patterns[shared_components(scores.T, design)], pool)
        * pooled,
        "scale_weights": weights,
        "scale_slopes": scale.slopes,
        "scale_centre": np.average(scale.intercepts[:, 0], 0, people),
        "slope_precision": counter.precision,
        "pooled": pooled,
        "people": people.sum(),
    }
    kept = shrinkage.shrink_shares(shares, pool, patterns, pooled, noise)
    if isinstance(scale, MixedFit):
        errors = np.sqrt(from_pool(np.diag(scale.noise[:, 0]), people))
        errors += LEAST_SPREAD * np.sqrt(variances)
    else:
        errors = scale.error * np.sqrt(variances)
    gaps = scale.intercepts[:, 0] - model["scale_centre"]
    for own in functions:
        own[:] = mended(own[:-1])
        if not data.kind.is_amount:
            own[:] = (own - own[0]) / (1 - own[0])
    return model, SiteEffects(
        [Distribution(baseline.knots, *own) for own in zip(functions, shifts, strict=True)],
        kept * gaps + (1 - kept) * shrinkage.shrunk(gaps, errors),
        baseline.slopes,
    )


def _pool(shares: np.ndarray, people: np.ndarray) -> np.ndarray:
    return sum(own * count for own, count in zip(shares, people, strict=True)) / people.sum()


def _equalise_presence(shares: np.ndarray, data: TrainingSet, pool: np.ndarray | None) -> None:
    """Give all sites each edge equally often, so that only its values differ."""
    if pool is None:
        pool = _pool(shares, data.design.people_per_site)
    for own, estimable in zip(shares, data.estimable, strict=True):
        own[:] = np.where(estimable, with_absent(own, pool[0]), pool)


def log_scales(
    scale_weights: np.ndarray, edges: np.ndarray, kind: WeightKind = AMOUNT
) -> np.ndarray:
    """The log of each scan's weighted sum of weights, or 0 if that sum is 0.

    A scan's correlations rise and fall together too, as with head motion. Their scale is the mean
    of those that it has, in standard units.
    """
    if kind.is_correlation:
        return logs_where_present(edges).sum(axis=1) / np.maximum((edges > 0).sum(axis=1), 1)
    sums = np.einsum("se,e->s", edges, scale_weights)
    return np.log(np.where(sums > 0, sums, 1))


def all_log_scales(scale_weights: np.ndarray, data: TrainingSet) -> np.ndarray:
    of_block = partial(log_scales, scale_weights, kind=data.kind)
    return np.concatenate([*map_scan_blocks(of_block, data.edges)])


class _ShareCounter:
    """Turns blocks of edges into shares, about their own baseline or a model's ``known`` one."""

    def __init__(self, data: TrainingSet, scales: np.ndarray, model: Parameters) -> None:
        self.design = design = data.design
        self.scales, people = scales, design.people_per_site
        self.regression = Regression(
            design, design.person_share, np.inf if model else SITE_VARIANCE
        )
        self.precision = model["slope_precision"] if model else self.regression.precision
        self.mixed = MixedRegression(design, SITE_VARIANCE) if design.is_paired else None
        pool = 1 / model["people"] if model else -1 / people.sum()
        slopes = self.regression.slope_variances(self.precision if model else 0)
        self.variances = 1 / people + pool + slopes

    def fit(
        self, values: np.ndarray, present: np.ndarray | None = None, prior: SlopePrior | None = None
    ) -> RegressionFit:
        """Regress values on site and covariates, and on people if the design is paired."""
        if self.mixed is None:
            return self.regression.fit(values, present, prior)
        return self.mixed.fit(values, present)

    def site_shares(
        self, scores: np.ndarray, pairs: Pairs | None, *block: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Each site's shift and raw shares, the patterns of the ``scores``, and the baseline.

        The shares have a spare last row, which `mended` fills.
        """
        design, (baseline, shifts, values, presence) = self.design, self._aligned(*block)
        if pairs is None:
            weights = design.person_share / design.people_per_site[design.site]
            shares = cumulative_shares(values, baseline.knots, weights, design.site)
            absent = shares[:, 0] + self.regression.site_covariates() @ baseline.presence_slopes
        else:
            shares, absent = pairs.site_shares(values, baseline.knots), 1 - presence
        # As many lack the edge as would at the mean covariates.
        shares = with_absent(shares, np.clip(absent, 0, 1))
        patterns = np.array([cumulative_shares(values, baseline.knots, row) for row in scores])
        patterns = patterns.reshape(len(scores), *shares.shape[1:])
        return shifts, np.concatenate([shares, shares[:, -1:]], axis=1), patterns, *baseline

    def visitor_shares(self, *block: np.ndarray) -> np.ndarray:
        """The shares of each person at each site, (visitors, 1 + KNOTS, edges)."""
        design, (baseline, _, values, _) = self.design, self._aligned(*block)
        return cumulative_shares(values, baseline.knots, design.person_share, design.person_at_site)

    def relative_logs(self, edges: np.ndarray, pooled: np.ndarray) -> np.ndarray:
        """Log weights less their scan's scale, and 0 where absent."""
        # Where no site has enough people, a model of the weights would be one person's own.
        return (logs_where_present(edges) - self.scales[:, None]) * ((edges > 0) & pooled)

    def paired_intercepts(self, edges: np.ndarray, pooled: np.ndarray) -> tuple[np.ndarray, ...]:
        """The sites' mean `relative_logs`, and their noise."""
        assert self.mixed is not None
        fit = self.mixed.fit(self.relative_logs(edges, pooled), edges > 0)
        return fit.intercepts, fit.noise

    def _aligned(
        self,
        edges: np.ndarray,
        estimable: np.ndarray,
        pooled: np.ndarray,
        shifts: np.ndarray,
        *known: np.ndarray,
    ) -> tuple[_Baseline, np.ndarray, np.ndarray, np.ndarray]:
        """The baseline, the sites' shifts, the aligned log weights, and the sites' presence.

        The log weights are less their scale, slopes, centre and shift.
        """
        design, present = self.design, edges > 0
        logs = self.relative_logs(edges, pooled)
        if known:
            slopes, presence_slopes, centre, spread, knots, pool = known
            prior = SlopePrior(slopes, self.precision, presence=1 - pool[0])
            fit = self.regression.fit(logs, present, prior)
            prior = SlopePrior(presence_slopes, self.precision)
            presence = self.regression.fit(present * 1.0, None, prior)
        else:
            fit, presence = self.fit(logs, present), self.fit(present * 1.0)
            centre, spread = np.average(fit.intercepts, 0, fit.counts), fit.error
        shifts = shifts + estimable * _far_shifts(fit.intercepts - centre - shifts, NEAR * spread)
        values = fit.residuals + (fit.intercepts - centre - shifts)[design.site]
        values = np.ascontiguousarray(np.where(present, values, ABSENT))
        knots = knots if known else place_knots(values, spread, design.person_share)
        baseline = _Baseline(fit.slopes, presence.slopes, centre, spread, knots)
        return baseline, shifts, values, presence.intercepts


def _paired_shifts(counter: _ShareCounter, data: TrainingSet, pooled: np.ndarray) -> np.ndarray:
    """What the pairs show of each site's level, (sites, edges), which the shares then refine.

    A few people's shares are coarse, whereas their own differences can be very precise. The
    other people's shares are the better guide, so a site is moved as far as its people travelled.
    """
    if not data.design.is_paired:
        return np.zeros(data.estimable.shape)
    intercepts, noise = map_tiles(counter.paired_intercepts, data.edges, pooled)
    levels = NoisyValues(intercepts, noise, data.estimable)
    effects = target_and_shrunk_effects(levels, replace(data.design, reference=None))[1]
    return data.estimable * effects * travelled_share(data.design)[:, None]


def _sums(block: np.ndarray) -> np.ndarray:
    return block.sum(axis=0)


def _far_shifts(gaps: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Nothing of near gaps, and nearly all of far ones, which the knots could not resolve."""
    return gaps * (1 - near**2 / np.maximum(gaps**2, near**2))


def learn_scale_weights(data: TrainingSet) -> np.ndarray:
    """Weights for the edges, under which each counts by how steady its share of the total is."""
    if not data.kind.is_amount:
        # Only amounts add up to something, such as the scan's number of streamlines.
        return np.zeros(data.edges.shape[1])
    totals = np.concatenate([*map_scan_blocks(partial(np.sum, axis=1), data.edges)])
    moments = partial(_share_moments, np.where(totals > 0, totals, 1), data.design.person_share)
    mean, variance = joined(map_edge_blocks(moments, data.edges))
    weights = data.estimable.any(axis=0) * mean / (variance + (STEADIEST * mean) ** 2)
    return weights / (weights @ mean)


def _share_moments(
    totals: np.ndarray, people: np.ndarray, block: np.ndarray
) -> tuple[np.ndarray, ...]:
    shares, people = block / totals[:, None], people / people.sum()
    mean = people @ shares
    return mean, people @ (shares - mean) ** 2


def _fit_scales(counter: _ShareCounter, prior: SlopePrior | None) -> RegressionFit:
    """The regression of the log scales, without scans that are empty or in other units."""
    values = counter.scales[:, None]
    residuals = pd.Series(counter.fit(values, None, prior).residuals[:, 0])
    middles = residuals.groupby(counter.design.site).transform("quantile", 0.5, "lower")
    distance = (residuals - middles).abs().to_numpy()[:, None]
    usual = distance <= max(STRAY_DEVIATIONS * np.median(distance), np.log(STRAY_FACTOR))
    return counter.fit(values * usual, usual, prior)
