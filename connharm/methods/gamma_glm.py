"""The gamma generalised linear model of Shen et al."""

from functools import partial

import numpy as np

from connharm.design import Design
from connharm.methods.base import Parameters
from connharm.methods.gamma_solver import GammaProblem
from connharm.methods.offset import OffsetHarmonizer
from connharm.methods.pooling import target_shares, typical
from connharm.methods.training import Training
from connharm.runtime.blocks import joined, map_edge_blocks

# No biology makes one site's people fifty times as connected as the average. Slopes that say so
# were fitted to a handful of non-zero weights, and the site factors would have to undo them.
WILDEST_ADJUSTMENT = np.log(50)
# Each block costs a few passes of Python, and should still stay in the processor's last cache.
BLOCK_VALUES = 2**21


class GammaGLM(OffsetHarmonizer):
    """Divide each edge by its site's factor, from a gamma regression with a log link.

    It takes the parameters of `Harmonizer`, and ``offset``: the constant added to the weights so
    that zeros can be fitted, by default a millionth of a typical weight. Applying the model needs
    only each scan's site.
    """

    name = "gamma-glm"
    applies_covariates = False
    relative_offset = 1e-6

    def _fit(self, data: Training) -> Parameters:
        design, offset = data.design, self._offset_for(data)
        solve = partial(GammaProblem(design).solve, offset)
        levels, slopes = joined(
            map_edge_blocks(solve, data.edges, data.estimable, block_values=BLOCK_VALUES)
        )
        estimable = _credible(data.estimable, design, slopes)
        shares, complete = target_shares(estimable, design)
        usual = typical(levels - (shares * levels).sum(axis=0), estimable & complete)
        target = (shares * (levels - usual * ~complete)).sum(axis=0)
        return {
            "offset": np.array(offset),
            "slopes": slopes,
            "slope_precision": design.grams.sum(axis=0),
            "target": target,
            "pooled": estimable.any(axis=0),
            "site_factor": np.exp(np.where(estimable, levels - target, usual)),
        }

    def _fit_new_sites(self, data: Training) -> Parameters:
        known = self.parameters_
        problem = GammaProblem(data.design, known["slope_precision"])
        solve = partial(problem.solve, float(known["offset"]))
        levels, slopes = joined(map_edge_blocks(solve, data.edges, data.estimable, known["slopes"]))
        estimable = _credible(data.estimable & known["pooled"], data.design, slopes)
        effects = levels - known["target"]
        return {"site_factor": np.exp(np.where(estimable, effects, typical(effects, estimable)))}

    def _adjust(self, edges: np.ndarray, design: Design) -> np.ndarray:
        factors = self.parameters_["site_factor"][design.site]
        return np.divide(edges, factors, out=factors)


def _credible(estimable: np.ndarray, design: Design, slopes: np.ndarray) -> np.ndarray:
    wild = np.abs(design.site_means @ slopes) > WILDEST_ADJUSTMENT
    return estimable & ~(wild & estimable).any(axis=0)
