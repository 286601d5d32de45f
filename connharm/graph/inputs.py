"""Checking what `graph_measures` is given."""

from collections.abc import Iterable, Iterator
from math import isqrt
from typing import Any

import numpy as np
import pandas as pd

from connharm.cohort import edge_nodes, node_count, symmetrized, to_edges
from connharm.errors import DataError, UsageError, choices, itemized, quoted
from connharm.graph.catalogue import HEMISPHERIC_MEASURES, IN_MILLIMETRES, TITLES
from connharm.runtime.blocks import EdgeArray
from connharm.runtime.diskarray import DiskArray

SIDES = {"L": -1, "R": 1}


def as_scans(values: Any, name: str) -> tuple[EdgeArray, int]:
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


def as_sides(hemispheres: Iterable[Any] | None, nodes: int) -> np.ndarray:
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


def chosen_measures(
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


def read_block(
    scans: np.ndarray, weights: np.ndarray, lengths: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
    """Return the weights and lengths as float edges, and a line for each fault of each scan."""
    weights = np.ascontiguousarray(weights, np.float64)
    edges, is_bad = weights, ~((weights >= 0) & (weights < np.inf))
    if weights.ndim == 3:
        edges, is_bad = symmetrized(weights), to_edges(is_bad | is_bad.swapaxes(1, 2))
    faults = {"a weight is negative or not finite": is_bad}
    if lengths is not None:
        lengths = _edge_lengths(np.ascontiguousarray(lengths, np.float64))
        has_length = (lengths > 0) & (lengths < np.inf)
        faults["an edge has weight but no positive length"] = (edges > 0) & ~has_length
    return edges, lengths, list(_described(scans, faults))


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
