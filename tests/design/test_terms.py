"""Preserved terms are parsed, and span what their formulas say."""

import numpy as np
import pandas as pd
import patsy
import pytest
from scipy.linalg import orth

from connharm.design import Coding, rows_where
from connharm.design.terms import is_diagnosis_like, parse_terms
from connharm.errors import DataError, UsageError

RANDOM = np.random.default_rng(0)
SCANS = pd.DataFrame(
    {
        "age": RANDOM.uniform(8, 80, 120),
        "sex": RANDOM.choice(["F", "M"], 120),
        "group": RANDOM.choice(["ad", "cn", "mci"], 120),
        "code": RANDOM.choice([1.0, 2.0, 5.0], 120),
    }
)
SITE = np.arange(120) % 3


def projection(columns):
    basis = orth(np.column_stack([np.ones(len(columns)), columns]), rcond=1e-10)
    return basis @ basis.T


@pytest.mark.parametrize(
    ("terms", "formula"),
    [
        (None, "age + I(age**2) + sex"),
        (["age**3"], "I(age**3)"),
        (["group:age"], "group * age"),
        (["sex*group", "log(age)"], "sex * group + np.log(age)"),
        (["code"], "code"),
        (["category(code)"], "C(code)"),
    ],
)
def test_terms_span_their_formula(terms, formula):
    ours = Coding.learn(SCANS, terms, SITE).encode(SCANS)
    theirs = np.asarray(patsy.dmatrix(formula, SCANS))
    assert ours.shape[1] == theirs.shape[1] - 1
    np.testing.assert_allclose(projection(ours), projection(theirs), atol=1e-8)


def test_a_spline_is_the_natural_one_and_its_knots_are_nobodys_age():
    coding = Coding.learn(SCANS, ["spline(age, df=5)"], SITE)
    (knots,) = coding.knots.values()
    assert len(knots) == 6 and not np.isin(knots, SCANS["age"]).any()
    grid = pd.DataFrame({"age": np.linspace(0, 120, 60)})
    theirs = patsy.cr(grid["age"], knots=knots[1:-1], lower_bound=knots[0], upper_bound=knots[-1])
    np.testing.assert_allclose(projection(coding.encode(grid)), projection(theirs), atol=1e-8)


def test_a_spline_stands_in_for_the_straight_line_that_other_terms_bring():
    coding = Coding.learn(SCANS, ["age", "group:age", "spline(age)"], SITE)
    assert coding.terms == ["group", "age:group", "spline(age)"]
    assert coding.encode(SCANS).shape[1] == 2 + 2 + 4


@pytest.mark.parametrize("term", ["age^x", "age^99", "spline(age,1)", "age:", "log(age,2)"])
def test_malformed_terms_show_the_grammar(term):
    with pytest.raises(UsageError, match="A term is a column"):
        parse_terms([term])


def test_defaults_follow_the_tables_spelling_and_skip_what_adds_nothing():
    scans = pd.DataFrame({"Age": np.where(np.arange(120) % 2, 20, 30), "sex": np.nan})
    assert Coding.learn(scans, None, SITE).terms == ["Age"]


def test_an_identifier_is_no_category():
    with pytest.raises(DataError, match="too many for a category"):
        Coding.learn(SCANS.assign(name=[f"n{i}" for i in range(120)]), ["name"], SITE)


def test_conditions_read_numbers_and_sex_as_typed():
    assert np.array_equal(rows_where(SCANS, "code=2.0"), SCANS["code"] == 2)
    assert np.array_equal(rows_where(SCANS, "sex = male"), SCANS["sex"] == "M")


def test_diagnosis_like_names():
    assert all(map(is_diagnosis_like, ["group", "DX_GROUP", "ResearchGroup", "Diagnosis", "dx1"]))
    assert not any(map(is_diagnosis_like, ["age_group", "patient_id", "index", "marital_status"]))


def test_coded_diagnoses_are_categories_and_people_are_not():
    assert Coding.learn(SCANS.assign(dx=SCANS["code"]), ["dx"], SITE).levels == {"dx": [*"125"]}
    people = [f"p{scan // 4}" for scan in range(120)]
    with pytest.raises(DataError, match="preserve participant_id"):
        Coding.learn(SCANS.assign(participant_id=people, subject=people), ["subject"], SITE)
