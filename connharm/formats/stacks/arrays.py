"""Telling which variables of a file are stacks, and along which axis their scans lie."""

import math
from collections.abc import Collection
from functools import partial
from pathlib import Path

import numpy as np

from connharm.errors import DataError, LimitError, quoted
from connharm.formats.access import MAX_STACKED_SCANS, check_nodes
from connharm.formats.sheets import fold
from connharm.formats.stacks.layouts import (
    FEWEST_NODES,
    OTHER_FEATURES,
    Layout,
    node_counts,
    ordered_layout,
)
from connharm.formats.stacks.stack import Rows, Stack, StackFile
from connharm.formats.stacks.variables import Array, Variables, read_variables

_NODE_LABELS = (
    *("labels", "node_labels", "node_names", "nodes", "regions", "region_labels", "region_names"),
    *("rois", "roi_labels", "roi_names", "parcels"),
)


def read_arrays(
    path: Path, ids: Collection[str], scans: int, edge_order: str | None, scratch: Path | None
) -> StackFile:
    """Find the stacks of a ``.npy``, ``.npz`` or ``.mat`` file, without reading them yet.

    Parameters
    ----------
    ids
        The folded names under which the file may have its scans' ids.
    scans
        How many scans to expect if it has none, which tells the axes of flat rows apart.
    """
    found = read_variables(path)
    named = [name for name in found.lists if fold(name) in ids]
    if not named and (unread := [name for name in found.unread if fold(name) in ids]):
        raise DataError(
            f"{path} has ids in {unread[0]!r}, but as objects, which connharm does not open. Save "
            "them as text: cellstr(ids) in MATLAB, or numpy.array(ids, dtype=str)."
        )
    scans = len(found.lists[named[0]]) if named else scans
    cubes = {name: array for name, array in found.arrays.items() if _is_of_matrices(array)}
    sizes = {array.shape[1] for array in cubes.values()}
    labels = [found.lists.pop(name) for name in list(found.lists) if fold(name) in _NODE_LABELS]
    stacks = [_of_matrices(path, name, array, labels, scratch) for name, array in cubes.items()]
    for name, array in found.arrays.items():
        if len(array.shape) == 2 and array.shape.count(scans) == 1:
            values = math.prod(array.shape) // scans
            nodes = set(node_counts(values).values())
            # Beside matrices, an array of another width is more likely covariates or volumes.
            if nodes & sizes or (nodes and not cubes):
                is_first = array.stored_shape[0] == scans
                layout = partial(_flat_layout, path, values, edge_order, labels)
                stacks.append(Stack(name, scans, layout, partial(_rows, array, is_first, scratch)))
    if not stacks:
        raise _no_stack(path, found, scans)
    if len({stack.scans for stack in stacks}) > 1:
        sizes_held = ", ".join(f"{stack.scans} in {stack.name!r}" for stack in stacks)
        raise DataError(
            f"{path} has stacks of different numbers of scans: {sizes_held}. Join groups or sites "
            "into one stack, and save it to a file of its own."
        )
    return _described(path, stacks, found, named)


def _is_of_matrices(array: Array) -> bool:
    shape = array.shape
    return len(shape) == 3 and shape[1] in (shape[0], shape[2]) and shape[1] >= FEWEST_NODES - 1


def _flat_layout(path: Path, values: int, order: str | None, labels: list[list[str]]) -> Layout:
    return _labelled(ordered_layout(path, values, order).positions, labels)


def _labelled(positions: np.ndarray, candidates: list[list[str]]) -> Layout:
    """Repeated numbers under such a name are classes or modules, and 0, 1, 2 only count."""
    for labels in (labels for labels in candidates if len(labels) == len(positions)):
        are_codes = "".join(labels).isdecimal() and len(set(labels)) < len(labels)
        if not are_codes and labels != [str(node) for node in range(len(labels))]:
            return Layout(positions, tuple(labels))
    return Layout(positions)


def _of_matrices(
    path: Path, name: str, array: Array, labels: list[list[str]], scratch: Path | None
) -> Stack:
    first, nodes, last = array.stored_shape
    check_nodes(path, nodes)
    positions = np.arange(nodes * nodes).reshape(nodes, nodes)
    layout = _labelled(positions.T if array.is_reversed else positions, labels)
    if first == last:
        return Stack(name, nodes, lambda: layout, partial(_rows_of_cube, path, array, scratch))
    read = partial(_rows, array, last == nodes, scratch)
    return Stack(name, first if last == nodes else last, lambda: layout, read)


def _rows(array: Array, has_scans_first: bool, scratch: Path | None) -> Rows:
    scans = array.stored_shape[0 if has_scans_first else -1]
    width, rows, done = math.prod(array.shape) // scans, None, 0
    for slab in array.slabs():
        if rows is None:
            rows = Rows(width, slab.dtype, scratch)
            rows.reserve(scans)
        if has_scans_first:
            rows.write(slab.ravel(), done // width)
        else:
            for scan, part in enumerate(slab.reshape(-1, scans).T.copy()):
                rows.write(part, scan, done // scans)
        done += slab.size
    assert rows is not None
    return rows


def _rows_of_cube(path: Path, array: Array, scratch: Path | None) -> Rows:
    """With as many scans as nodes, only the slices along the scans' axis are connectomes."""
    size = array.shape[0]
    for has_scans_first in (True, False):
        rows = _rows(array, has_scans_first, scratch)
        if all(_is_undirected(rows[scan].reshape(size, size)) for scan in range(size)):
            return rows
    raise DataError(
        f"{path} has {size} scans of {size} nodes, and they are symmetric along neither the first "
        "axis nor the last, so the scans cannot be told. Average each matrix with its transpose."
    )


def _is_undirected(matrix: np.ndarray) -> bool:
    values = np.nan_to_num(matrix.astype(float), posinf=0, neginf=0)
    is_triangular = not (np.triu(values, 1).any() and np.tril(values, -1).any())
    return is_triangular or np.allclose(values, values.T, rtol=1e-4, atol=0)


def _described(path: Path, stacks: list[Stack], found: Variables, ids: list[str]) -> StackFile:
    scans = stacks[0].scans
    if scans > MAX_STACKED_SCANS:
        raise LimitError(
            f"{path} has {scans:,} scans, and the limit is {MAX_STACKED_SCANS:,}. It is damaged, "
            "or holds no connectomes: make it again."
        )
    if ids and len(found.lists[ids[0]]) != scans:
        raise DataError(
            f"{path} has {scans} scans, but {len(found.lists[ids[0]])} ids in {ids[0]!r}. Give "
            "one id per scan, or rename that variable."
        )
    lists = found.lists
    columns = {name: texts * scans for name, texts in lists.items() if len(texts) == 1}
    return StackFile(stacks, columns | {n: t for n, t in lists.items() if len(t) == scans})


def _no_stack(path: Path, found: Variables, scans: int) -> DataError:
    shapes = [f"{name} {' × '.join(map(str, a.shape))}".strip() for name, a in found.arrays.items()]
    held = quoted([*shapes, *found.lists, *filter(None, found.unread)])
    flat = (
        f"flat rows of every edge, for the {scans} scans that are named"
        if scans
        else "flat rows of every edge, with `covariates` to say how many scans there are"
    )
    return DataError(
        f"{path} holds no stack of connectomes, only {held}. It needs an array of numbers, outside "
        f"any struct: scans × nodes × nodes, nodes × nodes × scans, or {flat}. Join single "
        "matrices with numpy.stack(matrices) or MATLAB's cat(3, matrices{:}), or list their "
        f"files in `covariates`. {OTHER_FEATURES}"
    )
