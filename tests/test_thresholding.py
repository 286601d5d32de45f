"""Per-scan thresholds and the consistency mask."""

import numpy as np
import pytest
from scipy.stats import variation

from connharm.errors import DataError, UsageError
from connharm.runtime.diskarray import DiskArray
from connharm.thresholding import MASK_RULES, consistent_edges, strong_edges


@pytest.fixture(scope="module")
def edges():
    """150 scans of 86 nodes, whose totals differ."""
    random = np.random.default_rng(0)
    edges = random.gamma(random.uniform(0.5, 5, 3655), size=(150, 3655))
    return edges * (random.random(edges.shape) > 0.2) * random.lognormal(0, 0.5, (150, 1))


def test_the_rule_of_weights_is_roberts(edges):
    mask, spread = consistent_edges(edges, 0.4, "weights"), variation(edges, ddof=1)
    assert mask.sum() == 1462 and spread[mask].max() < spread[~mask].min()
    assert consistent_edges(edges, 0.405, "weights").sum() == 1480


def test_the_default_rule_is_that_of_shares(edges):
    mask, spread = consistent_edges(edges, 0.4), variation(edges / edges.sum(1, keepdims=True))
    assert mask.sum() == 1462 and spread[mask].max() < spread[~mask].min()


@pytest.mark.parametrize("factor", [20, 1e-9, 1e9])
def test_one_scan_in_other_units_changes_no_edge(edges, factor):
    spoilt = np.r_[edges[:1] * factor, edges[1:]]
    assert np.array_equal(consistent_edges(spoilt, 0.4), consistent_edges(edges, 0.4))
    assert (
        consistent_edges(spoilt, 0.4, "weights") != consistent_edges(edges, 0.4, "weights")
    ).any()


def test_an_empty_scan_changes_no_edge(edges):
    with_empty = np.r_[edges, np.zeros_like(edges[:1])]
    assert np.array_equal(consistent_edges(with_empty, 0.4), consistent_edges(edges, 0.4))
    assert not consistent_edges(np.zeros((3, 6)), 0.5).any()


@pytest.mark.parametrize("seed", range(5))
def test_no_order_or_unit_decides_among_tied_edges(seed):
    random = np.random.default_rng(seed)
    counts = random.poisson(0.3, (6, 300)).astype(float)
    scans, edges = random.permutation(6), random.permutation(300)
    for share in (0.2, 0.5, 0.7):
        shuffled = consistent_edges(counts[scans][:, edges] * 0.37, share)
        assert np.array_equal(shuffled, consistent_edges(counts, share)[edges])


@pytest.mark.parametrize("rule", MASK_RULES)
def test_a_cohort_on_disk_gives_the_same_mask(edges, rule, tmp_path):
    stored = DiskArray.create(tmp_path, edges.shape)
    stored[:] = edges
    expected = consistent_edges(edges[5:], 0.4, rule)
    assert np.array_equal(consistent_edges(stored[5:], 0.4, rule), expected)


@pytest.mark.parametrize("rule", MASK_RULES)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_weights_that_are_not_finite_are_refused(rule, value):
    with pytest.raises(DataError, match="NaN or infinite"):
        consistent_edges(np.array([[1, 2, 3], [1, value, 2]]), 0.5, rule)


def test_an_edge_that_nobody_has_is_not_chosen_and_ties_go_to_the_stronger():
    edges = np.array([[0, 1, 3, 2, 0, 0], [0, 0, 0, 0, 0, 0.0]])
    assert consistent_edges(edges, 0.9).tolist() == [False, True, True, True, False, False]
    assert np.flatnonzero(consistent_edges(edges * 1e-7, 1 / 3)).tolist() == [2, 3]
    assert consistent_edges(edges, 1).all()


def test_a_percentage_and_an_unknown_rule_are_refused():
    with pytest.raises(UsageError, match=r"Try 0\.4"):
        consistent_edges(np.ones((3, 3)), 40)
    with pytest.raises(UsageError, match="'shares'"):
        consistent_edges(np.ones((3, 3)), 1, "share")


def test_density_keeps_ties_and_creates_nothing():
    amounts = np.array([5, 2, 2, 1, 0, 0.0])
    assert strong_edges(amounts, density=1 / 3).tolist() == [True] * 3 + [False] * 3
    assert strong_edges(amounts, density=1).sum() == 4
    assert strong_edges(amounts, min_weight=2, min_fraction=0.5).sum() == 1
