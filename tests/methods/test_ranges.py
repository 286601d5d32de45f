"""No method carries a covariate's effect beyond the values that it has seen."""

from copy import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from connharm.errors import DataError
from connharm.evaluation import evaluate
from connharm.methods import METHODS, load_model, method_class
from connharm.simulate import simulate_cohort
from tests.cohorts import ROOT

FORMAT_1 = ROOT / "tests" / "data" / "models" / "1"
YOUNG = (8, 22)
AGE_SLOPE = -0.02
# The others adjust a scan by its site alone, so they have no effect to carry anywhere.
READ_COVARIATES = [name for name in METHODS if name not in ("gamma-glm", "vae")]

every_method = pytest.mark.parametrize("method", METHODS)


def estimator(method, **settings):
    if method == "vae":
        pytest.importorskip("torch")
        settings |= {"epochs": 3, "device": "cpu"}
    return method_class(method)(**settings)


def aged(*spans, size=60):
    """Sites whose ages are spread evenly over these spans, with no effect of age yet."""
    quiet = {"age_effect": 0, "repeat_share": 0, "patient_deficit": 0, "sparsity": 0}
    cohort = simulate_cohort(nodes=16, site_sizes=[size] * len(spans), **quiet).cohort
    ages = np.concatenate([np.linspace(*span, size) for span in spans])
    return replace(cohort, scans=cohort.scans.assign(age=ages), lengths=None)


def ageing(cohort):
    return cohort.edges * np.exp(AGE_SLOPE * (cohort.scans[["age"]].to_numpy() - 20))


CHILDREN = aged(YOUNG, YOUNG)


@cache
def model_of_children(method, *terms):
    model = estimator(method, preserve=terms or None)
    return model.fit(ageing(CHILDREN), covariates=CHILDREN.scans)


def at_age(model, age, **columns):
    return model.transform(CHILDREN.edges, covariates=CHILDREN.scans.assign(age=age, **columns))


def assert_held(model):
    assert model.ranges_.fitted == {"age": list(YOUNG)}
    np.testing.assert_array_equal(at_age(model, 70), at_age(model, YOUNG[1]))
    np.testing.assert_array_equal(at_age(model, 1), at_age(model, YOUNG[0]))


@every_method
def test_effects_are_held_at_the_ends_of_the_range(method):
    assert_held(model_of_children(method))


@pytest.mark.parametrize("method", READ_COVARIATES)
@pytest.mark.parametrize("term", ["age^2", "spline(age)", "log(age)", "sex:age", "sex:spline(age)"])
def test_every_kind_of_term_acts_inside_the_range_and_is_held_outside(method, term):
    model = model_of_children(method, term)
    assert_held(model)
    assert not np.allclose(at_age(model, YOUNG[1] - 1), at_age(model, YOUNG[1]))


@every_method
def test_ranges_survive_saving(method, tmp_path):
    adults = CHILDREN.scans.assign(site="C", age=CHILDREN.scans["age"] + 40)
    model = model_of_children(method).add_sites(CHILDREN.edges, covariates=adults)
    model.save(tmp_path / "model.npz")
    loaded = load_model(tmp_path / "model.npz")
    assert loaded.ranges_ == model.ranges_
    assert loaded.ranges_.sites == {"C": {"age": [48, 62]}}
    assert_held(loaded)
    same = loaded if "covbat" in method else model
    np.testing.assert_array_equal(at_age(loaded, 55, site="C"), at_age(same, 55, site="C"))
    np.testing.assert_array_equal(at_age(loaded, 70, site="C"), at_age(same, 62, site="C"))


def planted_beside_added_site(method, cohort):
    """Per scan, the change that planted ageing leaves once site C is added to A and B.

    Ageing is planted and read on the scale on which the method removes a site's level. ComBat and
    CovBat add a level, which keeps a slope in weights but not in their logarithms.
    """
    new, age = (cohort.scans["site"] == "C").to_numpy(), cohort.scans["age"].to_numpy()
    adds, unit, totals = method in ("combat", "covbat"), cohort.edges.mean(axis=0), []
    planted = cohort.edges + np.outer(AGE_SLOPE * (age - 75), unit) if adds else ageing(cohort)
    for edges in (planted, cohort.edges):
        model = estimator(method).fit(edges[~new], covariates=cohort.scans[~new])
        model = model.add_sites(edges[new], covariates=cohort.scans[new])
        totals.append((model.transform(edges, covariates=cohort.scans) / unit).mean(axis=1))
    return np.subtract(*(totals if adds else np.log(totals))), age, new


