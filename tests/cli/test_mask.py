"""The edge mask: whose scans it is learnt from, by which rule, and where that is recorded."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import connharm
from connharm.analyses.brain_age import brain_age
from connharm.evaluation import evaluate
from connharm.methods import ConsistencyThreshold, fit_cohort
from tests.commands import (
    QUICK,
    model_of,
    read_record,
    run,
    small_cohort,
    stops,
    study_of,
    with_scans,
)

COHORT = small_cohort((40, 30), nodes=16, sparsity=0.4)
CONTROLS = (COHORT.scans["group"] == "control").to_numpy()
ON_CONTROLS = ("--fit-on", "group=control")
SHEN = ("--mask-on", "group=control", "--mask-rule", "weights")


def oracle(edges, rule="shares"):
    values = edges / edges.sum(axis=1, keepdims=True) if rule == "shares" else edges
    with np.errstate(invalid="ignore"):
        spread = values.std(axis=0, ddof=1) / values.mean(axis=0)
    return spread <= np.sort(spread)[round(0.4 * len(spread)) - 1]


def written_mask(output):
    (path,) = output.glob("group/*_mask.tsv")
    matrix = pd.read_csv(path, sep="\t", index_col=0).to_numpy()
    return matrix[np.triu_indices(len(matrix), 1)] == 1


def methods_text(output):
    return (output / "logs" / "CITATION.md").read_text()


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return study_of(COHORT, tmp_path_factory.mktemp("mask"))


@pytest.mark.parametrize("rule", ["shares", "weights"])
@pytest.mark.parametrize("on", [None, "group=control"])
def test_the_options_give_the_mask_and_are_recorded(study, out, rule, on):
    run(study, out, "group", *QUICK, "--mask-rule", rule, *(("--mask-on", on) if on else ()))
    mask = written_mask(out)
    assert np.array_equal(mask, oracle(COHORT.edges[CONTROLS] if on else COHORT.edges, rule))
    in_python = ConsistencyThreshold(fit_on=on, rule=rule).fit(COHORT.to_frame())
    assert np.array_equal(mask, in_python.mask_)
    for record in (read_record(out)["settings"], connharm.load_model(model_of(out)).provenance_):
        assert (record["mask_rule"], record["mask_on"]) == (rule, on)
    sidecar = json.loads(next(out.glob("group/*_mask.json")).read_text())
    assert (sidecar["MaskRule"], sidecar["MaskOn"]) == (rule, on)
    assert ("share of the scan’s total weight" in methods_text(out)) == (rule == "shares")
    assert ("variation over all scans were" in methods_text(out)) == (on is None)


def test_random_labels_give_the_mask_of_no_labels(tmp_path, out):
    labels = np.random.default_rng(0).choice(["control", "patient"], len(CONTROLS))
    run(study_of(with_scans(COHORT, group=labels), tmp_path), out, "group", *QUICK, *ON_CONTROLS)
    assert np.array_equal(written_mask(out), oracle(COHORT.edges))
    assert (written_mask(out) != oracle(COHORT.edges[labels == "control"])).any()


def test_one_scan_twenty_times_too_large_changes_no_edge(tmp_path, out):
    spoilt = replace(COHORT, edges=np.r_[20 * COHORT.edges[:1], COHORT.edges[1:]])
    run(study_of(spoilt, tmp_path), out, "group", *QUICK)
    assert np.array_equal(written_mask(out), oracle(COHORT.edges))


def test_counts_decide_the_mask_of_a_property():
    anisotropy = np.random.default_rng(0).uniform(0.3, 0.6, COHORT.edges.shape) * (COHORT.edges > 0)
    cohort = replace(COHORT, edges=anisotropy, counts=COHORT.edges, kind="property")
    assert np.array_equal(fit_cohort(connharm.ComBat(), cohort, 0.4).mask_, oracle(COHORT.edges))


def test_a_choice_of_scans_that_cannot_be_met_stops(study, tmp_path, out):
    assert "Did you mean 'group'" in stops(64, study, out, "group", "--mask-on", "grop=control")
    assert "'control'" in stops(64, study, out, "group", "--mask-on", "group=contrl")
    chosen = with_scans(COHORT, best=["yes", None, *["no"] * (len(CONTROLS) - 2)])
    arguments = (study_of(chosen, tmp_path), out, "group", "--mask-on", "best=yes")
    assert "no value for 'best'" in stops(65, *arguments)
    assert "needs 3 scans with best=yes" in stops(65, *arguments, "--exclude-incomplete")


def test_a_saved_model_brings_its_mask_and_needs_no_column_for_it(study, tmp_path, out):
    run(study, tmp_path / "fit", "group", *QUICK, *SHEN)
    unlabelled = study_of(replace(COHORT, scans=COHORT.scans.drop(columns="group")), tmp_path)
    arguments = (unlabelled, out, "group", "--model", model_of(tmp_path / "fit"))
    message = stops(67, *arguments, "--mask-rule", "shares", "--mask-on", "sex=F")
    assert "the model has 'weights'" in message and "the model has 'group=control'" in message
    run(*arguments, *SHEN, "--evaluation", "none")
    assert np.array_equal(written_mask(out), written_mask(tmp_path / "fit"))
    assert "was “control” in the saved model’s cohort" in methods_text(out)


def test_files_that_name_no_rule_had_that_of_weights_on_the_fitted_scans(study, tmp_path, out):
    fit = tmp_path / "fit"
    run(study, fit, "group", *QUICK, *ON_CONTROLS, *SHEN)
    record, model = read_record(fit), connharm.load_model(model_of(fit))
    for name in ("mask_rule", "mask_on"):
        del record["settings"][name], model.provenance_[name]
    next(fit.glob("group/*_run.json")).write_text(json.dumps(record))
    run(study, fit, "group", "--reports-only")
    assert "weight had the lowest coefficient of variation over the fitted" in methods_text(fit)

    model.save(tmp_path / "model.npz")
    arguments = (study, out, "group", "--model", tmp_path / "model.npz", "--evaluation", "none")
    assert "the model has 'weights'" in stops(67, *arguments, "--mask-rule", "shares")
    run(*arguments, *SHEN)
    assert "whose weight had the lowest" in methods_text(out)
    assert "variation over the scans whose group was “control”" in methods_text(out)


@pytest.mark.parametrize("on", [None, "group=control"])
@pytest.mark.parametrize("step", ["folds", "brain age"])
def test_refits_learn_their_masks_as_the_fit_does(monkeypatch, step, on):
    threshold = ConsistencyThreshold(0.4, on, "weights")
    models = {"tried": fit_cohort(connharm.GammaGLM(fit_on="group=control"), COHORT, threshold)}
    learnt, given, fit = [], [], connharm.GammaGLM.fit

    def learn(amounts, share, rule):
        learnt.append(amounts)
        assert (share, rule) == (0.4, "weights")
        return oracle(amounts, rule)

    def record(model, edges, *, mask, **others):
        given.append((edges, mask))
        return fit(model, edges, mask=mask, **others)

    def rows(edges):
        return {COHORT.edges.tolist().index(row) for row in edges.tolist()}

    monkeypatch.setattr("connharm.methods.consistency.consistent_edges", learn)
    monkeypatch.setattr(connharm.GammaGLM, "fit", record)
    # That refit takes all scans, and the run's own mask.
    monkeypatch.setattr("connharm.evaluation.planted.check_planted", lambda *_: [])
    with connharm.using(nprocs=1):
        if step == "folds":
            evaluate(COHORT, models, level="standard", consistency=threshold, seed=0)
        else:
            brain_age(COHORT, models, site="A", consistency=threshold, seed=0)
    assert len(given) == (4 if step == "folds" else 2)
    # The unharmonized data get a mask of their own in each fold.
    assert len(learnt) == (8 if step == "folds" else 2)
    for (fitted, mask), amounts in zip(given * 2, learnt, strict=False):
        assert np.array_equal(mask, oracle(amounts, "weights"))
        assert {row for row in rows(amounts) if CONTROLS[row]} == rows(fitted)
        assert (rows(amounts) == rows(fitted)) == bool(on)


@pytest.mark.parametrize("threshold", [0.4, ConsistencyThreshold(0.4, "group=control", "weights")])
def test_the_levels_up_to_the_masks_hold_its_edges(threshold):
    models = {"tried": fit_cohort(connharm.GammaGLM(), COHORT, threshold)}
    tables = evaluate(COHORT, models, level="full", consistency=threshold, seed=0, refit=False)
    levels = tables["distributionlevels"].rows.query("consistency <= 0.4")
    levels = levels.assign(total=levels["ks_mean"] * levels["edges"])
    sums = levels.groupby(["site", "distribution"])[["total", "edges"]].sum()
    inside = tables["distributions"].rows.set_index(["site", "distribution"]).loc[sums.index]
    np.testing.assert_allclose(sums["total"] / sums["edges"], inside["ks_mean"])
