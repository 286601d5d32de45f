"""ComBat (Johnson et al. 2007), with the numerical conventions of R's neuroCombat.

The data are read once, for sums per site, on which the empirical Bayes iteration then works.
`LogComBat` is the same on the logarithm of the weights (Shen et al.).
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from connharm.design import Design
from connharm.design.leverage import with_shared_covariates
from connharm.methods.base import Harmonizer, Parameters
from connharm.methods.mixed_model import MixedRegression
from connharm.methods.offset import OffsetHarmonizer
from connharm.methods.paired_combat import paired_maps, paired_moments
from connharm.methods.pooling import Pool, typical
from connharm.methods.regression import (
    SiteMoments,
    SlopePrior,
    faint_precision,
    logs_where_present,
    site_moments,
    site_moments_where_present,
)
from connharm.methods.training_set import TrainingSet
from connharm.runtime.blocks import map_scan_blocks, map_tiles, mapped
from connharm.runtime.jit import kernel
from connharm.weights import PROPERTY

logger = logging.getLogger(__name__)

CONVERGED = 1e-4
MOST_ITERATIONS = 1000


class ComBat(Harmonizer):
    """Match each edge's mean and variance between sites, with parametric empirical Bayes.

    It takes the parameters of `Harmonizer`. It assumes normal weights, so it can push a weak
    edge below zero; that edge is then written as zero. Other kinds than amounts are fitted on their
    present values.
    """

    name = "combat"
    saves_fitted_slopes = False
    # Whether a site's typical effect on the modelled values is a shift, or else a factor.
    shifts: ClassVar[bool] = False

    def findings(self) -> list[str]:
        """How far the results of the model's file are from the fit's own, if they differ."""
        if not (difference := self.parameters_.get("file_difference")):
            return []
        size = f"by {difference:.2g} standard deviations between people (root mean square)"
        if self.is_reduced:
            return [
                f"This {self.name} model's file leaves out what would give fitted scans away. For "
                f"those scans, its weights differ from the fit's own {size}. Do not mix the two: "
                "harmonize all scans of an analysis with this file."
            ]
        return [
            f"The file of this {self.name} model leaves out what would give fitted scans away, so "
            f"applying it gives other weights than this fit: for the fitted scans they differ "
            f"{size}. If more scans are to follow, harmonize these with the file too."
        ]

    @classmethod
    def restore(cls, header: dict[str, Any], arrays: Parameters) -> Self:
        model = super().restore(header, arrays)
        for text in model.findings():
            logger.warning("%s", text)
        return model

    def _saved_parameters(self) -> Parameters:
        if self.is_reduced or not self.parameters_.get("file_difference"):
            return self.parameters_
        logger.warning("%s", *self.findings())
        fitted = sum(not site["added"] for site in self.site_counts_)
        return self._reduced(self.parameters_, fitted) | {"reduced": np.array(True)}

    def _reduced(self, parameters: Parameters, fitted: int) -> Parameters:
        """The model without what holds single scans. Its first ``fitted`` sites were not added."""
        slopes = parameters["site_slopes"].copy()
        slopes[:fitted] = parameters["slopes"] * parameters["site_estimable"][:fitted, None]
        return parameters | {"site_slopes": slopes}

    def _fit(self, data: TrainingSet) -> Parameters:
        data = self._with_gaps(data)
        exact = self._fit_exactly(data)
        reduced = self._reduced(exact, len(data.design.sites))
        if all(np.array_equal(array, exact[name]) for name, array in reduced.items()):
            return exact
        compare = partial(_squared_differences, self._mapped, exact, reduced)
        squares, count = np.sum([*map_scan_blocks(compare, data.edges, data.design)], axis=0)
        return exact | {"file_difference": np.sqrt(squares / count)}

    def _fit_exactly(self, data: TrainingSet) -> Parameters:
        design, estimable = data.design, data.estimable
        moments = self._site_moments(data, {})
        intercepts, slopes, squares, counts = moments
        pool = Pool(estimable, design)
        variances = squares / np.maximum(counts, 1)
        rough = {"target": pool.mean(intercepts), "spread": _spread(pool.mean(variances))}
        gain, shift = self._typical_maps(intercepts, rough, estimable, pool.complete)
        shared = {
            "slopes": self._shared_slopes(data, slopes),
            "slope_precision": design.grams.sum(axis=0),
            "target": pool.mean(intercepts, stand_ins=gain * intercepts + shift),
            "spread": _spread(pool.mean(variances, stand_ins=gain**2 * variances)),
            "pooled": estimable.any(axis=0),
            "presence": counts.sum(axis=0) / len(design),
        }
        return shared | self._site_parameters(shared, data, moments)

    def _fit_new_sites(self, data: TrainingSet) -> Parameters:
        known, data = self.parameters_, self._with_gaps(data)
        if data.design.is_paired:
            rows = ComBat._fit_exactly(self, data)
            shape = len(data.design.sites), *known["slopes"].shape
            return rows | {"site_slopes": np.zeros(shape)}
        return self._site_parameters(known, data, self._site_moments(data, known))

    def _adjust(self, edges: np.ndarray, design: Design) -> np.ndarray:
        return self._mapped(self.parameters_, self._gaps(edges), design)

    def _gaps(self, values: np.ndarray) -> np.ndarray:
        """The values with NaN where they are missing, which a property writes as 0."""
        return np.where(values == 0, np.nan, values) if self.weight_kind == PROPERTY else values

    def _with_gaps(self, data: TrainingSet) -> TrainingSet:
        if data.kind != PROPERTY:
            return data
        return replace(data, edges=mapped(self._gaps, data.edges))

    @staticmethod
    def _mapped(parameters: Parameters, values: np.ndarray, design: Design) -> np.ndarray:
        return adjusted(parameters, values, design)

    def _shared_slopes(self, data: TrainingSet, exact: np.ndarray) -> np.ndarray:
        """The slopes that a file may hold: the exact ones, unless one person decides those."""
        design = with_shared_covariates(data.design, may_lose_terms=True)
        if design is data.design:
            return exact
        regress = site_moments_where_present if self._omits_zeros({}) else site_moments
        work = partial(_regress_tile, regress, design, faint_precision(design))
        prior = np.zeros_like(exact), np.ones(exact.shape[1])
        return SiteMoments(*map_tiles(work, data.edges, data.estimable, *prior)).slopes

    def _omits_zeros(self, known: Parameters) -> bool:
        """Whether absent edges are missing values, rather than values like any other."""
        return not self.weight_kind.is_amount

    def _site_moments(self, data: TrainingSet, known: Parameters) -> SiteMoments:
        """The sites in ``data``, whose slopes lean on those of a ``known`` model, if any."""
        if data.design.is_paired:
            work = partial(paired_moments, MixedRegression(data.design))
            return SiteMoments(*map_tiles(work, data.edges, data.estimable))
        regress = site_moments_where_present if self._omits_zeros(known) else site_moments
        work = partial(_regress_tile, regress, data.design, known.get("slope_precision"))
        per_edge = [known["slopes"], known["presence"]] if known else []
        return SiteMoments(*map_tiles(work, data.edges, data.estimable, *per_edge))

    def _site_parameters(
        self, shared: Parameters, data: TrainingSet, moments: SiteMoments
    ) -> Parameters:
        """Each site's map, gain × y + shift, of a value y less its covariates' part."""
        design, estimable = data.design, data.estimable & shared["pooled"]
        intercepts, slopes, squares, counts = moments
        maps = self._typical_maps(intercepts, shared, estimable, estimable.all(axis=0))
        gain, shift = (np.broadcast_to(each, intercepts.shape).copy() for each in maps)
        if design.is_paired:
            scales = data.kind.is_amount and not self.shifts
            maps = paired_maps(data, estimable, slopes, shared["target"], shared["spread"], scales)
            gain, shift = np.where(estimable, maps, [gain, shift])
        for site, usable in enumerate(estimable):
            if site == design.reference:
                gain[site], shift[site] = 1, 0
            if site == design.reference or design.is_paired:
                continue
            target, spread = shared["target"][usable], shared["spread"][usable]
            intercept, scans = intercepts[site, usable], counts[site, usable]
            variance = squares[site, usable] / (scans - 1) / spread**2
            variance[variance == 0] = 1
            location, variance = _shrunk((intercept - target) / spread, variance, scans)
            gain[site, usable] = own_gain = variance**-0.5
            shift[site, usable] = target - (target + location * spread) * own_gain
        return {
            "site_gain": gain,
            "site_shift": shift,
            "site_slopes": slopes * estimable[:, None],
            "site_estimable": estimable,
        }

    def _typical_maps(
        self,
        intercepts: np.ndarray,
        shared: Parameters,
        estimable: np.ndarray,
        complete: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each site's gain and shift for the edges that it or the target lacks."""
        ones, target = np.ones((len(intercepts), 1)), shared["target"]
        if estimable.all():
            return ones, 0 * ones
        if self.weight_kind.is_signed:
            # In spreads, since the features of a table need not share a unit.
            shifts = (target - intercepts) / shared["spread"]
            return ones, typical(shifts, estimable & complete) * shared["spread"]
        if self.shifts:
            return ones, typical(target - intercepts, estimable & complete)
        positive = estimable & complete & (intercepts > 0) & (target > 0)
        ratios = np.divide(target, intercepts, out=np.ones_like(intercepts), where=positive)
        return np.exp(typical(np.log(ratios), positive)), 0 * ones


