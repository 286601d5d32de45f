"""ComBat and CovBat on the logarithm of the weights (Shen et al.)."""

from dataclasses import replace
from functools import partial

import numpy as np

from connharm.design import Design
from connharm.methods.base import Parameters
from connharm.methods.combat import ComBat, SiteMoments
from connharm.methods.covbat import CovBat
from connharm.methods.elementary import logs_where_present, times_exp
from connharm.methods.offset import OffsetHarmonizer
from connharm.methods.regression import Regression
from connharm.methods.training import Training
from connharm.runtime.blocks import map_scan_blocks, map_tiles, stacked


class LogComBat(OffsetHarmonizer, ComBat):
    """ComBat on the log weights, in which an absent edge is a missing value.

    It takes the parameters of `Harmonizer`, and ``offset``. Giving one selects the published form,
    on log(weight + offset), where zeros are far outliers that can inflate the other weights. Each
    weight is multiplied by the factor that the method finds for it, so no edge is lost.
    """

    name = "log-combat"
    shifts = True
    relative_offset = 0

    def _fit(self, data: Training) -> Parameters:
        offset = self._offset_for(data)
        return super()._fit(_logged(data, offset)) | {"offset": np.array(offset)}

    def _fit_new_sites(self, data: Training) -> Parameters:
        return super()._fit_new_sites(_logged(data, float(self.parameters_["offset"])))

    def _site_moments(self, data: Training, known: Parameters) -> SiteMoments:
        if known["offset"] if known else self.offset:
            return super()._site_moments(data, known)
        regression = Regression(data.design, np.ones(len(data.design)))
        work = partial(_moments_where_present, regression, known.get("slope_precision"))
        earlier = [known["slopes"], known["presence"]] if known else []
        return SiteMoments(*map_tiles(work, data.edges, data.estimable, *earlier))

    def _adjust(self, edges: np.ndarray, design: Design) -> np.ndarray:
        logs = _log(float(self.parameters_["offset"]), edges)
        change = super()._adjust(logs, design)
        change -= logs
        return times_exp(edges, change)


class LogCovBat(LogComBat, CovBat):
    """CovBat on the log weights, with the parameters of `LogComBat`."""

    name = "log-covbat"


def _moments_where_present(
    regression: Regression,
    precision: np.ndarray | None,
    logs: np.ndarray,
    estimable: np.ndarray,
    *known: np.ndarray,
) -> SiteMoments:
    """``known`` are a model's slopes, and the share of its scans that had each edge."""
    present = ~np.isnan(logs) & estimable[regression.design.site]
    earlier = None if precision is None else (known[0], precision * known[1][:, None, None])
    fit = regression.fit(np.where(present, logs, 0), present, earlier)
    totals, squares = (regression.sites.sums(fit.residuals**power) for power in (1, 2))
    squares -= totals**2 / np.maximum(fit.counts, 1)
    # Equal counts leave only rounding error, which would pass for a very small variance.
    return SiteMoments(fit.levels, fit.slopes, np.where(squares > 1e-12, squares, 0), fit.counts)


def _log(offset: float, block: np.ndarray) -> np.ndarray:
    logs = logs_where_present(block + offset)
    return logs if offset else np.where(block > 0, logs, np.nan)


def _logged(data: Training, offset: float) -> Training:
    blocks = map_scan_blocks(partial(_log, offset), data.edges)
    return replace(data, edges=stacked(blocks, like=data.edges))
