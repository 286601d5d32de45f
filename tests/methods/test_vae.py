"""The VAE against planted truth, and the invariances that training must not spoil."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeClassifierCV

from connharm.errors import DataError, LimitError, UnavailableError, UsageError
from connharm.graph import NEWLIN_MEASURES_MM, NEWLIN_MEASURES_RELATIVE, graph_measures
from connharm.methods import fit_cohort, load_model
from connharm.methods.vae import SiteVAE, examples, require_backend
from connharm.runtime.diskarray import DiskArray
from connharm.runtime.parallel import map_tasks, using
from connharm.simulate import simulate_cohort

torch = pytest.importorskip("torch")


@pytest.fixture(scope="module")
def small():
    return replace(simulate_cohort(90, 14, 3).cohort, lengths=None)


@pytest.fixture(scope="module")
def study():
    """A simulation, its fitted half of the people, and the model of that half."""
    simulation = simulate_cohort(nodes=30, site_sizes=[240, 200, 160], repeat_share=0)
    fitted = np.arange(len(simulation.scans)) % 2 == 0
    cohort = replace(simulation.cohort, lengths=None)
    return simulation, fitted, fit_cohort(SiteVAE(device="cpu"), cohort.select(fitted), 0.4)


def quick(**settings):
    return SiteVAE(**{"epochs": 6, "device": "cpu", **settings})


def harmonized(cohort, **settings):
    return quick(**settings).fit_transform(cohort.edges, covariates=cohort.scans)


def log_errors(edges, truth):
    return np.log(pd.DataFrame(edges).where((edges > 0) & (truth > 0)) / truth)


def site_bias(edges, truth, sites):
    """How far the sites' mean log errors lie apart, on an average edge."""
    return log_errors(edges, truth).groupby(sites).mean().std().mean()


def test_unseen_people_come_closer_to_their_site_free_weights(study):
    simulation, fitted, model = study
    test, truth = simulation.cohort.select(~fitted), simulation.site_free[~fitted] * model.mask_
    after = model.transform(test.edges, covariates=test.scans)
    sites = test.scans.site
    assert site_bias(after, truth, sites) < 0.2 * site_bias(test.edges, truth, sites)
    # A decoding alone would miss by most of the spread between people.
    assert (
        log_errors(after, truth).std().mean()
        < 0.5 * np.log(pd.DataFrame(truth).where(truth > 0)).std().mean()
    )
    assert not after[test.edges == 0].any()


def test_heads_predict_unseen_people_from_the_site_alone(study):
    simulation, fitted, model = study
    test = simulation.cohort.select(~fitted)
    sites = test.scans[["site"]]
    predicted = model.predict_heads(test.edges, covariates=sites)
    assert list(predicted) == [*NEWLIN_MEASURES_RELATIVE, "age", "sex"]
    logs, sexes = np.log1p(simulation.site_free[:, model.mask_]), simulation.scans.sex
    ridge = RidgeClassifierCV([10, 100, 1000]).fit(logs[fitted], sexes[fitted])
    assert (predicted.sex == test.scans.sex).mean() > ridge.score(
        logs[~fitted], sexes[~fitted]
    ) - 0.1
    age = test.scans.age
    assert (predicted.age - age).abs().mean() < 0.6 * (age - age.mean()).abs().mean()
    strength = graph_measures(model.transform(test.edges, covariates=sites)).per_scan.mean_strength
    assert predicted.mean_strength.corr(strength) > 0.8
    pooled = graph_measures(test.edges * model.mask_).per_scan.mean_strength.mean()
    assert predicted.mean_strength.mean() == pytest.approx(pooled, rel=0.03)


def test_training_stops_early_and_keeps_the_best_epoch(study):
    simulation, fitted, model = study
    (best,) = model.parameters_["epochs"]
    assert 5 < best < 140
    cohort = replace(simulation.cohort, lengths=None).select(fitted)
    stopped = fit_cohort(SiteVAE(epochs=best, device="cpu"), cohort, 0.4)
    for name, array in model.parameters_.items():
        np.testing.assert_array_equal(stopped.parameters_[name], array)


