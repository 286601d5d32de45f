"""A consortium's mistakes stop the run before the fit, or are named."""

import json
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import connharm
from connharm.catalogue import CHECKS
from tests import mistakes
from tests.commands import (
    QUICK,
    matrix_files,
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
from tests.mistakes import at, changed

COHORT = small_cohort((10, 9, 8, 8), nodes=30, patient_share=0, sparsity=0.4)
COHORT = replace(COHORT, scans=COHORT.scans.drop(columns=["group", "score"]))
NEW = at(COHORT, "D")
NAMES = COHORT.scans["scan_id"].tolist()


def column(name, where_new, elsewhere=None):
    elsewhere = COHORT.scans[name] if elsewhere is None else elsewhere
    return with_scans(COHORT, **{name: np.where(NEW, where_new, elsewhere)})


AGE, IS_MALE = COHORT.scans["age"], (COHORT.scans["sex"] == "M") * 1
LAST = AGE.index == AGE.index[-1]
# Each is at site D, with the check that it fails and what the message must show.
MISTAKES = {
    **{
        name: (changed(COHORT, NEW, mistakes.in_order(order)), "node-order", ["'D'", name])
        for name, order in mistakes.ORDERS.items()
    },
    "another atlas": (
        changed(COHORT, NEW, mistakes.in_order(mistakes.shuffled)),
        "node-order",
        ["'D'", "where sites usually reach"],
    ),
    **{
        name: (changed(COHORT, NEW, mistakes.UNITS[name]), "units", ["'D'", shown])
        for name, shown in {
            "sum to 1": "fixed sum",
            "largest is 1": "largest weight",
            "logarithms": "logarithms",
            "binary": "binary",
            "thousands": "another size",
        }.items()
    },
    "a copy": (
        changed(COHORT, [-1], lambda _: COHORT.edges[-3] * (1 + 1e-6)),
        "duplicates",
        [f"{NAMES[-3]} ('D') = {NAMES[-1]} ('D')", "--exclude"],
    ),
    "months": (column("age", AGE * 12), "age", ["site 'D'", "months"]),
    "999": (with_scans(COHORT, age=AGE.mask(LAST, 999)), "age", [f"{NAMES[-1]}: 999"]),
    "-999": (with_scans(COHORT, age=AGE.mask(LAST, -999)), "age", [f"{NAMES[-1]}: -999"]),
    "numbers beside letters": (column("sex", IS_MALE + 1), "sex", ["'D': '1', '2'", "'F', 'M'"]),
}


def unlabelled(cohort, folder, name="study"):
    return study_of(cohort, folder, "tck2connectome", name)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A model of all the clean sites, and one without D."""
    folder, found = tmp_path_factory.mktemp("models"), {}
    for name, cohort in {"all": COHORT, "three": COHORT.select(~NEW)}.items():
        log = run(unlabelled(cohort, folder, name), folder / f"{name}-out", "group", *QUICK)
        assert "Warning" not in log
        found[name] = model_of(folder / f"{name}-out")
    return found


def findings(out, topic):
    rows = read_table(out, "findings")
    return rows[rows["topic"] == topic]


def methods_text(out):
    return (out / "logs" / "CITATION.md").read_text()


def report(out):
    return next(out.glob("group_*.html")).read_text()


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_stops_a_fit_a_saved_model_and_an_added_site(name, models, tmp_path, out):
    cohort, check, shown = MISTAKES[name]
    joint, alone = unlabelled(cohort, tmp_path), unlabelled(cohort.select(NEW), tmp_path, "alone")
    # gamma-GLM applies no covariate, so only those that it learns from can matter.
    applied = [("group", "--model", models["all"]), ("participant", "--model", models["all"])]
    for study, options in [
        (joint, ("group", *QUICK)),
        (alone, ("group", "--model", models["three"], "--add-sites")),
        *((alone, options) for options in applied if check not in ("age", "sex")),
    ]:
        message = stops(65, study, out, *options)
        assert all(text in message for text in [*shown, f"--accept {check}."]), message
        assert message.count("--accept") == 1 and "'A':" not in message.replace("'A': 'F'", "")
        assert not out.exists()


@pytest.mark.parametrize("name", ["months", "999", "numbers beside letters"])
def test_covariates_are_checked_where_a_saved_model_applies_them(name, tmp_path, out):
    run(study_of(COHORT, tmp_path), tmp_path / "fit", "group", "--evaluation", "none")
    cohort, check, _ = MISTAKES[name]
    study, model = study_of(cohort, tmp_path, name="wrong"), model_of(tmp_path / "fit", "hurdle")
    one = ("--participant-label", cohort.scans["participant_id"].iloc[-1])
    assert f"--accept {check}" in stops(65, study, out, "participant", "--model", model, *one)


@pytest.mark.parametrize("name", ["interleaved", "sum to 1", "logarithms", "binary"])
def test_one_scan_is_enough_under_a_model(name, models, tmp_path, out):
    cohort, check, _ = MISTAKES[name]
    study = unlabelled(cohort.select([-1]), tmp_path)
    assert f"--accept {check}" in stops(65, study, out, "participant", "--model", models["all"])


def test_an_accepted_check_is_in_the_report_and_stays_out_of_the_model(tmp_path, out):
    cohort = MISTAKES["thousands"][0]
    study = unlabelled(cohort, tmp_path)
    assert "no check 'unit'. Did you mean 'units'" in stops(
        64, study, out, "group", "--accept", "unit"
    )
    assert "--accept units" in stops(65, study, out, "group", "--accept", "node-order")
    assert "as --accept units asks" in run(study, out, "group", *QUICK, "--accept", "units")
    assert len(matrix_files(out, "gamma-glm")) == len(NAMES)
    assert CHECKS["units"] in methods_text(out)
    assert "--accept units passed over it" in report(out)
    # The model knows that this site is so small, and stops when it no longer is.
    run(study, tmp_path / "again", "participant", "--model", model_of(out))
    clean = unlabelled(COHORT, tmp_path, "clean")
    assert "'D'" in stops(65, clean, tmp_path / "new", "participant", "--model", model_of(out))


def test_all_mistakes_are_listed_at_once(tmp_path, out):
    cohort = replace(MISTAKES["logarithms"][0], scans=MISTAKES["months"][0].scans)
    message = stops(65, unlabelled(cohort, tmp_path), out, "group")
    assert "2 problems" in message and "--accept units" in message and "--accept age" in message


def test_normalising_every_site_mends_one_that_sums_to_one(tmp_path, out):
    study = unlabelled(MISTAKES["sum to 1"][0], tmp_path)
    assert "--normalize total" in stops(65, study, out, "group")
    run(study, out, "group", *QUICK, "--normalize", "total")


def test_a_site_entered_twice_is_named_whatever_each_was_divided_by(tmp_path, out):
    cohort = changed(COHORT, NEW, lambda _: COHORT.edges[at(COHORT, "C")])
    study = study_of(with_scans(cohort, volume=1000 + AGE), tmp_path)
    message = stops(65, study, out, "group", "--normalize", "volume")
    assert "'C', 'D' share 8 scans" in message and message.count(" = ") == 8


def test_sex_as_0_and_1_beside_1_and_2_shows_each_sites_codes(tmp_path, out):
    cohort = column("sex", IS_MALE + 1, IS_MALE)
    message = stops(65, study_of(cohort, tmp_path), out, "group")
    assert "'A': '0', '1'" in message and "'D': '1', '2'" in message
    run(study_of(cohort.select(~NEW), tmp_path, name="three"), out, "group", *QUICK)
    added = (study_of(cohort.select(NEW), tmp_path, name="new"), tmp_path / "added", "group")
    assert "the model: '0', '1'" in stops(65, *added, "--model", model_of(out), "--add-sites")


def test_a_code_for_missing_is_found_in_any_preserved_number(tmp_path, out):
    study = study_of(with_scans(COHORT, iq=(70 + AGE).mask(LAST, -999)), tmp_path)
    message = stops(65, study, out, "group", "--preserve", "iq")
    assert f"{NAMES[-1]}: -999" in message and "--accept missing-codes" in message


IS_PATIENT = NEW | (AGE.index % 10 == 0)


@pytest.mark.parametrize(
    ("name", "patient", "control"),
    [
        ("cohort", "PD", "HC"),
        ("cohort", 1, 2),
        ("studygroup", "a", "b"),
        ("casecontrol", 1, 0),
        ("phenotype", "BP", "NC"),
        ("PD", "yes", "no"),
        ("label", "AD", "CN"),
        ("x7", "Patient", "Healthy control"),
    ],
)
def test_a_diagnosis_is_known_by_its_name_or_its_values(name, patient, control, tmp_path, out):
    study = study_of(with_scans(COHORT, **{name: np.where(IS_PATIENT, patient, control)}), tmp_path)
    message = stops(65, study, out, "group")
    assert f"{name!r}: harmonizing would erase" in message and f"--ignore-column {name}" in message


def test_other_columns_that_site_explains_get_a_finding(tmp_path, out):
    noise = np.random.default_rng(0).normal(size=len(NEW))
    others = {
        "cohort": np.where(NEW, "wave2", "wave1"),
        "country": np.where(IS_PATIENT, "CN", "US"),
        "iq": 100 + 5 * noise - 20 * NEW,
        "height": 170 + noise,
    }
    run(study_of(with_scans(COHORT, **others), tmp_path), out, "group", *QUICK)
    text = " ".join(findings(out, "confounding")["text"])
    assert "'iq' (" in text and "'country' (" in text and "Site determines 'cohort'" in text
    assert "height" not in text


@pytest.mark.parametrize(
    ("name", "level"), [("group", "patient"), ("dx", 2), ("cohort", "PD"), ("phenotype", "glioma")]
)
def test_a_site_of_patients_is_not_added_to_a_model_without_diagnoses(
    name, level, models, tmp_path, out
):
    study = unlabelled(with_scans(COHORT.select(NEW), **{name: level}), tmp_path)
    message = stops(65, study, out, "group", "--model", models["three"], "--add-sites")
    assert f"{name!r}: harmonizing would erase about 100%" in message


def test_a_site_of_controls_is(models, tmp_path, out):
    study = unlabelled(with_scans(COHORT.select(NEW), group="HC", PD=0), tmp_path)
    run(study, out, "group", "--model", models["three"], "--add-sites", "--evaluation", "none")


def test_failed_scans_change_no_other_and_are_written_and_named(tmp_path, out):
    cohort = small_cohort((20, 16), nodes=30, patient_share=0, sparsity=0.4)
    rows, names = [1, 5, 9, 21, 25, 30, 33], cohort.scans["scan_id"]
    for row, failure in zip(rows, [*mistakes.FAILURES.values()] * 2, strict=False):
        cohort = changed(cohort, [row], failure)
    study, options = study_of(cohort, tmp_path), ("group", "--evaluation", "none")
    log = run(study, out, *options)
    (text,) = findings(out, "failed scans")["text"]
    remedy = shlex.split(text.partition("add ")[2])
    assert remedy == ["--exclude", *names[rows]] and " ".join(remedy) in log
    assert len(matrix_files(out, "hurdle")) == 36
    assert "(7) were taken for failures" in methods_text(out)

    run(study, tmp_path / "without", *options, *remedy)
    sound = cohort.select(~names.index.isin(rows))
    expected = read_edges(tmp_path / "without", sound, "hurdle")
    assert np.array_equal(read_edges(out, sound, "hurdle"), expected)
    assert len(matrix_files(tmp_path / "without", "hurdle")) == 29

    run(study, tmp_path / "with", *options, "--accept", "failed-scans")
    assert not np.allclose(read_edges(tmp_path / "with", sound, "hurdle"), expected)
    assert CHECKS["failed-scans"] in methods_text(tmp_path / "with")


def test_a_failed_scan_has_no_say_in_a_contrast(tmp_path, out):
    cohort = changed(small_cohort((16, 14), patient_share=0.5), [3], lambda weights: 20 * weights)
    study = study_of(cohort, tmp_path)
    options = ("group", *QUICK, "--contrast", "group=patient,control", "--permutations", "100")
    run(study, out, *options)
    run(study, tmp_path / "without", *options, "--exclude", cohort.scans["scan_id"][3])
    for name in ("contrast", "whereedges"):
        found, expected = (read_table(folder, name) for folder in (out, tmp_path / "without"))
        sizes = (table["d"].replace("n/a", "nan").astype(float) for table in (found, expected))
        np.testing.assert_allclose(*sizes, rtol=1e-4)


@pytest.mark.parametrize("failure", ["thinned", "20 times too large"])
def test_a_failed_scan_is_harmonized_by_a_job_of_its_own(failure, models, tmp_path, out):
    study = unlabelled(changed(COHORT, [-1], mistakes.FAILURES[failure]).select([-1]), tmp_path)
    assert f"--exclude {NAMES[-1]}" in run(study, out, "participant", "--model", models["all"])
    assert len(matrix_files(out, "gamma-glm")) == 1


def test_a_failed_scan_does_not_shape_an_added_site(models, tmp_path, out):
    cohort = changed(COHORT, [-1], mistakes.thinned).select(NEW)
    study, sound = unlabelled(cohort, tmp_path), cohort.select(slice(-1))
    options = ("group", "--model", models["three"], "--add-sites", "--evaluation", "none")
    run(study, out, *options)
    run(study, tmp_path / "without", *options, "--exclude", NAMES[-1])
    results = (read_edges(folder, sound, "gamma-glm") for folder in (out, tmp_path / "without"))
    assert np.array_equal(*results)


@pytest.mark.parametrize("name", ["scanner", "study", "room"])
def test_a_column_that_divides_a_site_gives_the_command(name, tmp_path, out):
    cohort = small_cohort((24, 9), nodes=20, patient_share=0)
    second = cohort.scans.index < 10
    cohort = with_scans(
        changed(cohort, second, lambda e: 2 * e), **{name: np.where(second, "x", "y")}
    )
    study = study_of(cohort, tmp_path)
    run(study, out, "group", *QUICK)
    ((severity, text),) = findings(out, "divided site")[["severity", "text"]].to_numpy()
    assert severity == "warning" and "site 'A'" in text
    assert text.endswith(f"--site-column site {name}")
    run(study, out, "group", *QUICK, *shlex.split(text.partition("apart with ")[2]))
    assert set(read_table(out, "sites")["site"]) == {"A+x", "A+y", "B+y"}
    assert findings(out, "divided site").empty
    totals = read_edges(out, cohort, "gamma-glm").sum(axis=1)
    assert totals[second].mean() / totals[~second].mean() == pytest.approx(1, abs=0.1)
    run(study, tmp_path / "applied", "participant", "--model", model_of(out))


def test_a_stray_cell_below_a_triangle_is_named(tmp_path, out):
    study = study_of(COHORT, tmp_path)
    path = sorted(study.rglob("*_relmat.tsv"))[0]
    table = pd.read_csv(path, sep="\t", index_col=0)
    table[:] = np.triu(table)
    table.iloc[7, 2] = 3
    table.to_csv(path, sep="\t")
    for level in ("participant", "group"):
        message = stops(65, study, out, level)
        assert path.name in message and "row 8, column 3" in message
    run(study, out, "group", *QUICK, "--accept", "triangle")
    assert read_record(out)["settings"]["accepted"][0]["check"] == "triangle"


def test_people_without_a_connectome_are_counted_and_named(tmp_path, out):
    study, people = study_of(COHORT, tmp_path), COHORT.scans["participant_id"][:7].tolist()
    for person in people:
        shutil.rmtree(next(study.glob(f"derivatives/*/{person}")))
    assert f"7 people ({', '.join(people)})" in run(study, out, "group", *QUICK)
    assert read_table(out, "unscanned")["participant_id"].tolist() == people
    assert all(person in report(out) for person in people)
    assert "no connectome for 7 further people" in methods_text(out)


def test_a_scan_with_nan_can_be_left_out(tmp_path, out):
    study = study_of(changed(COHORT, [3], lambda e: np.where(e == e.max(), np.nan, e)), tmp_path)
    assert "--exclude-incomplete" in stops(65, study, out, "group")
    run(study, out, "group", *QUICK, "--exclude-incomplete")
    assert read_table(out, "excluded")["scan_id"].tolist() == [NAMES[3]]


@pytest.mark.parametrize("labelled", [True, False])
def test_the_scans_that_differ_from_most_in_their_nodes_are_named(labelled, tmp_path, out):
    study = study_of(COHORT, tmp_path, "relmat" if labelled else "tck2connectome")
    for path in sorted(study.glob("derivatives/**/sub-*_atlas-*.t??"))[:2]:
        delimiter, header = ("\t", 0) if labelled else (" ", None)
        table = pd.read_csv(path, sep=delimiter, header=header, index_col=header)
        table.iloc[:-1, :-1].to_csv(path, sep=delimiter, header=labelled, index=labelled)
    message = stops(65, study, out, "group")
    assert "2 problems" in message and message.count("--exclude-incomplete") == 2
    run(study, out, "group", *QUICK, "--exclude-incomplete")
    assert read_table(out, "excluded")["scan_id"].tolist() == NAMES[:2]
    assert read_record(out)["nodes"] == 30


def test_the_methods_text_tells_quality_from_missing_data(tmp_path, out):
    study = study_of(with_scans(COHORT, age=AGE.mask(LAST | (AGE.index == 0))), tmp_path)
    (listing := tmp_path / "qc.txt").write_text(f"{NAMES[0]} motion\n{NAMES[1]}\tmotion\n")
    person = COHORT.scans["participant_id"][2]
    run(study, out, "group", *QUICK, "--exclude-incomplete", "--exclude", listing, person)
    text = methods_text(out)
    assert "Quality control excluded 3 further scans (motion: 2)." in text
    assert "Missing data excluded 1 further scan." in text
    assert len(matrix_files(out, "thresholded")) == len(NAMES) - 4
    assert "Did you mean" in stops(64, study, out, "group", "--exclude", f"{person}x")


def test_an_excluded_persons_job_succeeds_and_writes_nothing(tmp_path, out):
    study, person = study_of(COHORT, tmp_path), COHORT.scans["participant_id"][2]
    run(study, out, "participant", "--participant-label", person, "--exclude", person, "sub-999")
    assert not matrix_files(out, "thresholded")


def test_units_in_a_sidecar_mend_a_site_in_months(tmp_path, out):
    years = study_of(COHORT.select(~NEW), tmp_path, name="years")
    months = study_of(MISTAKES["months"][0].select(NEW), tmp_path, name="months")
    options = ("group", *QUICK, "-d", years, months)
    assert "site 'D'" in stops(65, years, out, *options)
    (months / "participants.json").write_text(json.dumps({"age": {"Units": "months"}}))
    run(years, out, *options)


@pytest.mark.parametrize(
    ("change", "check"),
    [
        (mistakes.UNITS["sum to 1"], "units"),
        (np.log1p, "units"),
        (mistakes.in_order(mistakes.shuffled), "node-order"),
    ],
)
@pytest.mark.parametrize("count", [4, 5])
def test_a_site_with_half_its_scans_wrong_stops(change, check, count, tmp_path, out):
    message = stops(65, unlabelled(changed(COHORT, range(count), change), tmp_path), out, "group")
    assert f"Site 'A' holds two kinds of scan. {count} of its 10" in message
    assert NAMES[count - 1] in message and f"--accept {check}" in message


def test_a_known_site_whose_scans_have_all_changed_size_stops(models, tmp_path, out):
    study = unlabelled(changed(COHORT, NEW, lambda edges: edges * 6).select(NEW), tmp_path)
    message = stops(65, study, out, "participant", "--model", models["all"])
    assert "--accept units" in message and "--normalize" not in message


def test_normalising_does_not_hide_a_faint_scan(tmp_path, out):
    def faint(edges):
        return edges * (edges > np.quantile(edges[edges > 0], 0.3)) / 100

    study = study_of(changed(COHORT, [0], faint), tmp_path)
    assert f"--exclude {NAMES[0]}" in run(study, out, "group", *QUICK, "--normalize", "total")


def test_a_diagnosis_that_only_one_site_records_stops_with_a_remedy_that_works(tmp_path, out):
    scans = COHORT.scans.rename(columns={"age": "age_at_scan"})
    scans["dx"] = pd.Series(np.resize(["AD", "MCI", "CN"], len(NEW))).where(NEW)
    message = stops(65, study_of(replace(COHORT, scans=scans), tmp_path), out, "group")
    remedy = shlex.split(message.partition("effect (--preserve")[2].partition(")")[0])
    assert remedy == ["age_at_scan", "age_at_scan^2", "sex", "dx"]


def test_controls_under_several_words_or_none_are_one_group(tmp_path, out):
    words = COHORT.scans["site"].map({"A": "control", "B": "HC", "C": "Healthy"})
    run(study_of(with_scans(COHORT, group=words), tmp_path), out, "group", *QUICK)


def test_a_third_code_of_sex_is_no_number(tmp_path, out):
    study = study_of(with_scans(COHORT, sex=(IS_MALE + 1).mask(AGE.index < 2, 9)), tmp_path)
    run(study, out, "group", *QUICK)
    assert connharm.load_model(model_of(out)).coding_.levels["sex"] == ["1", "2", "9"]
    study = study_of(with_scans(COHORT, sex=IS_MALE.mask(AGE.index == 0, -999)), tmp_path, name="x")
    assert f"{NAMES[0]}: -999" in stops(65, study, tmp_path / "other", "group")


def test_datasets_with_their_own_names_for_age_are_told_so(tmp_path, out):
    first = study_of(COHORT.select(~NEW), tmp_path, name="first")
    other = COHORT.select(NEW)
    other = replace(other, scans=other.scans.rename(columns={"age": "age_at_scan"}))
    message = stops(65, first, out, "group", "-d", first, study_of(other, tmp_path, name="other"))
    assert "They have 'age_at_scan' for 'age'" in message and "--exclude" not in message
