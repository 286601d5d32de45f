"""Each measure equals bctpy's."""

import bct
import numpy as np
import pytest

from connharm.cohort import to_matrices
from connharm.graph import HEMISPHERIC_MEASURES, graph_measures, measures_of
from connharm.graph.communities import louvain
from tests.graph.oracle import bctpy_measures, bctpy_unscaled

WEIGHTS = {
    "continuous": lambda rng, size: rng.lognormal(0, 2, size),
    "binary": lambda rng, size: np.ones(size),
    # 1/3 + 1/6 = 1/2 and the like: ties that rounding keeps in one direction only.
    "tied": lambda rng, size: rng.choice([1.0, 2, 3, 4, 6, 7, 12, 14, 21], size),
    "counts": lambda rng, size: np.ceil(rng.lognormal(1, 1.5, size)),
}


def random_scan(rng, kind, nodes, density):
    size = nodes * (nodes - 1) // 2
    weights = WEIGHTS[kind](rng, size) * (rng.random(size) < density)
    weights[0] = 1
    return to_matrices(weights), to_matrices(rng.integers(1, 9, size) * 10.1)


def assert_matches(weights, millimetres=None):
    lengths = None if millimetres is None else millimetres[None]
    result = graph_measures(weights[None], lengths=lengths)
    found = {**result.per_scan.iloc[0], **{name: row[0] for name, row in result.per_node.items()}}
    expected = bctpy_measures(weights, millimetres, louvain(weights[None], 0).modules[0])
    unscaled = bctpy_unscaled(weights)
    assert found.keys() == expected.keys() | unscaled.keys()
    for name, value in unscaled.items():
        # These have the weights' units, in which any absolute tolerance could hide everything.
        np.testing.assert_allclose(found[name], value, rtol=1e-9, err_msg=name)
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-9, atol=1e-13, err_msg=name)
    return found


@pytest.mark.parametrize("kind", WEIGHTS)
@pytest.mark.parametrize(
    ("nodes", "density"), [(5, 0.6), (8, 0.7), (13, 0.9), (17, 0.5), (26, 0.25), (33, 0.05)]
)
def test_random_graphs(kind, nodes, density):
    found = assert_matches(*random_scan(np.random.default_rng(nodes), kind, nodes, density))
    assert {*found, *HEMISPHERIC_MEASURES} == set(measures_of("amount", lengths=True))


@pytest.mark.parametrize("kind", WEIGHTS)
def test_two_components_and_an_empty_region(kind):
    weights, millimetres = random_scan(np.random.default_rng(1), kind, 20, 0.8)
    component = np.array([0] * 11 + [1] + [2] * 8)
    found = assert_matches(weights * (component[:, None] == component), millimetres)
    assert found["unreachable_share"] == pytest.approx(1 - (11 * 10 + 8 * 7) / (20 * 19))
    assert all(np.isfinite(value).all() for value in found.values())


@pytest.mark.parametrize("kind", WEIGHTS)
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_tiny_and_huge_weights(kind, unit):
    weights, _ = random_scan(np.random.default_rng(4), kind, 17, 0.5)
    assert_matches(weights * unit)


def test_a_grid_whose_paths_all_tie():
    x, y = np.divmod(np.arange(42), 7)
    weights = (abs(x[:, None] - x) + abs(y[:, None] - y) == 1).astype(float)
    assert_matches(weights, weights * 0.1)


def test_a_complete_graph_has_no_rich_club():
    found = assert_matches(*random_scan(np.random.default_rng(2), "continuous", 16, 1))
    assert np.isnan(found["rich_club"])


@pytest.mark.parametrize("site", [0, -1], ids=["largest site", "smallest site"])
def test_sparse_scans(sparse_cohort, site):
    sites = sparse_cohort.scans["site"]
    at_site = sites == sites.value_counts().index[site]
    assert_matches(to_matrices(sparse_cohort.edges[at_site][0]))


def assert_reaches_bctpy(matrices):
    ours = graph_measures(matrices, measures=["modularity"]).per_scan["modularity"]
    theirs = [bct.modularity_louvain_und(m, seed=seed)[1] for seed, m in enumerate(matrices)]
    assert ours.mean() >= np.mean(theirs)


def test_louvain_reaches_bctpy_on_sparse_scans(sparse_cohort):
    assert_reaches_bctpy(to_matrices(sparse_cohort.edges[::15]))


@pytest.mark.parametrize("kind", WEIGHTS)
def test_louvain_reaches_bctpy_on_random_graphs(kind):
    rng = np.random.default_rng(3)
    assert_reaches_bctpy(np.array([random_scan(rng, kind, 50, 0.2)[0] for _ in range(30)]))
