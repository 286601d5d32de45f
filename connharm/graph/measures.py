"""Graph measures of a whole cohort: checking the input, and each measure's recipe."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from math import isqrt
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from connharm.checks.scans import check_triangles
from connharm.cohort import edge_nodes, node_count, symmetrized, to_edges, to_matrices
from connharm.errors import DataError, UsageError, choices, itemized, quoted
from connharm.graph.communities import Partition, assortativity, clustering, louvain, rich_club
from connharm.graph.names import HEMISPHERIC_MEASURES, IN_MILLIMETRES, NODAL_MEASURES, TITLES
from connharm.graph.paths import PathCounts, count_paths, local_efficiency, shortest_distances
from connharm.runtime.blocks import EdgeArray, joined, map_scan_blocks
from connharm.runtime.diskarray import DiskArray

# Small enough that a block's matrices stay in the CPU's cache and many workers have work.
BLOCK_CELLS = 2**17
# Less work than this is over in seconds, and is not worth a line in the log.
LONG_RUN_CELLS = 10**8
SIDES = {"L": -1, "R": 1}


def graph_measures(
    matrices: ArrayLike | DiskArray,
    *,
    lengths: ArrayLike | DiskArray | None = None,
    hemispheres: Iterable[Any] | None = None,
    seed: int = 0,
    measures: Iterable[str] | None = None,
) -> GraphMeasures:
    """Compute the graph measures of Shen et al. and Newlin et al., as bctpy defines them.

    A scan's result depends on that scan and the seed alone. The weights are used as they are, but
    for the ``*_relative`` measures, which divide each scan by its largest weight.

    Parameters
    ----------
    matrices
        Non-negative weights, (scans, nodes, nodes) or their upper triangles, (scans, edges).
        A lone triangle is mirrored, two are averaged, and the diagonal is ignored.
    lengths
        Mean streamline lengths in millimetres, in either shape. They add the ``*_mm`` measures,
        and count only where the weight is not zero.
    hemispheres
        ``"L"``, ``"R"`` or None per node. Unless both sides occur, intra- and inter-hemispheric
        strength are left out, even if ``measures`` names them.
    seed
        Sets the order in which Louvain's method visits the nodes.
    measures
        The names to compute, from ``connharm.graph.DESCRIPTIONS``. The default is all that the
        input allows.

    Returns
    -------
    GraphMeasures
        A measure that a scan does not define, such as the path length without edges, is NaN.
    """
    weights, nodes = _as_scans(matrices, "matrices")
    per_scan: list[Any] = [np.arange(len(weights))]
    if lengths is not None:
        millimetres, their_nodes = _as_scans(lengths, "lengths")
        if (len(millimetres), their_nodes) != (len(weights), nodes):
            raise DataError(
                f"`lengths` has {len(millimetres)} scans of {their_nodes} nodes, and `matrices` "
                f"{len(weights)} of {nodes}. Give one length matrix for each scan."
            )
        per_scan.append(millimetres)
    if not isinstance(seed, Integral) or seed < 0:
        raise UsageError(f"`seed` must be a whole number from 0 up, not {seed!r}.")
    sides = _as_sides(hemispheres, nodes)
    names = _chosen_measures(measures, lengths is not None, sides)

    work = partial(_measure_block, names, sides, seed)
    block_values = max(1, BLOCK_CELLS // nodes**2) * weights.shape[1]
    label = "Computing graph measures" if len(weights) * nodes**2 > LONG_RUN_CELLS else None
    blocks = list(map_scan_blocks(work, weights, *per_scan, block_values=block_values, label=label))
    if problems := [problem for _, found in blocks for problem in found]:
        raise DataError(
            itemized(
                "Graph measures cannot be computed from these scans (counted from 0):",
                problems,
                "Write an absent edge as 0. With `lengths`, every other edge needs one.",
            )
        )
    columns = dict(zip(names, joined((values for values, _ in blocks), axis=0), strict=True))
    per_node = {name: columns.pop(name) for name in names if name in NODAL_MEASURES}
    return GraphMeasures(pd.DataFrame(columns, pd.RangeIndex(len(weights))), per_node)


@dataclass(frozen=True)
class GraphMeasures:
    """The measures of each scan, in the order of the input.

    Attributes
    ----------
    per_scan
        A row per scan and a column per global measure.
    per_node
        A (scans, nodes) array per nodal measure.
    """

    per_scan: pd.DataFrame
    per_node: dict[str, np.ndarray]


def _as_scans(values: Any, name: str) -> tuple[EdgeArray, int]:
    """Return the matrices or edges as an array, unread if on disk, and their number of nodes."""
    expected = f"`{name}` must be real numbers of shape (scans, nodes, nodes) or (scans, edges)"
    if not isinstance(values, DiskArray):
        try:
            values = np.asarray(values)
        except ValueError:
            raise DataError(f"{expected}, but its scans differ in size.") from None
        if values.dtype.kind not in "biuf":
            raise DataError(f"{expected}, but its type is {values.dtype}.")
        if values.ndim == 1 or (values.ndim == 2 and _is_one_matrix(values)):
            raise DataError(f"{expected}, not {values.shape}. For one scan, pass {name}[None].")
    shape = values.shape
    if len(shape) not in (2, 3) or shape[1] != shape[-1]:
        raise DataError(f"{expected}, not {shape}.")
    nodes = shape[1] if len(shape) == 3 else node_count(shape[1])
    if not shape[0] or nodes < 2:
        raise DataError(f"`{name}` needs at least one scan and two nodes, but has shape {shape}.")
    return values, nodes


def _is_one_matrix(values: np.ndarray) -> bool:
    """A matrix of 78 nodes has the shape of 78 scans of 13 nodes, but scans are not symmetric."""
    size = len(values)
    if size < 2 or size != values.shape[1]:
        return False
    could_be_edges = isqrt(8 * size + 1) ** 2 == 8 * size + 1
    is_undirected = np.allclose(values, values.T, atol=0) or not np.tril(values, -1).any()
    return not could_be_edges or (is_undirected and not (values == values[0, 0]).all())


def _as_sides(hemispheres: Iterable[Any] | None, nodes: int) -> np.ndarray:
    """Code each node's hemisphere as -1 for left, 1 for right and 0 for neither."""
    given: list[Any] = [None] * nodes if hemispheres is None else list(hemispheres)
    if len(given) != nodes:
        raise DataError(f"`hemispheres` has {len(given)} entries for {nodes} nodes. Give one each.")
    if unknown := dict.fromkeys(side for side in given if not (pd.isna(side) or side in SIDES)):
        raise DataError(
            f"`hemispheres` must hold 'L', 'R' or None, not {quoted(unknown)}. "
            "connharm.graph.hemispheres_of reads them from labels."
        )
    return np.array([SIDES.get(side, 0) for side in given], np.int8)


