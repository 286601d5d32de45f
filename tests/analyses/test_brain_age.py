"""Brain age: nothing leaks, the figures are what they say, and harmonization helps."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import mean_absolute_error, root_mean_squared_error

from connharm.analyses.brain_age import brain_age, check_brain_age, split_people
from connharm.errors import DataError, UsageError
from connharm.methods import method_class
from connharm.runtime.parallel import using
from connharm.simulate import simulate_cohort
from tests.analyses.experiments import CONSISTENCY, brain_age_at_other_sites, fitted

GammaGLM = method_class("gamma-glm")


@pytest.fixture(autouse=True, scope="module")
def one_worker():
    with using(nprocs=1):
        yield


@pytest.fixture(scope="module")
def simulation():
    return simulate_cohort(nodes=24, site_sizes=[60, 30, 20], travellers=4, age_effect=0.15)


@pytest.fixture(scope="module")
def tables(simulation):
    return run(simulation.cohort)


def run(cohort, refit=True, models=None):
    models = models or fitted(cohort, ["combat"])
    found = brain_age(cohort, models, site="A", consistency=CONSISTENCY, seed=0, refit=refit)
    return {name: table.rows for name, table in found.items()}


def predicted(tables, protocol):
    rows = tables["brainagepredictions"].query("protocol == @protocol and method == 'combat'")
    return rows.set_index("scan_id").predicted_age


@pytest.mark.parametrize("seed", range(5))
def test_no_test_person_has_a_scan_in_the_fit(seed):
    scans = simulate_cohort(90, 4, 4, seed, travellers=10, repeat_share=0.5).scans
    split, person = split_people(scans, GammaGLM(), "A", seed, True), scans.participant_id
    for fold in split.folds:
        assert not set(person[fold.fitted]) & set(person[fold.held])
        assert set(person[split.training]) <= set(person[fold.fitted])
    assert set(scans.site[split.training]) == {"A"}
    assert len(set(person[split.training])) == len(split.training) == split.site_people // 2
    others = scans[~person.isin(person[split.training])]
    assert list(split.tested) == list(others.drop_duplicates(["participant_id", "site"]).index)


def test_a_test_persons_age_and_scans_reach_only_the_published_protocol(simulation, tables):
    cohort = simulation.cohort
    fold = split_people(cohort.scans, GammaGLM(), "A", 0, True).folds[0]
    ids, outside = cohort.scans.scan_id[fold.held], ~cohort.scans.index.isin(fold.fitted)
    changed = cohort.scans.participant_id == cohort.scans.participant_id[fold.held[-1]]
    scans = cohort.scans.assign(age=np.where(outside, 110 - cohort.scans.age, cohort.scans.age))
    edges = cohort.edges * np.where(changed.to_numpy()[:, None], np.linspace(1, 9, 276), 1)
    again = run(replace(cohort, scans=scans, edges=edges))

    kept = ids[~changed[fold.held]]
    pd.testing.assert_series_equal(
        predicted(again, "leak-free")[kept], predicted(tables, "leak-free")[kept]
    )
    assert not np.allclose(
        predicted(again, "published")[kept], predicted(tables, "published")[kept]
    )


def test_a_saved_model_is_applied_without_ages_and_never_refitted(simulation):
    cohort, models = simulation.cohort, fitted(simulation.cohort, ["combat"])
    tested = split_people(cohort.scans, GammaGLM(), "A", 0, False).tested
    scans = cohort.scans.copy()
    scans.loc[tested, "age"] = scans.age[tested].to_numpy()[::-1]
    before, after = (run(replace(cohort, scans=s), False, models) for s in (cohort.scans, scans))
    assert list(before["brainage"].protocol.unique()) == ["saved-model", "published"]
    pd.testing.assert_series_equal(
        predicted(before, "saved-model"), predicted(after, "saved-model")
    )


def test_the_figures_follow_from_the_predictions(simulation, tables):
    errors = tables["brainage"].set_index(["protocol", "method", "site"])
    assert list(errors.index.unique("protocol")) == ["leak-free", "published"]
    at_b = tables["brainagepredictions"].query("protocol == 'leak-free' and site == 'B'")
    raw, new = (at_b[at_b.method == method] for method in ("none", "combat"))
    misses = [(rows.predicted_age - rows.age).abs() for rows in (new, raw)]
    training = split_people(simulation.scans, GammaGLM(), "A", 0, True).training
    expected = {
        "people": new.participant_id.nunique(),
        "mae": mean_absolute_error(new.age, new.predicted_age),
        "rmse": root_mean_squared_error(new.age, new.predicted_age),
        "r": stats.pearsonr(new.age, new.predicted_age).statistic,
        "mae_change_low": stats.ttest_rel(*misses).confidence_interval().low,
        "mean_mae": (new.age - simulation.scans.age[training].mean()).abs().mean(),
        "site_mean_mae": (new.age - new.age.mean()).abs().mean(),
    }
    row = errors.loc["leak-free", "combat", "B"]
    assert row[list(expected)].to_dict() == pytest.approx(expected)
    assert (errors.groupby(["site", "tested_on"], dropna=False).people.nunique() == 1).all()


def test_disk_workers_and_blocks_change_nothing(simulation, tables, tmp_path, monkeypatch):
    monkeypatch.setattr("connharm.runtime.blocks.SMALLEST_BLOCK_VALUES", 2000)
    with using(nprocs=2):
        on_disk = run(simulation.cohort_on_disk(tmp_path))
    pd.testing.assert_frame_equal(on_disk["brainage"], tables["brainage"], atol=0.02)


def test_harmonization_lowers_the_error_at_other_sites():
    found = brain_age_at_other_sites(["gamma-glm"], 3, nodes=40, sites=3, site_mean=0.5).loc[
        "leak-free"
    ]
    assert found.mae["gamma-glm"] < 0.8 * min(found.mae["none"], found.mean_mae["none"])


def test_people_whom_the_fit_needs_are_not_tested(caplog):
    cohort = simulate_cohort(nodes=12, site_sizes=[24, 12, 5]).cohort
    assert set(run(cohort)["brainage"].site.dropna()) == {"A", "B"}
    assert "not tested at 'C'" in caplog.text

    cohort = simulate_cohort(nodes=12, site_sizes=[24, 12], travellers=4).cohort
    models = fitted(cohort, ["gamma-glm"], preserve=["participant_id"])
    tested = run(cohort, models=models)["brainagepredictions"].participant_id
    assert (cohort.scans.groupby("participant_id").site.nunique()[tested] == 1).all()


def test_only_the_fitted_group_takes_part_and_training_is_capped():
    scans = simulate_cohort(nodes=4, site_sizes=[2000, 20]).scans
    split = split_people(scans, GammaGLM(fit_on="group=control"), "A", 0, True)
    assert (split.site_people, len(split.training), len(split.tested)) == (1400, 500, 914)
    assert set(scans.group[split.tested]) == {"control"}


@pytest.mark.parametrize(
    ("change", "site", "error", "message"),
    [
        (lambda scans: scans, "a", UsageError, "Did you mean 'A'"),
        (lambda scans: scans.rename(columns={"age": "ages"}), "A", UsageError, "mean 'ages'"),
        (lambda scans: scans, "B", DataError, "needs 20 people .* finds 10"),
        (lambda scans: scans.assign(age=30.0), "A", DataError, "all of one age"),
        (lambda scans: scans.head(45), "A", DataError, "nobody to test"),
    ],
)
def test_a_wrong_request_stops_early(change, site, error, message):
    scans = simulate_cohort(nodes=4, site_sizes=[40, 10], repeat_share=0).scans
    with pytest.raises(error, match=message):
        check_brain_age(change(scans), GammaGLM(), site=site)
