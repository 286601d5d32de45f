"""What `graph_measures` takes, returns and refuses."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from connharm import graph
from connharm.cohort import to_matrices
from connharm.errors import DataError, UsageError
from connharm.graph import graph_measures, measures, networks
from connharm.runtime import parallel
from connharm.runtime.diskarray import DiskArray

NODES = 21
SIDES = ["L"] * 10 + ["R"] * 9 + [None, np.nan]


@pytest.fixture
def edges():
    rng = np.random.default_rng(0)
    shape = (9, NODES * (NODES - 1) // 2)
    return np.ceil(rng.lognormal(2, 2, shape)) * (rng.random(shape) < 0.4)


@pytest.fixture
def lengths(edges):
    return np.random.default_rng(1).uniform(10, 150, edges.shape)


def flat(result):
    return {**{name: v.to_numpy() for name, v in result.per_scan.items()}, **result.per_node}


def assert_same(one, other):
    np.testing.assert_equal(flat(one), flat(other))


def test_the_exported_names_are_what_comes_back(edges, lengths):
    result = graph_measures(edges, lengths=lengths, hemispheres=SIDES)
    lists = (
        *(graph.SHEN_MEASURES, graph.SHEN_MEASURES_UNSCALED),
        *(graph.NEWLIN_MEASURES, graph.NEWLIN_MEASURES_RELATIVE, graph.NEWLIN_MEASURES_MM),
    )
    assert [len(set(names)) for names in lists] == [6, 6, 12, 12, 12]
    assert "global_efficiency_relative" in graph.SHEN_MEASURES
    assert set(result.per_scan) == {graph.UNREACHABLE_SHARE}.union(*lists)
    assert tuple(result.per_node) == graph.NODAL_MEASURES
    assert all(values.shape == (9, NODES) for values in result.per_node.values())
    assert flat(result).keys() == set(graph.measures_of("amount", lengths=True))


def test_hemispheric_strengths_leave_out_nodes_without_a_side(edges):
    weights = to_matrices(edges)
    table = graph_measures(edges, hemispheres=pd.Series(SIDES, dtype="string")).per_scan
    within = weights[:, :10, :10].sum((1, 2)) + weights[:, 10:19, 10:19].sum((1, 2))
    np.testing.assert_allclose(table.intra_hemispheric_strength, within / 2)
    between = weights[:, :10, 10:19].sum((1, 2))
    np.testing.assert_allclose(table.inter_hemispheric_strength, between)


@pytest.mark.parametrize("sides", [None, [None] * NODES, ["L"] * NODES])
def test_hemispheric_strengths_need_both_sides(edges, sides):
    table = graph_measures(edges, hemispheres=sides, measures=graph.SHEN_MEASURES).per_scan
    assert list(table) == [n for n in graph.SHEN_MEASURES if n not in graph.HEMISPHERIC_MEASURES]


def test_every_form_of_input_gives_the_same(edges, lengths, tmp_path):
    def on_disk(values):
        array = DiskArray.create(tmp_path, values.shape)
        array[:] = values
        return array

    expected = graph_measures(edges, lengths=lengths)
    for form in (
        on_disk,
        np.asfortranarray,
        pd.DataFrame,
        to_matrices,
        lambda values: to_matrices(values).tolist(),
        lambda values: np.triu(to_matrices(values)),
        lambda values: np.tril(to_matrices(values)),
        lambda values: to_matrices(values) + np.diag(np.full(NODES, np.nan)),
    ):
        assert_same(graph_measures(form(edges), lengths=form(lengths)), expected)
    for weights in (
        edges.astype(np.int32),
        np.where(edges > 0, edges, -0.0),
        np.triu(to_matrices(edges)) * 1.5 + np.tril(to_matrices(edges)) * 0.5,
    ):
        assert_same(graph_measures(weights, lengths=lengths), expected)


@pytest.mark.parametrize("filler", [0, np.nan, -1, 1e-3])
def test_lengths_of_absent_edges_do_not_count(edges, lengths, filler):
    filled = np.where(edges > 0, lengths, filler)
    assert_same(graph_measures(edges, lengths=filled), graph_measures(edges, lengths=lengths))


def test_a_scan_does_not_depend_on_its_neighbours_or_the_workers(edges, lengths, monkeypatch):
    settings = {"hemispheres": SIDES, "seed": 3}
    together = graph_measures(edges, lengths=lengths, **settings)
    for scan in range(len(edges)):
        alone = graph_measures(edges[[scan]], lengths=lengths[[scan]], **settings)
        np.testing.assert_equal(flat(alone), {k: v[[scan]] for k, v in flat(together).items()})
    monkeypatch.setattr(measures, "BLOCK_CELLS", 2 * NODES**2)
    with parallel.using(nprocs=3):
        assert_same(graph_measures(edges, lengths=lengths, **settings), together)


def test_the_seed_changes_the_modules_and_nothing_else(edges):
    sparse = (edges > 0).astype(float)
    one, other = (flat(graph_measures(sparse, seed=seed)) for seed in (0, 1))
    changed = {name for name in one if not np.array_equal(one[name], other[name])}
    assert changed == {"modularity", "participation", "mean_participation"}


def test_each_measure_alone_equals_its_part_of_the_whole(edges, lengths):
    given = {"lengths": lengths, "hemispheres": SIDES}
    for name, values in flat(graph_measures(edges, **given)).items():
        np.testing.assert_equal(flat(graph_measures(edges, **given, measures=name)), {name: values})


def test_global_measures_skip_the_costly_steps(edges, monkeypatch):
    for step in ("local_efficiency", "count_paths", "clustering", "assortativity", "rich_club"):
        monkeypatch.delattr(networks, step)
    result = graph_measures(edges, hemispheres=SIDES, measures=graph.SHEN_MEASURES)
    assert tuple(result.per_scan) == graph.SHEN_MEASURES
    assert not result.per_node


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_scale_the_measures_that_have_them_and_change_nothing_else(edges, unit):
    edges = edges * np.random.default_rng(2).uniform(1, 2, edges.shape)
    scaled = flat(graph_measures(edges * unit, hemispheres=SIDES))
    for name, values in flat(graph_measures(edges, hemispheres=SIDES)).items():
        factor = unit if name.endswith(("strength", "unscaled")) or name in graph.RELATIVE else 1
        factor = 1 / unit if name == "path_length_inverse_weight" else factor
        np.testing.assert_allclose(scaled[name] / factor, values, 1e-10, 1e-14, err_msg=name)


def test_both_versions_share_one_search_for_paths(edges, monkeypatch):
    searches = Mock(wraps=networks.shortest_distances), Mock(wraps=networks.local_efficiency)
    monkeypatch.setattr(networks, "shortest_distances", searches[0])
    monkeypatch.setattr(networks, "local_efficiency", searches[1])
    graph_measures(edges)
    assert [search.call_count for search in searches] == [1, 1]


def test_edges_too_weak_to_add_to_a_path_keep_everything_finite(edges):
    weights = to_matrices(edges)
    weights[:, 0] *= 1e-25
    weights[:, :, 0] *= 1e-25
    result = graph_measures(weights)
    assert all(np.isfinite(values).all() for values in flat(result).values())
    assert (result.per_node["betweenness"] <= 1).all()


@pytest.mark.parametrize("nodes", [2, 3, 9])
def test_what_a_scan_does_not_define_is_nan(nodes):
    result = graph_measures(np.stack([np.zeros((nodes, nodes)), np.full((nodes, nodes), 0.1)]))
    empty, uniform = (set(row.index[row.isna()]) for _, row in result.per_scan.iterrows())
    assert uniform == {"assortativity", "rich_club"}
    paths = {"path_length_inverse_weight", "edge_count_inverse_weight"}
    assert empty == {"modularity", "path_length_inverse_weight_relative", *paths, *uniform}
    assert list(result.per_scan.unreachable_share) == [1, 0]
    assert not any(values[0].any() for values in result.per_node.values())


def test_every_bad_cell_is_named_at_once(edges, lengths, monkeypatch):
    monkeypatch.setattr(measures, "BLOCK_CELLS", 2 * NODES**2)
    weights, millimetres = to_matrices(edges + 1), to_matrices(lengths)
    weights[0, 2, 3], weights[4, 7, 1], weights[8, 0, 1:3] = np.nan, -0.5, np.inf
    millimetres[5, 4, 6] = millimetres[5, 6, 4] = 0
    with pytest.raises(DataError) as error:
        graph_measures(weights, lengths=millimetres)
    assert str(error.value).splitlines()[1:-1] == [
        "  - scan 0: a weight is negative or not finite at [2, 3]",
        "  - scan 4: a weight is negative or not finite at [1, 7]",
        "  - scan 5: an edge has weight but no positive length at [4, 6]",
        "  - scan 8: a weight is negative or not finite at [0, 1] and 1 more",
    ]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (1 - np.eye(78), r"For one scan, pass matrices\[None\]"),
        (np.triu(np.ones((10, 10))), "For one scan"),
        (np.arange(400).reshape(20, 20), "For one scan"),
        (np.ones(6), "For one scan"),
        (np.ones((2, 7)), "not the upper triangle"),
        (np.ones((2, 4, 5)), r"not \(2, 4, 5\)"),
        (np.ones((0, 6)), "at least one scan"),
        (np.ones((3, 1, 1)), "two nodes"),
        ([np.ones((3, 3)), np.ones((4, 4))], "differ in size"),
        (np.ones((2, 6), complex), "real numbers"),
        ("study/", "real numbers"),
    ],
)
def test_arrays_of_the_wrong_shape_or_type(weights, message):
    with pytest.raises(DataError, match=message):
        graph_measures(weights)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"lengths": np.ones((9, 6))}, DataError, "9 scans of 4 nodes"),
        ({"hemispheres": ["L", "R"]}, DataError, "2 entries for 21 nodes"),
        ({"hemispheres": ["lh-insula"] * NODES}, DataError, "'lh-insula'.*hemispheres_of"),
        ({"measures": ["modularty"]}, UsageError, "Did you mean 'modularity'"),
        ({"measures": graph.NEWLIN_MEASURES_MM}, UsageError, "'path_length_mm' needs `lengths`"),
        ({"seed": None}, UsageError, "whole number"),
    ],
)
def test_bad_options(edges, options, error, message):
    with pytest.raises(error, match=message):
        graph_measures(edges, **options)
