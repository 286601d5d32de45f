"""A network that loses weight never looks better connected."""

import numpy as np
import pytest

from connharm.cohort import edge_nodes, to_matrices
from connharm.graph import graph_measures
from connharm.simulate import simulate_cohort

NEVER_RISE = (
    "global_efficiency",
    "local_efficiency",
    "mean_local_efficiency_inverse_weight",
    "clustering",
    "mean_clustering_unscaled",
    "strength",
)


def measured(edges):
    result = graph_measures(edges)
    return {**{name: v.to_numpy() for name, v in result.per_scan.items()}, **result.per_node}


def weakened(seed, lowest):
    """Random scans, and the same with any share of their edges, or their largest, cut down."""
    rng = np.random.default_rng(seed)
    nodes, scans = rng.integers(4, 30), 40
    shape = (scans, nodes * (nodes - 1) // 2)
    edges = np.ceil(rng.lognormal(1, 2, shape)) * (rng.random(shape) < rng.random((scans, 1)))
    edges[:, 0] += 1
    edges *= 10.0 ** rng.integers(-9, 10, (scans, 1))
    chosen = rng.random(shape) < rng.random((scans, 1))
    chosen[::4] = (edges == edges.max(1, keepdims=True))[::4]
    factors = np.where(chosen, rng.uniform(lowest, 1, shape).clip(0), 1)
    return measured(edges), measured(edges * factors)


@pytest.mark.parametrize("seed", range(10))
def test_weakening_edges_raises_no_efficiency_and_shortens_no_path(seed):
    before, after = weakened(seed, lowest=0.01)
    rounding = 1 + 1e-12
    for name in NEVER_RISE:
        assert (after[name] <= before[name] * rounding).all(), name
    path = "path_length_inverse_weight"
    assert (after[path] * rounding >= before[path]).all()
    # These are cases that the division gets wrong.
    assert (after["global_efficiency_relative"] > 1.01 * before["global_efficiency_relative"]).any()


@pytest.mark.parametrize("seed", range(10))
def test_removing_edges_never_raises_global_efficiency(seed):
    before, after = weakened(seed, lowest=-1)
    assert (after["density"] < before["density"]).any()
    assert (after["global_efficiency"] <= before["global_efficiency"]).all()


def test_hubs_that_lose_a_fifth_of_their_weight_lower_the_efficiency_of_every_scan():
    edges = simulate_cohort(60, 40, 2).cohort.edges
    hubs = np.argsort(to_matrices(edges.mean(0)).sum(1))[-8:]
    at_a_hub = np.isin(edge_nodes(40), hubs).any(0)
    before, after = measured(edges), measured(edges * np.where(at_a_hub, 0.8, 1))
    assert (after["global_efficiency"] < 0.97 * before["global_efficiency"]).all()
    assert (after["path_length_inverse_weight"] > before["path_length_inverse_weight"]).all()
