"""The recipe of each measure of weights that are never negative."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from connharm.cohort import edge_nodes, node_count, to_edges, to_matrices
from connharm.graph.communities import Partition, assortativity, clustering, louvain, rich_club
from connharm.graph.paths import PathCounts, count_paths, local_efficiency, shortest_distances


class Networks:
    """A block of scans. The steps that measures share run once, and only if needed.

    Parameters
    ----------
    edges, millimetres
        Weights and streamline lengths, (scans, edges).
    sides
        Per node, -1 for left, 1 for right and 0 for neither.
    """

    def __init__(
        self, edges: np.ndarray, millimetres: np.ndarray | None, sides: np.ndarray, seed: int
    ) -> None:
        self.edges, self.millimetres, self.sides, self.seed = edges, millimetres, sides, seed

    @cached_property
    def weights(self) -> np.ndarray:
        return to_matrices(self.edges)

    @cached_property
    def present(self) -> np.ndarray:
        return self.weights > 0

    @cached_property
    def strengths(self) -> np.ndarray:
        return self.weights.sum(2)

    @cached_property
    def degrees(self) -> np.ndarray:
        return self.present.sum(2)

    @cached_property
    def largest(self) -> np.ndarray:
        largest = self.edges.max(1)
        return np.where(largest > 0, largest, 1)

    @cached_property
    def relative(self) -> _Paths:
        """Paths on each scan over its largest weight. The scan's own differ by that factor."""
        # Scaled first and then inverted, since the rounding decides which paths tie.
        # The absolute value keeps a weight of -0.0 from becoming a length of minus infinity.
        return _Paths(1 / np.abs(self.edges / self.largest[:, None]))

    @cached_property
    def by_mm(self) -> _Paths:
        assert self.millimetres is not None
        return _Paths(np.where(self.edges > 0, self.millimetres, np.inf))

    @cached_property
    def relative_clustering(self) -> np.ndarray:
        return clustering(1 / self.relative.root_lengths, self.degrees)

    @cached_property
    def partition(self) -> Partition:
        return louvain(self.weights, self.seed)

    def strength_between(self, product_of_sides: int) -> np.ndarray:
        return between(self.edges, self.sides, product_of_sides).sum(1)

    def mean_between(self, product_of_sides: int) -> np.ndarray:
        edges = between(self.edges, self.sides, product_of_sides)
        return edges.sum(1) / (edges > 0).sum(1)


def between(edges: np.ndarray, sides: np.ndarray, product_of_sides: int) -> np.ndarray:
    """The edges within a hemisphere, for a product of 1, or between the two, for -1."""
    rows, columns = edge_nodes(len(sides))
    return edges.compress(sides[rows] * sides[columns] == product_of_sides, 1)


class _Paths:
    """The measures that follow from edge lengths, (scans, edges), infinite where absent."""

    def __init__(self, lengths: np.ndarray) -> None:
        self.edge_lengths = lengths
        self.nodes = node_count(lengths.shape[1])
        self.pairs = self.nodes * (self.nodes - 1)

    def _square(self, lengths: np.ndarray) -> np.ndarray:
        matrices = to_matrices(lengths)
        matrices[:, np.arange(self.nodes), np.arange(self.nodes)] = np.inf
        return matrices

    @cached_property
    def lengths(self) -> np.ndarray:
        return self._square(self.edge_lengths)

    @cached_property
    def root_lengths(self) -> np.ndarray:
        return self._square(np.cbrt(self.edge_lengths))

    @cached_property
    def distances(self) -> np.ndarray:
        return shortest_distances(self.lengths)

    @cached_property
    def pair_distances(self) -> np.ndarray:
        return to_edges(self.distances)

    @cached_property
    def reachable_share(self) -> np.ndarray:
        return (self.pair_distances < np.inf).mean(1)

    @cached_property
    def counts(self) -> PathCounts:
        return count_paths(self.lengths, self.distances)

    @cached_property
    def local_efficiency(self) -> np.ndarray:
        return local_efficiency(self.root_lengths)

    def betweenness(self) -> np.ndarray:
        return self.counts.passing / max((self.nodes - 1) * (self.nodes - 2), 1)

    def edge_count(self) -> np.ndarray:
        return self.counts.hops / (self.pairs * self.reachable_share)

    def path_length(self) -> np.ndarray:
        finite = np.where(self.pair_distances < np.inf, self.pair_distances, 0)
        return finite.mean(1) / self.reachable_share

    def global_efficiency(self) -> np.ndarray:
        return (1 / self.pair_distances).mean(1)


RECIPES: dict[str, Callable[[Networks], np.ndarray]] = {
    "mean_weight": lambda n: n.edges.sum(1) / (n.edges > 0).sum(1),
    "intra_hemispheric_weight": lambda n: n.mean_between(1),
    "inter_hemispheric_weight": lambda n: n.mean_between(-1),
    "node_weight": lambda n: n.strengths / n.degrees,
    "strength": lambda n: n.strengths,
    "betweenness": lambda n: n.relative.betweenness(),
    "local_efficiency": lambda n: n.relative.local_efficiency * n.largest[:, None],
    "clustering": lambda n: n.relative_clustering * n.largest[:, None],
    "participation": lambda n: n.partition.participation,
    "global_strength": lambda n: n.edges.sum(1),
    "intra_hemispheric_strength": lambda n: n.strength_between(1),
    "inter_hemispheric_strength": lambda n: n.strength_between(-1),
    "path_length_inverse_weight": lambda n: n.relative.path_length() / n.largest,
    "global_efficiency": lambda n: n.relative.global_efficiency() * n.largest,
    "modularity": lambda n: n.partition.modularity,
    "mean_betweenness_inverse_weight": lambda n: n.relative.betweenness().mean(1),
    "assortativity": lambda n: assortativity(n.present, n.strengths, n.degrees),
    "mean_participation": lambda n: n.partition.participation.mean(1),
    "mean_clustering_unscaled": lambda n: n.relative_clustering.mean(1) * n.largest,
    "mean_strength": lambda n: n.strengths.mean(1),
    "mean_local_efficiency_inverse_weight": lambda n: (
        n.relative.local_efficiency.mean(1) * n.largest
    ),
    "density": lambda n: (n.edges > 0).mean(1),
    "rich_club": lambda n: rich_club(n.edges, n.degrees),
    "edge_count_inverse_weight": lambda n: n.relative.edge_count(),
    "mean_betweenness_mm": lambda n: n.by_mm.betweenness().mean(1),
    "mean_local_efficiency_mm": lambda n: n.by_mm.local_efficiency.mean(1),
    "global_efficiency_mm": lambda n: n.by_mm.global_efficiency(),
    "path_length_mm": lambda n: n.by_mm.path_length(),
    "edge_count_mm": lambda n: n.by_mm.edge_count(),
    "unreachable_share": lambda n: (n.relative.pair_distances == np.inf).mean(1),
    "local_efficiency_relative": lambda n: n.relative.local_efficiency,
    "clustering_relative": lambda n: n.relative_clustering,
    "path_length_inverse_weight_relative": lambda n: n.relative.path_length(),
    "global_efficiency_relative": lambda n: n.relative.global_efficiency(),
    "mean_local_efficiency_inverse_weight_relative": lambda n: n.relative.local_efficiency.mean(1),
}
