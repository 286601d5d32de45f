"""A model file gives the saved model or a clear error, and never runs code."""

import pickle

import numpy as np
import pandas as pd
import pytest

import connharm
from connharm.errors import ModelError
from connharm.methods.model_file import FORMAT_VERSION
from tests.cohorts import ROOT
from tests.commands import small_cohort

COHORT = small_cohort()


@pytest.fixture
def saved(tmp_path):
    model = connharm.ComBat().fit(COHORT.edges, covariates=COHORT.scans)
    model.save(tmp_path / "model.npz")
    return tmp_path / "model.npz", model.transform(COHORT.edges, covariates=COHORT.scans)


def test_damage_is_never_silent(saved):
    path, expected = saved
    whole, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    for trial in range(400):
        content = bytearray(whole)
        # Half of the trials hit the archive's directory, which no checksum covers.
        position = random.integers(len(content) - 700 if trial % 2 else 0, len(content))
        content[position] ^= 1 << random.integers(8)
        path.write_bytes(content[:position] if trial % 10 == 0 else content)
        try:
            found = connharm.load_model(path).transform(COHORT.edges, covariates=COHORT.scans)
        except ModelError:
            refused += 1
        else:
            assert np.array_equal(found, expected)
    assert refused > 200


def test_pickles_and_other_archives_are_refused(saved):
    path, _ = saved
    members = dict(np.load(path))
    np.savez(path, **{**members, "slopes": np.array([print], dtype=object)})
    with pytest.raises(ModelError, match="damaged"):
        connharm.load_model(path)
    np.savez(path, **{**members, "slopes": members["slopes"][:, 1:]})
    with pytest.raises(ModelError, match="another shape"):
        connharm.load_model(path)
    np.savez_compressed(path, **members, padding=np.zeros(10**7))
    with pytest.raises(ModelError, match="expands hugely"):
        connharm.load_model(path)
    path.write_bytes(pickle.dumps({"model": 1}))
    with pytest.raises(ModelError, match="not a connharm model"):
        connharm.load_model(path)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_files_of_every_format_version_give_the_weights_that_they_gave(version):
    """These files stand for users' own, so they are never made again."""
    folder = ROOT / "tests" / "data" / "models" / str(version)
    scans, weights = (
        pd.read_csv(folder / "scans.tsv", sep="\t"),
        dict(np.load(folder / "weights.npz")),
    )
    edges = weights.pop("input")
    assert len(weights) >= 7
    for method, expected in weights.items():
        model = connharm.load_model(folder / f"{method}.npz")
        np.testing.assert_allclose(model.transform(edges, covariates=scans), expected, rtol=1e-6)
        assert model.site_summary().rows["people"].tolist() == [20, 16, 14]


@pytest.mark.parametrize("method", ["hurdle", "vae"])
def test_format_1_models_of_travelling_subjects_give_the_weights_that_they_gave(method):
    """These lack the arrays that only adding a site needs."""
    folder = ROOT / "tests" / "data" / "models" / "1"
    scans = pd.read_csv(folder / "scans.tsv", sep="\t")
    with np.load(folder / "weights.npz") as weights, np.load(folder / "travellers.npz") as expected:
        model = connharm.load_model(folder / f"{method}-travellers.npz")
        found = model.transform(weights["input"], covariates=scans)
        np.testing.assert_allclose(found, expected[method], rtol=1e-6)