class LogComBat(OffsetHarmonizer, ComBat):
    """ComBat on the log weights, in which an absent edge is a missing value.

    It takes the parameters of `Harmonizer`, and ``offset``. Giving one selects the published form,
    on log(weight + offset), where zeros are far outliers that can inflate the other weights. Each
    weight is multiplied by the factor that the method finds for it, so no edge is lost.
    """

    name = "log-combat"
    shifts = True
    relative_offset = 0

    def _fit(self, data: TrainingSet) -> Parameters:
        offset = self._offset_for(data)
        return super()._fit(_logged(data, offset)) | {"offset": np.array(offset)}

    def _fit_new_sites(self, data: TrainingSet) -> Parameters:
        return super()._fit_new_sites(_logged(data, float(self.parameters_["offset"])))

    def _adjust(self, edges: np.ndarray, design: Design) -> np.ndarray:
        logs = _log(float(self.parameters_["offset"]), edges)
        change = super()._adjust(logs, design)
        change -= logs
        return edges * np.exp(change, out=change)

    def _gaps(self, values: np.ndarray) -> np.ndarray:
        """The logarithm has marked them already, and its zeros are values."""
        return values

    def _omits_zeros(self, known: Parameters) -> bool:
        return not (known["offset"] if known else self.offset)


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


def _squared_differences(
    apply: Callable[[Parameters, np.ndarray, Design], np.ndarray],
    exact: Parameters,
    reduced: Parameters,
    values: np.ndarray,
    design: Design,
) -> np.ndarray:
    """Their sum in squared spreads, and their number, over the edges that are present."""
    gaps = (apply(exact, values, design) - apply(reduced, values, design)) / exact["spread"]
    gaps = gaps[(values != 0) & np.isfinite(gaps)]
    return np.array([gaps @ gaps, len(gaps)])


def _regress_tile(
    regress: Callable[..., SiteMoments],
    design: Design,
    precision: np.ndarray | None,
    values: np.ndarray,
    estimable: np.ndarray,
    *known: np.ndarray,
) -> SiteMoments:
    """``known`` are a model's slopes, and the share of its scans that had each edge."""
    prior = None if precision is None else SlopePrior(known[0], precision, known[1])
    return regress(design, values, estimable, prior)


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


def _log(offset: float, block: np.ndarray) -> np.ndarray:
    logs = logs_where_present(block + offset)
    return logs if offset else np.where(block > 0, logs, np.nan)


def _logged(data: TrainingSet, offset: float) -> TrainingSet:
    return replace(data, edges=mapped(partial(_log, offset), data.edges))
