"""The trials of ``benchmarks/trials.py`` with their limits, on small simulated cohorts."""

from functools import cache

import numpy as np
import pytest

from benchmarks.trials import density_gap, slope
from connharm.cohort import Cohort
from connharm.methods import METHODS, fit_cohort, method_class
from connharm.simulate import NO_SITE_EFFECTS, simulate_cohort
from connharm.thresholding import consistent_edges

NODES = simulate_cohort(nodes=30).nodes
CONTROLS = {"fit_on": "group=control"}
PRESERVED = {"preserve": ["age", "age^2", "sex", "group"]}
# ComBat and CovBat are in neither list: as published, they set negative weights to zero.
MATCH_PRESENCE = ["hurdle", "vae"]
KEEP_PRESENCE = ["gamma-glm", "log-combat", "log-covbat"]

every_method = pytest.mark.parametrize("method", METHODS)


def simulated(*sizes, **settings):
    """One scan of each person. Being a patient means nothing until a trial plants an effect."""
    quiet = {"repeat_share": 0, "patient_deficit": 0}
    cohort = simulate_cohort(nodes=len(NODES), site_sizes=sizes, **quiet, **settings).cohort
    return cohort.edges, cohort.scans[["site", "age", "sex", "group"]]


def masked(edges):
    return edges * consistent_edges(edges, 0.4)


def some_edges(edges, share):
    return edges.any(axis=0) & (np.random.default_rng(0).random(edges.shape[1]) < share)


def estimator(method, **settings):
    if method == "vae":
        pytest.importorskip("torch")
        settings |= {"epochs": 3, "device": "cpu"}
    return method_class(method)(**settings)


def harmonized(method, edges, scans, consistency=1, **settings):
    """What the group level writes: the mask is learnt from these scans too."""
    model = fit_cohort(estimator(method, **settings), Cohort(edges, scans, NODES), consistency)
    return model.transform(edges, covariates=scans)


def recovered(method, edges, scans, effect, **settings):
    """The share of a planted log effect per scan that comes back, with no site in the model."""
    chosen = some_edges(edges, 0.2)
    with_it, without = (
        harmonized(method, weights, scans, **settings)[:, chosen]
        for weights in (edges * np.exp(np.outer(effect, chosen)), edges)
    )
    unit = without.mean(axis=0)
    return slope(np.log((with_it / unit).sum(axis=1) / (without / unit).sum(axis=1)), effect)


@every_method
@pytest.mark.parametrize("names", [("age", "sex"), ("age_at_scan", "gender")], ids="-".join)
def test_age_effect(method, names):
    edges, scans = simulated(70, 50, 40, site_age_gap=10, age_effect=0)
    effect = -0.01 * (scans["age"] - scans["age"].mean()).to_numpy()
    scans = scans.rename(columns=dict(zip(("age", "sex"), names, strict=True)))
    # The VAE is known to overshoot: by 6% here, and by 2% on the real cohort.
    most = 1.1 if method == "vae" else 1.05
    assert 0.95 <= recovered(method, masked(edges), scans, effect) <= most


@every_method
@pytest.mark.parametrize("protection", [PRESERVED, CONTROLS], ids=["preserved", "fit_on"])
def test_group_effect(method, protection):
    """The sites differ by factors alone: matching spreads would rescale what is planted after."""
    factors_only = NO_SITE_EFFECTS | {"site_mean": 0.3}
    edges, scans = simulated(60, 60, patient_share=(0.27, 0.73), **factors_only)
    effect = -0.08 * (scans["group"] == "patient").to_numpy()
    share = recovered(method, masked(edges), scans, effect, **protection)
    assert share == pytest.approx(1, abs=0.08)


@every_method
def test_renamed_level(method):
    edges, scans = simulated(60, 60)
    random, edges = np.random.default_rng(1), masked(edges)
    by_site = 2 * (scans["site"] == "B")
    level = np.where(random.random(len(scans)) < 0.4, by_site, random.integers(3, size=len(scans)))
    edges *= np.where(np.outer(level == 2, some_edges(edges, 0.3)), 0.6, 1)
    one, other = (
        harmonized(method, edges, scans.assign(group=np.array(names)[level]), **PRESERVED)
        for names in (["control", "mci", "patient"], ["control", "mci", "ad"])
    )
    assert (abs(one - other) / (one + other + 1e-12)).max() <= 1e-5


