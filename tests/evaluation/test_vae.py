"""The VAE's tables, and Newlin et al.'s experiment at a small size."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import mannwhitneyu

from connharm import load_model
from connharm.errors import DataError
from connharm.evaluation import vae
from connharm.evaluation.study import Budget
from connharm.evaluation.vae import evaluate_vae, matched_split, sample_of
from connharm.graph import RELATIVE, graph_measures
from connharm.methods import fit_cohort
from connharm.methods.vae import SiteVAE
from connharm.results.schema import VAE_TABLES
from connharm.runtime.parallel import using
from connharm.simulate import simulate_cohort
from tests.cohorts import ROOT
from tests.evaluation.vae_experiments import simulated_d

pytest.importorskip("torch")


@pytest.fixture(scope="module")
def cohort():
    return simulate_cohort(nodes=14, site_sizes=[90, 75, 20], site_age_gap=1, travellers=3).cohort


@pytest.fixture(scope="module")
def model(cohort):
    return fit_cohort(SiteVAE(epochs=5, device="cpu", fit_on="group=control"), cohort, 0.6)


def tables_of(cohort, model, **options):
    tables = evaluate_vae(cohort, model, consistency=0.6, seed=0, **options)
    return {name: table.rows for name, table in tables.items()}


def test_site_differences_become_small_in_people_that_training_never_saw():
    d = pd.DataFrame([simulated_d((300, 300), 150, 24, seed) for seed in range(3)]).mean()
    assert d["unharmonized"] > 0.5
    assert d["recomputed"] < 0.2
    assert d["predicted"] < 0.2


def test_predictions_stand_beside_the_measures_of_the_harmonized_matrices(cohort, model):
    tables = tables_of(cohort, model, bootstraps=0)
    assert set(tables) == {"vaescans", "vaenotes"}
    wide = tables["vaescans"].pivot(index="scan_id", columns="measure").loc[cohort.scans.scan_id]
    after, names = model.transform(cohort.edges, covariates=cohort.scans), model.measures_
    expected = graph_measures(after, lengths=cohort.lengths).per_scan[names]
    np.testing.assert_allclose(wide["recomputed"][names], expected)
    predicted = model.predict_heads(cohort.edges, covariates=cohort.scans)
    np.testing.assert_allclose(wide["predicted"][names], predicted[names])


def test_without_lengths_the_heads_are_compared_with_the_relative_measures(cohort):
    cohort = replace(cohort, lengths=None)
    model = fit_cohort(SiteVAE(epochs=5, device="cpu"), cohort, 0.6)
    means = tables_of(cohort, model, bootstraps=0)["vaescans"].groupby("measure")
    means = means[["predicted", "recomputed"]].mean()
    assert not set(means.index) & set(RELATIVE)
    relative = means[means.index.str.endswith("_relative")]
    assert len(relative) == 3
    np.testing.assert_allclose(relative.predicted, relative.recomputed, rtol=0.5)


def test_a_model_file_of_format_1_names_what_its_heads_learnt():
    folder = ROOT / "tests" / "data" / "models" / "1"
    model, scans = load_model(folder / "vae.npz"), pd.read_csv(folder / "scans.tsv", sep="\t")
    weights = dict(np.load(folder / "weights.npz"))
    predicted = model.predict_heads(weights["input"], covariates=scans)
    names = [name for name in model.measures_ if "efficiency" in name or "path_length" in name]
    assert len(names) == 3
    recomputed = graph_measures(weights["vae"], measures=names).per_scan
    np.testing.assert_allclose(predicted[names].mean(), recomputed.mean(), rtol=0.5)


def test_bootstraps_train_on_most_of_the_unmatched_people_only(cohort, model, monkeypatch):
    trained, tested, compare = [], [], vae.site_differences
    monkeypatch.setattr(vae, "fit_cohort", lambda *a: trained.append(a[1].scans) or fit_cohort(*a))
    monkeypatch.setattr(
        vae, "site_differences", lambda *a: tested.append(a[0].scans) or compare(*a)
    )
    with using(nprocs=1):
        tables = tables_of(cohort, model, bootstraps=2)
    assert set(tables) == set(VAE_TABLES)
    pd.testing.assert_frame_equal(*tested)
    matched = tested[0]
    a, b = (side.reset_index() for _, side in matched.groupby("site"))
    assert matched.participant_id.is_unique
    assert (matched.group == "control").all()
    assert (a.sex == b.sex).all()
    assert (a.age - b.age).abs().max() < 1.001
    others = set(cohort.scans.participant_id) - set(matched.participant_id)
    first, second = (set(scans.participant_id) for scans in trained)
    assert first != second
    assert first | second <= others
    assert len(first) / len(others) == pytest.approx(0.8, abs=0.04)

    each = tables["vaebootstraps"].query("source == 'recomputed' and measure == 'modularity'")
    row = tables["vaematched"].query("source == 'recomputed' and measure == 'modularity'").iloc[0]
    assert (row.pairs, row.bootstraps, row["sample"]) == (len(a), 2, "held-out")
    assert (row.abs_d, row.abs_d_sd) == pytest.approx((each.d.abs().mean(), each.d.abs().std()))
    with using(nprocs=2):
        for name, rows in tables_of(cohort, model, bootstraps=2).items():
            pd.testing.assert_frame_equal(rows, tables[name], check_exact=True)


def test_a_saved_models_figures_equal_their_definitions(cohort, model):
    cohort = replace(cohort, scans=cohort.scans.drop(columns="group"), lengths=None)
    tables = tables_of(cohort, model, bootstraps=5, refit=False)
    assert set(tables["vaematched"]["sample"]) == {"saved-model"}
    random, everyone = np.random.default_rng(0), sample_of(cohort.scans, "site", None)
    test = cohort.select(matched_split(everyone, random).matched.row)
    predicted = model.predict_heads(test.edges, covariates=test.scans)
    rows = tables["vaebootstraps"].set_index(["source", "measure"])
    strengths = {
        "unharmonized": test.edges @ model.mask_,
        "recomputed": model.transform(test.edges, covariates=test.scans).sum(axis=1),
        "predicted": predicted.mean_strength.to_numpy(),
    }
    for source, values in strengths.items():
        a, b = np.split(values, 2)
        d = (a.mean() - b.mean()) / np.sqrt((a.var(ddof=1) + b.var(ddof=1)) / 2)
        p = mannwhitneyu(a, b, method="asymptotic").pvalue
        assert tuple(rows.loc[(source, "mean_strength"), ["d", "p"]]) == pytest.approx((d, p))
    assert np.isnan(rows.d["recomputed", "path_length_mm"])

    heads, age = tables["vaeheads"].set_index("figure"), test.scans.age
    assert heads.value["sex_accuracy"] == pytest.approx((predicted.sex == test.scans.sex).mean())
    assert heads.value["age_mae"] == pytest.approx((predicted.age - age).abs().mean())
    assert heads.baseline["age_rmse"] == pytest.approx(age.std(ddof=0))


def test_without_a_matched_cohort_a_note_says_so(cohort, model):
    ageless = replace(cohort, scans=cohort.scans.drop(columns="age"))
    for unmatched in (ageless, cohort.select(np.arange(0, len(cohort.scans), 8))):
        tables = tables_of(unmatched, model, bootstraps=2)
        assert set(tables) == {"vaescans", "vaenotes"}
        assert "two sites of at least 24 people" in tables["vaenotes"].note.item()


def test_a_bootstrap_that_cannot_be_fitted_becomes_a_note(cohort, model, monkeypatch):
    def refuse(*_):
        raise DataError("A site needs\n  more people.")

    monkeypatch.setattr(vae, "fit_cohort", refuse)
    tables = tables_of(cohort, model, bootstraps=2)
    assert "vaematched" not in tables
    assert tables["vaenotes"].note.item().endswith("left out. A site needs more people.")


def test_large_cohorts_have_a_sample_recomputed(cohort, model, monkeypatch):
    monkeypatch.setattr(Budget, "local_efficiency_scans", lambda *_: 30)
    tables = tables_of(cohort, model, bootstraps=0)
    counts = tables["vaescans"].query("measure == 'density'").groupby("site").count()
    assert counts.recomputed.tolist() == [10, 10, 10]
    assert counts.predicted.sum() == len(cohort.scans)
    assert "for 30 scans" in tables["vaenotes"].note[0]
