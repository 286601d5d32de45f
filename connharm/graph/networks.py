"""How each measure follows from a block of scans. Shared steps run once, and only if needed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from connharm.cohort import edge_nodes, node_count, to_edges, to_matrices
from connharm.graph import connections
from connharm.graph.distances import local_efficiency, shortest_distances
from connharm.graph.modules import Partition, louvain
from connharm.graph.routes import Routes, trace_routes


class _once:
    """``functools.cached_property`` without the lock that threads share up to Python 3.11."""

    def __init__(self, method: Callable) -> None:
        self.method = method

    def __get__(self, instance: object, owner: type) -> Any:
        value = instance.__dict__[self.method.__name__] = self.method(instance)
        return value


class Paths:
    """The measures that follow from edge lengths, (scans, edges), infinite where absent."""

    def __init__(self, lengths: np.ndarray) -> None:
        self.edge_lengths = lengths
        self.nodes = node_count(lengths.shape[1])
        self.pairs = self.nodes * (self.nodes - 1)

    def _square(self, lengths: np.ndarray) -> np.ndarray:
        matrices = to_matrices(lengths)
        matrices[:, np.arange(self.nodes), np.arange(self.nodes)] = np.inf
        return matrices

    @_once
    def lengths(self) -> np.ndarray:
        return self._square(self.edge_lengths)

    @_once
    def root_lengths(self) -> np.ndarray:
        return self._square(np.cbrt(self.edge_lengths))

    @_once
    def distances(self) -> np.ndarray:
        return shortest_distances(self.lengths)

    @_once
    def pair_distances(self) -> np.ndarray:
        return to_edges(self.distances)

    @_once
    def reachable_share(self) -> np.ndarray:
        return (self.pair_distances < np.inf).mean(1)

    @_once
    def routes(self) -> Routes:
        return trace_routes(self.lengths, self.distances)

    @_once
    def local_efficiency(self) -> np.ndarray:
        return local_efficiency(self.root_lengths)

    def betweenness(self) -> np.ndarray:
        return self.routes.passing / max((self.nodes - 1) * (self.nodes - 2), 1)

    def edge_count(self) -> np.ndarray:
        return self.routes.hops / (self.pairs * self.reachable_share)

    def path_length(self) -> np.ndarray:
        finite = np.where(self.pair_distances < np.inf, self.pair_distances, 0)
        return finite.mean(1) / self.reachable_share

    def global_efficiency(self) -> np.ndarray:
        return (1 / self.pair_distances).mean(1)


class Networks:
    """A block of scans.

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

    @_once
    def weights(self) -> np.ndarray:
        return to_matrices(self.edges)

    @_once
    def present(self) -> np.ndarray:
        return self.weights > 0

    @_once
    def strengths(self) -> np.ndarray:
        return self.weights.sum(2)

    @_once
    def degrees(self) -> np.ndarray:
        return self.present.sum(2)

    @_once
    def largest(self) -> np.ndarray:
        largest = self.edges.max(1)
        return np.where(largest > 0, largest, 1)

    @_once
    def relative(self) -> Paths:
        """Paths on each scan over its largest weight. The scan's own differ by that factor."""
        # Scaled first and then inverted, since the rounding decides which paths tie.
        # The absolute value keeps a weight of -0.0 from becoming a length of minus infinity.
        return Paths(1 / np.abs(self.edges / self.largest[:, None]))

    @_once
    def by_mm(self) -> Paths:
        assert self.millimetres is not None
        return Paths(np.where(self.edges > 0, self.millimetres, np.inf))

    @_once
    def relative_clustering(self) -> np.ndarray:
        return connections.clustering(1 / self.relative.root_lengths, self.degrees)

    @_once
    def partition(self) -> Partition:
        return louvain(self.weights, self.seed)

    def strength_between(self, product_of_sides: int) -> np.ndarray:
        rows, columns = edge_nodes(len(self.sides))
        chosen = self.sides[rows] * self.sides[columns] == product_of_sides
        return self.edges.compress(chosen, 1).sum(1)


RECIPES: dict[str, Callable[[Networks], np.ndarray]] = {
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
    "assortativity": lambda n: connections.assortativity(n.present, n.strengths, n.degrees),
    "mean_participation": lambda n: n.partition.participation.mean(1),
    "mean_clustering_unscaled": lambda n: n.relative_clustering.mean(1) * n.largest,
    "mean_strength": lambda n: n.strengths.mean(1),
    "mean_local_efficiency_inverse_weight": lambda n: (
        n.relative.local_efficiency.mean(1) * n.largest
    ),
    "density": lambda n: (n.edges > 0).mean(1),
    "rich_club": lambda n: connections.rich_club(n.edges, n.degrees),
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
