"""Shortest paths: their lengths, local efficiency, and the nodes that they pass through.

Lengths come from Floyd–Warshall on the lower triangle alone, four pivots at a time. The triangle
is held in strips of `LANES` columns: the distance from ``i`` to ``j <= i`` is at
``strips[j // LANES, i * LANES + j % LANES]``, so that the inner loop reads memory in order.
"""

from typing import NamedTuple

import numpy as np

from connharm.graph.simd import LANES, add_ratio, load, relax, store
from connharm.runtime.jit import kernel

PIVOTS = 4
# Far above the rounding error by which two ways of summing a path can differ.
SLACK = 1e-11


def shortest_distances(lengths: np.ndarray) -> np.ndarray:
    """Distances, (scans, nodes, nodes), from edge lengths of that shape. Absent is infinite."""
    distances = np.empty_like(lengths)
    _all_distances(lengths, distances, *_workspace(lengths.shape[1]))
    return distances


def local_efficiency(root_lengths: np.ndarray) -> np.ndarray:
    """Wang's local efficiency, (scans, nodes), from the cube roots of the edge lengths.

    ``root_lengths`` is (scans, nodes, nodes), infinite on the diagonal and on absent edges.
    """
    efficiency = np.zeros(root_lengths.shape[:2])
    _all_neighbourhoods(root_lengths, efficiency, *_workspace(root_lengths.shape[1]))
    return efficiency


class PathCounts(NamedTuple):
    """Sums over ordered pairs of nodes.

    Attributes
    ----------
    passing
        (scans, nodes): the shortest paths that cross the node. Tied paths share one count.
    hops
        (scans,): the edges in the shortest path; of tied paths, in the one found first.
    """

    passing: np.ndarray
    hops: np.ndarray


def count_paths(lengths: np.ndarray, distances: np.ndarray) -> PathCounts:
    """Follow every shortest path of (scans, nodes, nodes), with infinite lengths where absent.

    Given the distances, only the few edges that are shortest paths themselves matter. From most
    sources these form a tree, which is simply walked. Where two paths come close, they tie only
    if their lengths, summed outwards from the source, are the same float. That is bctpy's rule,
    and it takes Dijkstra's search to follow it.
    """
    scans, nodes, _ = lengths.shape
    reachable = distances < np.inf
    longest = np.where(reachable, distances, 0).max((1, 2), keepdims=True)
    cells = np.flatnonzero(lengths <= np.minimum(distances, longest) + SLACK * longest)
    starts = np.searchsorted(cells, nodes * np.arange(scans * nodes + 1)).astype(np.uint64)
    useful = starts, (cells % nodes).astype(np.uint32), lengths.take(cells)

    counts = PathCounts(np.zeros((scans, nodes)), np.zeros(scans))
    scratch = np.empty((4, 2 * nodes)), np.empty((3, (nodes + 1) ** 2), np.uint32)
    has_ties = np.zeros((scans, nodes), bool)
    _walk_trees(*useful, distances, reachable.sum(2), has_ties, *counts, *scratch)
    _search_ties(*useful, distances, has_ties, *counts, *scratch)
    return counts


