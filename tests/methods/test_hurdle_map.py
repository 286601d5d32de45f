"""The hurdle method's map, its level and its model, on simulations with known truth."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from connharm import Hurdle
from connharm.runtime.diskarray import DiskArray
from connharm.simulate import simulate_cohort

PEOPLE = 150
EDGES = 60


def gamma_sites(shapes, means=(1, 1), floors=(0, 0), people=PEOPLE, edges=EDGES, seed=0):
    """Sites A, B, ... of gamma weights, each blind to its own weakest share ``floors``."""
    random = np.random.default_rng(seed)
    blocks = []
    for shape, mean, floor in zip(shapes, means, floors, strict=True):
        ranks = random.random((people, edges))
        blocks.append(stats.gamma.ppf(ranks, shape, scale=mean / shape) * (ranks > floor))
    scans = pd.DataFrame({"site": np.repeat(list("ABCDEF"[: len(shapes)]), people)})
    return np.vstack(blocks) * np.geomspace(10, 1000, edges), scans


def by_site(values, scans):
    return [values[(scans["site"] == site).to_numpy()] for site in scans["site"].unique()]


@pytest.mark.parametrize("shapes, means", [((1, 6), (1, 1.5)), ((400, 900), (1, 2))])
def test_new_scans_get_the_same_distribution_at_each_site(shapes, means):
    edges, scans = gamma_sites(shapes, means)
    model = Hurdle().fit(edges, covariates=scans)
    after = model.transform(gamma_sites(shapes, means, seed=1)[0], covariates=scans)
    first, second = by_site(after / np.geomspace(10, 1000, EDGES), scans)
    assert stats.ks_2samp(first.ravel(), second.ravel()).statistic < 0.04
    assert after.all()


def test_sites_that_lie_far_apart_do_not_widen_the_target():
    edges, scans = gamma_sites((20, 20, 20), (1, 1.4, 30), (0, 0, 0))
    after = Hurdle().fit_transform(edges, covariates=scans)
    spread = np.log(by_site(edges, scans)[0]).std(axis=0).mean()
    assert np.log(after).std(axis=0).mean() == pytest.approx(spread, rel=0.07)


def test_the_map_keeps_order_and_continues_beyond_the_fitted_range():
    cohort = simulate_cohort(people=120, nodes=20, sites=3, site_spread=0.5).cohort
    model = Hurdle().fit(cohort.edges, covariates=cohort.scans)
    typical, steps, moved = cohort.edges.mean(axis=0) + 1, np.geomspace(1e-9, 1e9, 1501), 0
    for _, scan in cohort.scans.groupby("site").head(1).iterrows():
        scans = pd.DataFrame([scan] * len(steps))
        for edge in range(0, len(typical), 5):
            ladder = np.tile(typical, (len(steps), 1))
            ladder[:, edge] *= steps
            after = model.transform(ladder, covariates=scans)[:, edge]
            assert np.where(after[1:] > 0, after[1:] > after[:-1], after[:-1] == 0).all()
            factors = after / ladder[:, edge]
            assert factors[-1] == pytest.approx(factors[-100])
            assert factors[0] == pytest.approx(factors[100])
            assert 0 < factors[-1] <= factors.max() < 1000
            moved += factors.max() > 1.05 * factors.min()
    assert moved > 50, "the ladders pass through the maps' bends"


def test_only_the_weakest_detections_are_dropped_and_the_summary_counts_them():
    edges, scans = gamma_sites((2, 2), floors=(0, 0.15))
    model = Hurdle().fit(edges, covariates=scans)
    after = model.transform(edges, covariates=scans)
    (dense, sparse), (thinned, same) = by_site(edges, scans), by_site(after, scans)
    assert (thinned > 0).mean() == pytest.approx((sparse > 0).mean(), abs=0.01)
    assert np.array_equal(same > 0, sparse > 0)
    # A detection is weak relative to its own scan's scale.
    shares = dense / (dense @ model.parameters_["scale_weights"])[:, None]
    assert ((shares * (thinned == 0)).max(0) < np.where(thinned > 0, shares, np.inf).min(0)).all()
    # The sites measure what they detect alike, so the survivors keep their weights.
    assert np.median((thinned / dense)[thinned > 0]) == pytest.approx(1, abs=0.03)

    rows = model.site_summary().rows
    assert rows["dropped_connections"].tolist() == pytest.approx([(thinned == 0).mean(), 0])
    assert rows["dropped_weight"][0] == pytest.approx(dense[thinned == 0].sum() / dense.sum())
    assert rows["sets_level"].tolist() == [0, EDGES]
    assert "Site 'B' had the fewest detections on" in model.findings()[0]


def test_the_reference_site_sets_the_level_and_a_sparser_site_keeps_its_gap():
    edges, scans = gamma_sites((2, 2, 2), (1, 2, 1), (0, 0.1, 0.3))
    model = Hurdle(reference_site="B").fit(edges, covariates=scans)
    after = by_site(model.transform(edges, covariates=scans), scans)
    assert [(site > 0).mean() for site in after] == pytest.approx([0.9, 0.9, 0.7], abs=0.02)
    tops = [np.quantile(site, 0.7, axis=0).sum() for site in after]
    assert tops == pytest.approx([tops[1]] * 3, rel=0.07)
    assert re.search(r"'C' lacks 2\d%, since it is sparser than the ref", model.findings()[-1])


def test_added_sites_meet_the_level_that_was_fixed_at_the_fit():
    edges, scans = gamma_sites((2, 2, 5, 2), (1, 1, 2, 1), (0, 0.1, 0, 0.3))
    old = scans["site"].isin(["A", "B"]).to_numpy()
    model = Hurdle().fit(edges[old], covariates=scans[old])
    model = model.add_sites(edges[~old], covariates=scans[~old])
    after = by_site(model.transform(edges, covariates=scans), scans)
    assert [(site > 0).mean() for site in after] == pytest.approx([0.9, 0.9, 0.9, 0.7], abs=0.02)
    assert after[2].sum() == pytest.approx(after[1].sum(), rel=0.05)
    assert model.site_summary().rows["gap"][3] == pytest.approx(0.2 / 0.9, abs=0.03)
    gaps = [sentence for sentence in model.findings() if " lacks " in sentence]
    assert len(gaps) == 1
    assert re.search(r"'D' lacks 2\d%, since it was added", gaps[0])


def test_repeated_scans_count_as_one_person():
    edges, scans = gamma_sites((2, 2), (1, 1.3), (0, 0.1), people=20)
    scans["participant_id"] = [f"sub-{n}" for n in range(len(scans))]
    rows = np.repeat(np.arange(len(scans)), np.random.default_rng(0).integers(1, 10, len(scans)))
    once = Hurdle().fit(edges, covariates=scans)
    often = Hurdle().fit(edges[rows], covariates=scans.iloc[rows])
    expected = once.transform(edges, covariates=scans)
    assert often.transform(edges, covariates=scans) == pytest.approx(expected, rel=1e-4)


def test_covariates_without_an_effect_inject_a_bounded_site_effect():
    """The worst case: slopes from ages of 20 ± 1 and 70 ± 1 must bridge the 50 years between."""
    edges, scans = gamma_sites((2, 2), people=40, edges=300)
    scans["age"] = np.where(scans["site"] == "A", 20, 70) + np.random.default_rng(0).normal(size=80)
    after = Hurdle().fit_transform(edges, covariates=scans)
    young, old = (site.mean(axis=0) for site in by_site(np.log(after / edges), scans))
    assert np.sqrt(np.mean((old - young) ** 2)) < 0.05
    assert np.log(after / edges).std() < 0.05


def test_a_strong_effect_on_one_edge_alone_is_kept():
    edges, scans = gamma_sites((20, 20), edges=3000, people=60)
    random = np.random.default_rng(0)
    scans["age"] = np.where(scans["site"] == "A", 30, 50) + random.normal(0, 10, len(scans))
    edges[:, 7] *= np.exp(-0.04 * scans["age"])
    after = Hurdle().fit_transform(edges, covariates=scans)
    assert np.polyfit(scans["age"], np.log(after[:, 7]), 1)[0] == pytest.approx(-0.04, rel=0.1)


def test_the_model_holds_none_of_a_sites_own_weights():
    edges, scans = gamma_sites((2, 2), (1, 5), people=5)
    edges[1:, :20] = 0
    model = Hurdle().fit(edges, covariates=scans).parameters_
    stored = np.vstack([*model["site_source"], model["knots"], model["target"]]) + model["centre"]
    # The model's weights are relative to each scan's scale, so the scans' must be too.
    relative = edges / (edges @ model["scale_weights"])[:, None]
    assert np.exp(model["centre"][20:]) == pytest.approx(relative[:, 20:].mean(axis=0), rel=0.6)
    distances = np.abs(np.exp(stored[:, None]) / np.maximum(relative, 1e-9) - 1).min(axis=0)
    # By chance, 0.2% of weights lie this near to some stored value.
    assert (distances[:, 20:] < 1e-5).mean() < 0.02
    assert distances[0, :20].min() > 0.01, "edges that one person alone has"


def test_many_edges_give_one_result_in_any_order_and_from_disk(tmp_path):
    """With more edges than are sampled, the sample must not follow their order."""
    cohort = simulate_cohort(people=300, nodes=70, sites=3).cohort
    edges, scans = np.round(cohort.edges / cohort.edges.mean() * 20), cohort.scans
    expected = Hurdle().fit_transform(edges, covariates=scans)
    random = np.random.default_rng(0)
    rows, columns = (random.permutation(count) for count in edges.shape)
    on_disk = DiskArray.create(tmp_path, edges.shape)
    on_disk[:] = edges[rows][:, columns]
    shuffled = np.asarray(Hurdle().fit_transform(on_disk, covariates=scans.iloc[rows]))
    np.testing.assert_allclose(shuffled, expected[rows][:, columns], rtol=1e-6)


@pytest.mark.parametrize("people, edges", [(3, 1), (3, 40), (30, 2)])
@pytest.mark.parametrize("binary", [False, True])
def test_tiny_and_binary_inputs(people, edges, binary):
    weights, scans = gamma_sites((2, 2), (1, 2), (0, 0.1 * binary), people, edges)
    if binary:
        weights = np.column_stack([weights > 0, np.arange(len(weights)) > 0]).astype(float)
    scans["age"] = np.random.default_rng(0).uniform(20, 60, len(scans))
    after = Hurdle().fit_transform(weights, covariates=scans)
    factors = after[after > 0] / weights[after > 0]
    assert 0.1 < factors.min() <= factors.max() < 10


@pytest.mark.parametrize("factor", [0, 20, 1e6])
def test_a_scan_that_is_empty_or_in_other_units_does_not_move_its_site(factor):
    edges, scans = gamma_sites((4, 4), (1, 1.5), people=20)
    spoilt = np.vstack([edges[:1] * factor, edges[1:]])
    clean, beside = (Hurdle().fit_transform(e, covariates=scans)[1:] for e in (edges, spoilt))
    assert beside.sum(axis=1) / clean.sum(axis=1) == pytest.approx(1, abs=0.02)
