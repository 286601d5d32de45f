"""ComBat's location and scale where people are compared with themselves.

It is longitudinal ComBat (Beer et al. 2020) as far as a stored model allows. Each person is a
random effect in the fit, but a scan is later mapped without it. So the scale comes first, and the
location is found on the scaled values, whose changes over time are then the same at every site.
Values are NaN where they are missing.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import digamma, polygamma

from connharm.design import Design
from connharm.methods.mixed_model import MixedFit, MixedRegression
from connharm.methods.pooling import NoisyValues, target_and_shrunk_effects
from connharm.methods.regression import NEGLIGIBLE_SQUARES, SiteMoments
from connharm.methods.training_set import TrainingSet
from connharm.runtime.blocks import EdgeArray, map_tiles
from connharm.stats import group_sums


def paired_moments(mixed: MixedRegression, values: np.ndarray, usable: np.ndarray) -> SiteMoments:
    """As `site_moments`, with a random effect for each person."""
    fit = _fit(mixed, values, usable)[0]
    squares = group_sums(fit.residuals**2, mixed.design.site)
    squares[squares <= NEGLIGIBLE_SQUARES * fit.intercepts**2] = 0
    return SiteMoments(fit.intercepts, fit.slopes, squares, fit.counts)


def paired_maps(
    data: TrainingSet,
    usable: np.ndarray,
    slopes: np.ndarray,
    target: np.ndarray,
    spread: np.ndarray,
    scales: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Each site's gain and shift, (sites, edges), for values less their covariates' part.

    Where a site ``scales`` the values, the map leans towards one factor for both mean and spread.
    A few people show a spread poorly, and a wrong gain takes weak edges below zero.
    """
    design = data.design
    levels = partial(
        map_tiles, partial(_intercepts, MixedRegression(design)), data.edges, usable, slopes
    )
    factors = _effects(_log_levels(levels, usable), design) if scales else np.zeros(usable.shape)
    gain, centres = paired_gains(data.edges, design, usable, factors), target * np.exp(factors)
    intercepts, noise = levels(centres, gain / spread)
    effects = _effects(NoisyValues(intercepts, noise, usable), design)
    return gain, target - gain * centres - effects * spread


def paired_gains(
    values: EdgeArray, design: Design, usable: np.ndarray, expected: np.ndarray | float = 0
) -> np.ndarray:
    """The factors, (sites, edges), that give each site's residuals the target's spread.

    They are shrunk towards the ``expected`` logs of the sites' effects on it.
    """
    work = partial(_log_deviations, MixedRegression(design))
    logs, noise, usable = map_tiles(work, values, usable)
    return np.exp(-expected - _effects(NoisyValues(logs - expected, noise, usable), design))


def _log_levels(levels: Callable, usable: np.ndarray) -> NoisyValues:
    """The logs of the sites' means. Only in a second pass is time's effect scaled as they are."""
    logs = np.zeros(usable.shape)
    for _ in range(2):
        means, noise = levels(0 * logs, np.exp(-logs))
        usable = usable & (means > 0)
        means = np.where(usable, means, 1)
        logs += np.log(means)
    return NoisyValues(logs, noise / means**2, usable)


def _effects(sites: NoisyValues, design: Design) -> np.ndarray:
    return target_and_shrunk_effects(sites, design)[1]


def _fit(
    mixed: MixedRegression, values: np.ndarray, usable: np.ndarray
) -> tuple[MixedFit, np.ndarray]:
    present = ~np.isnan(values) & usable[mixed.design.site]
    return mixed.fit(np.where(present, values, 0), present), present


def _log_deviations(mixed: MixedRegression, values: np.ndarray, usable: np.ndarray) -> NoisyValues:
    design, (fit, present) = mixed.design, _fit(mixed, values, usable)
    squares = fit.residuals**2
    means = group_sums(squares, design.site) / np.maximum(fit.counts, 1)
    usable = usable & (means > NEGLIGIBLE_SQUARES * fit.intercepts**2)
    means, present = np.where(usable, means, 1), present & usable[design.site]
    ratios = squares / means[design.site]
    step, counts = mixed.log_means(ratios, present)[0], np.maximum(fit.counts, 2)
    # The jackknife's values, since one wild weight moves a log by more than its share of the sum.
    sizes = counts[design.site]
    ratios = -(sizes - 1) * np.log(np.maximum(1 - ratios / sizes, 1e-3))
    noise = mixed.fit(ratios * present, present).noise
    # A few people understate how their squares vary, so that is taken as at least a normal's.
    seen = ((ratios - 1) ** 2 * present).sum(axis=0) / np.maximum(present.sum(axis=0), 1)
    half = (counts - 1) / 2
    noise *= np.maximum(polygamma(1, half) * counts / np.maximum(seen, 1e-6), 1)
    logs = np.log(means * counts / 2) - digamma(half) + step
    return NoisyValues(logs / 2, noise / 4, usable)


def _intercepts(
    mixed: MixedRegression,
    values: np.ndarray,
    usable: np.ndarray,
    slopes: np.ndarray,
    centres: np.ndarray,
    factors: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    design = mixed.design
    scaled = (values - design.covariates @ slopes - centres[design.site]) * factors[design.site]
    fit = _fit(mixed, scaled, usable)[0]
    return fit.intercepts, fit.noise
