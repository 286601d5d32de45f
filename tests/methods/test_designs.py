"""Follow-up visits, scanner upgrades and travelling subjects, for every method."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import connharm
from benchmarks.designs import (
    ON_HARMONY,
    decline_kept,
    on_harmony,
    own_distance,
    simulated_travellers,
    upgrade,
)
from connharm.errors import DataError
from connharm.methods import METHODS, method_class
from tests.commands import small_cohort

OWN = ["participant_id"]
TIME = "time_since_baseline"


def estimator(method, **settings):
    return method_class(method)(**settings, **({"epochs": 3} if method == "vae" else {}))


@pytest.fixture(scope="module")
def upgraded():
    return upgrade()


@pytest.mark.parametrize("preserve", [None, ["participant_id", "age"]], ids=["default", "own"])
@pytest.mark.parametrize("method", METHODS)
def test_a_decline_survives_a_scanner_upgrade(upgraded, method, preserve):
    edges, scans = upgraded
    assert decline_kept(edges, scans)["new"] < 0
    model = estimator(method, preserve=preserve)
    kept = decline_kept(model.fit_transform(edges, covariates=scans), scans)
    np.testing.assert_allclose(kept, 1, atol=0.15)
    assert TIME in model.preserved


@pytest.mark.parametrize(
    "ages",
    [
        lambda s: s.groupby("participant_id")["age"].transform("min"),
        lambda s: s["age"] - np.tile(s["age"][:120], 2) + 9,
    ],
    ids=["only at baseline", "the same for everyone"],
)
def test_the_decline_survives_whatever_the_ages_tell(upgraded, ages):
    edges, scans = upgraded
    scans = scans.assign(age=ages(scans).round(3))
    kept = decline_kept(connharm.Hurdle().fit_transform(edges, covariates=scans), scans)
    np.testing.assert_allclose(kept, 1, atol=0.15)


@pytest.mark.parametrize("method", ["hurdle", "gamma-glm", "combat"])
def test_a_groups_faster_decline_is_kept_where_it_switched_more(upgraded, method):
    edges, scans = upgraded
    is_patient = np.tile(np.isin(np.arange(120) % 8, (0, 1, 2, 4)), 2)
    scans = scans.assign(group=np.where(is_patient, "patient", "control"))
    faster = np.where(is_patient & (scans["session_id"] == "ses-2"), 0.8, 1)[:, None]
    model = estimator(method, preserve=["age", "group"])
    with_it, without = (model.fit_transform(e, covariates=scans) for e in (edges * faster, edges))
    change = np.log(with_it.sum(axis=1) / without.sum(axis=1)).reshape(2, -1)
    extra = pd.Series(change[1] - change[0]).groupby(is_patient[:120]).mean()
    np.testing.assert_allclose(extra, [0, np.log(0.8)], atol=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_a_scan_needs_neither_its_persons_others_nor_their_order(upgraded, method, tmp_path):
    edges, scans = upgraded
    model, order = estimator(method), np.random.default_rng(0).permutation(len(scans))
    expected = model.fit_transform(edges, covariates=scans)
    model.save(tmp_path / "model.npz")
    assert connharm.load_model(tmp_path / "model.npz").preserved == model.preserved
    alone = model.transform(edges[[120]], covariates=scans.iloc[[120]][["site", "age", "sex"]])
    np.testing.assert_allclose(alone, expected[[120]], rtol=1e-4)
    shuffled = model.fit_transform(edges[order] * 1e6, covariates=scans.iloc[order]) / 1e6
    np.testing.assert_allclose(shuffled, expected[order], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("preserve", [None, OWN, ["participant_id", "age"], ["sex"]], ids=str)
@pytest.mark.parametrize("stayers", [0, 5])
def test_everyone_changing_scanner_at_one_visit_stops_the_fit(upgraded, preserve, stayers):
    edges, scans = upgraded
    scans = scans.assign(site=np.repeat(["old", "new"], [120 + stayers, 120 - stayers]))
    scans["age"] += np.random.default_rng(0).uniform(0, 0.5, len(scans))
    with pytest.raises(DataError, match="time and scanner cannot be told apart"):
        connharm.GammaGLM(preserve=preserve).fit(edges, covariates=scans)
    model = connharm.GammaGLM(preserve=OWN, accept=["time"]).fit(edges, covariates=scans)
    assert model.preserved == OWN


def test_so_does_a_change_at_the_last_of_three_visits(upgraded):
    edges, scans = upgraded
    third = scans[120:].assign(session_id="ses-3", site="new", age=scans["age"][120:] + 2)
    scans = pd.concat([scans.assign(site="old"), third], ignore_index=True)
    edges = np.vstack([edges, edges[120:] * np.random.default_rng(0).gamma(50, 0.02, (120, 120))])
    with pytest.raises(DataError, match="changed scanner at visit 3"):
        connharm.Hurdle().fit(edges, covariates=scans)


def test_newcomers_on_the_new_scanner_do_not_stand_in_for_people_who_stayed(upgraded):
    edges, scans = upgraded
    rows = (scans["site"] == "new") | (np.arange(240) % 2 == 0)
    recruits = np.arange(240) % 4 == 0
    ids = scans["participant_id"] + np.where(recruits, scans["session_id"], "")
    sessions = scans["session_id"].mask(recruits, "ses-1")
    scans = scans.assign(participant_id=ids, session_id=sessions)[rows]
    with pytest.raises(DataError, match="time and scanner"):
        connharm.GammaGLM().fit(edges[rows], covariates=scans)


def test_people_may_be_named_by_the_index(upgraded):
    edges, scans = upgraded
    indexed = connharm.Hurdle().fit_transform(edges, covariates=scans.set_index("participant_id"))
    np.testing.assert_array_equal(indexed, connharm.Hurdle().fit_transform(edges, covariates=scans))


def test_two_stray_travellers_change_nothing():
    cohort = small_cohort((30, 30), travellers=2)
    scans = cohort.scans.drop(columns="session_id")
    assert not connharm.Hurdle().fit(cohort.edges, covariates=scans).is_paired_


@pytest.mark.parametrize("method", METHODS)
def test_an_upgrade_is_added_to_a_model_of_the_first_visits(upgraded, method):
    edges, scans = upgraded
    other = small_cohort((20, 20), nodes=16, patient_share=0)
    first = pd.concat([scans[:120], other.scans.assign(participant_id=range(40))[list(scans)]])
    model = estimator(method, accept=["node-order"]).fit(
        np.vstack([edges[:120], other.edges]), covariates=first
    )
    extended = model.add_sites(edges, covariates=scans)
    kept = decline_kept(extended.transform(edges, covariates=scans), scans)
    assert kept["new"] == pytest.approx(kept["old"], abs=0.15)
    with pytest.raises(DataError, match="time and scanner"):
        model.add_sites(edges, covariates=scans.assign(site=np.repeat(["old", "new"], 120)))


def test_a_hospital_with_an_upgrade_of_its_own_is_added(upgraded):
    edges, scans = upgraded
    other = small_cohort((30, 30), nodes=16, patient_share=0)
    model = connharm.Hurdle(accept=["node-order"]).fit(other.edges, covariates=other.scans)
    extended = model.add_sites(
        edges, covariates=scans.assign(participant_id=np.tile(range(120), 2))
    )
    assert extended.sites_ == ["A", "B", "old", "new"]
    kept = decline_kept(extended.transform(edges, covariates=scans), scans)
    assert kept["new"] == pytest.approx(kept["old"], abs=0.15)


@pytest.mark.parametrize("method", METHODS)
def test_travellers_link_a_new_site_to_their_model(method, tmp_path):
    """Site C's own people are twice as well connected, and its travellers are new to the model."""
    flat = {"site_spread": 0, "site_covariance": 0, "site_detection": 0, "sparsity": 0}
    cohort = small_cohort((30, 30, 30), nodes=14, travellers=40, reliability=0.95, **flat)
    scans, person = cohort.scans, pd.factorize(cohort.scans["participant_id"])[0]
    travels, at_c = np.bincount(person)[person] > 1, (scans["site"] == "C").to_numpy()
    edges = cohort.edges * np.where(at_c, np.where(travels, 1.5, 3), 1)[:, None]
    is_first, at_b = travels & (person % 2 == 0) & ~at_c, (scans["site"] == "B").to_numpy()
    model = estimator(method, preserve=OWN).fit(edges[is_first], covariates=scans[is_first])
    model.save(tmp_path / "model.npz")
    model, links = connharm.load_model(tmp_path / "model.npz"), (person % 2 == 1) & (at_b | at_c)
    extended = model.add_sites(edges[links], covariates=scans[links])
    result = extended.transform(edges, covariates=scans)
    known = model.transform(edges[~at_c], covariates=scans[~at_c])
    np.testing.assert_allclose(result[~at_c], known, rtol=1e-12)
    held = travels & (person % 2 == 0)
    ratios = [
        result[rows & at_c].mean(0) / result[rows & at_b].mean(0) for rows in (held, ~travels)
    ]
    assert np.abs(np.log(ratios[0])).mean() < 0.08
    assert np.median(ratios[1]) == pytest.approx(2, abs=0.4)


