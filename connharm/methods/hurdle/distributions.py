"""Distribution functions of many edges at once, on knots that the sites share.

A distribution is held as *shares*, (1 + KNOTS, edges): the share of people who lack the edge,
then the share who lack it or lie below each knot.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from connharm.runtime.jit import kernel

KNOTS = 16
# Even on the arcsine scale, where a share's noise is the same throughout.
PROBABILITIES = np.sin(np.pi / 2 * np.arange(1, KNOTS + 1) / (KNOTS + 1)) ** 2
ABSENT = -1e30
# How far a distribution function is moved towards an even one, so that it rises strictly.
TILT = 1e-3
# How far the knots are moved towards a normal distribution's, so that equal weights part them.
NORMAL_SHARE = 0.1


@dataclass(frozen=True)
class Distribution:
    """A distribution function of each edge, through the points (``logs``, ``shares``).

    Sites share the ``knots``, and each has them at its own ``shift``.
    """

    knots: np.ndarray
    shares: np.ndarray
    shift: np.ndarray | float = 0.0

    @classmethod
    def of(cls, shares: np.ndarray, knots: np.ndarray) -> Distribution:
        return cls(knots, mended(shares))

    @property
    def logs(self) -> np.ndarray:
        return _with_ends(self.knots + self.shift)

    @property
    def absent(self) -> np.ndarray:
        return self.shares[0]

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        return interpolate(shares, self.shares, self.logs)


def mended(shares: np.ndarray) -> np.ndarray:
    """Estimated shares as those of a function that has an inverse, (KNOTS + 2, edges)."""
    absent = np.clip(shares[0], 0, 1 - TILT)
    rising = np.vstack([absent, np.clip(np.sort(shares[1:], 0), absent, 1), absent * 0 + 1])
    even = absent + np.outer(np.linspace(0, 1, KNOTS + 2), 1 - absent)
    return rising + TILT * (even - rising)


def spaced_above(absent: np.ndarray) -> np.ndarray:
    """The shares, (KNOTS, edges), that lie at `PROBABILITIES` of the present weights."""
    return absent + np.outer(PROBABILITIES, 1 - absent)


def with_absent(shares: np.ndarray, absent: np.ndarray) -> np.ndarray:
    """Shares, (..., 1 + KNOTS, edges), with another presence and the same present weights."""
    having = 1 - shares[..., 0, :]
    factor = (1 - absent) / np.where(having > 1e-9, having, np.inf)
    return 1 - (1 - shares) * factor[..., None, :]


def place_knots(values: np.ndarray, spread: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Smoothed quantiles, (KNOTS, edges), of the centred log weights that are present."""
    by_edge = np.ascontiguousarray(values.T)
    order, edges = by_edge.argsort(axis=1), np.arange(len(by_edge))
    ranked = np.take_along_axis(by_edge, order, axis=1)
    below = (weights[order] * (ranked != ABSENT)).cumsum(axis=1)
    # With each edge's shares raised by its position, one search serves them all.
    shares = below / np.maximum(below[:, -1:], 1e-9) + edges[:, None]
    quantiles = ranked.take(np.searchsorted(shares.ravel(), PROBABILITIES[:, None] + edges))
    knots = quantiles + NORMAL_SHARE * (np.outer(ndtri(PROBABILITIES), spread) - quantiles)
    # Read back off the smoothed distribution, no knot is one person's own weight.
    pool = Distribution.of(cumulative_shares(values, knots, weights / weights.sum())[0], knots)
    return pool.quantiles(spaced_above(pool.absent))


def cumulative_shares(
    values: np.ndarray, knots: np.ndarray, weights: np.ndarray, groups: np.ndarray | None = None
) -> np.ndarray:
    """Each group's weighted sum of its scans' shares, (groups, 1 + KNOTS, edges).

    A value near a knot counts partly on either side. That smooths the shares, and keeps equal
    streamline counts from tipping over a knot together.
    """
    ends = _with_ends(knots)
    steepness = 2 / (ends[2:] - ends[:-2])
    groups = np.zeros(len(values), np.intp) if groups is None else groups
    shares = np.zeros((groups.max() + 1, 1 + KNOTS, values.shape[1]))
    _add_shares(values, 0.5 + knots * steepness, steepness, groups, weights, shares)
    return shares


@kernel(fastmath=True)
def _add_shares(
    values: np.ndarray,
    offsets: np.ndarray,
    steepness: np.ndarray,
    group: np.ndarray,
    weights: np.ndarray,
    shares: np.ndarray,
) -> None:
    for scan in range(len(values)):
        row, weight, share = values[scan], weights[scan], shares[group[scan], 0]
        for edge in range(len(row)):
            share[edge] += weight if row[edge] == ABSENT else 0.0
        for knot in range(KNOTS):
            share, offset, slope = shares[group[scan], knot + 1], offsets[knot], steepness[knot]
            for edge in range(len(row)):
                share[edge] += weight * min(max(offset[edge] - slope[edge] * row[edge], 0.0), 1.0)


@kernel()
def interpolate(wanted: np.ndarray, known: np.ndarray, results: np.ndarray) -> np.ndarray:
    """``numpy.interp`` for each column. ``wanted`` and ``known`` rise down the columns."""
    found = np.empty(wanted.shape)
    for edge in range(wanted.shape[1]):
        low = 0
        for row in range(len(wanted)):
            while low < len(known) - 2 and known[low + 1, edge] <= wanted[row, edge]:
                low += 1
            step = known[low + 1, edge] - known[low, edge]
            along = min(max((wanted[row, edge] - known[low, edge]) / step, 0.0), 1.0)
            rise = results[low + 1, edge] - results[low, edge]
            found[row, edge] = results[low, edge] + rise * along
    return found


def _with_ends(knots: np.ndarray) -> np.ndarray:
    """Add a knot at each end, where the distribution of present weights is taken to end."""
    return np.vstack([2 * knots[0] - knots[1], knots, 2 * knots[-1] - knots[-2]])
