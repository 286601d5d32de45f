"""Each check fires on the fault that it is for, and stays quiet without it."""

import numpy as np
import pandas as pd
import pytest

from connharm.methods import method_class
from connharm.methods.gamma_glm import GammaGLM
from tests.evaluation.studies import (
    NO_SITES,
    changed,
    evaluated,
    one,
    pick,
    simulated,
    with_columns,
)

CLEAN = simulated(240, 20, repeat_share=0.3, **NO_SITES)
AT_B = (CLEAN.scans["site"] == "B").to_numpy()


class Idle(GammaGLM):
    def _adjust(self, edges, design):
        return edges.copy()


class Flattening(GammaGLM):
    def _adjust(self, edges, design):
        return np.ones_like(edges)


class Inflating(GammaGLM):
    def _adjust(self, edges, design):
        return edges * np.where(design.site == 1, 1000, 1)[:, None]


class Zeroing(GammaGLM):
    def _adjust(self, edges, design):
        return edges - 1e12 * np.outer(design.site == 1, np.arange(edges.shape[1]) % 2)


def topics(tables):
    return set(tables["findings"]["topic"])


def differing(tables, test, method="none"):
    row = one(tables["edgetests"], method=method, test=test)
    return row.significant_q / row.edges


@pytest.fixture(scope="module")
def clean():
    return evaluated(CLEAN, Idle())


@pytest.fixture(scope="module")
def scaled():
    """Site B's weights are half as large again."""
    return evaluated(changed(CLEAN, AT_B, lambda weights: 1.5 * weights))


def test_everything_is_quiet_without_a_fault(clean):
    assert topics(clean) <= {"thin edges"}
    for figure, noise in {
        "site_auc": 0.08,
        "held_auc": 0.08,
        "edge_eta2": 0.006,
        "graph_f": 0.1,
    }.items():
        row = one(clean["summary"], figure=figure)
        assert row.before == row.after == pytest.approx(row.floor, abs=noise)
        assert np.isnan(row.share_left)
    assert differing(clean, "kruskal") == differing(clean, "brown_forsythe") == 0
    assert clean["grapheffects"]["q"].min() > 0.05
    assert (clean["nodeeffects"]["q"] < 0.05).mean() < 0.02
    assert (clean["matchedeffects"]["p"] < 0.05).mean() < 0.15
    assert clean["covariance"]["p"].min() > 0.01
    assert clean["sitemeans"]["m"].median() == pytest.approx(0, abs=0.05)
    assert (pick(clean["age"], scope="within")["tpr"] == 1).all()
    assert (pick(clean["agecat"], scope="within")["concordance"] == 1).all()
    assert (clean["agedistance"]["change"] == 0).all()
    assert (clean["retest"]["identified"] > 0.9).all()


def test_a_site_factor_is_found_in_edges_and_removed(scaled):
    assert differing(scaled, "kruskal") > 0.7
    assert differing(scaled, "kruskal", "tried") == 0
    assert one(scaled["heldoutsites"], method="none", site="B").site_auc > 0.9
    assert one(scaled["summary"], figure="edge_eta2").share_left < 0.3
    for method, shift in {"none": np.log2(1.5), "tried": 0}.items():
        ma = pick(scaled["sitemeans"], method=method, site="B")
        assert ma["m"].median() == pytest.approx(shift, abs=0.05)


def test_a_site_factor_is_found_in_the_graph_measures_that_scale(scaled):
    def effect(table, method, measure, **where):
        return one(scaled[table], method=method, measure=measure, **where)

    assert effect("grapheffects", "none", "global_strength").q < 1e-10
    assert effect("grapheffects", "none", "modularity").q > 0.05
    assert effect("grapheffects", "tried", "global_strength").q > 0.05
    assert effect("heldoutgraph", "none", "global_strength").f > 1
    assert effect("heldoutgraph", "tried", "global_strength").f < 0.3
    assert effect("matchedeffects", "none", "global_strength", site_a="A", site_b="B").d < -1.5
    assert (pick(scaled["nodeeffects"], method="none", measure="strength")["q"] < 0.05).all()
    points = pick(scaled["projection"], method="none")
    assert abs(np.corrcoef(points["pc1"], points["site"] == "B")[0, 1]) > 0.7


def test_a_wider_spread_is_found():
    noise = np.random.default_rng(0).gamma(2, 1 / 2, (AT_B.sum(), CLEAN.edges.shape[1]))
    tables = evaluated(changed(CLEAN, AT_B, lambda weights: weights * noise))
    assert differing(tables, "brown_forsythe") > 0.4


