"""The recipe of each measure of signed weights (Rubinov and Sporns 2011).

A region without signal is no part of a scan's graph. It is held as a node without edges, which
changes no path, triangle or module, and is left out of every mean.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from connharm.cohort import to_matrices
from connharm.graph.communities import participation, signed_louvain
from connharm.graph.networks import Networks, between


class SignedNetworks:
    """A block of scans, (scans, edges) with NaN where missing, as a network for either sign."""

    def __init__(self, edges: np.ndarray, sides: np.ndarray, seed: int) -> None:
        self.edges, self.sides, self.seed = edges, sides, seed
        self.is_known = ~np.isnan(edges)
        self.positive, self.negative = (
            Networks(np.fmax(signed, 0), None, sides, seed) for signed in (edges, -edges)
        )

    @cached_property
    def known_degrees(self) -> np.ndarray:
        return to_matrices(self.is_known).sum(2)

    @cached_property
    def regions(self) -> np.ndarray:
        """The number of regions with signal."""
        return (self.known_degrees > 0).sum(1)

    @cached_property
    def pairs(self) -> np.ndarray:
        return self.regions * (self.regions - 1) / 2

    @cached_property
    def partition(self) -> tuple[np.ndarray, np.ndarray]:
        return signed_louvain(self.positive.weights, self.negative.weights, self.seed)

    def nodal(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.known_degrees > 0, values, np.nan)

    def over_nodes(self, values: np.ndarray) -> np.ndarray:
        return np.nansum(values, 1) / self.regions

    def for_whole_atlas(self, sums: np.ndarray) -> np.ndarray:
        """Scale sums over a node's known edges up to what all its edges would give."""
        return self.nodal(sums * (len(self.sides) - 1) / self.known_degrees)

    def strength(self, part: Networks) -> np.ndarray:
        return self.for_whole_atlas(part.strengths)

    def clustering(self, part: Networks) -> np.ndarray:
        return self.nodal(part.relative_clustering * part.largest[:, None])

    def participation(self, part: Networks) -> np.ndarray:
        return self.nodal(participation(part.weights, self.partition[0]))

    def global_efficiency(self) -> np.ndarray:
        inverses = 1 / self.positive.relative.pair_distances
        return inverses.sum(1) / self.pairs * self.positive.largest

    def unreachable_share(self) -> np.ndarray:
        return 1 - (self.positive.relative.pair_distances < np.inf).sum(1) / self.pairs


def _known_mean(edges: np.ndarray) -> np.ndarray:
    return np.nansum(edges, 1) / (~np.isnan(edges)).sum(1)


SIGNED_RECIPES: dict[str, Callable[[SignedNetworks], np.ndarray]] = {
    "strength_positive": lambda n: n.strength(n.positive),
    "strength_negative": lambda n: n.strength(n.negative),
    "participation_positive": lambda n: n.participation(n.positive),
    "participation_negative": lambda n: n.participation(n.negative),
    "clustering_positive": lambda n: n.clustering(n.positive),
    "clustering_negative": lambda n: n.clustering(n.negative),
    # A node's share of the paths rises as the other nodes get fewer, and this undoes that.
    "betweenness_positive": lambda n: n.for_whole_atlas(n.positive.relative.betweenness()),
    "mean_weight": lambda n: _known_mean(n.edges),
    "intra_hemispheric_weight": lambda n: _known_mean(between(n.edges, n.sides, 1)),
    "inter_hemispheric_weight": lambda n: _known_mean(between(n.edges, n.sides, -1)),
    "mean_strength_positive": lambda n: n.over_nodes(n.strength(n.positive)),
    "mean_strength_negative": lambda n: n.over_nodes(n.strength(n.negative)),
    "negative_share": lambda n: (n.edges < 0).sum(1) / n.is_known.sum(1),
    "modularity_signed": lambda n: n.partition[1],
    "mean_participation_positive": lambda n: n.over_nodes(n.participation(n.positive)),
    "mean_participation_negative": lambda n: n.over_nodes(n.participation(n.negative)),
    "mean_clustering_positive": lambda n: n.over_nodes(n.clustering(n.positive)),
    "mean_clustering_negative": lambda n: n.over_nodes(n.clustering(n.negative)),
    "path_length_positive": lambda n: n.positive.relative.path_length() / n.positive.largest,
    "global_efficiency_positive": lambda n: n.global_efficiency(),
    "unreachable_share": lambda n: n.unreachable_share(),
}