@every_method
def test_an_added_older_site_keeps_its_own_age_slope(method):
    change, age, new = planted_beside_added_site(method, aged(YOUNG, YOUNG, (45, 75)))
    assert np.polyfit(age[new], change[new], 1)[0] == pytest.approx(AGE_SLOPE, rel=0.1)


@every_method
def test_a_partly_older_added_site_keeps_the_difference_that_age_makes(method):
    change, age, new = planted_beside_added_site(method, aged((20, 45), (20, 45), (35, 65)))
    between = (change[new].mean() - change[~new].mean()) / (age[new].mean() - age[~new].mean())
    assert between == pytest.approx(AGE_SLOPE, rel=0.1)


def with_first_aged(age):
    scans = CHILDREN.scans.copy()
    scans.loc[0, "age"] = age
    return scans


@every_method
def test_a_scan_outside_the_range_is_named(method):
    model = model_of_children(method)
    assert model.outside_range(CHILDREN.scans) == []
    ((text, distance),) = model.outside_range(with_first_aged(50))
    assert distance == pytest.approx(2)
    assert "'age' is outside the model's range of 8 to 22 in 1 of the scans, as far as 50" in text
    assert CHILDREN.scans["scan_id"][0] in text


def range_findings(model, scans):
    cohort = replace(CHILDREN, scans=scans)
    tables = evaluate(cohort, {"saved": model}, level="none", consistency=1, seed=0, refit=False)
    return tables["findings"].rows.query("topic == 'range'")


@pytest.mark.parametrize("age, severities", [(22, []), (23, ["note"]), (70, ["warning"])])
def test_the_finding_grows_with_the_distance(age, severities):
    found = range_findings(model_of_children("hurdle"), with_first_aged(age))
    assert found["severity"].tolist() == severities
    assert all("held at the end of the range" in text for text in found["text"])


def test_the_finding_for_an_added_site_says_what_is_lost():
    adults = CHILDREN.scans.assign(site="C", age=CHILDREN.scans["age"] + 40)
    model = model_of_children("hurdle").add_sites(CHILDREN.edges, covariates=adults)
    (found,) = range_findings(model, adults).itertuples()
    assert found.severity == "warning"
    assert "removed with the site effect" in found.text


@every_method
def test_a_wrong_unit_is_refused_and_not_held(method):
    model, days = model_of_children(method), CHILDREN.scans["age"] * 365
    # The second guard is that of any number, whatever its name.
    for accept, message in (((), "cannot be ages"), (["age"], "Check their unit")):
        checked = copy(model).set_params(accept=accept)
        with pytest.raises(DataError, match=message):
            checked.add_sites(CHILDREN.edges, covariates=CHILDREN.scans.assign(site="C", age=days))
        if method in READ_COVARIATES:
            with pytest.raises(DataError, match=message):
                at_age(checked, days)


@every_method
def test_a_file_of_format_1_takes_a_new_site_and_is_saved_again(method, tmp_path):
    if method == "vae":
        pytest.importorskip("torch")
    scans = pd.read_csv(FORMAT_1 / "scans.tsv", sep="\t")
    edges = np.load(FORMAT_1 / "weights.npz")["input"]
    old = load_model(FORMAT_1 / f"{method}.npz")
    others = old.transform(edges, covariates=scans)
    tripled, new = 3 * edges, scans.assign(site="new")
    model = old.add_sites(tripled, covariates=new)
    after = model.transform(tripled, covariates=new)
    assert after.sum() == pytest.approx(others.sum(), rel=0.2)

    model.save(tmp_path / "model.npz")
    again = load_model(tmp_path / "model.npz")
    np.testing.assert_array_equal(again.transform(tripled, covariates=new), after)
    np.testing.assert_array_equal(again.transform(edges, covariates=scans), others)
