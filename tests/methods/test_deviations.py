"""Z scores against a model's controls: calibrated, fair to the fitted people, and ordered."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import connharm
from benchmarks.deviations import share_beyond, trial, with_cut_regions
from benchmarks.privacy import RECOVERED, Trial, edge_rows, recovery, through_file
from connharm.cohort import edge_nodes
from connharm.design import Design
from connharm.errors import DataError, ModelError
from connharm.methods import fit_cohort
from connharm.methods.deviations.controls import chosen
from tests.cohorts import REAL, ROOT, load_packed
from tests.commands import small_cohort, with_scans

HEALTHY = small_cohort((100, 70, 60), nodes=50, sparsity=0.35, patient_share=0, repeat_share=0.3)
MIXED = small_cohort((70, 60), nodes=24, patient_share=0.4, patient_deficit=0.8)
SMALL = small_cohort((40, 30, 30), nodes=16, patient_share=0)


def fitted(cohort, consistency=1.0, **settings):
    return fit_cohort(connharm.Hurdle(**settings), cohort, consistency)


def scores(model, cohort, edges=None):
    return model.all_deviations(cohort.edges if edges is None else edges, covariates=cohort.scans)


@pytest.fixture(scope="module")
def model():
    return fitted(SMALL)


@pytest.mark.parametrize("data", ["simulated", "real"])
def test_healthy_people_are_calibrated_and_fitted_ones_look_no_more_normal(data):
    if data == "real" and not REAL.is_dir():
        pytest.skip("The real cohort is not here")
    rows = trial(HEALTHY if data == "simulated" else load_packed(REAL), 0.4, seed=0)
    found = pd.DataFrame(rows).groupby("who").mean()
    for inside, outside in [
        ("fitted", "held out"),
        ("added site, its controls", "added site, others"),
    ]:
        assert found.loc[outside, ["edges", "regions"]].between(0.04, 0.065).all()
        assert found.loc[inside, "edges"] > 0.85 * found.loc[outside, "edges"]
        assert found.loc[outside, "found"] > (0.97 if data == "simulated" else 0.85)


def test_normal_values_get_the_scores_of_a_prediction_interval():
    random, scans = np.random.default_rng(0), SMALL.scans
    columns = pd.get_dummies(scans["site"]).assign(age=scans["age"]).to_numpy(float)
    values = columns @ (random.normal(size=(4, 800)) * [[0.3], [0.3], [0.3], [0.01]])
    values += random.normal(size=values.shape)
    new = np.arange(len(scans)) % 4 == 0
    model = connharm.Hurdle(kind="signed", preserve=["age"], accept=["node-order"])
    model.fit(values[~new], covariates=scans[~new])
    found = model.deviations(values, covariates=scans)
    inside, outside = [], []
    for column in values.T[:40]:
        fit = sm.OLS(column[~new], columns[~new]).fit()
        ahead = fit.get_prediction(columns[new])
        outside.append((column[new] - ahead.predicted_mean) / ahead.se_obs)
        inside.append(fit.get_influence().resid_studentized_external)
    for rows, expected in ((new, outside), (~new, inside)):
        expected = stats.norm.ppf(stats.t.cdf(np.transpose(expected), fit.df_resid))
        assert np.abs(found[rows, :40] - expected).mean() < 0.04


def test_four_cut_regions_are_on_top_also_in_a_scan_that_is_weaker_throughout():
    model = fitted(HEALTHY.select(np.arange(len(HEALTHY.scans)) >= 20), 0.4)
    patients = HEALTHY.select(np.arange(15))
    edges, cut = with_cut_regions(patients, np.random.default_rng(0))
    found, weaker = scores(model, patients, edges), scores(model, patients, edges * 0.6)
    assert np.take_along_axis(cut, found.regions.argsort(axis=1)[:, :4], 1).mean() > 0.97
    np.testing.assert_allclose(weaker.edges, found.edges, atol=1e-6)
    np.testing.assert_allclose(weaker.regions, found.regions, atol=1e-6)
    assert (weaker.overall < found.overall - 2).all()


def test_scores_rise_strictly_with_the_weight_and_a_lost_connection_is_lowest(model):
    presence = (SMALL.edges > 0).mean(axis=0)
    factors = np.r_[0, np.geomspace(1e-3, 30, 12)]
    same = SMALL.select(np.zeros(len(factors), int))
    for edge in (presence.argmax(), np.abs(presence - 0.9).argmin()):
        edges = same.edges.copy()
        edges[:, edge] = factors * SMALL.edges[:, edge].mean()
        found = scores(model, same, edges).edges[:, edge]
        assert (np.diff(found) > 0).all() and found[-1] > 4
        assert found[0] < -6 if presence[edge] == 1 else -2.5 < found[0] < -1


def test_an_absent_rare_edge_is_no_finding_and_one_outside_the_mask_has_no_score():
    edges = SMALL.edges.copy()
    edges[np.arange(len(edges)) % 33 != 1, 5] = 0
    found = scores(fitted(rare := replace(SMALL, edges=edges)), rare).edges[:, 5]
    assert (np.abs(found[edges[:, 5] == 0]) < 0.1).all() and (found[edges[:, 5] > 0] > 1.5).all()
    masked = fitted(SMALL, 0.5)
    assert (np.isnan(scores(masked, SMALL).edges) == ~masked.mask_).all()


def test_a_region_that_lost_every_connection_is_the_lowest(model):
    first, second = edge_nodes(16)
    found = scores(model, SMALL, SMALL.edges * ((first != 3) & (second != 3))).regions
    assert (found.argmin(axis=1) == 3).all() and np.isfinite(found).all()


@pytest.mark.parametrize("kind", ["property", "correlation", "signed"])
def test_other_kinds_are_calibrated_and_a_missing_value_has_no_score(kind):
    cohort = small_cohort((220, 180), nodes=24, sparsity=0, patient_share=0)
    logs = np.log(cohort.edges / np.median(cohort.edges))
    edges = {"property": 0.4 * np.exp(logs / 20), "correlation": np.tanh(logs / 5), "signed": logs}
    edges, (first, second) = edges[kind], edge_nodes(24)
    edges[1, silent := (first == 2) | (second == 2)] = 0 if kind == "property" else np.nan
    cohort, new = replace(cohort, edges=edges, kind=kind), np.arange(400) % 2 == 1
    found = scores(fitted(cohort.select(~new)), cohort.select(new))
    assert (np.isnan(found.edges[0]) == silent).all() and np.isfinite(found.edges[1:]).all()
    assert np.flatnonzero(np.isnan(found.regions)).tolist() == [2]
    assert 0.04 < share_beyond(found.edges) < 0.065 and 0.04 < share_beyond(found.regions) < 0.065


@pytest.mark.parametrize(
    "settings",
    [{}, {"fit_on": "group=control"}, {"preserve": ["age", "sex", "group", "group:age"]}],
)
def test_patients_are_compared_with_controls(settings):
    model, is_patient = fitted(MIXED, **settings), (MIXED.scans["group"] == "patient").to_numpy()
    found = model.region_deviations(MIXED.edges, covariates=MIXED.scans.drop(columns="group"))
    assert np.abs(found[~is_patient].mean(axis=0)).max() < 0.2
    assert found[is_patient].mean(axis=0).min() < -2


def test_a_preserved_diagnosis_without_known_controls_is_refused():
    cohort = with_scans(MIXED, group=MIXED.scans["group"].map({"control": "x", "patient": "y"}))
    with pytest.raises(ModelError, match="fit_on='group=VALUE'"):
        scores(through_file(fitted(cohort, preserve=["group"]))[0], cohort)


def test_a_site_of_too_few_controls_is_refused_and_the_others_are_served():
    cohort = SMALL.select(np.arange(74))
    model = fitted(cohort)
    with pytest.raises(ModelError, match="no norms for the site 'C'"):
        scores(model, cohort)
    assert np.isfinite(scores(model, cohort.select(np.arange(70))).regions).all()


def test_a_scan_gets_the_same_scores_alone_from_a_file_and_after_a_site_is_added():
    own = (SMALL.scans["site"] == "C").to_numpy()
    first, added = SMALL.select(~own), SMALL.select(own)
    model = fitted(first)
    extended = through_file(model)[0].add_sites(added.edges, covariates=added.scans)
    expected = scores(model, first)
    for other in (through_file(extended)[0], fitted(first, reference_site="B")):
        for row in (0, 55):
            alone = scores(other, first.select([row]))
            for part, whole in zip(alone, expected, strict=True):
                np.testing.assert_allclose(part[0], whole[row], atol=1e-10)


def test_the_shape_given_is_returned_and_units_do_not_matter(model):
    expected = scores(model, SMALL).edges
    matrices = model.deviations(SMALL.matrices, covariates=SMALL.scans)
    np.testing.assert_array_equal(matrices[:, *edge_nodes(16)], expected)
    tiny = replace(SMALL, edges=SMALL.edges * 1e-9)
    np.testing.assert_allclose(scores(fitted(tiny), tiny).edges, expected, atol=1e-3)
    table = pd.DataFrame(SMALL.edges[:, :100]).add_prefix("tract")
    model = connharm.Hurdle(kind="property").fit(table, covariates=SMALL.scans)
    assert model.deviations(table, covariates=SMALL.scans).columns.equals(table.columns)
    with pytest.raises(DataError, match="square matrix"):
        model.region_deviations(table, covariates=SMALL.scans)


def test_repeating_a_persons_scan_gives_them_no_more_say(model):
    rows = np.r_[np.arange(100), [0] * 30]
    repeated = fitted(SMALL.select(rows), accept=["duplicates"])
    assert np.nanmean(np.abs(scores(repeated, SMALL).edges - scores(model, SMALL).edges)) < 0.03


def test_age_is_held_at_the_end_of_its_range_with_a_warning(model, caplog):
    old = with_scans(SMALL.select([0, 0]), age=[model.ranges_.fitted["age"][1], 105])
    with caplog.at_level(logging.WARNING):
        first, second = scores(model, old).edges
    assert np.allclose(first, second, equal_nan=True) and "outside the model's range" in caplog.text


def test_other_methods_give_the_same_scores_once_they_have_learnt_norms(model):
    other = connharm.GammaGLM().fit(SMALL.edges, covariates=SMALL.scans)
    for lacking in (other, connharm.load_model(ROOT / "tests/data/models/1/hurdle.npz")):
        with pytest.raises(ModelError, match="Fit it again with hurdle"):
            scores(lacking, SMALL)
    other = through_file(other.learn_norms(SMALL.edges, covariates=SMALL.scans))[0]
    np.testing.assert_array_equal(scores(other, SMALL).edges, scores(model, SMALL).edges)


@pytest.mark.parametrize(
    ("people", "patients", "taken"),
    [(12, 0, 12), (12, 1, 7), (8, 1, 0), (603, 0, 603), (900, 0, 600)],
)
def test_those_left_out_of_the_norms_are_nobody_or_enough_to_hide_in(people, patients, taken):
    design = Design(("A",), np.zeros(people, int), np.arange(people), np.empty((people, 0)))
    rows = chosen(design, np.arange(people) >= patients)
    assert rows.sum() == taken and not rows[:patients].any()


def test_no_scan_is_recovered_from_another_methods_file_with_norms():
    drawn = Trial.draw(small_cohort((150, 14), nodes=40, patient_share=0), 12, seed=0)
    model = fit_cohort(connharm.LogComBat(), drawn.fitted, 0.7)
    model.learn_norms(drawn.fitted.edges, covariates=drawn.fitted.scans)
    rows = edge_rows(model, through_file(model)[1])
    assert recovery(rows, drawn.members, drawn.known, model).max() < RECOVERED
