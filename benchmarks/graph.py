"""All graph measures of a scan on one core: connharm, bctpy, and SciPy with igraph."""

from collections.abc import Iterator

import bct
import igraph
import numpy as np
from scipy.sparse import csgraph
from threadpoolctl import threadpool_limits

from benchmarks.figures import Figure, best_time
from connharm.graph import SHEN_MEASURES, graph_measures
from connharm.runtime import parallel
from connharm.simulate import simulate_cohort
from tests.graph.oracle import bctpy_measures

# Nodes, and the scans that connharm is timed on. The peers take the one of median density.
SCANS = {86: 200, 200: 40, 456: 6}
LARGEST_WITH_TARGET = 200
# Leaves about 40% of the edges, as the default mask does. Denser graphs favour connharm more.
SPARSITY = 0.6
SAMPLED_NEIGHBOURHOODS = 5
SEARCH_DEPENDENT = {"modularity", "participation", "mean_participation"}


def run() -> Iterator[Figure]:
    with parallel.using(nprocs=1), threadpool_limits(1):
        for nodes, scans in SCANS.items():
            cohort = simulate_cohort(people=max(scans, 60), nodes=nodes, sparsity=SPARSITY).cohort
            yield from _compare(cohort.select(np.arange(scans)).matrices)


def _compare(matrices: np.ndarray) -> Iterator[Figure]:
    scans, nodes, _ = matrices.shape
    typical = matrices[np.argsort((matrices > 0).sum((1, 2)))[scans // 2]]
    _check_same_work(typical)
    ours = best_time(lambda: graph_measures(matrices)) / scans
    shen = best_time(lambda: graph_measures(matrices, measures=SHEN_MEASURES)) / scans
    density = (matrices > 0).sum() / (scans * nodes * (nodes - 1))
    yield Figure(
        f"graph measures, {nodes} nodes",
        1e3 * ours,
        "ms per scan",
        detail=f"One core, {scans} scans, density {density:.2f}. Shen's six: {1e3 * shen:.2g} ms.",
    )

    has_target = nodes <= LARGEST_WITH_TARGET
    mix = best_time(lambda: _scipy_and_igraph(typical), 3 if has_target else 1)
    yield Figure(
        f"graph measures against SciPy and igraph, {nodes} nodes",
        mix / ours,
        "times faster",
        at_least=8 if has_target else None,
        detail=f"They take {mix:.3g} s on the scan of median density.",
    )
    if has_target:
        slow, how = best_time(lambda: bctpy_measures(typical), 1), "on the scan of median density"
    else:
        slow = _bctpy_local_efficiency_seconds(typical)
        how = f"for local efficiency alone, estimated from {SAMPLED_NEIGHBOURHOODS} nodes"
    yield Figure(
        f"graph measures against bctpy, {nodes} nodes",
        slow / ours,
        "times faster",
        at_least=1000 if has_target else None,
        detail=f"It takes {slow:.1f} s {how}.",
    )


def _bctpy_local_efficiency_seconds(weights: np.ndarray) -> float:
    """bctpy's local efficiency is its global one within each neighbourhood."""
    by_degree = np.argsort((weights > 0).sum(1))
    sampled = [part[len(part) // 2] for part in np.array_split(by_degree, SAMPLED_NEIGHBOURHOODS)]
    graphs = [np.cbrt(weights[np.ix_(row > 0, row > 0)]) for row in weights[sampled]]
    seconds = best_time(lambda: [bct.efficiency_wei(graph) for graph in graphs], 1)
    return seconds * len(weights) / len(graphs)


def _check_same_work(weights: np.ndarray) -> None:
    result = graph_measures(weights[None])
    ours = {**result.per_scan.iloc[0], **{name: row[0] for name, row in result.per_node.items()}}
    theirs = _scipy_and_igraph(weights)
    assert ours.keys() == theirs.keys()
    for name in ours.keys() - SEARCH_DEPENDENT:
        # The peers break ties between paths in their own ways.
        np.testing.assert_allclose(theirs[name], ours[name], rtol=1e-3, atol=1e-3, err_msg=name)


def _scipy_and_igraph(weights: np.ndarray) -> dict[str, np.ndarray]:
    """Each step by whichever is fastest at these sizes.

    For neighbourhoods, SciPy's Floyd–Warshall takes about half the time of igraph's Dijkstra or
    SciPy's. igraph has betweenness and Louvain, and the rest is array arithmetic.
    """
    nodes, present, scaled = len(weights), weights > 0, weights / weights.max()
    lengths = np.divide(1, scaled, out=np.zeros_like(scaled), where=present)
    rows, columns = np.nonzero(np.triu(present))
    edges, strength, degree = weights[rows, columns], weights.sum(1), present.sum(1)
    graph = igraph.Graph(nodes, list(zip(rows.tolist(), columns.tolist(), strict=True)))

    between = np.array(graph.betweenness(weights=lengths[rows, columns].tolist()))
    between *= 2 / ((nodes - 1) * (nodes - 2))
    distances, before = csgraph.floyd_warshall(lengths, return_predecessors=True)
    reachable = before >= 0
    modules = graph.community_multilevel(weights=edges.tolist())
    to_modules = weights @ np.eye(len(modules))[modules.membership]
    participation = 1 - (to_modules**2).sum(1) / strength**2
    roots, neighbour_pairs = np.cbrt(scaled), np.maximum(degree * (degree - 1), 1)
    clustering = (roots @ roots * roots).sum(1) / neighbour_pairs
    local = _neighbourhood_sums(roots, np.cbrt(lengths)) / neighbour_pairs
    ends = strength[np.hstack([[rows, columns], [columns, rows]])]
    largest, path = weights.max(), distances[reachable].mean()
    efficiency = (1 / distances[reachable]).sum() / (nodes * (nodes - 1))
    return {
        "strength": strength,
        "betweenness": between,
        "local_efficiency": local * largest,
        "local_efficiency_relative": local,
        "clustering": clustering * largest,
        "clustering_relative": clustering,
        "participation": participation,
        "global_strength": edges.sum(),
        "path_length_inverse_weight": path / largest,
        "path_length_inverse_weight_relative": path,
        "global_efficiency": efficiency * largest,
        "global_efficiency_relative": efficiency,
        "modularity": modules.modularity,
        "mean_betweenness_inverse_weight": between.mean(),
        "assortativity": np.corrcoef(ends)[0, 1],
        "mean_participation": participation.mean(),
        "mean_clustering_unscaled": clustering.mean() * largest,
        "mean_strength": strength.mean(),
        "mean_local_efficiency_inverse_weight": local.mean() * largest,
        "mean_local_efficiency_inverse_weight_relative": local.mean(),
        "density": graph.density(),
        "rich_club": _rich_club(edges, np.minimum(degree[rows], degree[columns]), degree.min()),
        "edge_count_inverse_weight": _hops(before) / reachable.sum(),
        "unreachable_share": 1 - reachable.sum() / (nodes * (nodes - 1)),
    }


def _neighbourhood_sums(roots: np.ndarray, root_lengths: np.ndarray) -> np.ndarray:
    sums = np.zeros(len(roots))
    for node, row in enumerate(roots):
        near = np.flatnonzero(row)
        distances = csgraph.floyd_warshall(root_lengths.take(near, 0).take(near, 1))
        np.fill_diagonal(distances, np.inf)
        sums[node] = row[near] @ (1 / distances) @ row[near]
    return sums


def _hops(before: np.ndarray) -> int:
    sources, nodes = np.nonzero(before >= 0)
    total = 0
    while len(sources):
        total += len(sources)
        nodes = before[sources, nodes]
        sources, nodes = sources[nodes != sources], nodes[nodes != sources]
    return total


def _rich_club(edges: np.ndarray, levels: np.ndarray, lowest_degree: int) -> float:
    weights, sizes = (np.bincount(levels, w)[:lowest_degree:-1].cumsum() for w in (edges, None))
    return (weights / np.sort(edges)[::-1].cumsum()[sizes - 1]).mean()
