"""Shortest distances between all nodes, and within each node's neighbourhood.

Both come from Floyd–Warshall on the lower triangle alone, four pivots at a time. The triangle is
held in strips of `LANES` columns: the distance from ``i`` to ``j <= i`` is at
``strips[j // LANES, i * LANES + j % LANES]``, so that the inner loop reads memory in order.
"""

import numpy as np

from connharm.graph.lanes import LANES, add_ratio, load, relax, store
from connharm.runtime.jit import kernel

PIVOTS = 4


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
