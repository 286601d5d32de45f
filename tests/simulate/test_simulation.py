"""The simulator plants what it says it does, as judged by estimators that know nothing of it."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

from connharm.cohort import edge_nodes
from connharm.errors import UsageError
from connharm.runtime.parallel import using
from connharm.simulate import NO_SITE_EFFECTS, simulate_cohort

DENSE = {"sparsity": 0, "repeat_share": 0}
NO_BIOLOGY = dict.fromkeys(
    ["age_effect", "sex_effect", "patient_deficit", "person_spread", "volume_spread"], 0
)


@pytest.fixture(scope="module")
def default():
    return simulate_cohort()


def with_only(effect, **settings):
    """Two large sites that differ in one way."""
    others = {name: 0 for name in NO_SITE_EFFECTS if name != effect}
    return simulate_cohort(nodes=16, site_sizes=[800, 800], **others, **NO_BIOLOGY, **settings)


def by_site(simulation):
    edges = simulation.cohort.edges
    return [edges[simulation.scans.site == site] for site in simulation.sites]


def test_default_cohort_has_six_unequal_sites_with_one_patient_share(default):
    scans = default.cohort.scans
    people = scans.drop_duplicates("participant_id").groupby("site")
    assert list(scans) == [
        *("participant_id", "session_id", "scan_id", "site", "age", "sex", "group", "score")
    ]
    assert scans.scan_id.is_unique and scans.scan_id.is_monotonic_increasing
    assert list(people.groups) == default.sites == list("ABCDEF")
    assert people.size().sum() == 240 < len(scans)
    assert (people.size().diff().dropna() < 0).all()
    assert np.ptp(people.age.mean()) > 8
    assert people.group.agg(lambda g: (g == "patient").mean()).between(0.27, 0.33).all()
    assert (scans.score.notna() == (scans.group == "patient")).all()


def test_weights_look_like_tractography(default):
    cohort = default.cohort
    means = cohort.edges.mean(0)
    first, second = edge_nodes(86)
    side = cohort.nodes.hemisphere.to_numpy()
    crossing = side[first] != side[second]
    assert (cohort.nodes.label.str[0].str.upper() == side).all()
    assert 0.4 < (cohort.edges > 0).mean() < 0.8
    assert np.sort(means)[-len(means) // 10 :].sum() > 0.6 * means.sum()
    assert stats.spearmanr(means, default.anatomy.lengths).statistic < -0.6
    assert means[~crossing].mean() > 2 * means[crossing].mean()
    assert ((cohort.lengths > 0) == (cohort.edges > 0)).all()
    consistent = np.argsort(cohort.edges.std(0) / (means + 1e-12) + (means == 0) * 1e9)[:1462]
    assert 0.01 < (cohort.edges[:, consistent] == 0).mean() < 0.15


def test_people_are_recognised_in_their_second_session(default):
    logs, scans = np.log1p(default.cohort.edges), default.scans
    first, second = (scans.session_id == session for session in ("ses-1", "ses-2"))
    logs = logs - logs.mean(0)
    nearest = (logs[second] @ logs[first].T / np.linalg.norm(logs[first], axis=1)).argmax(1)
    assert list(scans.participant_id[first].iloc[nearest]) == list(scans.participant_id[second])


def test_site_free_weights_are_the_cohort_without_site_effects():
    with_effects = simulate_cohort(40, 12, 3)
    without = simulate_cohort(40, 12, 3, **NO_SITE_EFFECTS)
    np.testing.assert_array_equal(with_effects.site_free, without.cohort.edges)
    assert not np.allclose(with_effects.site_free, with_effects.cohort.edges)


def test_site_factors_are_exact_and_centred_on_the_scans():
    simulation = simulate_cohort(40, 12, 3, site_spread=0, site_covariance=0, site_detection=0)
    factors = simulation.site_factors[simulation.scans.site.map(simulation.sites.index)]
    np.testing.assert_allclose(simulation.cohort.edges, simulation.site_free * factors)
    np.testing.assert_allclose(np.log(factors).mean(0), 0, atol=1e-12)


def test_noise_is_gamma():
    simulation = with_only(None, **DENSE)
    anatomy = simulation.anatomy
    levels = stats.gamma.cdf(
        simulation.cohort.edges, anatomy.shapes, scale=anatomy.weights / anatomy.shapes
    )
    assert stats.kstest(levels.ravel(), "uniform").pvalue > 0.01


def test_site_spread_changes_the_variance_and_not_the_mean():
    simulation = with_only("site_spread", **DENSE)
    a, b = by_site(simulation)
    powers = simulation.site_effects.powers
    np.testing.assert_allclose(np.log(a).std(0) / np.log(b).std(0), powers[0] / powers[1], rtol=0.2)
    assert abs(np.log(powers[0] / powers[1]).mean()) > 0.2
    assert abs(np.log(a.mean(0) / b.mean(0)).mean()) < 0.01


def test_site_covariance_is_that_of_the_planted_patterns():
    simulation = with_only("site_covariance", site_covariance=0.5, **DENSE)
    pairs = edge_nodes(120)
    for edges, patterns in zip(by_site(simulation), simulation.site_effects.patterns, strict=True):
        found, planted = np.cov(np.log(edges).T)[pairs], (patterns.T @ patterns)[pairs]
        assert np.corrcoef(found, planted)[0, 1] > 0.95
        assert abs(np.log(edges.mean(0) / simulation.anatomy.weights).mean()) < 0.03


def test_site_detection_changes_which_edges_are_present_and_no_weight():
    simulation = with_only("site_detection", repeat_share=0)
    a, b = by_site(simulation)
    detection = np.log(simulation.site_effects.detection)
    gap = (a > 0).mean(0) - (b > 0).mean(0)
    assert stats.spearmanr(gap, detection[0] - detection[1]).statistic < -0.4
    assert abs(gap.mean()) > 0.05
    edges = simulation.cohort.edges
    both = (edges > 0) & (simulation.site_free > 0)
    np.testing.assert_array_equal(edges[both], simulation.site_free[both])


def test_a_gamma_glm_finds_the_planted_biology():
    simulation = simulate_cohort(3000, 8, 2, **NO_SITE_EFFECTS, **DENSE)
    scans, biology = simulation.scans, simulation.biology
    decades = (scans.age - 42) / 10
    terms = [decades, decades**2, scans.sex == "M", simulation.severity]
    design = sm.add_constant(np.column_stack([*terms, np.log(simulation.interface_volumes)]))
    family = sm.families.Gamma(sm.families.links.Log())
    fits = [sm.GLM(edge, design, family).fit() for edge in simulation.cohort.edges.T]
    planted = np.c_[biology.age, biology.age_squared, biology.sex, biology.patient, np.ones(28)]
    found, errors = (np.array([getattr(f, name)[1:] for f in fits]) for name in ("params", "bse"))
    assert np.abs((found - planted) / errors).max() < 4
    assert (np.abs(planted / errors).max(0) > 2).all()
    patients = scans.group == "patient"
    assert np.corrcoef(scans.score[patients], simulation.severity[patients])[0, 1] > 0.9


def test_sizes_shares_sessions_and_travellers():
    scans = simulate_cohort(
        nodes=5, site_sizes=[20, 40], patient_share=[0.9, 0.1], repeat_share=0.5, sessions=3
    ).scans
    people = scans.drop_duplicates("participant_id")
    assert pd.crosstab(people.site, people.group).to_numpy().tolist() == [[2, 18], [36, 4]]
    assert scans.participant_id.value_counts().value_counts().to_dict() == {1: 30, 3: 30}

    scans = simulate_cohort(30, 5, 3, repeat_share=0, travellers=4, session_years=0.5).scans
    people = scans.groupby("participant_id")
    assert people.site.nunique().value_counts().to_dict() == {1: 26, 3: 4}
    assert people.age.agg(np.ptp).max() == pytest.approx(1)


def test_more_sites_than_letters():
    simulation = simulate_cohort(60, 4, 28)
    assert simulation.sites[24:] == ["Y", "Z", "AA", "AB"]
    assert simulation.scans.site.nunique() == 28


def test_blocks_give_the_same_scans_with_any_workers(tmp_path, monkeypatch):
    monkeypatch.setattr("connharm.simulate.simulation.BLOCK_VALUES", 500)
    simulation = simulate_cohort(30, 12, 2)
    with using(nprocs=2):
        blocks = list(simulation.blocks())
        on_disk = simulation.cohort_on_disk(tmp_path)
    assert len(blocks) > 3
    np.testing.assert_array_equal(np.vstack([b.lengths for b in blocks]), simulation.cohort.lengths)
    np.testing.assert_array_equal(on_disk.edges, simulate_cohort(30, 12, 2).cohort.edges)
    assert not np.allclose(on_disk.edges, simulate_cohort(30, 12, 2, seed=1).cohort.edges)


def test_all_wrong_settings_are_listed_at_once():
    with pytest.raises(UsageError) as raised:
        simulate_cohort(3, 2, 6, repeat_share=2, patient_share=[0.1, 0.2], site_mean=-1)
    for name in ("3 people", "nodes", "repeat_share", "patient_share", "site_mean"):
        assert name in str(raised.value)