def test_a_covariance_is_found_where_each_edge_alone_is_unchanged():
    random = np.random.default_rng(0)
    gains = random.choice([0.5, 1.5], (len(AT_B), 1))
    shared = changed(CLEAN, slice(None), lambda weights: weights * gains)
    unlinked = changed(shared, AT_B, lambda weights: random.permuted(weights, axis=0))
    quiet, found = (evaluated(cohort, Idle()) for cohort in (shared, unlinked))
    for tables, fires in ((quiet, False), (found, True)):
        pair = one(tables["covariance"], method="none", site_a="A", site_b="B")
        assert (pair.p == 0.01 and pair.relative > 1.5 * pair.relative_floor) == fires
    assert found["boxm"]["chi2"][0] > 1.5 * quiet["boxm"]["chi2"][0]
    assert found["boxm"]["p"][0] < 1e-10


def test_missed_edges_give_a_site_away_although_the_in_sample_test_passes():
    cohort = simulated(240, 30, **NO_SITES | {"site_detection": 1.0})
    tables = evaluated(cohort)
    assert one(tables["summary"], figure="site_auc").after > 0.85
    assert one(tables["findings"], topic="site effect").severity == "warning"
    hurdle = evaluated(cohort, method_class("hurdle")())
    assert one(hurdle["summary"], figure="site_auc").after < 0.7


def test_the_floor_includes_the_noise_of_the_fit():
    floors = pick(evaluated(CLEAN)["heldout"], figure="edge_eta2").set_index("method")["floor"]
    assert floors["tried"] > 1.4 * floors["none"]


def test_a_constant_output_fails_the_preservation_figures():
    tables = evaluated(simulated(150, 20, repeat_share=0.5, sparsity=0), Flattening())
    for figure in ("order_kept", "retest_id", "age_tpr"):
        assert one(tables["summary"], figure=figure).after < 0.05
    assert one(tables["summary"], figure="sex_auc").after == 0.5
    assert "biology" in topics(tables)


def test_age_lost_with_a_confounded_site_is_found():
    cohort = simulated(240, 20, **NO_SITES | {"site_age_gap": 20, "age_effect": 0.15})
    careless, careful = (evaluated(cohort, GammaGLM(preserve=terms)) for terms in ([], ["age"]))
    across = [
        one(t["age"], method="tried", scope="across").significant for t in (careless, careful)
    ]
    assert across[0] < 0.9 * across[1]
    assert "`preserve`" in one(careless["findings"], topic="confounding").text
    assert one(careful["findings"], topic="confounding").severity == "warning"
    assert careful["heldoutsites"]["covariate_auc"].mean() > 0.7


def test_a_method_that_inflates_weights_is_reported():
    tables = evaluated(CLEAN, Inflating())
    assert one(tables["findings"], topic="inflation", severity="warning").site == "B"
    assert one(tables["findings"], topic="worse").method == "tried"
    assert (tables["scans"]["inflated_edges"] > 0).tolist() == [False] * len(AT_B) + list(AT_B)


def test_zeroed_edges_are_counted():
    tables = evaluated(CLEAN, Zeroing(), level="none")
    before, after = (pick(tables["scans"], method=name, site="B") for name in ("none", "tried"))
    lost = (before["density"].sum() - after["density"].sum()) * CLEAN.edges.shape[1]
    row = one(tables["siteweights"], method="tried", site="B")
    assert row.zeroed_edges == round(lost) == tables["siteweights"]["zeroed_edges"].sum()
    kept = after["total_weight"].sum() / before["total_weight"].sum()
    assert row.zeroed_weight_share == pytest.approx(1 - kept)
    assert one(tables["findings"], topic="zeroing", severity="warning").site == "B"


@pytest.mark.parametrize(
    ("reason", "change"),
    [
        ("total weight", lambda weights: weights / 10),
        ("density", lambda weights: weights * (weights > np.quantile(weights, 0.7))),
        ("similarity", lambda weights: (weights > 0) * weights.mean() * (1 + np.arange(190) % 2)),
    ],
)
def test_a_failed_scan_is_an_outlier(reason, change):
    tables = evaluated(changed(CLEAN, 7, change), level="none")
    scans = pick(tables["scans"], method="none").dropna(subset="outlier")
    assert scans[["scan_id", "outlier"]].to_numpy().tolist() == [
        [CLEAN.scans["scan_id"][7], reason]
    ]
    assert CLEAN.scans["scan_id"][7] in one(tables["findings"], topic="failed scans").text


