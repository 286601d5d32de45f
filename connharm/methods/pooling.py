"""Pooling the sites into each edge's target, and the effects of sites that barely have an edge.

Such a site has no say in that edge's target, and takes its typical effect over the other edges.
Arrays are (sites, edges) unless said otherwise.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from connharm.design import Design


class Pool:
    """The sites that make up each edge's target, given which of their effects are estimable.

    Attributes
    ----------
    complete
        The edges that have their true target, as `target_shares` describes it. On the others the
        estimable sites stand in for it, less their typical effects.
    shares
        Each site's share of each edge's target.
    """

    def __init__(self, estimable: np.ndarray, design: Design) -> None:
        wanted = target_shares(design)
        self.complete = np.asarray(estimable[wanted > 0].all(axis=0))
        sizes = estimable * design.scans_per_site[:, None]
        stand_ins = sizes / np.maximum(sizes.sum(axis=0), 1)
        self.shares = np.where(self.complete, wanted[:, None], stand_ins)

    def mean(self, values: np.ndarray, stand_ins: np.ndarray | None = None) -> np.ndarray:
        """The target, (edges,). ``stand_ins`` are the values less their site's typical effect."""
        if stand_ins is not None:
            values = np.where(self.complete, values, stand_ins)
        return (self.shares * values).sum(axis=0)


class NoisyValues(NamedTuple):
    """Estimates, their sampling variances, and whether they may be used."""

    values: np.ndarray
    noise: np.ndarray
    usable: np.ndarray


def target_shares(design: Design) -> np.ndarray:
    """Each site's share of the target, (sites,): by size, or all of it for the reference site."""
    if design.reference is None:
        return design.scans_per_site / len(design)
    return np.eye(len(design.sites))[design.reference]


def typical(values: np.ndarray, usable: np.ndarray, default: float = 0.0) -> np.ndarray:
    """Each site's median over its usable edges, as a column."""
    rows = zip(values, usable, strict=True)
    return np.array([[np.median(row[use]) if use.any() else default] for row, use in rows])


def target_and_shrunk_effects(sites: NoisyValues, design: Design) -> tuple[np.ndarray, np.ndarray]:
    """The target, (edges,), which is NaN where no site is usable, and the `shrunk_effects`."""
    values, noise, usable = sites
    pool, by_size = Pool(usable, design), Pool(usable, replace(design, reference=None))
    shared = usable & (usable.sum(axis=0) > 1)
    effects = _weighted_typical(values - by_size.mean(values), noise, shared)
    target = pool.mean(values, values - effects + target_shares(design) @ effects)
    target[~usable.any(axis=0)] = np.nan
    # A site's deviation from a pool that it is part of shares some of its noise with the pool.
    noise, shares = np.where(usable, noise, 0), pool.shares
    noise = np.maximum((1 - 2 * shares) * noise + (shares**2 * noise).sum(axis=0), 1e-6 * noise)
    return target, shrunk_effects(NoisyValues(values, noise, shared), target)


def shrunk_effects(sites: NoisyValues, target: np.ndarray) -> np.ndarray:
    """Empirical Bayes estimates of ``values - target``, under a normal prior for each site."""
    usable = sites.usable & ~np.isnan(target)
    effects = np.where(usable, sites.values - target, 0)
    noise = np.where(usable, sites.noise, 1)
    centre = _weighted_typical(effects, noise, usable)
    signal = _signal((effects - centre) ** 2 - noise, noise, usable)
    return centre + usable * (effects - centre) * signal / (signal + noise)


def _signal(excess: np.ndarray, noise: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """The effects' variance, as a line in the noise: unsteady edges also differ more by site."""
    typical_of = partial(_weighted_typical, noise=noise, usable=usable)
    level, usual = np.maximum(typical_of(excess), 0), typical_of(noise)
    # The sign is an instrument that a few very noisy edges cannot sway.
    side = np.sign(noise - usual)
    side -= typical_of(side)
    slope = typical_of(side * excess) / np.maximum(typical_of(side * noise), np.finfo(float).tiny)
    return level + np.clip(slope, 0, level / np.where(usual > 0, usual, 1)) * (noise - usual)


def _weighted_typical(values: np.ndarray, noise: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """As `typical`, where the noise is known: a mean, in which noisy edges count less."""
    # Adding the typical noise keeps a few nearly constant edges from deciding alone.
    weights = usable / (noise + typical(noise, usable, default=1))
    totals = weights.sum(axis=1, keepdims=True)
    return (weights * values).sum(axis=1, keepdims=True) / np.where(totals > 0, totals, 1)
