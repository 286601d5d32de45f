"""The gamma generalised linear model of Shen et al., with a log link, for many edges at once.

With an intercept a for each site g and slopes b, the likelihood equations give the
intercepts in closed form: exp(a_g) is the site's mean of y exp(-x b). Putting that back, with x
centred in each site, leaves

    f(b) = sum over g of n_g log(sum over i in g of y_i exp(-x_i b))

to minimise. It is convex and has as many unknowns as there are covariates, so Newton's method
needs a few passes over the data, and with step halving it converges even where most weights are
zero, which reweighted least squares does not. The optimum is the same.

For sites that are added to a model, the earlier sites' part of f is its parabola about their
slopes, so that the new sites get nearly the factors that a joint fit would give them.

Where people are compared with themselves, that fit is the start of a step of `MixedRegression`.
"""

from functools import partial

import numpy as np

from connharm.design import Design
from connharm.design.leverage import with_shared_covariates
from connharm.errors import DataError
from connharm.methods.base import Parameters
from connharm.methods.mixed_model import MixedRegression
from connharm.methods.offset import OffsetHarmonizer
from connharm.methods.pooling import NoisyValues, Pool, target_and_shrunk_effects, typical
from connharm.methods.regression import faint_precision, logs_where_present
from connharm.methods.training_set import TrainingSet
from connharm.runtime.blocks import joined, map_edge_blocks, map_tiles
from connharm.stats import group_sums, within_groups

# No biology makes one site's people fifty times as connected as the average. Slopes that say so
# were fitted to a handful of non-zero weights, and the site factors would have to undo them.
WILDEST_ADJUSTMENT = np.log(50)
MOST_PASSES = 500
# Changes of the fitted log means. Newton's error is about the square of its last step.
LAST_STEP = 1e-5
LONGEST_STEP = 4.0


class GammaGLM(OffsetHarmonizer):
    """Divide each edge by its site's factor, from a gamma regression with a log link.

    It takes the parameters of `Harmonizer`, and ``offset``: the constant added to the weights so
    that zeros can be fitted, by default a millionth of a typical weight. A property is fitted
    on its present values instead. Applying the model needs only each scan's site.
    """

    name = "gamma-glm"
    saves_fitted_slopes = False
    applies_covariates = False
    relative_offset = 1e-6

    def _fit(self, data: TrainingSet) -> Parameters:
        design, offset = data.design, self._offset_for(data)
        if design.is_paired:
            return _fit_pairs(data, offset)
        # Without an offset, the few scans that have an edge may leave a slope open.
        precision = None if offset else faint_precision(design)
        solve = partial(_GammaRegression(design, precision).solve, offset)
        intercepts, slopes = joined(map_edge_blocks(solve, data.edges, data.estimable))
        estimable = _credible(data.estimable, design, slopes)
        pool = Pool(estimable, design)
        usual = typical(intercepts - pool.mean(intercepts), estimable & pool.complete)
        target = pool.mean(intercepts, stand_ins=intercepts - usual)
        effects = np.where(estimable, intercepts - target, usual)
        return _parameters(data, offset, slopes, target, estimable, effects)

    def _saved_parameters(self) -> Parameters:
        """Only added sites need the slopes, so a file that lacks the exact ones is as exact."""
        saved = dict(self.parameters_)
        saved["slopes"] = saved.pop("shared_slopes", saved["slopes"])
        return saved

    def _fit_new_sites(self, data: TrainingSet) -> Parameters:
        known = self._saved_parameters()
        if data.design.is_paired:
            return _fit_pairs(data, float(known["offset"]))
        regression = _GammaRegression(data.design, known["slope_precision"])
        solve = partial(regression.solve, float(known["offset"]))
        intercepts, slopes = joined(
            map_edge_blocks(solve, data.edges, data.estimable, known["slopes"])
        )
        estimable = _credible(data.estimable & known["pooled"], data.design, slopes)
        effects = intercepts - known["target"]
        return {"site_factor": np.exp(np.where(estimable, effects, typical(effects, estimable)))}

    def _adjust(self, edges: np.ndarray, design: Design) -> np.ndarray:
        factors = self.parameters_["site_factor"][design.site]
        return np.divide(edges, factors, out=factors)