def test_the_reference_site_is_unchanged_and_the_others_move_to_it(study):
    cohort = study[0].cohort
    model = fit_cohort(quick(reference_site="C"), cohort, 0.4)
    after, at_reference = (
        model.transform(cohort.edges, covariates=cohort.scans),
        cohort.scans.site == "C",
    )
    np.testing.assert_array_equal(after[at_reference], cohort.edges[at_reference] * model.mask_)
    factors = np.log(study[0].site_factors[:, model.mask_])
    moved = log_errors(after, cohort.edges)[cohort.scans.site == "A"].mean()[model.mask_]
    assert np.abs(moved - (factors[2] - factors[0])).mean() < 0.08
    predicted = model.predict_heads(cohort.edges, covariates=cohort.scans)
    assert model.measures_ == list(NEWLIN_MEASURES_MM)
    own = graph_measures(after[at_reference], measures=["mean_strength"]).per_scan.mean_strength
    assert predicted.mean_strength[at_reference].mean() == pytest.approx(own.mean(), rel=0.05)


@pytest.mark.parametrize(
    "protection", [{"preserve": ["age", "group"]}, {"fit_on": "group=control"}]
)
def test_age_and_a_deficit_survive_confounding_with_site(protection):
    # One cohort's 60 controls at a site leave an error of about 15%, under any method.
    kept = np.mean([effects_kept(seed, protection) for seed in range(3)], axis=0)
    assert kept == pytest.approx([1, 1], abs=0.1)


def effects_kept(seed, protection):
    """The age slope and the deficit, without site in the model, over those without site effects."""
    settings = {"patient_share": [0.2, 0.8], "site_age_gap": 10, "repeat_share": 0, "sparsity": 0}
    simulation = simulate_cohort(nodes=20, seed=seed, site_sizes=[300, 300], **settings)
    scans, planted = simulation.scans, [simulation.biology.age, simulation.biology.patient]
    after = harmonized(simulation.cohort, epochs=15, **protection)
    terms = np.column_stack([scans.age, scans.group == "patient", np.ones(len(scans))])
    found, true = (np.linalg.lstsq(terms, np.log(e))[0][:2] for e in (after, simulation.site_free))
    return (found * planted).sum(axis=1) / (true * planted).sum(axis=1)


def test_travellers_reveal_the_site_effects():
    simulation = simulate_cohort(60, 14, 3, travellers=25, sparsity=0, site_covariance=0)
    cohort, truth = simulation.cohort, simulation.site_free
    after = harmonized(cohort, preserve=["participant_id"])
    assert site_bias(after, truth, cohort.scans.site) < 0.3 * site_bias(
        cohort.edges, truth, cohort.scans.site
    )


def test_a_whole_training_does_not_magnify_other_units_or_another_order(small):
    order = np.random.default_rng(0).permutation(len(small.scans))
    changed = harmonized(replace(small, edges=small.edges * 1e-9).select(order), epochs=None)
    np.testing.assert_allclose(changed * 1e9, harmonized(small, epochs=None)[order], rtol=1e-6)


def test_the_heads_refuse_a_bad_weight(study):
    cohort = study[0].cohort.select(np.arange(2))
    cohort.edges[1, 0] = np.nan
    with pytest.raises(DataError, match=cohort.scans.scan_id[1]):
        study[2].predict_heads(cohort.edges, covariates=cohort.scans)


