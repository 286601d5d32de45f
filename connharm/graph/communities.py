"""How nodes group: Louvain's modules, clustering, assortativity and the rich club."""

from typing import NamedTuple

import numpy as np

from connharm.cohort import edge_nodes
from connharm.runtime.jit import kernel

# In shares of the total weight. Smaller gains are rounding, which must not decide a move.
LEAST_GAIN = 1e-13


class Partition(NamedTuple):
    """Each node's module and participation, (scans, nodes), and the modularity, (scans,)."""

    modules: np.ndarray
    participation: np.ndarray
    modularity: np.ndarray


def louvain(weights: np.ndarray, seed: int) -> Partition:
    """Partition each of (scans, nodes, nodes), visiting nodes in an order drawn from the seed.

    After each round of merging, single nodes may move again. That finds a higher modularity than
    merging alone does, and one that depends less on the seed.
    """
    totals = weights.sum(2).sum(1)
    shares = _divided(weights, totals)
    modules, modularity = _search(shares, seed)
    return Partition(
        modules, participation(shares, modules), np.where(totals > 0, modularity, np.nan)
    )


def signed_louvain(
    positive: np.ndarray, negative: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The modules and Rubinov and Sporns's Q*, from the sizes of the weights of either sign."""
    above, below = positive.sum(2).sum(1), negative.sum(2).sum(1)
    gains = _divided(_beyond_chance(positive), above)
    gains -= _divided(_beyond_chance(negative), above + below)
    # Its rows sum to 0, so the search finds no chance level to subtract a second time.
    modules, modularity = _search(gains, seed)
    return modules, np.where(above + below > 0, modularity, np.nan)


def _divided(matrices: np.ndarray, totals: np.ndarray) -> np.ndarray:
    return matrices / np.where(totals > 0, totals, 1)[:, None, None]


def _beyond_chance(weights: np.ndarray) -> np.ndarray:
    strengths = weights.sum(2, keepdims=True)
    return weights - strengths * _divided(strengths.swapaxes(1, 2), strengths.sum((1, 2)))


def _search(shares: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    scans, nodes, _ = shares.shape
    order = np.random.default_rng(seed).permutation(nodes).astype(np.uint32)
    found = np.empty((scans, nodes), np.uint32), np.zeros(scans)
    scratch = np.empty((2, nodes, nodes)), np.empty((2, nodes)), np.empty((2, nodes), np.uint32)
    _find_modules(shares, order, *found, *scratch)
    return found


@kernel()
def _find_modules(
    shares: np.ndarray,
    order: np.ndarray,
    modules: np.ndarray,
    modularity: np.ndarray,
    matrices: np.ndarray,
    strengths: np.ndarray,
    labels: np.ndarray,
) -> None:
    scans, nodes = modules.shape
    links, pooled, merged, numbers = matrices[0], matrices[1], labels[0], labels[1]
    for scan in range(scans):
        graph, module = shares[scan], modules[scan]
        for node in range(nodes):
            module[node] = node
        count = nodes
        while True:
            count = _move_nodes(graph, nodes, module, count, order, links, strengths, numbers)
            for a in range(count):
                merged[a] = a
                for b in range(count):
                    pooled[a, b] = 0.0
            for i in range(nodes):
                for j in range(nodes):
                    pooled[module[i], module[j]] += graph[i, j]
            fewer = _move_nodes(pooled, count, merged, count, order, links, strengths, numbers)
            for node in range(nodes):
                module[node] = merged[module[node]]
            if fewer == count:
                break
            count = fewer

        for a in range(count):
            strength = 0.0
            for b in range(count):
                strength += pooled[a, b]
            modularity[scan] += pooled[a, a] - strength * strength


@kernel()
def _move_nodes(
    graph: np.ndarray,
    nodes: int,
    module: np.ndarray,
    count: int,
    order: np.ndarray,
    links: np.ndarray,
    strengths: np.ndarray,
    numbers: np.ndarray,
) -> int:
    """Move each node to its best module until none gains; renumber the modules and count them."""
    of_node, of_module = strengths[0], strengths[1]
    for a in range(count):
        of_module[a] = 0.0
        numbers[a] = count
        for node in range(nodes):
            links[a, node] = 0.0
    for node in range(nodes):
        home, strength = module[node], 0.0
        for other in range(nodes):
            links[home, other] += graph[node, other]
            strength += graph[node, other]
        of_node[node] = strength
        of_module[home] += strength

    moved = True
    while moved:
        moved = False
        for node in order:
            if node >= nodes:
                continue
            home, strength = module[node], of_node[node]
            best = home
            to_beat = links[home, node] - graph[node, node]
            to_beat += LEAST_GAIN - strength * (of_module[home] - strength)
            for a in range(count):
                gain = links[a, node] - strength * of_module[a]
                if gain > to_beat and a != home:
                    best, to_beat = np.uint32(a), gain + LEAST_GAIN
            if best != home:
                moved, module[node] = True, best
                of_module[home] -= strength
                of_module[best] += strength
                for other in range(nodes):
                    links[home, other] -= graph[node, other]
                    links[best, other] += graph[node, other]

    used = 0
    for node in range(nodes):
        if numbers[module[node]] == count:
            numbers[module[node]] = used
            used += 1
        module[node] = numbers[module[node]]
    return used


def participation(weights: np.ndarray, modules: np.ndarray) -> np.ndarray:
    """How evenly each node's weight spreads over the modules, (scans, nodes); 0 without any."""
    found = np.zeros(modules.shape)
    _spread_over_modules(weights, modules, modules.max(1) + 1, found, np.empty(modules.shape[1]))
    return found


@kernel()
def _spread_over_modules(
    weights: np.ndarray,
    modules: np.ndarray,
    counts: np.ndarray,
    found: np.ndarray,
    links: np.ndarray,
) -> None:
    scans, nodes = modules.shape
    for scan in range(scans):
        for node in range(nodes):
            for a in range(counts[scan]):
                links[a] = 0.0
            for other in range(nodes):
                links[modules[scan, other]] += weights[scan, node, other]
            strength = squares = 0.0
            for a in range(counts[scan]):
                strength += links[a]
            for a in range(counts[scan]):
                squares += (links[a] / strength) * (links[a] / strength)
            if strength > 0:
                found[scan, node] = 1.0 - squares


def clustering(roots: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Onnela's coefficient, (scans, nodes), from the weights' cube roots, (scans, nodes, nodes)."""
    triangles = np.zeros(degrees.shape)
    _sum_triangles(roots, triangles)
    return triangles / np.maximum(degrees * (degrees - 1), 1)


# Unlike a BLAS product, this skips absent edges and sums alike with any number of threads.
@kernel(fastmath={"reassoc", "contract"})
def _sum_triangles(roots: np.ndarray, triangles: np.ndarray) -> None:
    scans, nodes = triangles.shape
    for scan in range(scans):
        for i in range(nodes):
            for j in range(i):
                if roots[scan, i, j] > 0:
                    closing = 0.0
                    for k in range(nodes):
                        closing += roots[scan, i, k] * roots[scan, j, k]
                    triangles[scan, i] += roots[scan, i, j] * closing
                    triangles[scan, j] += roots[scan, i, j] * closing


def assortativity(present: np.ndarray, strengths: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """The correlation of strengths across edges, (scans,). ``present`` is (scans, nodes, nodes)."""
    ends = degrees.sum(1, keepdims=True)
    mean = (degrees * strengths).sum(1, keepdims=True) / ends
    excess = strengths / mean - 1
    covariance = ((present * excess[:, None, :]).sum(2) * excess).sum(1)
    variance = (degrees * excess**2).sum(1)
    # Equal strengths can differ by rounding, whose correlation would mean nothing.
    return np.where(variance > 1e-24 * ends[:, 0], covariance / variance, np.nan)


def rich_club(edges: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Opsahl's coefficient, (scans,), averaged over the degrees that leave some node out."""
    scans, nodes = degrees.shape
    rows, columns = edge_nodes(nodes)
    # An edge belongs to every club up to the lower degree of its ends.
    clubs = np.minimum(degrees.take(rows, 1), degrees.take(columns, 1))
    clubs += nodes * np.arange(scans)[:, None]

    def per_club(values: np.ndarray) -> np.ndarray:
        sums = np.bincount(clubs.ravel(), values.ravel(), scans * nodes).reshape(scans, nodes)
        return sums[:, ::-1].cumsum(1)[:, ::-1]

    sizes = per_club(edges > 0).astype(np.intp)
    strongest = np.sort(edges)[:, ::-1].cumsum(1)
    coefficients = per_club(edges) / np.take_along_axis(strongest, sizes - 1, 1)
    defined = (sizes > 0) & (np.arange(nodes) > degrees.min(1, keepdims=True))
    return np.where(defined, coefficients, 0).sum(1) / defined.sum(1)
