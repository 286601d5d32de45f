"""A consortium's mistakes, and what must not be taken for one, made in a cohort."""

from dataclasses import replace

import numpy as np

from connharm.cohort import edge_nodes, node_count, to_edges, to_matrices

ORDERS = {
    "sorted as text": lambda n: np.array(sorted(range(n), key=lambda node: str(node + 1))),
    "interleaved": lambda n: np.array([node // 2 + node % 2 * n // 2 for node in range(n)]),
    "reverse": lambda n: np.arange(n)[::-1],
}
UNITS = {
    "sum to 1": lambda edges: edges / (2 * edges.sum(axis=1, keepdims=True)),
    "largest is 1": lambda edges: edges / edges.max(axis=1, keepdims=True),
    "logarithms": np.log1p,
    "binary": lambda edges: (edges > 0) * 1.0,
    "thousands": lambda edges: edges / 1000,
}


def at(cohort, site):
    return (cohort.scans["site"] == site).to_numpy()


def changed(cohort, rows, change):
    """The cohort with ``change`` applied to these scans' edges."""
    edges = cohort.edges.copy()
    edges[rows] = change(edges[rows])
    return replace(cohort, edges=edges)


def in_order(order):
    def change(edges):
        nodes = order(node_count(edges.shape[1]))
        return to_edges(to_matrices(edges)[:, nodes][:, :, nodes])

    return change


def shuffled(count):
    return np.random.default_rng(0).permutation(count)


def swapped(count):
    return np.roll(np.arange(count), count // 2)


def thinned(edges):
    """A tractography that ended early: a twentieth of the weight, on a third of the edges."""
    floors = [np.quantile(scan[scan > 0], 2 / 3) for scan in edges]
    return edges * (edges > np.array(floors)[:, None]) / 20


def short_tracts(edges):
    """As many streamlines as usual, on only the strongest third of the edges."""
    return 20 * thinned(edges)


def lesioned(share):
    """This share of the regions, all in one hemisphere, have lost every connection."""

    def change(edges):
        nodes = node_count(edges.shape[1])
        return edges * (edge_nodes(nodes)[0] >= share * nodes)

    return change


FAILURES = {
    "thinned": thinned,
    "short tracts": short_tracts,
    "20 times too large": lambda edges: 20 * edges,
    "another node order": in_order(shuffled),
}
NO_FAILURES = {
    "half the usual weight": lambda edges: edges / 2,
    "twice the usual weight": lambda edges: edges * 2,
    "a lesion of a quarter of the regions": lesioned(0.25),
    "a hemisphere removed": lesioned(0.5),
}
