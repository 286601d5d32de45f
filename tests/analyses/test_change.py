"""Group × time: against statsmodels, on planted effects, and beside the other terms."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from benchmarks.false_positives import followed_cohort, twin_cohort
from connharm.analyses.contrast import contrast
from connharm.methods import method_class
from connharm.simulate import simulate_cohort
from tests.analyses.experiments import GROUPS

MODELS = {"gamma-glm": method_class("gamma-glm")()}
FOLLOWED = {"repeat_share": 0.9, "sessions": 3, "session_years": 1.5, "upgrade_share": 0.5}


def scans_of(people=200, **settings):
    scans = simulate_cohort(people, 4, 3, **FOLLOWED | settings).scans
    first = scans.groupby("participant_id").transform("first")
    return scans.assign(
        t=(scans.age - first.age).round(6),
        age0=first.age,
        site0=first.site,
        case=1.0 * (scans.group == "patient"),
    )


def by_person(scans, random):
    return random.normal(size=len(scans))[pd.factorize(scans.participant_id)[0]]


def run(scans, values, **request):
    cohort = replace(simulate_cohort(4, 4, 1).cohort, scans=scans)
    table = pd.DataFrame({"scan_id": scans.scan_id, "y": values})
    rows = contrast(cohort, MODELS, {"none": table}, **GROUPS | request)["contrast"].rows
    return rows[rows.adjustment == "site"].set_index("term")


def test_it_is_the_regression_with_a_term_for_each_person():
    random = np.random.default_rng(0)
    scans = scans_of().sample(frac=0.85, random_state=0).sort_index().reset_index(drop=True)
    first = scans.groupby("participant_id").transform("first")
    scans = scans.assign(t=scans.t - first.t, age0=first.age, site0=first.site)
    scans["y"] = random.normal(size=len(scans)) + by_person(scans, random) * (3 + scans.t)
    found = run(scans, scans.y).loc["group:time"]

    own = scans[scans.groupby("participant_id").t.transform("max") > 0]
    person, count = (
        pd.factorize(own.participant_id)[0],
        own.groupby("participant_id").t.transform("size"),
    )
    rates = "case:t + t + I(t**2) + t:age0 + t:I(age0**2) + t:sex + t:site0"
    fit = smf.wls(f"y ~ {rates} + I(site == 'D') + participant_id", own, weights=1 / count).fit(
        cov_type="cluster", cov_kwds={"groups": person, "use_correction": False}
    )
    assert found.estimate == pytest.approx(fit.params["case:t"], rel=1e-5)
    assert (found.cases + found.controls, found.time_unit) == (person.max() + 1, "year")
    # CR2 and the t distribution widen the plain clustered interval a little.
    width = (found.estimate_high - found.estimate_low) / np.ptp(fit.conf_int().loc["case:t"])
    assert 1 < width < 1.1


def test_each_term_is_right_despite_dropout_drift_and_an_upgrade():
    random, scans = np.random.default_rng(0), scans_of(6000, patient_share=[0.7, 0.3, 0.1])
    level = by_person(scans, random)
    values = (
        level
        + random.normal(0, 0.3, len(scans))
        + scans.case * (-0.5 - 0.2 * scans.t)
        - (0.3 + 0.01 * scans.age0 + 0.1 * scans.t + 0.4 * (scans.site0 == "A")) * scans.t
        + 2 * (scans.site == "D")
    )
    # Patients with low values leave, and so does everyone old.
    stays = (scans.t == 0) | ((level > -0.5 * (1 + 9 * (1 - scans.case))) & (scans.age < 55))
    found = run(scans[stays], values[stays])
    assert found.estimate["group"] == pytest.approx(-0.5, abs=0.08)
    assert found.d["group:age"] == pytest.approx(0, abs=0.08)
    assert found.estimate["group:time"] == pytest.approx(-0.2, abs=0.02)
    assert found.d["group:time"] == pytest.approx(-0.2 / np.hypot(1, 0.3), abs=0.02)


def test_retests_are_tested_per_visit_and_single_scans_not_at_all():
    scans = scans_of(session_years=0, upgrade_share=0)
    values = np.random.default_rng(0).normal(size=len(scans))
    assert run(scans, values).time_unit["group:time"] == "visit"
    once = (scans.session_id == "ses-1") | (scans.case == 0)
    assert "group:time" not in run(scans[once], values[once]).index


def test_two_visits_can_be_the_groups():
    scans = scans_of(upgrade_share=0)
    values = np.random.default_rng(0).normal(0, 0.1, len(scans)) + (scans.t > 0)
    found = run(scans, values, column="session_id", case="ses-2", control="ses-1")
    assert found.estimate["group"] == pytest.approx(1, abs=0.05)
    assert "group:time" not in found.index


def test_someone_who_becomes_a_case_adds_no_step_to_the_change():
    scans = scans_of(upgrade_share=0)
    converts = (pd.factorize(scans.participant_id)[0] % 3 == 0) & (scans.t > 0)
    scans["group"] = scans.group.mask(converts, "patient")
    values = np.random.default_rng(0).normal(0, 0.1, len(scans)) + 5 * (scans.group == "patient")
    assert run(scans, values).estimate["group:time"] == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize(
    ("draw", "term", "column", "is_nominal"),
    [
        (followed_cohort, "group:time", None, True),
        (twin_cohort, "group", "family", True),
        (twin_cohort, "group", None, False),
    ],
)
def test_false_positives_in_the_benchmarks_designs(draw, term, column, is_nominal):
    """Each edge stands for a measure, so that a few cohorts make many tests."""
    found = []
    for cohort in map(draw, range(12)):
        strongest = cohort.edges[:, np.argsort(cohort.edges.mean(axis=0))[-40:]]
        table = (
            pd.DataFrame(np.cbrt(strongest)).add_prefix("edge").assign(scan_id=cohort.scans.scan_id)
        )
        rows = contrast(cohort, MODELS, {"none": table}, **GROUPS, family_column=column)["contrast"]
        found += list(rows.rows.query("term == @term and adjustment == 'site'").p < 0.05)
    assert len(found) == 480 and (0.025 < np.mean(found) < 0.075) == is_nominal