@every_method
def test_random_labels(method):
    edges, scans = simulated(45, 45, **NO_SITE_EFFECTS)
    random, gaps = np.random.default_rng(0), []
    noisy = edges * random.lognormal(0, 1.5, edges.shape)
    sparse = edges * (noisy > np.quantile(noisy, 0.9, axis=1, keepdims=True))
    for _ in range(2):
        # Each labelling is also tried reversed, so that chance differences in density cancel.
        chosen = random.random(len(scans)) < 0.5
        for patient in (chosen, ~chosen):
            labelled = scans.assign(group=np.where(patient, "patient", "control"))
            after = harmonized(method, sparse, labelled, 0.15, **CONTROLS)
            gaps.append(density_gap(after, labelled))
    assert abs(np.mean(gaps)) <= 0.3


def scaled_as_wholes(method):
    """Weights, and their harmonized forms before and after some scans are scaled."""
    edges, scans = simulated(60, 50, 40, patient_share=0.4)
    patient = (scans["group"] == "patient").to_numpy()
    anyone = np.random.default_rng(0).lognormal(0, 0.5, len(scans))
    factors = [np.ones(len(scans)), np.where(patient, 0.8, 1), anyone]
    return edges, [harmonized(method, edges * by[:, None], scans, **CONTROLS) for by in factors]


@pytest.mark.parametrize("method", MATCH_PRESENCE)
def test_weaker_not_sparser_where_presence_is_matched(method):
    edges, (plain, weaker_patients, all_scaled) = scaled_as_wholes(method)
    assert np.count_nonzero(plain) < 0.99 * np.count_nonzero(edges), "there is a cut to move"
    np.testing.assert_array_equal(weaker_patients > 0, plain > 0)
    np.testing.assert_array_equal(all_scaled > 0, plain > 0)


@pytest.mark.parametrize("method", KEEP_PRESENCE)
def test_weaker_not_sparser_where_no_edge_is_dropped(method):
    edges, results = scaled_as_wholes(method)
    for after in results:
        np.testing.assert_array_equal(after > 0, edges > 0)


@cache
def children_and_adults(method):
    """A model of growing children, and adults who are the same as its oldest people."""
    edges, scans = simulated(100, 100, age_effect=0, **NO_SITE_EFFECTS)
    random, adult = np.random.default_rng(0), np.arange(len(scans)) % 3 == 0
    age = np.where(adult, random.uniform(45, 75, len(scans)), random.uniform(8, 22, len(scans)))
    growth = np.outer(np.minimum(age, 22) - 15, random.normal(0.01, 0.02, edges.shape[1]))
    edges, scans = masked(edges) * np.exp(growth), scans.assign(age=age).drop(columns="group")
    model = estimator(method).fit(edges[~adult], covariates=scans[~adult])
    return model, edges[adult], scans[adult]


@every_method
@pytest.mark.parametrize("way", ["added", "applied"])
def test_older_site(method, way):
    model, edges, scans = children_and_adults(method)
    if way == "added":
        scans = scans.assign(site="C")
        model = model.add_sites(edges, covariates=scans)
    kept = edges.any(axis=0)
    factors = model.transform(edges, covariates=scans).sum(axis=0)[kept] / edges.sum(axis=0)[kept]
    assert np.exp(np.quantile(abs(np.log(factors)), 0.95)) <= 3.5


@every_method
def test_one_bad_scan(method):
    edges, scans = simulated(70, 50, 40)
    spoilt = edges.copy()
    spoilt[0] *= 20
    clean, beside = (harmonized(method, e, scans, 0.4)[1:].any(axis=0) for e in (edges, spoilt))
    assert (clean & beside).sum() / clean.sum() >= 0.98
