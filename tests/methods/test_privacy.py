"""No scan can be recovered from a model file, and a file that differs from its fit says so."""

import logging
from dataclasses import replace

import numpy as np
import pytest

import connharm
from benchmarks.privacy import RECOVERED, Trial, edge_rows, recovery, through_file, unmixed
from connharm.design import leverage
from connharm.methods import METHODS, fit_cohort, method_class
from connharm.methods.vae import forgetting
from connharm.methods.vae.network import PRESETS
from tests.cohorts import ROOT
from tests.commands import model_of, run, small_cohort, stops, study_of, with_scans

COHORT = small_cohort((150, 14), nodes=40, sparsity=0.3, patient_share=0)


def trial_of(size, oldest=None):
    """Students and, if given, a first member of this age."""
    trial = Trial.draw(with_scans(COHORT, age=20 + COHORT.scans["age"] / 8), size, seed=0)
    ages = trial.members.scans["age"].to_numpy().copy()
    ages[0] = oldest or ages[0]
    return trial._replace(members=with_scans(trial.members, age=ages))


def fitted(method, cohort, **settings):
    return fit_cohort(method_class(method)(**settings), cohort, 0.7)


def best_recovery(trial, *models):
    rows = np.vstack([edge_rows(model, through_file(model)[1]) for model in models])
    return recovery(rows, trial.members, trial.known, models[-1]).max()


def before_and_after_adding(method, trial):
    others = with_scans(trial.known, site=np.resize(["X", "Y"], len(trial.known.scans)))
    before = fitted(method, others, **({"epochs": 2} if method == "vae" else {}))
    return before, before.add_sites(trial.members.edges, covariates=trial.members.scans)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [12, 40])
def test_no_scan_is_recovered(method, size):
    trial = trial_of(size, oldest=45)
    assert best_recovery(trial, fitted(method, trial.fitted)) < RECOVERED
    assert best_recovery(trial, *before_and_after_adding(method, trial)) < RECOVERED


@pytest.mark.parametrize("size", [12, 40])
def test_control_all_of_covbats_components_give_the_scans_away(size):
    trial = trial_of(size)
    model = fitted("covbat", trial.fitted)
    components = model.parameters_["components"]
    rows = edge_rows(model, model.parameters_)
    assert np.median(recovery(rows, trial.members, trial.known, model)) > 0.9
    assert unmixed(components, trial, model).max() > 0.7


def test_control_unbounded_slopes_give_the_oldest_person_away(monkeypatch):
    monkeypatch.setattr(leverage, "MOST_IN_SLOPES", np.inf)
    trial = trial_of(12, oldest=45)
    for method in ("hurdle", "combat"):
        assert best_recovery(trial, fitted(method, trial.fitted)) > RECOVERED
    assert best_recovery(trial, *before_and_after_adding("combat", trial)) > 0.9


def test_a_network_that_learnt_its_scans_forgets_them(monkeypatch):
    monkeypatch.setitem(PRESETS, "compact", replace(PRESETS["compact"], patience=None))
    trial = trial_of(12)
    assert best_recovery(trial, fitted("vae", trial.fitted)) < RECOVERED
    monkeypatch.setattr(forgetting, "MOST_EXPLAINED", np.inf)
    assert best_recovery(trial, fitted("vae", trial.fitted)) > RECOVERED


@pytest.mark.parametrize("method", ["hurdle", "gamma-glm", "combat", "log-combat"])
def test_the_only_patient_is_not_recovered(method):
    trial = trial_of(40)
    members = with_scans(trial.members, group=["patient", *["control"] * 39])
    trial = trial._replace(members=members)
    assert best_recovery(trial, fitted(method, trial.fitted, preserve=["age", "group"])) < RECOVERED


@pytest.mark.parametrize("method", METHODS)
def test_a_file_gives_the_fits_weights_or_says_how_far_it_is(method, caplog):
    cohort = trial_of(40, oldest=45).fitted
    model = fitted(method, cohort, **({"epochs": 2} if method == "vae" else {}))
    with caplog.at_level(logging.WARNING):
        loaded = through_file(model)[0]
    exact, found = (m.transform(cohort.edges, covariates=cohort.scans) for m in (model, loaded))
    if "bat" not in method:
        assert np.array_equal(exact, found) and not caplog.messages
        return
    on_saving, on_loading = caplog.messages
    assert [on_saving] == model.findings() and [on_loading] == loaded.findings()
    both = ((exact > 0) & (found > 0))[:, model.active_]
    scale = np.ma.log if method.startswith("log") else np.asarray
    exact, found = (
        np.ma.array(scale(each[:, model.active_]), mask=~both) for each in (exact, found)
    )
    stated = float(on_loading.split("own by ")[1].split()[0])
    assert stated == pytest.approx(np.sqrt((((found - exact) / exact.std(0)) ** 2).mean()), rel=0.3)


def test_the_results_of_a_fit_and_of_its_reduced_file_are_not_mixed(tmp_path):
    study, out = study_of(small_cohort(), tmp_path), tmp_path / "out"
    log = run(study, out, "group", "--method", "covbat", "--evaluation", "none")
    assert "gives other weights than this fit" in log
    applying = ("participant", "--model", model_of(out, "covbat"))
    assert "must not be mixed" in stops(73, study, out, *applying)
    assert "Do not mix the two" in run(study, tmp_path / "other", *applying)


def test_a_covbat_file_of_format_1_is_said_to_hold_its_scans(caplog):
    with caplog.at_level(logging.WARNING):
        connharm.load_model(ROOT / "tests" / "data" / "models" / "1" / "covbat.npz")
    assert "can be recovered" in caplog.text


def test_a_fit_too_small_to_hide_its_scans_is_not_saved(tmp_path):
    cohort = small_cohort((4, 4))
    with pytest.raises(connharm.ConnharmError, match="few-people"):
        fitted("hurdle", cohort).save(tmp_path / "model.npz")
    study, out = study_of(cohort, tmp_path), tmp_path / "out"
    options = ("group", "--method", "hurdle", "combat", "--evaluation", "none")
    assert "The hurdle model was not saved" in run(study, out, *options)
    assert "The hurdle model was not saved" in next(out.glob("*.html")).read_text()
    assert list(out.rglob("*.npz")) == [model_of(out, "combat")]
    run(study, out, *options, "--consistency", "0.5", "--accept", "few-people")
    assert connharm.load_model(model_of(out, "hurdle")).sites_ == ["A", "B"]


def test_bounding_an_old_person_costs_a_small_group_nothing():
    ages = np.r_[45, 44, 43, 20 + np.arange(57) / 10]
    scans = COHORT.scans[:60].assign(age=ages, site=np.resize(["A", "B"], 60), group="control")
    scans.loc[[10, 12, 14], "group"] = "patient"
    scans.loc[0, "age"] = 90
    design = connharm.Hurdle(preserve=["age^2", "age", "group"])._learn_design(scans, ages > 0)[1]
    shared = leverage.with_shared_covariates(design)
    assert not np.allclose(shared.covariates, design.covariates)
    slopes = np.array([0.3, -1, 2])
    found = np.linalg.lstsq(shared.centred, design.centred @ slopes)[0]
    np.testing.assert_allclose(found, slopes)
