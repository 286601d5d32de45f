"""Modules by Louvain's method, with their modularity and each node's participation."""

from typing import NamedTuple

import numpy as np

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
    scans, nodes, _ = weights.shape
    order = np.random.default_rng(seed).permutation(nodes).astype(np.uint32)
    modules = np.empty((scans, nodes), np.uint32)
    found = Partition(modules, np.zeros((scans, nodes)), np.zeros(scans))
    totals = weights.sum(2).sum(1)
    shares = weights / np.where(totals > 0, totals, 1)[:, None, None]
    scratch = np.empty((2, nodes, nodes)), np.empty((2, nodes)), np.empty((2, nodes), np.uint32)
    _search(shares, order, *found, *scratch)
    found.modularity[totals == 0] = np.nan
    return found


@kernel()
def _search(
    shares: np.ndarray,
    order: np.ndarray,
    modules: np.ndarray,
    participation: np.ndarray,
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

        for node in range(nodes):
            for a in range(count):
                links[node, a] = 0.0
            for other in range(nodes):
                links[node, module[other]] += graph[node, other]
            strength = squares = 0.0
            for a in range(count):
                strength += links[node, a]
            for a in range(count):
                squares += (links[node, a] / strength) * (links[node, a] / strength)
            if strength > 0:
                participation[scan, node] = 1.0 - squares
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
