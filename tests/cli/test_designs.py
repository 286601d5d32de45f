"""Follow-up visits and travelling subjects through the command line."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.designs import decline_kept, upgrade
from tests.commands import QUICK, model_of, read_edges, run, small_cohort, stops, study_of

ALL_EDGES = ("--consistency", "1")


@pytest.fixture(scope="module")
def cohort():
    edges, scans = upgrade(people=60, nodes=12)
    return replace(small_cohort(), edges=edges, scans=scans)


def test_a_sessions_age_follows_the_age_at_enrolment(cohort, tmp_path, out):
    study = study_of(cohort, tmp_path)
    people = cohort.scans[:60][["participant_id", "age", "sex"]]
    people.assign(age=people["age"] // 1).to_csv(study / "participants.tsv", sep="\t", index=False)
    run(study, out, "group", *QUICK, *ALL_EDGES)
    kept = decline_kept(read_edges(out, cohort, "gamma-glm"), cohort.scans)
    np.testing.assert_allclose(kept, 1, atol=0.15)
    text = (out / "logs" / "CITATION.md").read_text()
    assert "random effect" in text and "time since each person’s first scan" in text
    people.assign(age=people["age"] / 12).to_csv(study / "participants.tsv", sep="\t", index=False)
    assert "no single value" in stops(65, study, out, "group", *QUICK)


def test_an_upgrade_for_everyone_stops_unless_no_time_passed(cohort, tmp_path, out):
    scans = cohort.scans.assign(site=np.repeat(["old", "new"], 60))
    study = study_of(replace(cohort, scans=scans), tmp_path)
    message = stops(65, study, out, "group", *QUICK)
    assert "time and scanner cannot be told apart" in message and "--accept time" in message
    scans["age"] = np.tile(scans["age"][:60], 2)
    log = run(study_of(replace(cohort, scans=scans), tmp_path, name="same"), out, "group", *QUICK)
    assert "taken for travelling subjects" in log
    assert "taken not to have changed" in (out / "logs" / "CITATION.md").read_text()


def test_travellers_add_a_site_to_their_model(tmp_path, out):
    cohort = small_cohort((8, 8, 8), travellers=12)
    site, fit = cohort.scans["site"].to_numpy(), tmp_path / "fit"
    first = study_of(cohort.select(site != "C"), tmp_path, name="first")
    run(first, fit, "group", *QUICK, *ALL_EDGES, "--preserve", "participant_id")
    adding = ("group", "--evaluation", "none", "--model", model_of(fit, "gamma-glm"), "--add-sites")
    alone = study_of(cohort.select(site == "C"), tmp_path, name="alone")
    assert "also scanned at a site that it knows" in stops(65, alone, out, *adding)
    run(study_of(cohort, tmp_path), out, *adding)
    travels = cohort.scans["participant_id"].duplicated(keep=False).to_numpy()

    def gap(edges):
        means = pd.DataFrame(edges[travels]).groupby(site[travels]).mean()
        return np.median(abs(np.log(means.loc["C"] / means.loc[["A", "B"]].mean())))

    assert gap(read_edges(out, cohort, "gamma-glm")) < 0.4 * gap(cohort.edges)
