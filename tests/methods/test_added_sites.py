"""A site that is added to a saved model is harmonized about as well as by a joint fit."""

import pytest

import connharm
from benchmarks.added_sites import site_shifts
from connharm.errors import DataError
from tests.commands import STATISTICAL, small_cohort


@pytest.mark.parametrize("method", STATISTICAL)
def test_on_sparse_counts(sparse_cohort, method):
    shifts = site_shifts(sparse_cohort, method).mean()
    assert shifts["added"] < shifts["joint"] + 0.05
    assert shifts["added"] < 0.85 * shifts["before"]


def split(cohort):
    is_new = (cohort.scans["site"] == "C").to_numpy()
    return cohort.select(~is_new), cohort.select(is_new)


def test_a_clinic_of_patients_is_not_harmonized_into_controls():
    old, new = split(small_cohort((20, 20, 20), patient_share=(0.1, 0.1, 0.7)))
    model = connharm.GammaGLM().fit(old.edges, covariates=old.scans)
    with pytest.raises(DataError, match="look like a diagnosis"):
        model.add_sites(new.edges, covariates=new.scans)
    extended = model.add_sites(new.edges, covariates=new.scans, fit_on="group=control")
    assert extended.site_summary().rows["people"].tolist() == [20, 20, 6]


def test_a_known_site_in_another_spelling_is_not_added():
    old, new = split(small_cohort())
    model = connharm.GammaGLM().fit(old.edges, covariates=old.scans)
    with pytest.raises(DataError, match="differ only in case"):
        model.add_sites(new.edges, covariates=new.scans.assign(site="a"))


def test_a_model_of_travelling_subjects_needs_travellers_to_add_a_site():
    old, new = split(small_cohort(travellers=8))
    model = connharm.GammaGLM(preserve=["participant_id"]).fit(old.edges, covariates=old.scans)
    with pytest.raises(DataError, match="also scanned at a site that it knows"):
        model.add_sites(new.edges, covariates=new.scans)
