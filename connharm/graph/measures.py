"""Graph measures of a whole cohort: checking the input, and working through it in blocks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from math import isqrt
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from connharm.checks.scans import check_triangles
from connharm.cohort import edge_nodes, node_count, symmetrized, to_edges
from connharm.errors import DataError, UsageError, choices, itemized, quoted
from connharm.graph.names import TITLES, is_nodal, measures_of
from connharm.graph.networks import RECIPES, Networks
from connharm.graph.signed import SIGNED_RECIPES, SignedNetworks
from connharm.runtime.blocks import EdgeArray, joined, map_scan_blocks
from connharm.runtime.diskarray import DiskArray
from connharm.weights import AMOUNT, WeightKind

# Small enough that a block's matrices stay in the CPU's cache and many workers have work.
BLOCK_CELLS = 2**17
# Less work than this is over in seconds, and is not worth a line in the log.
LONG_RUN_CELLS = 10**8
SIDES = {"L": -1, "R": 1}


def graph_measures(
    matrices: ArrayLike | DiskArray,
    *,
    kind: str | WeightKind = AMOUNT.name,
    lengths: ArrayLike | DiskArray | None = None,
    hemispheres: Iterable[Any] | None = None,
    seed: int = 0,
    measures: Iterable[str] | None = None,
) -> GraphMeasures:
    """Compute the graph measures that suit this kind of weight, as bctpy defines them.

    These are the measures of Shen et al. and Newlin et al. or, for signed weights, those of Rubinov
    and Sporns. A scan's result depends on that scan and the seed alone. The weights are used as
    they are, but for the ``*_relative`` measures, which divide each scan by its largest weight.

    Parameters
    ----------
    matrices
        Weights, (scans, nodes, nodes) or their upper triangles, (scans, edges).
        A lone triangle is mirrored, two are averaged, and the diagonal is ignored.
    kind
        ``amount``, ``property``, ``correlation`` or ``signed``. In the last two, NaN marks a
        missing value. A region that has no value is left out, and its nodal measures are NaN.
    lengths
        Mean streamline lengths in millimetres, in either shape. They add the ``*_mm`` measures,
        and count only where the weight is not zero.
    hemispheres
        ``"L"``, ``"R"`` or None per node. Unless both sides occur, the intra- and
        inter-hemispheric measures are left out, even if ``measures`` names them.
    seed
        Sets the order in which Louvain's method visits the nodes.
    measures
        The names to compute, from ``connharm.graph.measures_of(kind)``. The default is all that
        the input allows.

    Returns
    -------
    GraphMeasures
        A measure that a scan does not define, such as the path length without edges, is NaN.
    """
    kind = WeightKind.named(kind)
    weights, nodes = _as_scans(matrices, "matrices")
    if lengths is not None and kind.is_signed:
        raise UsageError("Signed weights have no measures in millimetres. Leave out `lengths`.")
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
    names = _chosen_measures(measures, kind, lengths is not None, sides)

    work = partial(_measure_block, kind, names, sides, seed)
    block_values = max(1, BLOCK_CELLS // nodes**2) * weights.shape[1]
    label = "Computing graph measures" if len(weights) * nodes**2 > LONG_RUN_CELLS else None
    blocks = list(map_scan_blocks(work, weights, *per_scan, block_values=block_values, label=label))
    if problems := [problem for _, found in blocks for problem in found]:
        heading = "Graph measures cannot be computed from these scans (counted from 0):"
        also = "" if lengths is None else " With `lengths`, every edge that has weight needs one."
        raise DataError(itemized(heading, problems, kind.rule + also))
    columns = dict(zip(names, joined((values for values, _ in blocks), axis=0), strict=True))
    per_node = {name: columns.pop(name) for name in names if is_nodal(name)}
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
    values = np.nan_to_num(values)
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
    measures: Iterable[str] | None, kind: WeightKind, has_lengths: bool, sides: np.ndarray
) -> list[str]:
    """The names to compute, in order, without the hemispheric ones if a side is unknown."""
    possible, defined = measures_of(kind, lengths=has_lengths), measures_of(kind, lengths=True)
    measures = possible if measures is None else measures
    names = list(dict.fromkeys([measures] if isinstance(measures, str) else measures))
    problems = []
    for name in names:
        if name not in defined:
            why = f"is no measure of `kind={kind.name!r}`" if name in TITLES else "is unknown"
            problems.append(f"{name!r} {why}. {choices(name, defined)}")
        elif name not in possible:
            problems.append(f"{name!r} needs `lengths`, in millimetres.")
    if problems:
        raise UsageError(itemized("These graph measures cannot be computed:", problems))
    has_both_sides = sides.min() < 0 < sides.max()
    return [name for name in names if has_both_sides or "hemispheric" not in name]


def _measure_block(
    kind: WeightKind,
    names: list[str],
    sides: np.ndarray,
    seed: int,
    weights: np.ndarray,
    scans: np.ndarray,
    lengths: np.ndarray | None = None,
) -> tuple[tuple[np.ndarray, ...], list[str]]:
    # An absent edge is infinitely long, and a mean over nothing is NaN.
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        edges, lengths, problems = _read_block(kind, scans, weights, lengths)
        if problems:
            return (), problems
        if kind.is_signed:
            signed = SignedNetworks(edges, sides, seed)
            return tuple(SIGNED_RECIPES[name](signed) for name in names), []
        networks = Networks(edges, lengths, sides, seed)
        return tuple(RECIPES[name](networks) for name in names), []


def _read_block(
    kind: WeightKind, scans: np.ndarray, weights: np.ndarray, lengths: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
    """Return the weights and lengths as float edges, and a line for each fault of each scan."""
    weights = np.ascontiguousarray(weights, np.float64)
    edges, is_bad, halved = weights, kind.impossible(weights), []
    if weights.ndim == 3:
        for scan, matrix in zip(scans, weights, strict=True):
            halved += [f"{f.seen}\n    {f.remedy}" for f in check_triangles(matrix, f"scan {scan}")]
        edges, is_bad = symmetrized(weights), to_edges(is_bad | is_bad.swapaxes(1, 2))
    fault = "out of range" if kind.is_signed else "negative or not finite"
    faults = {f"a weight is {fault}": is_bad}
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