def _chosen_measures(
    measures: Iterable[str] | None, has_lengths: bool, sides: np.ndarray
) -> list[str]:
    """The names to compute, in order, without the hemispheric ones if a side is unknown."""
    lacking = () if has_lengths else IN_MILLIMETRES.values()
    if measures is None:
        measures = [name for name in TITLES if name not in lacking]
    names = list(dict.fromkeys([measures] if isinstance(measures, str) else measures))
    problems = [f"{name!r} needs `lengths`, in millimetres." for name in names if name in lacking]
    problems += [f"{n!r} is unknown. {choices(n, TITLES)}" for n in names if n not in TITLES]
    if problems:
        raise UsageError(itemized("These graph measures cannot be computed:", problems))
    has_both_sides = sides.min() < 0 < sides.max()
    return [name for name in names if has_both_sides or name not in HEMISPHERIC_MEASURES]


def _measure_block(
    names: list[str],
    sides: np.ndarray,
    seed: int,
    weights: np.ndarray,
    scans: np.ndarray,
    lengths: np.ndarray | None = None,
) -> tuple[tuple[np.ndarray, ...], list[str]]:
    # An absent edge is infinitely long, and a mean over nothing is NaN.
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        edges, lengths, problems = _read_block(scans, weights, lengths)
        if problems:
            return (), problems
        networks = _Networks(edges, lengths, sides, seed)
        return tuple(_RECIPES[name](networks) for name in names), []


def _read_block(
    scans: np.ndarray, weights: np.ndarray, lengths: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
    """Return the weights and lengths as float edges, and a line for each fault of each scan."""
    weights = np.ascontiguousarray(weights, np.float64)
    edges, is_bad, halved = weights, ~((weights >= 0) & (weights < np.inf)), []
    if weights.ndim == 3:
        for scan, matrix in zip(scans, weights, strict=True):
            halved += [f"{f.seen}\n    {f.remedy}" for f in check_triangles(matrix, f"scan {scan}")]
        edges, is_bad = symmetrized(weights), to_edges(is_bad | is_bad.swapaxes(1, 2))
    faults = {"a weight is negative or not finite": is_bad}
    if lengths is not None:
        lengths = _edge_lengths(np.ascontiguousarray(lengths, np.float64))
        has_length = (lengths > 0) & (lengths < np.inf)
        faults["an edge has weight but no positive length"] = (edges > 0) & ~has_length
    return edges, lengths, [*_described(scans, faults), *halved]


def _edge_lengths(block: np.ndarray) -> np.ndarray:
    """Average the two directions, where a direction without streamlines has no length, not 0."""
    if block.ndim == 2:
        return block
    both = np.stack([to_edges(block), to_edges(block.swapaxes(1, 2))])
    return np.where((both < 0).any(0), np.nan, np.nansum(both, 0) / (both > 0).sum(0))


def _described(scans: np.ndarray, faults: dict[str, np.ndarray]) -> Iterator[str]:
    for fault, marked in faults.items():
        rows, columns = edge_nodes(node_count(marked.shape[1]))
        for index in np.flatnonzero(marked.any(1)):
            first, others = marked[index].argmax(), marked[index].sum() - 1
            more = f" and {others} more" if others else ""
            yield f"scan {scans[index]}: {fault} at [{rows[first]}, {columns[first]}]{more}"


class _Networks:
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
        rows, columns = edge_nodes(len(self.sides))
        chosen = self.sides[rows] * self.sides[columns] == product_of_sides
        return self.edges.compress(chosen, 1).sum(1)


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


_RECIPES: dict[str, Callable[[_Networks], np.ndarray]] = {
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
