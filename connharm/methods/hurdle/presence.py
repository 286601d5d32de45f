"""The common level of presence, and how far each site is taken down to it."""

import numpy as np

from connharm.methods.hurdle.distributions import Distribution, interpolate

# The most that a site gives up: a share of its connections, and of its weight.
LIMITS = np.array([0.25, 0.05])
# A site that alone would cost the others this many times the limits does not set the level.
HOPELESS = 2
# However rare an edge is at one site, the others keep this share of their detections of it.
LEAST_KEPT = 0.25


def cost(site: Distribution, level: np.ndarray, sizes: np.ndarray) -> float:
    """What going down to the level takes, as a multiple of `LIMITS`.

    ``sizes`` are the edges' weights at a log of 0, and 0 for those that are not modelled.
    """
    lost = np.maximum(level - site.absent, 0)
    connections = lost @ (sizes > 0) / ((1 - site.absent) @ (sizes > 0))
    weights = sizes * np.exp((site.logs[1:] + site.logs[:-1]) / 2) * np.diff(site.shares, axis=0)
    below = np.pad(weights.cumsum(axis=0), ((1, 0), (0, 0)))
    weight = interpolate(level[None], site.shares, below).sum() / weights.sum()
    return max(connections / LIMITS[0], weight / LIMITS[1])


def level_setters(sites: list[Distribution], sizes: np.ndarray) -> np.ndarray:
    """Mark the sites whose presence the others are taken down to."""
    order = sorted(range(len(sites)), key=lambda site: sites[site].absent.sum())
    while len(order) > 1:
        *others, poorest = (sites[site] for site in order)
        # The median, so that neither another poor site nor a very dense one decides.
        if np.median([cost(site, poorest.absent, sizes) for site in others]) <= HOPELESS:
            break
        order.pop()
    return np.isin(range(len(sites)), order)


def common_level(absent: np.ndarray, setters: np.ndarray) -> np.ndarray:
    """The share of people who are to lack each edge, given the shares that do, (sites, edges)."""
    return np.minimum(absent[setters].max(axis=0), 1 - LEAST_KEPT * (1 - absent.min(axis=0)))