@pytest.mark.parametrize("method", ["hurdle", "gamma-glm", "combat"])
@pytest.mark.parametrize("study", ["simulated", "ON-Harmony"])
def test_three_travellers_help_and_their_pairing_does_no_harm(method, study):
    if study != "simulated" and not ON_HARMONY.exists():
        pytest.skip("the ON-Harmony table is not beside the repository")
    edges, scans = simulated_travellers(8, 20) if study == "simulated" else on_harmony(True)
    rows = pd.factorize(scans["participant_id"])[0] < 8
    edges, scans, kind = edges[rows], scans[rows], "amount" if study == "simulated" else "property"
    paired = own_distance(estimator(method, preserve=OWN, kind=kind), edges, scans, 3)
    alone = own_distance(estimator(method, preserve=[], kind=kind), edges, scans, 3, pairs=False)
    assert paired < own_distance(None, edges, scans, 3)
    # The published methods shrink little without the pairing, which suits these large effects.
    assert paired <= alone + (0 if method == "hurdle" else 0.015)


def test_plain_retests_are_fitted_as_single_visits_are():
    cohort = small_cohort((20, 20), repeat_share=0.5)
    model = connharm.ComBat().fit(cohort.edges, covariates=cohort.scans)
    alone = replace(cohort, scans=cohort.scans.drop(columns="session_id"))
    expected = connharm.ComBat().fit_transform(alone.edges, covariates=alone.scans)
    assert model.changes_ == []
    np.testing.assert_array_equal(model.transform(cohort.edges, covariates=cohort.scans), expected)
