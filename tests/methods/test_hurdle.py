"""What the hurdle method removes and keeps: on the real cohort, and on a simulated one."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from connharm import Hurdle
from connharm.simulate import NO_SITE_EFFECTS, simulate_cohort
from connharm.thresholding import consistent_edges

AGE_SLOPE = -0.01
DEFICIT = 0.8
PROTECTIONS = [{"fit_on": "group=control"}, {"preserve": ["age", "age^2", "sex", "group"]}]


@pytest.fixture(scope="module", params=["real", "simulated"])
def people(request):
    """One scan of each person, on the consistent edges."""
    if request.param == "real":
        cohort = request.getfixturevalue("real_cohort")
    else:
        quiet = {"age_effect": 0, "patient_deficit": 0, "site_age_gap": 0}
        cohort = simulate_cohort(nodes=70, site_sizes=[227, 57, 30, 21], **quiet).cohort
    first = ~cohort.scans["participant_id"].duplicated().to_numpy()
    edges = cohort.edges[first]
    scans = cohort.scans.loc[first, ["site", "age", "sex"]].reset_index(drop=True)
    return edges[:, consistent_edges(edges, 0.4)], scans


@pytest.fixture(scope="module")
def one_site(people):
    edges, scans = people
    largest = (scans["site"] == scans["site"].mode()[0]).to_numpy()
    return edges[largest], scans[largest].reset_index(drop=True)


def dealt(scans, sites):
    return scans.assign(site=np.random.default_rng(0).permutation(len(scans)) % sites)


def every_other(scans):
    return (scans.groupby("site").cumcount() % 2 == 0).to_numpy()


def harmonized_from(fitted, edges, scans):
    model = Hurdle().fit(edges[fitted], covariates=scans[fitted])
    return model.transform(edges, covariates=scans)


def site_auc(edges, scans, train):
    forest = RandomForestClassifier(
        100, min_samples_leaf=3, class_weight="balanced_subsample", random_state=0
    )
    chances = forest.fit(edges[train], scans["site"][train]).predict_proba(edges[~train])
    return roc_auc_score(scans["site"][~train], chances, multi_class="ovr")


def site_share(edges, scans):
    """The share of an edge's rank variance that lies between sites, less what chance gives."""
    ranks = pd.DataFrame(stats.rankdata(edges, axis=0))
    within = (ranks - ranks.groupby(scans["site"].to_numpy()).transform("mean")) ** 2
    return 1 - (within.sum() / (len(ranks) - scans["site"].nunique()) / ranks.var()).mean()


def kept(before, after):
    """The shares of the connections and of the weight that are still present."""
    return np.count_nonzero(after) / np.count_nonzero(before), before[
        after > 0
    ].sum() / before.sum()


def test_the_site_of_new_people_becomes_hard_to_guess(people):
    edges, scans = people
    fitted = every_other(scans)
    after = harmonized_from(fitted, edges, scans)
    assert site_auc(edges, scans, fitted) > 0.9
    assert site_auc(harmonized_from(fitted, edges, scans[["site"]]), scans, fitted) < 0.75
    # Keeping the slopes of age whole leaves their error as a site effect.
    assert site_auc(after, scans, fitted) < 0.8
    held = scans[~fitted]
    assert site_share(after[~fitted], held) < site_share(edges[~fitted], held) / 3
    assert kept(edges, after)[1] > 0.96


def test_sites_that_do_not_differ_are_left_alone(one_site):
    edges, scans = one_site[0], dealt(one_site[1], 4)
    fitted = every_other(scans)
    after = harmonized_from(fitted, edges, scans)
    assert kept(edges, after)[0] >= 0.99
    assert site_auc(after, scans, fitted) >= 0.4
    held = scans[~fitted]
    assert site_auc(after[~fitted], held, every_other(held)) <= 0.6
    assert site_share(after[~fitted], held) < site_share(edges[~fitted], held) + 0.003


def confounded(scans, seed):
    """Ages and diagnoses that differ between the sites, and have no effect yet."""
    random, site = np.random.default_rng(seed), pd.factorize(scans["site"], sort=True)[0]
    patient = random.random(len(scans)) < np.array([0.2, 0.7, 0.5, 0.3])[site]
    age = np.array([30, 45, 60, 40])[site] + random.normal(0, 8, len(scans))
    return scans.assign(age=np.abs(age), group=np.where(patient, "patient", "control"))


