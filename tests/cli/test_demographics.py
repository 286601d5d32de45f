"""Runs on tables that name age and sex otherwise, name them twice, or lack them."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import connharm
from tests.commands import (
    model_of,
    read_edges,
    read_record,
    read_table,
    run,
    small_cohort,
    stops,
    study_of,
    with_scans,
)
from tests.report.runs import text_of

# A method that applies the covariates, and whose file gives the results of its fit.
HURDLE = ("--evaluation", "none")
ANALYSES = ("--brain-age", "A", "--contrast", "group=patient,control", "--clinical", "score")
COHORT = small_cohort((24, 16))
AGES = COHORT.scans["age"]
WORDS = COHORT.scans["sex"].map({"F": "Female", "M": "Male"})


def renamed(**columns):
    scans = COHORT.scans.drop(columns=["age", "sex"])
    return replace(COHORT, scans=scans.assign(**columns))


def first_screen(output):
    html = next(output.glob("group_*.html")).read_text()
    return text_of(html[html.index('<section id="summary">') :].partition("</section>")[0])


def in_months(study, column):
    (study / "participants.json").write_text(json.dumps({column: {"Units": "months"}}))
    return study


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    folder = tmp_path_factory.mktemp("usual")
    run(study_of(COHORT, folder), folder / "out", "group", *HURDLE, *ANALYSES)
    return folder / "out"


def assert_same_results(output, usual):
    found, expected = (read_edges(folder, COHORT, "hurdle") for folder in (output, usual))
    np.testing.assert_allclose(found, expected, atol=1e-6)
    compared = {"scans": ["age", "sex"], "brainage": ["mae"], "contrast": ["d"], "clinical": ["p"]}
    for name, columns in compared.items():
        found, expected = (read_table(folder, name)[columns] for folder in (output, usual))
        found, expected = (t.replace("n/a", "nan").apply(_numbers) for t in (found, expected))
        pd.testing.assert_frame_equal(found, expected, rtol=1e-4)


def _numbers(column):
    return column if column.name == "sex" else column.astype(float)


def test_other_names_give_the_same_results(usual, tmp_path, out):
    cohort = renamed(interview_age=12 * AGES, PTGENDER=WORDS, age_of_onset=AGES[::-1].to_numpy())
    log = run(study_of(cohort, tmp_path), out, "group", *HURDLE, *ANALYSES)
    assert log.count("Taking the column 'interview_age' as age, in months.") == 1
    assert log.count("Taking the column 'PTGENDER' as sex.") == 1
    assert_same_results(out, usual)
    assert "No column looks like" not in first_screen(out)


def test_several_stop_only_what_needs_them_and_preserve_settles_it(usual, tmp_path, out):
    study = study_of(renamed(age_at_scan=AGES, interview_age=AGES**2, gender=WORDS), tmp_path)
    several = "Several columns look like age: 'age_at_scan', 'interview_age'"
    assert several in stops(64, study, out, "group", *HURDLE)
    assert several in stops(64, study, out, "group", *HURDLE, *ANALYSES, "--preserve", "none")
    run(study, out, "participant")
    run(study, out, "group", *HURDLE, "--preserve", "none")
    assert len(connharm.load_cohort(study).scans) == len(AGES)
    terms = ("--preserve", "age_at_scan", "age_at_scan^2", "gender")
    run(study, out, "group", *HURDLE, *ANALYSES, *terms)
    assert_same_results(out, usual)
    run(
        study,
        tmp_path / "applied",
        "group",
        *HURDLE,
        *ANALYSES[2:],
        "--model",
        model_of(out, "hurdle"),
    )
    assert read_table(tmp_path / "applied", "clinical").equals(read_table(out, "clinical"))


def test_the_first_screen_says_when_there_are_none(tmp_path, out):
    study = study_of(renamed(brain_age=AGES), tmp_path)
    assert "No column looks like age" in run(study, out, "group", *HURDLE)
    assert "No column looks like age or sex, so neither was preserved" in first_screen(out)
    assert "Was biology kept? Age and sex not preserved" in first_screen(out)
    run(study, out, "group", *HURDLE, "--preserve", "brain_age")
    assert read_record(out)["settings"]["not_found"] == []


def test_a_faulty_column_under_another_name_is_not_passed_over(tmp_path, out):
    stray = renamed(age_at_scan=AGES.astype(object).mask(AGES.index == 3, "old"))
    assert "should hold numbers" in stops(65, study_of(stray, tmp_path, name="s"), out, "group")
    study = study_of(renamed(age_at_scan=AGES), tmp_path)
    other = COHORT.scans[["participant_id"]].assign(age_at_scan=AGES + 1)
    other.to_csv(tmp_path / "other.csv", index=False)
    assert "no single value" in stops(
        65, study, out, "group", "--covariates", tmp_path / "other.csv"
    )


def test_load_cohort_codes_them_and_leaves_out_scans_without(tmp_path):
    cohort = renamed(AgeAtScan=12 * AGES.mask(AGES.index == 0), sex_at_birth=WORDS)
    study = in_months(study_of(cohort, tmp_path), "AgeAtScan")
    scans = connharm.load_cohort(study, exclude_incomplete=True).scans
    np.testing.assert_allclose(scans["AgeAtScan"], AGES[1:])
    assert scans["sex_at_birth"].tolist() == COHORT.scans["sex"][1:].tolist()


def test_a_model_never_meets_age_in_another_unit(tmp_path, out):
    fit, cohort = tmp_path / "fit", renamed(age_at_scan=AGES)
    run(study_of(cohort, tmp_path), fit, "group", *HURDLE)
    applied = (out, "participant", "--model", model_of(fit, "hurdle"))
    message = stops(64, study_of(COHORT, tmp_path, name="plain"), *applied)
    assert "has 'age' for age, which may be renamed if it is in years" in message
    monthly = study_of(with_scans(cohort, age_at_scan=12 * AGES), tmp_path, name="monthly")
    run(in_months(monthly, "age_at_scan"), *applied)
    found, expected = (read_edges(folder, cohort, "hurdle") for folder in (out, fit))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_model_that_took_such_columns_as_written_still_does(tmp_path, out):
    cohort = renamed(age_at_scan=12 * AGES, PTGENDER=WORDS)
    study = in_months(study_of(cohort, tmp_path), "age_at_scan")
    run(study, tmp_path / "fit", "group", *HURDLE)
    made = connharm.load_model(model_of(tmp_path / "fit", "hurdle")).provenance_
    model = connharm.Hurdle().fit(cohort.edges, covariates=cohort.scans)
    model.provenance_ = {name: made[name] for name in made if name != "recoded_columns"}
    model.save(tmp_path / "model.npz")
    run(study, out, "participant", "--model", tmp_path / "model.npz")
    expected = model.transform(cohort.edges, covariates=cohort.scans)
    np.testing.assert_allclose(read_edges(out, cohort, "hurdle"), expected, atol=1e-6)
