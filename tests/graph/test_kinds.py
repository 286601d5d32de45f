"""The measures of signed weights and of properties, against bctpy."""

import bct
import numpy as np
import pytest

from connharm.cohort import to_edges, to_matrices
from connharm.errors import DataError, UsageError
from connharm.graph import DESCRIPTIONS, graph_measures, measures_of
from connharm.graph.communities import signed_louvain
from connharm.weights import KINDS


def correlations(seed, nodes, shared=0.3):
    """Of time series in four networks, two of which oppose the others."""
    rng = np.random.default_rng(seed)
    signals = rng.normal(size=(3, 80))
    own = np.r_[signals[:2], -signals[:2]][np.arange(nodes) % 4]
    series = 0.6 * own + shared * signals[2] + rng.normal(size=(nodes, 80))
    return to_matrices(to_edges(np.corrcoef(series)))


def measured(matrix, kind="correlation", **options):
    result = graph_measures(matrix[None], kind=kind, **options)
    return {**result.per_scan.iloc[0], **{name: row[0] for name, row in result.per_node.items()}}


def modules_of(matrix):
    return signed_louvain(np.fmax(matrix, 0)[None], np.fmax(-matrix, 0)[None], 0)[0][0]


def by_bctpy(matrix, modules):
    nodes, positive = len(matrix), matrix.clip(0)
    above, below, *_ = bct.strengths_und_sign(matrix)
    nodal = {
        "strength": (above, -below),
        "participation": bct.participation_coef_sign(matrix, modules),
        "clustering": bct.clustering_coef_wu_sign(matrix.copy()),
    }
    found = {
        f"{name}_{sign}": values
        for name, both in nodal.items()
        for sign, values in zip(("positive", "negative"), both, strict=True)
    }
    distances = bct.distance_wei(bct.invert(positive))[0]
    between = bct.betweenness_wei(bct.invert(positive))
    return found | {
        **{f"mean_{name}": values.mean() for name, values in found.items()},
        "betweenness_positive": between / ((nodes - 1) * (nodes - 2)),
        "mean_weight": to_edges(matrix).mean(),
        "negative_share": (to_edges(matrix) < 0).mean(),
        "modularity_signed": bct.modularity_und_sign(matrix, modules, "sta")[1],
        "path_length_positive": bct.charpath(distances, include_infinite=False)[0],
        "global_efficiency_positive": bct.efficiency_wei(positive),
        "unreachable_share": np.isinf(to_edges(distances)).mean(),
    }


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-9, atol=1e-13, err_msg=name)


@pytest.mark.parametrize(("nodes", "shared"), [(5, 0), (18, 0.3), (33, 0.3), (21, 3)])
@pytest.mark.parametrize(("kind", "unit"), [("correlation", 1), ("signed", 40)])
def test_signed_measures_are_bctpys(nodes, shared, kind, unit):
    matrix = unit * correlations(nodes, nodes, shared)
    assert_close(measured(matrix, kind), by_bctpy(matrix, modules_of(matrix)))


def test_signed_louvain_reaches_bctpy():
    rng = np.random.default_rng(0)
    matrices = to_matrices(rng.normal(0.1, 0.2, (20, 40 * 39 // 2)))
    ours = graph_measures(matrices, kind="signed").per_scan["modularity_signed"]
    assert ours.mean() >= np.mean([bct.modularity_louvain_und_sign(m, seed=0)[1] for m in matrices])


def test_a_region_without_signal_is_no_part_of_the_graph():
    matrix, kept = correlations(1, 24), ~np.isin(np.arange(24), [0, 5, 6, 23])
    matrix[~kept] = matrix[:, ~kept] = np.nan
    expected = by_bctpy(matrix[kept][:, kept], modules_of(matrix)[kept])
    for name, value in expected.items():
        value = value * (23 / 19 if "strength" in name else 18 / 22 if "between" in name else 1)
        expected[name] = value
        if np.ndim(value):
            expected[name] = np.full(24, np.nan)
            expected[name][kept] = value
    assert_close(measured(matrix), expected)


def test_measures_do_not_fall_with_the_number_of_regions():
    whole = np.array([correlations(seed, 80) for seed in range(10)])
    lacking = whole.copy()
    lacking[:, :16] = lacking[:, :, :16] = np.nan
    names = measures_of("correlation", headline=True)
    before, after = (
        graph_measures(m, kind="correlation", measures=names, hemispheres="LR" * 40).per_scan.mean()
        for m in (whole, lacking)
    )
    np.testing.assert_allclose(after, before, rtol=0.03, atol=0.003)


def test_a_scan_without_any_signal_has_no_measures():
    found = measured(np.full((6, 6), np.nan), hemispheres="LLLRRR")
    assert found.keys() == set(measures_of("correlation"))
    assert all(np.isnan(value).all() for value in found.values())


def test_a_property_is_averaged_over_the_edges_that_have_it():
    matrix = to_matrices(np.array([0.4, 0.6, 0, 0.2, 0, 0]))
    found = measured(matrix, "property", hemispheres="LLRR")
    assert found["mean_weight"] == pytest.approx(0.4)
    assert found["intra_hemispheric_weight"] == pytest.approx(0.4)
    assert found["inter_hemispheric_weight"] == pytest.approx(0.4)
    np.testing.assert_allclose(found["node_weight"], [0.5, 0.3, 0.4, np.nan])
    assert found["global_efficiency"] == pytest.approx(bct.efficiency_wei(matrix))


def test_hemispheric_means_leave_missing_values_out():
    matrix = to_matrices(np.array([0.5, -0.2, np.nan, 0, -0.4, 0.1]))
    found = measured(matrix, hemispheres="LLRR")
    assert found["intra_hemispheric_weight"] == pytest.approx(0.3)
    assert found["inter_hemispheric_weight"] == pytest.approx(-0.2)


def test_every_measure_belongs_to_a_kind():
    assert {n for kind in KINDS for n in measures_of(kind, lengths=True)} == DESCRIPTIONS.keys()
    assert all(set(measures_of(kind, headline=True)) < set(measures_of(kind)) for kind in KINDS)


def test_weights_and_measures_of_another_kind_are_refused():
    matrix = correlations(0, 8)
    with pytest.raises(DataError, match="kind='correlation'"):
        measured(matrix, "amount")
    with pytest.raises(DataError, match="kind='signed'"):
        measured(9 * matrix)
    with pytest.raises(UsageError, match="global_efficiency_positive"):
        measured(matrix, measures=["global_efficiency"])
    with pytest.raises(UsageError, match="Leave out `lengths`"):
        measured(matrix, lengths=np.ones((1, 8, 8)))