def _workspace(nodes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    padded = -(-nodes // LANES) * LANES
    members = np.zeros(padded, np.uint32)
    return members, _aligned(padded // LANES, padded * LANES), _aligned(PIVOTS, padded)


def _aligned(rows: int, columns: int) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    spare = np.zeros(rows * columns + LANES)
    start = -(spare.ctypes.data // spare.itemsize) % LANES
    return spare[start : start + rows * columns].reshape(rows, columns)


@kernel()
def _all_distances(
    lengths: np.ndarray,
    distances: np.ndarray,
    members: np.ndarray,
    strips: np.ndarray,
    panel: np.ndarray,
) -> None:
    scans, nodes, _ = lengths.shape
    for node in range(nodes):
        members[node] = node
    for scan in range(scans):
        _floyd_warshall(lengths[scan], members, nodes, strips, panel)
        for i in range(nodes):
            for j in range(i):
                distance = strips[j // LANES, i * LANES + j % LANES]
                distances[scan, i, j] = distances[scan, j, i] = distance
            distances[scan, i, i] = 0.0


@kernel()
def _all_neighbourhoods(
    root_lengths: np.ndarray,
    efficiency: np.ndarray,
    members: np.ndarray,
    strips: np.ndarray,
    panel: np.ndarray,
) -> None:
    scans, nodes, _ = root_lengths.shape
    for scan in range(scans):
        lengths = root_lengths[scan]
        for node in range(nodes):
            degree = np.intp(0)
            for other in range(nodes):
                members[degree] = other
                degree += lengths[node, other] < np.inf
            if degree < 2:
                continue
            _floyd_warshall(lengths, members, degree, strips, panel)
            # The panel is free now: row 0 takes the neighbours' weights, row 1 the column sums.
            for i in range(degree):
                panel[0, i] = 1.0 / lengths[node, members[i]]
                panel[1, i] = 0.0
            for left in range(0, degree, LANES):
                strip = left // LANES
                sums = load(panel, 1, left)
                for i in range(left, degree):
                    # Each pair counts once: blank the diagonal and what lies above it.
                    for lane in range(i - left, LANES):
                        strips[strip, i * LANES + lane] = np.inf
                    sums = add_ratio(sums, panel[0, i], load(strips, strip, i * LANES))
                store(panel, 1, left, sums)
            total = 0.0
            for j in range(degree):
                total += panel[0, j] * panel[1, j]
            efficiency[scan, node] = 2.0 * total / (degree * (degree - 1))


@kernel()
def _floyd_warshall(
    lengths: np.ndarray, members: np.ndarray, count: int, strips: np.ndarray, panel: np.ndarray
) -> None:
    """Fill ``strips`` with the distances among ``members[:count]``, by paths within them."""
    # Copies of a node change no distance, so they pad the set to whole blocks.
    for i in range(count, len(members)):
        members[i] = members[0]
    rows = (count + PIVOTS - 1) // PIVOTS * PIVOTS
    for left in range(0, rows, LANES):
        for lane in range(LANES):
            member = members[left + lane]
            for i in range(np.uint64(left), np.uint64(rows)):
                strips[left // LANES, i * LANES + lane] = lengths[member, members[i]]

    for first in range(0, rows, PIVOTS):
        # Copy the pivots' whole rows into the panel, and pass each through the earlier pivots.
        home, lane = first // LANES, first % LANES
        for pivot in range(PIVOTS):
            for strip in range(home + 1):
                store(panel, pivot, strip * LANES, load(strips, strip, (first + pivot) * LANES))
        for i in range((home + 1) * LANES, rows):
            for pivot in range(PIVOTS):
                panel[pivot, i] = strips[home, i * LANES + lane + pivot]
        for pivot in range(PIVOTS):
            for later in range(pivot + 1, PIVOTS):
                leg = panel[pivot, first + later]
                for left in range(0, rows, LANES):
                    through = relax(load(panel, later, left), leg, load(panel, pivot, left))
                    store(panel, later, left, through)

        # Unsigned indices spare the inner loop numba's check for negative ones.
        for left in range(0, rows, LANES):
            strip = left // LANES
            from0, from1 = load(panel, 0, left), load(panel, 1, left)
            from2, from3 = load(panel, 2, left), load(panel, 3, left)
            for i in range(np.uint64(left), np.uint64(count)):
                best = load(strips, strip, i * LANES)
                best = relax(relax(best, panel[0, i], from0), panel[1, i], from1)
                best = relax(relax(best, panel[2, i], from2), panel[3, i], from3)
                store(strips, strip, i * LANES, best)


@kernel()
def _walk_trees(
    starts: np.ndarray,
    targets: np.ndarray,
    lengths: np.ndarray,
    known: np.ndarray,
    reachable: np.ndarray,
    has_ties: np.ndarray,
    passing: np.ndarray,
    total_hops: np.ndarray,
    floats: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Add the paths from each source whose shortest paths form a tree, and mark the others."""
    scans, nodes = passing.shape
    beyond, queue, parent = floats[0], indices[0], indices[1]
    for scan in range(scans):
        for source in range(nodes):
            queue[0] = source
            done, queued = 0, 1
            while done < queued <= reachable[scan, source]:
                node, beyond[done] = queue[done], 0.0
                row, so_far = scan * nodes + node, known[scan, source, node]
                for edge in range(starts[row], starts[row + 1]):
                    # Written first and kept by counting, since a branch here is unpredictable.
                    target = targets[edge]
                    queue[queued], parent[queued] = target, done
                    queued += so_far + lengths[edge] <= known[scan, source, target] * (1 + SLACK)
                done += 1
            if queued > reachable[scan, source]:
                has_ties[scan, source] = True
                continue
            hops = 0.0
            for place in range(queued - 1, 0, -1):
                passing[scan, queue[place]] += beyond[place]
                beyond[parent[place]] += beyond[place] + 1
                hops += beyond[place] + 1
            total_hops[scan] += hops


@kernel()
def _search_ties(
    starts: np.ndarray,
    targets: np.ndarray,
    lengths: np.ndarray,
    known: np.ndarray,
    has_ties: np.ndarray,
    passing: np.ndarray,
    total_hops: np.ndarray,
    floats: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Add the paths from the marked sources, by Brandes's method."""
    scans, nodes = passing.shape
    distance, paths, hops, beyond = floats[0], floats[1], floats[2], floats[3]
    queue, step_from, step_edge = indices[0], indices[1], indices[2]
    for scan in range(scans):
        for source in range(nodes):
            if not has_ties[scan, source]:
                continue
            for node in range(nodes):
                distance[node], beyond[node] = np.inf, 0.0
            queue[0], distance[source], paths[source], hops[source] = source, 0.0, 1.0, 0.0
            done, queued, steps = np.intp(0), np.intp(1), 0
            while done < queued:
                node = queue[done]
                done += 1
                total_hops[scan] += hops[node]
                row = scan * nodes + node
                for edge in range(starts[row], starts[row + 1]):
                    target, reach = targets[edge], distance[node] + lengths[edge]
                    if reach > known[scan, source, target] * (1 + SLACK):
                        continue
                    if reach < distance[target]:
                        queued = _enqueue(queue, done, queued, distance, target, reach)
                        paths[target], hops[target] = paths[node], hops[node] + 1
                    elif distance[node] < reach == distance[target]:
                        paths[target] += paths[node]
                    else:
                        continue
                    step_from[steps], step_edge[steps] = node, edge
                    steps += 1
            for step in range(steps - 1, -1, -1):
                node, edge = step_from[step], step_edge[step]
                target = targets[edge]
                if node != source and distance[node] + lengths[edge] == distance[target]:
                    share = (1 + beyond[target]) * paths[node] / paths[target]
                    beyond[node] += share
                    passing[scan, node] += share


@kernel(no_cpython_wrapper=True)
def _enqueue(
    queue: np.ndarray, start: int, stop: int, distance: np.ndarray, node: int, reach: float
) -> int:
    """Give a node a shorter distance. Keep ``queue[start:stop]`` sorted by distance, then index."""
    if distance[node] == np.inf:
        queue[stop] = node
        stop += 1
    distance[node] = reach
    place = stop - 1
    while queue[place] != node:
        place -= 1
    while place > start:
        ahead = queue[place - 1]
        if distance[ahead] < reach or (distance[ahead] == reach and ahead < node):
            break
        queue[place] = ahead
        place -= 1
    queue[place] = node
    return stop