def _parameters(
    data: TrainingSet,
    offset: float,
    slopes: np.ndarray,
    target: np.ndarray,
    estimable: np.ndarray,
    effects: np.ndarray,
) -> Parameters:
    return {
        "offset": np.array(offset),
        "slopes": slopes,
        "shared_slopes": _shared_slopes(data, offset, slopes),
        "slope_precision": data.design.grams.sum(axis=0),
        "target": target,
        "pooled": estimable.any(axis=0),
        "site_factor": np.exp(effects),
    }


def _fit_pairs(data: TrainingSet, offset: float) -> Parameters:
    """The factors of a paired design. A few pairs may be all that it has, so they are shrunk."""
    design, alone = data.design, data.design.unpaired
    regressions = _GammaRegression(alone, faint_precision(alone)), MixedRegression(design)
    work = partial(_paired_log_means, *regressions, offset)
    intercepts, noise, slopes = map_tiles(work, data.edges, data.estimable)
    estimable = _credible(data.estimable, alone, slopes)
    target, effects = target_and_shrunk_effects(NoisyValues(intercepts, noise, estimable), design)
    slopes = slopes[: design.covariates.shape[1]]
    return _parameters(data, offset, slopes, np.nan_to_num(target), estimable, effects)


def _paired_log_means(
    start: _GammaRegression,
    mixed: MixedRegression,
    offset: float,
    block: np.ndarray,
    estimable: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """The sites' log means and their noise, and the slopes of the ``start``."""
    site, (intercepts, slopes) = start.design.site, start.solve(offset, block, estimable)
    counted = estimable[site] & (block + offset > 0)
    logs = logs_where_present(block + offset) - intercepts[site] - start.design.covariates @ slopes
    step, noise = mixed.log_means(np.exp(logs * counted), counted)
    return intercepts + step, noise, slopes


def _shared_slopes(data: TrainingSet, offset: float, exact: np.ndarray) -> np.ndarray:
    """The slopes that a file may hold: the exact ones, unless one person decides those."""
    design = with_shared_covariates(data.design, may_lose_terms=True)
    if design is data.design:
        return exact
    solve = partial(_GammaRegression(design, faint_precision(design)).solve, offset)
    return joined(map_edge_blocks(solve, data.edges, data.estimable))[1]


def _credible(estimable: np.ndarray, design: Design, slopes: np.ndarray) -> np.ndarray:
    wild = np.abs(design.site_means @ slopes) > WILDEST_ADJUSTMENT
    return estimable & ~(wild & estimable).any(axis=0)


class _GammaRegression:
    """The parts of the regression that all edges share."""

    def __init__(self, design: Design, precision: np.ndarray | None = None) -> None:
        """``precision`` is the curvature, (p, p), of the earlier sites' part of f."""
        self.design, site = design, design.site
        self.sizes = np.bincount(site)
        self.members = np.split(np.argsort(site, kind="stable"), self.sizes.cumsum()[:-1])
        centred = within_groups(design.covariates, site)
        # Whitened covariates make the Hessian near the identity, and steps comparable in size.
        earlier = np.zeros(2 * centred.shape[1:]) if precision is None else precision
        self.whiten = np.linalg.cholesky((centred.T @ centred + earlier) / len(design)).T
        self.unwhiten = np.linalg.inv(self.whiten)
        self.x = centred @ self.unwhiten
        self.precision = self.unwhiten.T @ earlier @ self.unwhiten
        self.pairs = np.triu_indices(self.x.shape[1])
        products = self.x[:, self.pairs[0]] * self.x[:, self.pairs[1]]
        self.powers = np.column_stack([np.ones(len(design)), self.x, products])

    def solve(
        self,
        offset: float,
        block: np.ndarray,
        estimable: np.ndarray,
        earlier: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The sites' log means at the mean covariates, (sites, edges), and slopes, (p, edges).

        A site that is not estimable has no say in that edge's slopes. ``earlier`` holds the
        earlier sites' slopes. With an ``offset`` of 0, zeros are missing values.
        """
        counts, tilt = self.sizes[:, None], np.zeros((len(self.whiten), block.shape[1]))
        if not offset:
            # The covariates sum to 0 over all of a site's scans, but not over some of them.
            present = (block > 0) * estimable[self.design.site] * 1.0
            counts, tilt = group_sums(present, self.design.site), self.x.T @ present
        sizes = counts * estimable
        prior = np.zeros((len(self.whiten), block.shape[1])) if earlier is None else earlier
        # A step that overflows is halved, and a site that is left out may have any intercept.
        with np.errstate(all="ignore"):
            whitened, sums = self._minimise(block, offset, sizes, self.whiten @ prior, tilt)
            intercepts = np.where(estimable, np.log(sums / counts), 0)
        slopes = self.unwhiten @ whitened
        return intercepts - self.design.site_means @ slopes, slopes

    def _minimise(
        self,
        block: np.ndarray,
        offset: float,
        sizes: np.ndarray,
        prior: np.ndarray,
        tilt: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        p, edges = self.x.shape[1], block.shape[1]
        slopes, step = np.zeros((p, edges)), np.zeros((p, edges))
        sums, best = np.empty((len(self.sizes), edges)), np.full(edges, np.inf)
        open_ = np.arange(edges)
        for _ in range(MOST_PASSES):
            trial = slopes[:, open_] + step[:, open_]
            moments, departure = self._moments(block, offset, open_, trial), trial - prior[:, open_]
            pull = self.precision @ departure
            value = (sizes[:, open_] * np.log(moments[:, 0])).sum(axis=0)
            value += (pull * departure / 2 + tilt[:, open_] * trial).sum(axis=0)
            pull += tilt[:, open_]
            better = (value <= best[open_] + 1e-9) & np.isfinite(moments).all(axis=(0, 1))
            step[:, open_[~better]] /= 2
            moved, moments = open_[better], moments[..., better]
            slopes[:, moved] += step[:, moved]
            best[moved] = value[better]
            step[:, moved], expected = self._newton_step(moments, sizes[:, moved], pull[:, better])
            # Exact to first order in the step, which is all that matters once it is the last.
            sums[:, moved] = moments[:, 0] * np.exp(-(expected * step[:, moved]).sum(axis=1))
            open_ = open_[np.linalg.norm(step[:, open_], axis=0) >= LAST_STEP]
            if not len(open_):
                return slopes + step, sums
        raise DataError(
            f"gamma-GLM did not converge on {len(open_)} edges. Give a larger `offset`, "
            "a lower `consistency` or fewer preserved terms."
        )

    def _moments(
        self, block: np.ndarray, offset: float, columns: np.ndarray, slopes: np.ndarray
    ) -> np.ndarray:
        """Each site's sums of y exp(-x b) times 1, x and x x', as (sites, powers, edges)."""
        if len(columns) < block.shape[1]:
            block = block.take(columns, axis=1)
        moments = np.empty((len(self.sizes), self.powers.shape[1], len(columns)))
        for site, rows in enumerate(self.members):
            ratios = block[rows] + offset
            # The fit's time goes into exp, which the first pass can do without.
            if slopes.any():
                exponents = self.x[rows] @ -slopes
                ratios *= np.exp(exponents, out=exponents)
            moments[site] = self.powers[rows].T @ ratios
        # A site that has no value counts for nothing, but must not divide by 0.
        if not offset:
            moments[:, 0][moments[:, 0] == 0] = 1
        return moments

    def _newton_step(
        self, moments: np.ndarray, sizes: np.ndarray, pull: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The step, (p, edges), and each site's weighted mean of x, (sites, p, edges)."""
        p, (first, second) = self.x.shape[1], self.pairs
        expected = moments[:, 1:] / moments[:, :1]
        mean, square = expected[:, :p], expected[:, p:]
        upper = (sizes[:, None] * (square - mean[:, first] * mean[:, second])).sum(axis=0)
        hessian = np.empty((moments.shape[2], p, p))
        hessian[:, first, second] = hessian[:, second, first] = upper.T
        # The estimable sites may leave a direction undetermined; the ridge keeps it at 0.
        hessian += self.precision + 1e-9 * np.eye(p)
        descent = (sizes[:, None] * mean).sum(axis=0) - pull
        step = np.linalg.solve(hessian, descent.T[..., None])[..., 0].T
        return step / np.maximum(np.linalg.norm(step, axis=0) / LONGEST_STEP, 1), mean
