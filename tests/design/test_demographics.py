"""Age and sex are found under their usual names, and under no other."""

import numpy as np
import pandas as pd
import pytest

import connharm
from connharm.design.demographics import ages_of, default_terms, demographic_of, sexes_of
from connharm.design.terms import columns_of
from connharm.errors import UsageError
from tests.commands import small_cohort

YEARS = "Age,AGE_AT_SCAN,age_at_scan,AgeAtScan,age_years,Age_in_Yrs,Age (years),Age(y),scan_age"
YEARS += ",age.at.MRI,age_at_visit_years,NACCAGE,chronological_age,age_at_time_of_scan"
SEXES = "SEX,gender,PTGENDER,sex_at_birth,biological_sex,Sex (M/F),sex_assigned_at_birth"
OTHERS = """age_of_onset age_at_diagnosis age_group AgeRange brain_age maternal_age gestational_age
    stage percentage image average agency aged age2 age^2 age_z onset_age age_at_death usage
    sex_hormone sexual_orientation gender_identity parent_sex essex age:sex"""


def table(*columns):
    return pd.DataFrame({name: [24.0, 36.0] for name in columns})


@pytest.mark.parametrize(
    ("name", "per_year"),
    [(name, 1) for name in YEARS.split(",")]
    + [("age_months", 12), ("interview_age", 12), ("Age [mo]", 12), ("AgeInDays", 365.25)],
)
def test_an_age_is_found_and_read_in_years(name, per_year):
    terms = default_terms(table("site", name, "age_of_onset"))
    assert terms == [name, f"{name}^2"] and columns_of(terms) == [name]
    np.testing.assert_allclose(ages_of(table(name)), np.array([24, 36]) / per_year)


@pytest.mark.parametrize("name", SEXES.split(","))
def test_a_sex_is_found(name):
    assert columns_of(default_terms(table(name, "sex_hormone"))) == [name]
    assert sexes_of(table(name)).tolist() == ["24", "36"]


def test_lookalikes_are_not_taken():
    assert [name for name in [*OTHERS.split(), 0] if demographic_of(name)] == []


def test_the_exact_name_wins_unless_it_is_empty():
    scans = table("age_at_scan", "Age", "gender", "sex")
    assert default_terms(scans, ["gender"]) == ["Age", "Age^2", "sex"]
    assert default_terms(scans.assign(Age=np.nan)) == ["age_at_scan", "age_at_scan^2", "sex"]


def test_several_stop_the_default_terms_unless_one_is_preserved():
    scans = table("age_at_scan", "age_months")
    with pytest.raises(UsageError, match=r"'age_at_scan', 'age_months'.*`preserve`"):
        default_terms(scans)
    assert np.isnan(ages_of(scans)).all()
    assert ages_of(scans, ["age_months"]).tolist() == [2, 3]


def test_an_estimator_gives_the_same_under_other_names_and_units():
    cohort = small_cohort()
    scans = cohort.scans.rename(columns={"age": "Age (months)", "sex": "PTGENDER"})
    scans["Age (months)"] *= 12
    expected = connharm.ComBat().fit_transform(cohort.edges, covariates=cohort.scans)
    model = connharm.ComBat().fit(cohort.edges, covariates=scans)
    np.testing.assert_allclose(model.transform(cohort.edges, covariates=scans), expected, atol=1e-6)
    with pytest.raises(UsageError, match=r"has 'age' for age, .* if it is in months"):
        model.transform(cohort.edges, covariates=cohort.scans)


def test_the_vaes_heads_learn_them_in_years():
    pytest.importorskip("torch")
    cohort = small_cohort()
    scans = cohort.scans.rename(columns={"age": "age_months", "sex": "gender"})
    scans["age_months"] *= 12
    model = connharm.SiteVAE(epochs=1, device="cpu").fit(cohort.edges, covariates=scans)
    predicted = model.predict_heads(cohort.edges, covariates=scans)
    assert cohort.scans["age"].min() < predicted["age"].mean() < cohort.scans["age"].max()
    assert set(predicted["sex"]) <= {"F", "M"}
