"""The scorecard and the trials judge rightly, here on simulated scans, and report absent data."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from benchmarks import scorecard, trials
from benchmarks.figures import Figure
from tests.cohorts import ROOT
from tests.commands import small_cohort, with_scans

COHORT = small_cohort((24, 16), nodes=14)


def test_each_part_reports_an_absent_cohort_and_fails(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", "scorecard", "trials", "added_sites"],
        cwd=ROOT,
        env=os.environ | {"CONNHARM_COHORT": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert done.stdout.count("MISSED Not measured") == done.stdout.count(str(tmp_path)) == 3


def test_a_figure_holds_only_inside_both_limits():
    figures = [Figure("kept", value, at_least=0, at_most=1) for value in (-1, 0, 1, 2, np.nan)]
    assert [figure.holds for figure in figures] == [False, True, True, False, False]
    assert str(figures[3]) == "MISSED kept: 2 (target 0 to 1)."


def test_a_trial_holds_and_a_refusal_is_a_miss():
    # The bad scan is left out of the mask, which in a small cohort changes it as any scan would.
    large = small_cohort((200, 100), nodes=14)
    (figure,) = trials.run_trials(["one_bad_scan"], large, [0], "gamma-glm")
    assert figure.value == 1 and figure.holds
    (figure,) = trials.run_trials(["one_bad_scan"], with_scans(COHORT, site="A"), [0], "gamma-glm")
    assert not figure.holds and "exited with 65" in figure.detail


def test_the_score_counts_what_was_dropped_and_invented():
    fitted = next(scorecard.fitted_halves(COHORT.scans, 1))
    harmonized = scorecard.unharmonized(COHORT, fitted)
    present = np.argwhere((harmonized > 0) & ~fitted[:, None])
    harmonized[tuple(present[0])] = 0
    harmonized[tuple(np.argwhere((COHORT.edges == 0) & fitted[:, None])[0])] = 1
    found = scorecard.score(COHORT, harmonized, fitted)
    assert found["invented"] == 1
    assert found["edges_kept"] == pytest.approx(1 - 1 / len(present))


def test_the_scorecard_names_the_limits_that_are_missed():
    row = {"site_auc": 0.7, "retest_id": 0.9, "sex_auc": 0.8, "weight_kept": 0.97}
    table = pd.DataFrame([row, row | {"sex_auc": 0.78}], ["none", "hurdle"])
    figures = scorecard.held_to_limits(table, "here", {"site_auc": 0.68})
    missed = [figure.name for figure in figures if not figure.holds]
    assert missed == ["hurdle here, site_auc", "hurdle here, change in sex_auc"]
