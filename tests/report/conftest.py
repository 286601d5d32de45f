"""One real group run with everything switched on, on a cohort whose names are awkward."""

import warnings
from dataclasses import replace

import pytest

from connharm.report.group_page import render_group
from tests.commands import small_cohort, study_of, with_scans
from tests.report.runs import SITES, enlarged, group_run


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    cohort = small_cohort((44, 36, 30), nodes=14, repeat_share=0.3, travellers=4, site_age_gap=1)
    names = dict(zip("ABC", SITES, strict=True))
    cohort = with_scans(cohort, site=cohort.scans["site"].map(names), age=cohort.scans["age"] // 4)
    cohort = with_scans(cohort, mean_fd=cohort.scans.index * 7 % 31 / 100)
    labels = [f"region{number}" for number in range(14)]
    cohort = replace(cohort, nodes=cohort.nodes.assign(label=labels, hemisphere=None))
    return study_of(cohort, tmp_path_factory.mktemp("report"))


@pytest.fixture(scope="session")
def full_run(study):
    found = group_run(
        *(study, study.parent / "full", "--method", "gamma-glm", "hurdle", "--evaluation", "full"),
        *("--brain-age", SITES[0], "--contrast", "group=patient,control", "--clinical", "score"),
        *("--deviations", "--sweep", "0.3", "--permutations", "200"),
    )
    # So few people reject no distribution, which would leave one figure undrawn.
    fits = found.tables["distributionedges"].assign(q_normal=0.01)
    return found.with_tables(distributionedges=fits)


@pytest.fixture(scope="session")
def report(full_run):
    return render_group(*full_run)


@pytest.fixture(scope="session")
def largest(full_run):
    """The report on 10,000 scans of 456 nodes, at 20 sites whose long names are much alike."""
    with warnings.catch_warnings(action="error", category=UserWarning):
        return render_group(*enlarged(full_run))
