"""Working through a scans × edges array in blocks, whether it is in memory or on disk.

Block sizes depend on the array's shape alone, never on the workers, so results do not either.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from connharm.runtime.diskarray import DiskArray
from connharm.runtime.parallel import map_tasks

EdgeArray = np.ndarray | DiskArray

# Under 32 MB, the allocator reuses a block's memory instead of mapping it afresh.
BLOCK_VALUES = 3 * 2**20
SMALLEST_BLOCK_VALUES = 2**18
BLOCKS_WANTED = 4
TILE_VALUES = 2**17
# Kernels run along a scan's row, and are slow on a short one.
NARROWEST_TILE = 64


def spans(count: int, values_each: int, block_values: int | None = None) -> list[slice]:
    """Cut ``count`` rows or columns into even blocks of about ``block_values`` values."""
    total = count * values_each
    block_values = block_values or min(
        BLOCK_VALUES, max(SMALLEST_BLOCK_VALUES, -(-total // BLOCKS_WANTED))
    )
    blocks = min(count, -(-total // block_values))
    return [slice(count * i // blocks, count * (i + 1) // blocks) for i in range(blocks)]


def map_edge_blocks[Result](
    function: Callable[..., Result],
    edges: EdgeArray,
    *per_edge: np.ndarray,
    block_values: int | None = None,
    python_bound: bool = False,
    label: str | None = None,
) -> Iterator[Result]:
    """Yield ``function(block, *parts)`` for each block of columns, in order.

    Each ``per_edge`` array is cut along its last axis. A block may be a view: do not write to it.
    """
    tasks = [
        (edges[:, span], *(array[..., span] for array in per_edge))
        for span in spans(edges.shape[1], len(edges), block_values)
    ]
    call = partial(_call_on_block, function)
    return map_tasks(call, tasks, python_bound=python_bound, label=label)


def map_tiles(
    function: Callable, edges: EdgeArray, *per_edge: np.ndarray, results_each: int = 0
) -> list[np.ndarray]:
    """`map_edge_blocks`, `joined`, for many passes over each edge: on tiles that stay in cache.

    ``results_each`` is the number of values returned per edge, where that may exceed the scans.
    """
    narrowed = BLOCK_VALUES * len(edges) // max(results_each, 1)
    limit = narrowed if narrowed < min(BLOCK_VALUES, len(edges) * edges.shape[1]) else None
    blocks = map_edge_blocks(partial(_in_tiles, function), edges, *per_edge, block_values=limit)
    # Filled block by block, since joining would hold the results twice.
    results, start = list[np.ndarray](), 0
    for parts in blocks:
        results = results or [np.empty((*p.shape[:-1], edges.shape[1]), p.dtype) for p in parts]
        for result, part in zip(results, parts, strict=True):
            result[..., start : start + part.shape[-1]] = part
        start += parts[0].shape[-1]
    return results


def _in_tiles(function: Callable, block: np.ndarray, *per_edge: np.ndarray) -> tuple:
    tiles = spans(block.shape[1], len(block), max(TILE_VALUES, NARROWEST_TILE * len(block)))
    results = (function(*(a[..., tile].copy() for a in (block, *per_edge))) for tile in tiles)
    return tuple(joined(results))


def map_scan_blocks[Result](
    function: Callable[..., Result],
    edges: EdgeArray,
    *per_scan: Any,
    block_values: int | None = None,
    python_bound: bool = False,
    label: str | None = None,
) -> Iterator[Result]:
    """Yield ``function(block, *parts)`` for each block of rows, in order.

    Each ``per_scan`` object is cut with a slice. A block may be a view: do not write to it.
    """
    tasks = [
        (edges[span], *(rows[span] for rows in per_scan))
        for span in spans(len(edges), edges.shape[1], block_values)
    ]
    call = partial(_call_on_block, function)
    return map_tasks(call, tasks, python_bound=python_bound, label=label)


def _call_on_block[Result](function: Callable[..., Result], task: tuple) -> Result:
    return function(*(np.asarray(part) if isinstance(part, DiskArray) else part for part in task))


def joined(results: Iterator[tuple[np.ndarray, ...]], axis: int = -1) -> list[np.ndarray]:
    """Join each member of the blocks' result tuples: on the last axis for edges, 0 for scans."""
    return [np.concatenate(parts, axis) for parts in zip(*results, strict=True)]


def room_beside(like: EdgeArray, shape: tuple[int, ...], dtype: type = float) -> EdgeArray:
    """An array to fill by rows, on disk if ``like`` is. One on disk holds float64."""
    if isinstance(like, DiskArray):
        return DiskArray.create(like.path.parent, (shape[0], shape[1]))
    return np.empty(shape, dtype)


def stacked(blocks: Iterator[np.ndarray], like: EdgeArray) -> EdgeArray:
    """Gather blocks of rows into an array of the shape of ``like``, on disk if that is."""
    result, start = room_beside(like, like.shape), 0
    for block in blocks:
        result[start : start + len(block)] = block
        start += len(block)
    return result


def mapped(function: Callable[[np.ndarray], np.ndarray], edges: EdgeArray) -> EdgeArray:
    """Apply a function to each block of rows, and keep the results as ``edges`` are kept."""
    return stacked(map_scan_blocks(function, edges), like=edges)


def select(edges: EdgeArray, rows: np.ndarray | None, columns: np.ndarray | None) -> EdgeArray:
    """Keep the rows and columns marked true, with no copy where that is all of them."""
    if rows is not None and not rows.all():
        edges = edges[rows]
    if columns is not None and not columns.all():
        edges = edges[:, columns] if isinstance(edges, DiskArray) else edges.compress(columns, 1)
    return edges