def test_the_seed_alone_decides_and_global_state_is_untouched(small):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    with using(nprocs=1):
        alone = harmonized(small)
    with using(nprocs=3):
        first, other, second = map_tasks(lambda seed: harmonized(small, seed=seed), [0, 1, 0])
    np.testing.assert_array_equal(first, alone)
    np.testing.assert_array_equal(second, alone)
    assert not np.array_equal(other, alone)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(
    "settings", [{}, {"learning": "per-measure", "epochs": 2}, {"preset": "published", "epochs": 2}]
)
def test_a_saved_and_extended_model_treats_each_scan_as_before(small, settings, tmp_path):
    old = small.select((small.scans.site != "B").to_numpy())
    model = quick(**settings).fit(old.edges, covariates=old.scans)
    model.save(tmp_path / "old.npz")
    extended = load_model(tmp_path / "old.npz").add_sites(small.edges, covariates=small.scans)
    assert all(np.isfinite(array).all() for array in extended.parameters_.values())
    extended.save(tmp_path / "new.npz")
    loaded = load_model(tmp_path / "new.npz")
    singly = [loaded.transform(old.edges[[i]], covariates=old.scans[i : i + 1]) for i in range(9)]
    expected = model.transform(old.edges, covariates=old.scans)
    np.testing.assert_allclose(np.vstack(singly), expected[:9], rtol=1e-10)
    pd.testing.assert_frame_equal(
        *(each.predict_heads(old.edges, covariates=old.scans) for each in (loaded, model))
    )


def test_an_added_site_is_harmonized(study):
    simulation = study[0]
    cohort, is_new = simulation.cohort, (simulation.scans.site == "B").to_numpy()
    model = fit_cohort(quick(), cohort.select(~is_new), 0.4)
    # The model's heads know lengths, and the new site brings none.
    model = model.add_sites(cohort.edges[is_new], covariates=cohort.scans[is_new])
    after = model.transform(cohort.edges, covariates=cohort.scans)
    truth = simulation.site_free * model.mask_
    assert site_bias(after, truth, is_new) < 0.2 * site_bias(cohort.edges, truth, is_new)


def test_the_model_reports_the_detections_that_it_drops(study):
    simulation, fitted, _ = study
    cohort = simulation.cohort.select(fitted)
    model = fit_cohort(quick(epochs=1), cohort, 0.8)
    after = model.transform(cohort.edges, covariates=cohort.scans)
    had, has = (
        pd.Series(np.count_nonzero(edges, axis=1)).groupby(cohort.scans.site).mean()
        for edges in (cohort.edges * model.mask_, after)
    )
    assert has.std() < 0.2 * had.std()
    reported = model.site_summary().rows.dropped_connections
    np.testing.assert_allclose(reported, 1 - has / had, atol=0.01)
    assert "connections to zero" in model.findings()[0]


def test_per_measure_learning_trains_a_network_for_each(small):
    model = quick(learning="per-measure", epochs=1).fit(small.edges, covariates=small.scans)
    assert model.parameters_["site_measures_weight0"].shape == (3, 12, 24, 1)
    assert model.predict_heads(small.edges, covariates=small.scans).notna().all(axis=None)


def test_the_published_preset_has_the_papers_layers(small):
    model = quick(preset="published", epochs=1).fit(small.edges, covariates=small.scans)
    shapes = {name: array.shape[-2:] for name, array in model.parameters_.items()}
    assert shapes["encoder_weight1"] == (14 * 14, 200)
    assert shapes["decoder_weight0"] == (100, 14 * 14)
    assert [shapes[f"sex_weight{layer}"] for layer in range(3)] == [(100, 50), (50, 25), (25, 2)]
    assert shapes["site_measures_weight2"] == (100, 12)


def test_heads_are_left_out_or_skip_scans_where_age_and_sex_are_unknown(small):
    model = quick().fit(small.edges, covariates=small.scans[["site"]])
    assert list(model.predict_heads(small.edges, covariates=small.scans)) == list(
        NEWLIN_MEASURES_RELATIVE
    )
    scans = small.scans.assign(sex=small.scans.sex.map({"F": "weiblich", "M": "männlich"}))
    scans.loc[::3, ["age", "sex"]] = np.nan
    model = quick(preserve=[], epochs=40).fit(small.edges, covariates=scans)
    predicted = model.predict_heads(small.edges, covariates=scans)
    assert predicted.age.between(0, 100).all()
    assert set(predicted.sex) == {"weiblich", "männlich"}


def test_edges_without_a_length_make_the_heads_use_inverse_weights(small, caplog):
    model = fit_cohort(quick(), replace(small, lengths=np.zeros_like(small.edges)), 1)
    assert model.measures_ == list(NEWLIN_MEASURES_RELATIVE)
    assert "no length" in caplog.text