def effects(values, scans, with_site):
    """The slopes of age and of being a patient, and their t statistics."""
    sites = pd.get_dummies(scans["site"]) if with_site else np.ones(len(scans))
    columns = np.column_stack([scans["age"], scans["group"] == "patient", sites]).astype(float)
    slopes, squares = np.linalg.lstsq(columns, values)[:2]
    scale = np.diag(np.linalg.inv(columns.T @ columns))
    errors = np.sqrt(np.outer(scale, squares) / (len(columns) - len(scale)))
    return slopes[:2], slopes[:2] / errors[:2]


@pytest.mark.parametrize("protection", PROTECTIONS)
@pytest.mark.parametrize("affected", [0.2, 1])
def test_planted_biology_survives_confounding(people, protection, affected):
    edges, recovered = people[0], []
    for seed in range(4):
        scans = confounded(people[1], seed)
        ageing, ill = np.random.default_rng(seed).random((2, edges.shape[1])) < affected
        planted = edges * np.exp(AGE_SLOPE * np.outer(scans["age"] - 45, ageing))
        planted *= np.where(np.outer(scans["group"] == "patient", ill), DEFICIT, 1)
        # Without the planting, the same scans show what chance adds to each slope.
        after, plain = (
            Hurdle(**protection).fit_transform(weights, covariates=scans)
            for weights in (planted, edges)
        )
        change = [np.log(after[:, e].sum(axis=1) / plain[:, e].sum(axis=1)) for e in (ageing, ill)]
        slopes = [effects(np.array(change).T, scans, site)[0].diagonal() for site in (False, True)]
        recovered.append(np.array(slopes) / [AGE_SLOPE, np.log(DEFICIT)])
    assert np.mean(recovered, axis=0) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("protection", PROTECTIONS)
def test_false_positives_stay_at_the_nominal_rate(people, protection):
    rates = []
    for seed in range(8):
        scans = confounded(people[1], seed)
        after = Hurdle(**protection).fit_transform(people[0], covariates=scans)
        scores = effects(np.sqrt(after), scans, with_site=True)[1]
        rates.append((np.abs(scores) > stats.t.isf(0.025, len(scans) - 6)).mean(axis=1))
    assert np.mean(rates, axis=0) == pytest.approx(0.05, abs=0.015)


def test_an_age_effect_on_presence_is_no_site_effect(one_site):
    edges, scans = one_site[0], confounded(dealt(one_site[1], 3), 0)
    lost = np.random.default_rng(0).random(edges.shape) < (scans[["age"]].to_numpy() - 15) / 200
    aged = edges * ~lost
    after = Hurdle(**PROTECTIONS[1]).fit_transform(aged, covariates=scans)
    before, left = (effects((e > 0).mean(axis=1), scans, False)[0][0] for e in (aged, after))
    assert left / before > 0.9


@pytest.mark.parametrize("differ", [False, True])
def test_twenty_sites_of_fifteen_people(differ):
    settings = {} if differ else NO_SITE_EFFECTS
    study = simulate_cohort(nodes=50, site_sizes=[30] * 20, repeat_share=0, **settings).cohort
    edges = study.edges[:, consistent_edges(study.edges, 0.4)]
    scans = study.scans[["site", "age", "sex"]]
    fitted = every_other(scans)
    after = harmonized_from(fitted, edges, scans)
    before, left = (site_share(e[~fitted], scans[~fitted]) for e in (edges, after))
    assert left < (before / 3 if differ else before + 0.003)
    connections, weight = kept(edges, after)
    assert connections > (0.85 if differ else 0.99)
    assert weight > 0.96


def test_fifteen_small_sites_of_real_people_who_do_not_differ(one_site):
    edges, scans = one_site[0], dealt(one_site[1], 15)
    assert kept(edges, Hurdle().fit_transform(edges, covariates=scans))[0] >= 0.99


@pytest.mark.parametrize("lost", [0.3, 0.5, 0.8])
@pytest.mark.parametrize("which", ["weakest", "any"])
def test_a_very_poor_site_has_a_bounded_cost_and_is_named(one_site, lost, which):
    edges, scans = one_site[0].copy(), dealt(one_site[1], 4)
    scans["site"] = np.array(["poor", "b", "c", "d"])[scans["site"]]
    poor = (scans["site"] == "poor").to_numpy()
    order = edges if which == "weakest" else np.random.default_rng(0).random(edges.shape)
    edges[poor] *= (order > np.quantile(order[edges > 0], lost))[poor]
    model = Hurdle().fit(edges, covariates=scans)
    connections, weight = kept(edges[~poor], model.transform(edges, covariates=scans)[~poor])
    assert connections > 0.73
    assert weight > 0.94
    assert any("'poor'" in sentence for sentence in model.findings())
    if lost == 0.8:
        assert connections > 0.95
        assert model.site_summary().rows.query("too_sparse")["site"].tolist() == ["poor"]
