"""Group differences: against statsmodels, on planted effects, and on bad requests."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.multitest import multipletests

from connharm.analyses.contrast import check_contrast, contrast
from connharm.errors import DataError, UsageError
from connharm.methods import method_class
from connharm.simulate import simulate_cohort
from tests.analyses.experiments import GROUPS, UNBALANCED, rejection_rates

MODELS = {"gamma-glm": method_class("gamma-glm")()}


@pytest.fixture(scope="module")
def cohort():
    return simulate_cohort(150, 12, 3, repeat_share=0.4).cohort


def measures_of(cohort):
    table = cohort.scans[["scan_id"]].assign(
        total=cohort.edges.sum(1), largest=cohort.edges.max(1), constant=0.0
    )
    return {"none": table, "gamma-glm": table.assign(total=np.log(table.total)).iloc[::-1]}


def run(cohort, measures=None, **request):
    measures = measures or measures_of(cohort)
    return contrast(cohort, MODELS, measures, **GROUPS | request)["contrast"].rows


@pytest.mark.parametrize(
    ("method", "adjustment", "term", "formula"),
    [
        ("none", "none", "group", "total ~ case"),
        ("none", "site", "group", "total ~ case + site"),
        ("gamma-glm", "site", "group", "np.log(total) ~ case + site"),
        ("none", "none", "group:age", "total ~ case:age + case"),
        ("none", "site", "group:age", "total ~ case:age + case + site + site:age"),
    ],
)
def test_each_model_is_the_regression_that_it_names(cohort, method, adjustment, term, formula):
    scans = cohort.scans.assign(
        total=cohort.edges.sum(1), case=1.0 * (cohort.scans.group == "patient")
    )
    weights = 1 / scans.groupby("participant_id").age.transform("size")
    fit = smf.wls(f"{formula} + age + I(age**2) + sex + session_id", scans, weights=weights).fit()
    rows = run(cohort).set_index(["method", "adjustment", "term", "measure"])
    row = rows.loc[method, adjustment, term, "total"]
    assert row.estimate == pytest.approx(fit.params[term.replace("group", "case")])
    assert (row.cases, row.controls) == (45, 105)
    assert ("site" in row.covariates) == (adjustment == "site")


def test_harmonized_data_keep_site_and_each_family_has_its_own_fdr(cohort):
    rows = run(cohort)
    assert set(zip(rows.method, rows.adjustment, strict=True)) == {
        ("none", "none"),
        ("none", "site"),
        ("gamma-glm", "site"),
    }
    assert (rows.q.isna() == (rows.measure == "constant")).all()
    for _, family in rows.dropna(subset="p").groupby(["method", "adjustment", "term"]):
        np.testing.assert_allclose(family.q, multipletests(family.p, method="fdr_bh")[1])


def test_planted_effect_sizes_are_recovered():
    cohort = simulate_cohort(6000, 4, 3, repeat_share=0).cohort
    scans, noise = cohort.scans, np.random.default_rng(0).normal(0, 7, 6000)
    case, ages = scans.group == "patient", (scans.age - scans.age.mean()) / scans.age.std()
    table = scans[["scan_id"]].assign(shift=noise - 3.5 * case, slope=noise + 2.1 * case * ages)
    d = run(cohort, {"none": table}).query("adjustment == 'site'").set_index(["term", "measure"]).d
    assert list(
        d[[("group", "shift"), ("group:age", "slope"), ("group:age", "shift")]]
    ) == pytest.approx([-0.5, 0.3, 0], abs=0.07)


def test_a_subset_equals_the_cohort_of_those_scans(cohort):
    found = run(cohort, subset="sex=male")
    expected = run(cohort.select((cohort.scans.sex == "M").to_numpy()))
    pd.testing.assert_frame_equal(found.drop(columns="subset"), expected.drop(columns="subset"))
    assert found.covariates[0] == "age, age^2, visit"


def test_scans_of_other_levels_or_without_values_are_left_out(cohort):
    scans, measures = cohort.scans.copy(), measures_of(cohort)
    scans["group"] = scans.group.map({"patient": 1.0, "control": 0.0})
    scans.loc[:9, "group"], scans.loc[10:19, "group"], scans.loc[20:29, "age"] = 2, np.nan, np.nan
    measures["none"].loc[30:39, "total"] = np.nan
    found = run(replace(cohort, scans=scans), measures, case="1", control="0")
    expected = run(cohort.select(np.arange(40, len(scans))))
    columns, same = (
        ["cases", "controls", "estimate", "p"],
        "method == 'none' and measure == 'total'",
    )
    pd.testing.assert_frame_equal(found.query(same)[columns], expected.query(same)[columns])


def test_sex_can_be_the_contrast_and_age_can_be_absent(cohort, caplog):
    rows = run(
        replace(cohort, scans=cohort.scans.drop(columns="age")), column="sex", case="M", control="F"
    )
    assert set(rows.term) == {"group", "group:time"}
    assert set(rows.covariates[rows.term == "group"]) == {"visit", "visit, site"}
    assert rows.query("measure == 'total'").p.notna().all()
    assert "does not control for age" in caplog.text


@pytest.mark.parametrize(
    ("request_", "error", "message"),
    [
        ({"column": "grop"}, UsageError, "Did you mean 'group'"),
        ({"case": "patients"}, UsageError, "Did you mean 'patient'"),
        ({"case": "Control"}, UsageError, "one level twice"),
        ({"subset": "sex"}, UsageError, "COLUMN=VALUE"),
        ({"subset": "sx=M"}, UsageError, "Did you mean 'sex'"),
        ({"subset": "group=control"}, DataError, "finds 0 and 105 with group=control"),
        ({"column": "site", "case": "A", "control": "B"}, DataError, "no site has both"),
    ],
)
def test_a_wrong_request_stops_early(cohort, request_, error, message):
    with pytest.raises(error, match=message):
        check_contrast(cohort.scans, MODELS["gamma-glm"], **GROUPS | request_)


def strength_rates(repeats, **settings):
    names = ["global_strength"]
    rates = rejection_rates(["gamma-glm"], repeats, names, scores=False, nodes=12, **settings)
    return rates.global_strength["group"]


def test_harmonization_raises_the_power_of_a_pooled_test():
    power = strength_rates(25, patient_deficit=0.3, site_mean=0.6)
    assert power["gamma-glm", "site"] > power["none", "none"] + 0.3
    assert power["gamma-glm", "site"] >= power["none", "site"]


def test_false_positives_stay_nominal_with_groups_split_90_to_10():
    false = strength_rates(100, patient_deficit=0, **UNBALANCED)
    # 11 or more in 100 would happen one time in a hundred at a true rate of 5%.
    assert false["gamma-glm", "site"] <= 0.10
    assert false["gamma-glm", "none"] > 0.15
    assert false["none", "none"] > 0.5
