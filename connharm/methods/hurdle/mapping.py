"""The map from a site's weights to the target's: building it, and applying it.

It has two parts. Weak detections are dropped until an edge is absent equally often at all sites:
that *common absence* is what tables and messages call the common level. The other weights are
taken from their site's quantiles to the target's.
"""

import numpy as np

from connharm.design import Design
from connharm.methods.base import Parameters
from connharm.methods.hurdle.distributions import (
    ABSENT,
    KNOTS,
    Distribution,
    interpolate,
    spaced_above,
)
from connharm.methods.hurdle.site_effects import log_scales
from connharm.methods.pooling import typical
from connharm.methods.regression import logs_where_present
from connharm.runtime.jit import kernel
from connharm.weights import AMOUNT, WeightKind

# The most that a site gives up: a share of its connections, and of its weight.
LIMITS = np.array([0.25, 0.05])
# A site that alone would cost the others this many times the limits is not matched.
HOPELESS = 2
# However rare an edge is at one site, the others keep this share of their detections of it.
LEAST_KEPT = 0.25
# The edges that the kernel takes at a time, so that their knots stay in the processor's cache.
TILE = 256


def limiting_sites(sites: list[Distribution], sizes: np.ndarray) -> np.ndarray:
    """Mark the sites whose presence the others are taken down to."""
    order = sorted(range(len(sites)), key=lambda site: sites[site].absent.sum())
    while len(order) > 1:
        *others, poorest = (sites[site] for site in order)
        # The median, so that neither another poor site nor a very dense one decides.
        if np.median([dropping_cost(site, poorest.absent, sizes) for site in others]) <= HOPELESS:
            break
        order.pop()
    return np.isin(range(len(sites)), order)


def common_absence(absent: np.ndarray, limiting: np.ndarray) -> np.ndarray:
    """The share of people who are to lack each edge, given the shares that do, (sites, edges)."""
    return np.minimum(absent[limiting].max(axis=0), 1 - LEAST_KEPT * (1 - absent.min(axis=0)))


def dropping_cost(site: Distribution, absence: np.ndarray, sizes: np.ndarray) -> float:
    """What going down to the common absence takes, as a multiple of `LIMITS`.

    ``sizes`` are the edges' weights at a log of 0, and 0 for those that are not modelled.
    """
    lost = np.maximum(absence - site.absent, 0)
    connections = lost @ (sizes > 0) / ((1 - site.absent) @ (sizes > 0))
    logs = site.logs
    weights = sizes * np.exp((logs[1:] + logs[:-1]) / 2) * np.diff(site.shares, axis=0)
    below = np.pad(weights.cumsum(axis=0), ((1, 0), (0, 0)))
    weight = interpolate(absence[None], site.shares, below).sum() / weights.sum()
    return max(connections / LIMITS[0], weight / LIMITS[1])


def target_quantiles(
    sites: list[Distribution], weights: np.ndarray, absence: np.ndarray, reaches: np.ndarray
) -> np.ndarray:
    """The weighted mean quantiles, (KNOTS, edges), of the sites that ``reaches`` marks.

    Unlike a mixture of the sites, this is not widened by their differences.
    """
    shares, counted = spaced_above(absence), reaches * weights[:, None]
    counted = np.where(counted.any(axis=0), counted, reaches)
    parts = (site.quantiles(shares) * row for site, row in zip(sites, counted, strict=True))
    return sum(parts) / counted.sum(axis=0)


def source_quantiles(
    site: Distribution, usable: np.ndarray, absence: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """The site's log weights, (KNOTS, edges), that become the target's."""
    shares = spaced_above(absence)
    effects = site.quantiles(shares) - target
    # Where a site is sparser than the common absence, its weakest weights all move alike.
    reached = shares >= spaced_above(site.absent)[0]
    first = np.take_along_axis(effects, reached.argmax(axis=0)[None], axis=0)
    effects, usable = np.where(reached, effects, first), usable & reached[-1]
    return target + np.where(usable, effects, typical(effects[[KNOTS // 2]], usable[None]))


def sources_at(wanted: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The log weights that the map from ``source`` to ``target`` takes to the ``wanted`` ones."""
    rising = target + 1e-9 * np.arange(KNOTS)[:, None]
    return wanted + interpolate(wanted, rising, source - rising)


def relative_logs(
    model: Parameters, edges: np.ndarray, design: Design, kind: WeightKind = AMOUNT
) -> np.ndarray:
    """Log weights less each scan's scale, the covariates' effects and the edge's centre."""
    logs = logs_where_present(edges)
    logs -= log_scales(model["scale_weights"], edges, kind)[:, None]
    logs -= model["centre"]
    for site in np.unique(design.site) if design.covariates.size else ():
        rows = design.site == site
        logs[rows] -= design.covariates[rows] @ model["site_slopes"][site]
    return logs


def harmonized(model: Parameters, edges: np.ndarray, design: Design) -> np.ndarray:
    """Apply the map to (scans, edges)."""
    logs = log_factors(model, edges, design)
    return edges * np.exp(logs, out=logs)


def log_factors(
    model: Parameters, edges: np.ndarray, design: Design, kind: WeightKind = AMOUNT
) -> np.ndarray:
    """The log of the factor that harmonizes each weight."""
    logs = relative_logs(model, edges, design, kind)
    _log_factors(logs, design.site, model["site_source"], model["target"], model["site_cut"])
    logs -= model["site_scale"][design.site, None]
    return logs


@kernel(fastmath=True)
def _log_factors(
    logs: np.ndarray, site: np.ndarray, source: np.ndarray, target: np.ndarray, cut: np.ndarray
) -> None:
    """Replace relative log weights by the log of the factor that harmonizes them."""
    passed = np.empty(TILE, np.int32)
    for start in range(0, logs.shape[1], TILE):
        for scan in range(len(logs)):
            row, own = logs[scan, start : start + TILE], source[site[scan]]
            floor = cut[site[scan], start : start + TILE]
            passed[:] = 0
            for knot in range(1, KNOTS - 1):
                points = own[knot, start : start + TILE]
                for edge in range(len(row)):
                    passed[edge] += row[edge] >= points[edge]
            for edge in range(len(row)):
                knot, column = passed[edge], start + edge
                low, high = np.float64(own[knot, column]), np.float64(own[knot + 1, column])
                # Beyond the outer knots the factor stays as it is there.
                along = min(max((row[edge] - low) / (high - low + 1e-12), 0.0), 1.0)
                below, above = target[knot, column] - low, target[knot + 1, column] - high
                row[edge] = below + along * (above - below) if row[edge] >= floor[edge] else ABSENT
