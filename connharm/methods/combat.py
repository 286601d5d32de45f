"""ComBat (Johnson et al. 2007), with the numerical conventions of R's neuroCombat.

The data are read once, for sums per site. The regression and the empirical Bayes iteration then
work on those sums alone.
"""

from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from connharm.design import Design
from connharm.methods.base import Harmonizer, Parameters
from connharm.methods.pooling import target_shares, typical
from connharm.methods.site_sums import SiteSums
from connharm.methods.training import Training
from connharm.runtime.blocks import map_edge_blocks
from connharm.runtime.jit import kernel

CONVERGED = 1e-4
MOST_ITERATIONS = 1000


class SiteMoments(NamedTuple):
    """The regression on site and covariates: slopes as (p, edges), the rest as (sites, edges)."""

    levels: np.ndarray
    slopes: np.ndarray
    squares: np.ndarray
    counts: np.ndarray


class ComBat(Harmonizer):
    """Match each edge's mean and variance between sites, with parametric empirical Bayes.

    It takes the parameters of `Harmonizer`. It assumes normal weights, so it can push a weak
    edge below zero; that edge is then written as zero.
    """

    name = "combat"
    # Whether a site's typical effect on the modelled values is a shift, or else a factor.
    shifts: ClassVar[bool] = False

    def _fit(self, data: Training) -> Parameters:
        design, estimable = data.design, data.estimable
        levels, slopes, squares, counts = moments = self._site_moments(data, {})
        shares, complete = target_shares(estimable, design)
        gain, shift = self._typical_maps(levels, (shares * levels).sum(0), estimable, complete)
        stand_ins = np.where(complete, levels, gain * levels + shift)
        variances = squares / np.maximum(counts, 1) * np.where(complete, 1, gain**2)
        shared = {
            "slopes": slopes,
            "slope_precision": design.grams.sum(axis=0),
            "target": (shares * stand_ins).sum(axis=0),
            "spread": _spread((shares * variances).sum(axis=0)),
            "pooled": estimable.any(axis=0),
            "presence": counts.sum(axis=0) / len(design),
        }
        return shared | self._site_parameters(shared, data, moments)

    def _fit_new_sites(self, data: Training) -> Parameters:
        known = self.parameters_
        return self._site_parameters(known, data, self._site_moments(data, known))

    def _site_moments(self, data: Training, known: Parameters) -> SiteMoments:
        """The sites in ``data``, whose slopes lean on those of a ``known`` model, if any."""
        design, sums = data.design, SiteSums.of(data.edges, data.design)
        if design.absorbs_people:
            fitted = np.hstack([*map_edge_blocks(partial(np.matmul, design.projector), data.edges)])
            levels, slopes = np.split(fitted, [len(design.sites)])
        else:
            earlier = (known["slopes"], known["slope_precision"]) if known else None
            slopes = sums.slopes(data.estimable, earlier)
            levels = sums.levels(slopes)
        counts = np.broadcast_to(design.scans_per_site[:, None], levels.shape)
        return SiteMoments(levels, slopes, sums.residual_squares(slopes), counts)

    def _adjust(self, edges: np.ndarray, design: Design) -> np.ndarray:
        return adjusted(self.parameters_, edges, design)

    def _site_parameters(
        self, shared: Parameters, data: Training, moments: SiteMoments
    ) -> Parameters:
        """Each site's map, gain × y + shift, of a value y less its covariates' part."""
        design, estimable = data.design, data.estimable & shared["pooled"]
        levels, slopes, squares, counts = moments
        maps = self._typical_maps(levels, shared["target"], estimable, estimable.all(axis=0))
        gain, shift = (np.repeat(column, levels.shape[1], axis=1) for column in maps)
        for site, usable in enumerate(estimable):
            if site == design.reference:
                gain[site], shift[site] = 1, 0
                continue
            target, spread = shared["target"][usable], shared["spread"][usable]
            level, scans = levels[site, usable], counts[site, usable]
            variance = squares[site, usable] / (scans - 1) / spread**2
            variance[variance == 0] = 1
            location, variance = _shrunk((level - target) / spread, variance, scans)
            # Travelling subjects measure the location far better than ComBat's prior assumes.
            centre = level if design.absorbs_people else target + location * spread
            gain[site, usable] = own_gain = variance**-0.5
            shift[site, usable] = target - centre * own_gain
        return {
            "site_gain": gain,
            "site_shift": shift,
            "site_slopes": slopes * estimable[:, None],
            "site_estimable": estimable,
        }

    def _typical_maps(
        self, levels: np.ndarray, target: np.ndarray, estimable: np.ndarray, complete: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each site's gain and shift, as columns, for the edges that it or the target lacks."""
        ones = np.ones((len(levels), 1))
        if estimable.all():
            return ones, 0 * ones
        if self.shifts:
            return ones, typical(target - levels, estimable & complete)
        positive = estimable & complete & (levels > 0) & (target > 0)
        ratios = np.divide(target, levels, out=np.ones_like(levels), where=positive)
        return np.exp(typical(np.log(ratios), positive)), 0 * ones


def _spread(variance: np.ndarray) -> np.ndarray:
    """The pooled deviation. An edge with none borrows the others' median, as in R."""
    varies = variance > 0
    if varies.all():
        return np.sqrt(variance)
    return np.sqrt(np.where(varies, variance, np.median(variance[varies]) if varies.any() else 1))


def _shrunk(
    mean: np.ndarray, variance: np.ndarray, scans: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One site's posterior location and variance, with priors learnt across its edges."""
    if len(mean) < 2 or variance.var() == 0:
        return mean, variance
    prior_mean, precision = mean.mean(), scans * mean.var(ddof=1)
    shape = 2 + variance.mean() ** 2 / variance.var(ddof=1)
    scale = variance.mean() * (shape - 1)
    squares, location, posterior = (scans - 1) * variance, mean, variance
    for _ in range(MOST_ITERATIONS):
        old = location, posterior
        location = (precision * mean + posterior * prior_mean) / (precision + posterior)
        residuals = squares + scans * (mean - location) ** 2
        posterior = (residuals / 2 + scale) / (scans / 2 + shape - 1)
        # R divides by the signed old value. Its results are matched only by stopping as it does.
        with np.errstate(divide="ignore", invalid="ignore"):
            changes = np.abs(location - old[0]) / old[0], np.abs(posterior - old[1]) / old[1]
        if not any((change > CONVERGED).any() for change in changes):
            break
    return location, posterior


def adjusted(
    parameters: Parameters, values: np.ndarray, design: Design, biology: bool = True
) -> np.ndarray:
    """Apply ComBat's maps to (scans, edges), with or without the covariates' part put back."""
    maps = (parameters[f"site_{name}"] for name in ("gain", "shift", "slopes"))
    arrays = map(np.ascontiguousarray, (values, design.site, design.covariates, *maps))
    result = np.empty(values.shape)
    _apply_maps(result, float(biology), *arrays)
    return result


@kernel()
def _apply_maps(
    results: np.ndarray,
    put_back: float,
    values: np.ndarray,
    site: np.ndarray,
    covariates: np.ndarray,
    gains: np.ndarray,
    shifts: np.ndarray,
    slopes: np.ndarray,
) -> None:
    for row in range(len(values)):
        result, value, gain, shift = results[row], values[row], gains[site[row]], shifts[site[row]]
        for edge in range(len(value)):
            result[edge] = gain[edge] * value[edge] + shift[edge]
        for term in range(covariates.shape[1]):
            covariate, slope = covariates[row, term], slopes[site[row], term]
            for edge in range(len(value)):
                result[edge] += covariate * slope[edge] * (put_back - gain[edge])
