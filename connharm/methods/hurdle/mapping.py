"""The map from a site's weights to the target's: building it, and applying it."""

import numpy as np

from connharm.design import Design
from connharm.methods.base import Parameters
from connharm.methods.elementary import logs_where_present, times_exp
from connharm.methods.hurdle.distributions import ABSENT, KNOTS, Distribution, spaced_above
from connharm.methods.hurdle.scale import log_scales
from connharm.methods.pooling import typical
from connharm.runtime.jit import kernel

# The edges that the kernel takes at a time, so that their knots stay in the processor's cache.
_TILE = 256


def target_quantiles(
    sites: list[Distribution], weights: np.ndarray, level: np.ndarray
) -> np.ndarray:
    """The weighted mean quantiles, (KNOTS, edges), of the sites that reach the level.

    Unlike a mixture of the sites, this is not widened by their differences.
    """
    reaches, shares = np.array([site.absent <= level for site in sites]), spaced_above(level)
    say = reaches * weights[:, None]
    say = np.where(say.any(axis=0), say, reaches)
    parts = (site.quantiles(shares) * row for site, row in zip(sites, say, strict=True))
    return sum(parts) / say.sum(axis=0)


def source_quantiles(
    site: Distribution, usable: np.ndarray, level: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """The site's log weights, (KNOTS, edges), that become the target's."""
    shares = spaced_above(level)
    effects = site.quantiles(shares) - target
    # Where a site is sparser than the level, its weakest weights all move alike.
    reached = shares >= spaced_above(site.absent)[0]
    first = np.take_along_axis(effects, reached.argmax(axis=0)[None], axis=0)
    effects, usable = np.where(reached, effects, first), usable & reached[-1]
    return target + np.where(usable, effects, typical(effects[[KNOTS // 2]], usable[None]))


def relative_logs(model: Parameters, edges: np.ndarray, design: Design) -> np.ndarray:
    """Log weights less each scan's scale, the covariates' effects and the edge's centre."""
    logs = logs_where_present(edges)
    logs -= log_scales(model["scale_weights"], edges)[:, None]
    logs -= model["centre"]
    for site in np.unique(design.site) if design.covariates.size else ():
        rows = design.site == site
        logs[rows] -= design.covariates[rows] @ model["site_slopes"][site]
    return logs


def harmonized(model: Parameters, edges: np.ndarray, design: Design) -> np.ndarray:
    """Apply the map to (scans, edges)."""
    logs = relative_logs(model, edges, design)
    _log_factors(logs, design.site, model["site_source"], model["target"], model["site_cut"])
    logs -= model["site_scale"][design.site, None]
    return times_exp(edges, logs)


@kernel(fastmath=True)
def _log_factors(
    logs: np.ndarray, site: np.ndarray, source: np.ndarray, target: np.ndarray, cut: np.ndarray
) -> None:
    """Replace relative log weights by the log of the factor that harmonizes them."""
    passed = np.empty(_TILE, np.int32)
    for start in range(0, logs.shape[1], _TILE):
        for scan in range(len(logs)):
            row, own = logs[scan, start : start + _TILE], source[site[scan]]
            floor = cut[site[scan], start : start + _TILE]
            passed[:] = 0
            for knot in range(1, KNOTS - 1):
                points = own[knot, start : start + _TILE]
                for edge in range(len(row)):
                    passed[edge] += row[edge] >= points[edge]
            for edge in range(len(row)):
                knot, column = passed[edge], start + edge
                low, high = np.float64(own[knot, column]), np.float64(own[knot + 1, column])
                # Beyond the outer knots the factor stays as it is there.
                along = min(max((row[edge] - low) / (high - low + 1e-12), 0.0), 1.0)
                below, above = target[knot, column] - low, target[knot + 1, column] - high
                row[edge] = below + along * (above - below) if row[edge] >= floor[edge] else ABSENT
