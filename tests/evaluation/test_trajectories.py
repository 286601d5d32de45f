"""Studies that follow people over time: true change is no site effect, and lost change is told."""

import numpy as np
import pytest

from connharm.methods.gamma_glm import GammaGLM
from connharm.report.group_page import render_group
from tests.commands import small_cohort, study_of
from tests.evaluation.studies import (
    NO_SITES,
    changed,
    evaluated,
    one,
    pick,
    simulated,
    with_columns,
)
from tests.report.runs import group_run, text_of

UPGRADE = {"repeat_share": 1, "session_years": 2, "upgrade_share": 0.5, "decline": 0.15}


def test_true_change_is_not_taken_for_a_site_effect():
    cohort = simulated(240, 12, 1, **UPGRADE | NO_SITES)
    cohort = with_columns(cohort, wave=cohort.scans.session_id)
    tables = evaluated(cohort)
    held = pick(tables["heldout"], method="none").set_index("figure").value
    assert held["site_auc"] < 0.6 and held["graph_f"] < 0.15 and held["edge_eta2"] < 0.01
    assert one(tables["grapheffects"], method="none", measure="global_strength").p > 0.01
    assert one(tables["edgetests"], method="none", test="kruskal").significant_q == 0
    assert "travellers" not in tables and "traveller_difference" not in held
    assert pick(tables["findings"], topic="confounding").empty
    # A step of the size of that change is still found.
    stepped = evaluated(changed(cohort, cohort.scans.site == "B", lambda edges: edges * 0.74))
    assert one(stepped["heldout"], method="none", figure="site_auc").value > 0.8


def test_the_tables_hold_each_persons_change():
    cohort = simulated(90, 8, 2, **UPGRADE)
    tables = evaluated(cohort, level="none")
    assert all(tables[name].notna().all().all() for name in ("trajectories", "changes"))
    lines = pick(tables["trajectories"], method="none")
    moved = set(cohort.scans.participant_id[cohort.scans.site == "C"])
    assert set(lines.participant_id[lines.changed_site]) == moved
    assert set(lines.time) == {0, 2} and set(lines.unit) == {"year"}
    totals = np.log(lines.pivot(index="participant_id", columns="time", values="total_weight"))
    change, at_a = totals[2] - totals[0], set(cohort.scans.participant_id[cohort.scans.site == "A"])
    row = one(tables["changes"], method="none", measure="total_weight")
    assert row.switched_change == pytest.approx(change[list(moved)].mean())
    assert row.stayed_change == pytest.approx(change[list(at_a - moved)].mean())


def test_movers_who_truly_change_faster_are_no_departure():
    settings = UPGRADE | NO_SITES | {"patient_share": 0.5, "patient_decline": 0.1}
    cohort = simulated(300, 6, 1, **settings)
    scans = cohort.scans
    kept = (scans.group == "patient") | (scans.index % 6 < 2)
    cohort = with_columns(cohort, site=scans.site.where(kept, "A"))
    tables = evaluated(cohort, GammaGLM(preserve=["age", "group"]), level="none")
    row = one(tables["changes"], method="none", measure="total_weight")
    assert row.switched_change < row.stayed_change - 0.04 and row.p > 0.05


def test_retests_and_travellers_have_no_trajectories():
    tables = evaluated(simulated(60, 6, repeat_share=0.5, travellers=5), level="none")
    assert "trajectories" not in tables and len(pick(tables["notes"], check="change over time"))


def test_the_report_draws_them_and_does_not_say_that_lost_change_was_kept(tmp_path):
    cohort = small_cohort((30, 10), nodes=8, **UPGRADE)
    options = ("--evaluation", "none", "--method", "gamma-glm", "--permutations", "100")
    study = study_of(cohort, tmp_path)
    run = group_run(study, tmp_path / "out", *options, "--contrast", "group=patient,control")
    run = run.only("summary", "findings", "sites", "trajectories", "changes", "contrast")
    report = render_group(*run)
    assert {"trajectories.svg", "trajectoriesgroups.svg", "contrasttime.svg"} <= set(report.figures)
    assert "change per year was tested within people" in text_of(report.html)

    def answer(**values):
        changes = run.tables["changes"].assign(stayed_change=-0.12, **values)
        page = render_group(*run.only("summary", "sites").with_tables(changes=changes))
        return text_of(page.html).split("Was biology kept? ")[1]

    assert answer(departure=0.05, p=0.01, q=0.01).startswith("No: see the warning")
    assert answer(departure=0.005, p=0.01, q=0.01).startswith("Mostly")
    assert answer(departure=0.05, p=0.03, q=0.09).startswith("Mostly")
    assert answer(departure=0.0002, p=0.01, q=0.01).startswith("Not tested on new people")
    assert answer(departure=0.05, p=0.1, q=0.3).startswith("Not tested on new people")


def test_nothing_needs_preserving_where_people_are_their_own_controls():
    cohort = simulated(90, 6, travellers=6, site_age_gap=15)
    cohort = with_columns(cohort, height=cohort.scans.age + 130)
    tables = evaluated(cohort, GammaGLM(preserve=["participant_id"]), level="none")
    found = one(tables["findings"], topic="confounding")
    assert found.severity == "note" and "preserve" not in found.text


def test_a_few_travellers_show_a_large_site_effect_clearly():
    cohort = simulated(15, 8, travellers=15)
    summary = evaluated(cohort, GammaGLM(preserve=["participant_id"]))["summary"]
    assert one(summary, figure="site_auc").share_left < 1
