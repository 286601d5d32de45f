"""Threshold-free network-based statistics (Baggio et al. 2018).

At each threshold, the edges beyond it in one direction form connected subnetworks. An edge's score
is the integral, over the thresholds that it passes, of size ** EXTENT * threshold ** HEIGHT, where
the size is the number of edges in its subnetwork. A size changes only at an edge's own statistic,
so the integral is taken exactly, by joining the edges from the strongest down.
"""

import numpy as np

from connharm.runtime.jit import kernel

EXTENT = 0.5
HEIGHT = 3
# One edge in twenty passes this by chance, in each direction.
LOWEST_THRESHOLD = 1.65


def enhanced(z: np.ndarray, first: np.ndarray, second: np.ndarray, nodes: int) -> np.ndarray:
    """The score of each edge, given its statistic and its two nodes."""
    return _enhance(z[None].astype(np.float32), first, second, nodes)[1]


def largest_scores(z: np.ndarray, first: np.ndarray, second: np.ndarray, nodes: int) -> np.ndarray:
    """The largest score in each row of ``z``. Columns beyond the edges are passed over."""
    return _enhance(z, first, second, nodes)[0]


@kernel()
def _enhance(
    z: np.ndarray, first: np.ndarray, second: np.ndarray, nodes: int
) -> tuple[np.ndarray, np.ndarray]:
    """The largest score of each row, and that of each edge."""
    of_rows, of_edges = np.zeros(len(z)), np.zeros(len(first))
    for row in range(len(z)):
        for sign in range(-1, 2, 2):
            edges, scores = _scores(z[row], sign, first, second, nodes)
            for place in range(len(edges)):
                of_rows[row] = max(of_rows[row], scores[place])
                of_edges[edges[place]] = max(of_edges[edges[place]], scores[place])
    return of_rows, of_edges


@kernel()
def _scores(
    z: np.ndarray, sign: int, first: np.ndarray, second: np.ndarray, nodes: int
) -> tuple[np.ndarray, np.ndarray]:
    """The edges that pass the lowest threshold in this direction, and their scores."""
    edges, count = np.empty(len(first) + 1, np.intp), 0
    for edge in range(len(first)):
        edges[count] = edge
        count += sign * z[edge] > LOWEST_THRESHOLD
    heights = np.empty(count)
    for place in range(count):
        heights[place] = -sign * z[edges[place]]
    order = np.argsort(heights)

    # Each edge makes a new subnetwork, which lasts until the ``next_`` edge joins it.
    leader, latest = np.arange(nodes), np.full(nodes, count)
    sizes, next_ = np.zeros(count + 1), np.full(count + 1, count)
    areas, ranked = np.empty(count + 1), np.empty(count, np.intp)
    for place in range(count):
        edge = ranked[place] = edges[order[place]]
        areas[place] = (-heights[order[place]]) ** (HEIGHT + 1) / (HEIGHT + 1)
        a, b = _leader_of(leader, first[edge]), _leader_of(leader, second[edge])
        sizes[place] = 1 + sizes[latest[a]] + (sizes[latest[b]] if a != b else 0)
        next_[latest[a]] = next_[latest[b]] = place
        leader[b], latest[a] = a, place
    areas[count] = LOWEST_THRESHOLD ** (HEIGHT + 1) / (HEIGHT + 1)
    scores = np.zeros(count + 1)
    for place in range(count - 1, -1, -1):
        lower = next_[place]
        scores[place] = scores[lower] + sizes[place] ** EXTENT * (areas[place] - areas[lower])
    return ranked, scores[:count]


@kernel(inline="always")
def _leader_of(leader: np.ndarray, node: int) -> int:
    while leader[node] != node:
        leader[node] = leader[leader[node]]
        node = leader[node]
    return node