@pytest.mark.parametrize("across", [20, 7])
def test_a_flagged_scan_is_tabled_beside_its_sites_typical_one(across, monkeypatch):
    monkeypatch.setattr("connharm.evaluation.flagged_scans.MOST_ACROSS", across)
    cohort = changed(CLEAN, 7, lambda weights: weights / 10)
    rows = evaluated(cohort, level="none")["flaggedscans"]
    assert set(rows["scan_id"]) == {CLEAN.scans["scan_id"][7]}
    cells = [end // (3 if across == 7 else 1) for end in np.triu_indices(20, 1)]
    assert np.allclose(rows["weight"], pd.Series(cohort.edges[7]).groupby(cells).mean())
    assert 6 < rows["typical"].sum() / rows["weight"].sum() < 15


def test_a_site_effect_in_one_region_ranks_it_first():
    touches = np.any(np.equal(np.triu_indices(20, 1), 5), axis=0)
    tables = evaluated(changed(CLEAN, AT_B, lambda weights: weights * (1 + 2 * touches)))
    before, after = (pick(tables["heldoutnodes"], method=method) for method in ("none", "tried"))
    first, second = before.nlargest(2, "eta2").itertuples()
    assert first.node == CLEAN.nodes["label"][5] and first.eta2 > 2 * second.eta2
    assert max(after["eta2"].max(), before["eta2_floor"].max()) < first.eta2 / 3


def test_an_empty_region_is_counted_by_site():
    rows = np.flatnonzero(AT_B)[:20]
    cohort = changed(CLEAN, rows, lambda weights: weights * (np.triu_indices(20, 1)[0] != 0))
    tables = evaluated(cohort, level="none")
    row = one(tables["emptyregions"], method="none")
    assert (row.site, row.node, row.scans) == ("B", CLEAN.nodes["label"][0], 20)
    assert one(tables["findings"], topic="empty regions", severity="warning").site == "B"


def test_a_small_site_is_reported():
    tables = evaluated(simulated(site_sizes=[40, 8], repeat_share=1, sessions=5), level="none")
    assert one(tables["findings"], topic="small site", severity="warning").site == "B"


def test_travellers_agree_once_the_site_factor_is_gone():
    cohort = simulated(90, 20, 2, travellers=20, **NO_SITES)
    cohort = changed(cohort, (cohort.scans["site"] == "B").to_numpy(), lambda weights: 2 * weights)
    tables = evaluated(cohort, GammaGLM(preserve=["participant_id"]))
    before, after = (one(tables["travellers"], method=name) for name in ("none", "tried"))
    assert (before.total_ratio, after.total_ratio) == pytest.approx((2, 1), rel=0.05)
    assert after.icc > before.icc + 0.15
    assert after.identified > 0.9
    held = one(tables["summary"], figure="traveller_difference", sample="held-out")
    assert held.after < 0.7 * held.before


def test_copies_of_scans_add_no_evidence(clean):
    copies = CLEAN.select(np.tile(np.arange(len(AT_B)), 3))
    copies = with_columns(copies, scan_id=[f"scan{n}" for n in range(3 * len(AT_B))])
    tables = evaluated(copies, Idle(accept=["duplicates"]))
    for name in ("edgeeffects", "grapheffects", "ageedges", "confounding", "boxm"):
        found, expected = (t[name].select_dtypes("number") for t in (tables, clean))
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)
    assert one(tables["summary"], figure="held_auc").before == pytest.approx(0.5, abs=0.08)
    assert tables["retest"]["people"].tolist() == clean["retest"]["people"].tolist()


def test_patients_at_one_site_are_no_site_effect_when_fitting_on_controls():
    settings = NO_SITES | {"patient_share": [0, 0.6, 0], "patient_deficit": 1.0}
    cohort = simulated(300, 20, **settings)
    protected = evaluated(cohort, Idle(fit_on="group=control"))
    assert one(protected["summary"], figure="site_auc").before == pytest.approx(0.5, abs=0.08)
    assert differing(protected, "kruskal") == 0
    assert one(protected["confounding"], column="group").share_explained > 0.4
    assert differing(evaluated(cohort, Idle(ignore_columns=["group"])), "kruskal") > 0.2