def test_thin_edges_and_outliers_neither_explode_nor_collapse(small):
    edges, at_b = small.edges.copy(), np.flatnonzero(small.scans.site == "B")
    strongest = np.argsort(-edges.mean(axis=0))[:4]
    edges[np.ix_(at_b, strongest[:2])] = 0
    edges[at_b[0], strongest[0]] = 1e-3
    edges[1:, strongest[2]] = 0
    model = quick().fit(edges, covariates=small.scans)
    unseen = small.edges.copy()
    unseen[:, strongest[3]] *= 1e6
    model.set_params(accept=["units"])
    factors = np.exp(log_errors(model.transform(unseen, covariates=small.scans), unseen)[strongest])
    assert factors.iloc[at_b, :2].notna().all(axis=None)
    assert 0.2 < factors.min(axis=None) < factors.max(axis=None) < 5


def test_a_large_cohort_on_disk_trains_on_a_sample_of_every_site(small, tmp_path, monkeypatch):
    seen, gather = [], examples.gathered
    monkeypatch.setattr(examples, "MOST_VALUES", 30 * small.edges.shape[1])
    monkeypatch.setattr(examples, "gathered", lambda *a: seen.append(a[1]) or gather(*a))
    on_disk = DiskArray.create(tmp_path, small.edges.shape)
    on_disk[:] = small.edges
    result = harmonized(replace(small, edges=on_disk))
    sample = small.scans.iloc[seen[0]]
    assert sample.groupby("site").participant_id.nunique().tolist() == [10, 10, 10]
    np.testing.assert_allclose(np.asarray(result), harmonized(small), rtol=1e-9)


def test_a_network_that_is_too_large_is_refused():
    cohort = simulate_cohort(12, 130, 2).cohort
    with pytest.raises(LimitError, match=r"130 nodes.*limit is 100,000,000.*compact"):
        harmonized(cohort, preset="published")


def test_wrong_settings_are_listed_together(small):
    with pytest.raises(UsageError, match=r"(?s)mean 'compact'.*mean 'joint'.*epochs is 0.*seed"):
        harmonized(small, preset="compct", learning="Joint", epochs=0, seed=-1)


def test_a_device_that_is_not_there_is_refused():
    with pytest.raises(UnavailableError, match=r"'cuda:99'.*`device='cpu'`"):
        require_backend("cuda:99")
    with pytest.raises(UsageError, match="'gpu'"):
        require_backend("gpu")


def test_without_torch_a_model_is_applied_and_fitting_says_what_to_install(small, tmp_path):
    model = quick().fit(small.edges, covariates=small.scans)
    model.set_params(device="cuda").save(tmp_path / "model.npz")
    np.save(tmp_path / "edges.npy", small.edges[:1])
    script = """
import sys, numpy as np
from connharm.methods import load_model
from connharm.methods.vae import require_backend
print(load_model("model.npz").transform(np.load("edges.npy"), covariates={"site": ["A"]}).sum())
assert "torch" not in sys.modules
sys.modules["torch"] = None
require_backend()
"""
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    expected = model.transform(small.edges[:1], covariates=small.scans[:1]).sum()
    assert float(done.stdout) == pytest.approx(expected)
    assert "UnavailableError" in done.stderr
    assert "pip install '.[vae]'" in done.stderr


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_gpu_trains_repeatably_and_as_well_as_a_cpu(study):
    simulation = study[0]
    cohort, at_b = simulation.cohort, (simulation.scans.site == "B").to_numpy()
    models = [fit_cohort(SiteVAE(device=device), cohort, 0.4) for device in ("cpu", "cuda", "cuda")]
    cpu, gpu, again = (model.transform(cohort.edges, covariates=cohort.scans) for model in models)
    truth = simulation.site_free * models[0].mask_
    assert site_bias(gpu, truth, at_b) == pytest.approx(site_bias(cpu, truth, at_b), rel=0.2)
    assert site_bias(gpu, truth, at_b) < 0.2 * site_bias(cohort.edges, truth, at_b)
    np.testing.assert_array_equal(gpu, again)
