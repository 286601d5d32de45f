"""Tables with a row per scan say whose it is, and carry the covariates that the run used."""

import json

import numpy as np
import pytest

from tests.commands import contents, read_table, run, small_cohort, study_of, with_scans

# A result, a result that the report looks for and this run lacks, and the dictionary's own key.
CLASHING = ("density", "global_efficiency_mm", "Description")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder, cohort = tmp_path_factory.mktemp("columns"), small_cohort()
    numbers = np.random.default_rng(0).normal(size=(4, len(cohort.scans)))
    cohort = with_scans(cohort, **dict(zip((*CLASHING, "unused"), numbers, strict=True)))
    command = [study_of(cohort, folder), folder / "out", "group", "--method", "gamma-glm"]
    run(*command, "--preserve", "age", "sex", *CLASHING)
    return cohort.scans.set_index("scan_id"), folder / "out", command


@pytest.mark.parametrize("name", ["scans", "graphscans", "graphnodes", "projection"])
def test_each_row_has_its_scans_covariates(name, finished):
    scans, output, _ = finished
    rows = read_table(output, name)
    truth = scans.loc[rows.scan_id]
    for column in ("participant_id", "site", "sex"):
        assert rows[column].tolist() == truth[column].tolist()
    assert rows.session_id.tolist() == truth.session_id.fillna("n/a").tolist()
    for column in ("age", *CLASHING):
        written = f"covariate_{column}" if f"covariate_{column}" in rows else column
        np.testing.assert_allclose(rows[written], truth[column])
    assert not {"unused", "covariate_age", "covariate_sex"} & set(rows)
    (dictionary,) = output.glob(f"group/*_desc-{name}_stats.json")
    assert list(json.loads(dictionary.read_text())) == ["Description", *rows]


def test_a_covariate_is_never_taken_for_a_result(finished):
    _, output, command = finished
    assert read_table(output, "scans").density.between(0, 1).all()
    before = contents(output)
    run(*command, "--reports-only")
    assert contents(output) == before
