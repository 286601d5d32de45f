"""Which nodes the shortest paths pass through: betweenness, and the edges per path.

The distances are known already, so only the few edges that are shortest paths themselves matter.
From most sources these form a tree, which is simply walked. Where two paths come close, they tie
only if their lengths, summed outwards from the source, are the same float. That is bctpy's rule,
and it takes Dijkstra's search to follow it.
"""

from typing import NamedTuple

import numpy as np

from connharm.runtime.jit import kernel

# Far above the rounding error by which two ways of summing a path can differ.
SLACK = 1e-11


class Routes(NamedTuple):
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


def trace_routes(lengths: np.ndarray, distances: np.ndarray) -> Routes:
    """Follow every shortest path of (scans, nodes, nodes), with infinite lengths where absent."""
    scans, nodes, _ = lengths.shape
    reachable = distances < np.inf
    longest = np.where(reachable, distances, 0).max((1, 2), keepdims=True)
    cells = np.flatnonzero(lengths <= np.minimum(distances, longest) + SLACK * longest)
    starts = np.searchsorted(cells, nodes * np.arange(scans * nodes + 1)).astype(np.uint64)
    useful = starts, (cells % nodes).astype(np.uint32), lengths.take(cells)

    routes = Routes(np.zeros((scans, nodes)), np.zeros(scans))
    scratch = np.empty((4, 2 * nodes)), np.empty((3, (nodes + 1) ** 2), np.uint32)
    has_ties = np.zeros((scans, nodes), bool)
    _walk_trees(*useful, distances, reachable.sum(2), has_ties, *routes, *scratch)
    _search_ties(*useful, distances, has_ties, *routes, *scratch)
    return routes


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
