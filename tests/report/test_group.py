"""The whole page, from the tables of real runs."""

import re
import warnings
from xml.etree import ElementTree

import matplotlib
import pytest

from connharm.report.group_page import SECTIONS, render_group
from connharm.results.finished_run import Results
from connharm.runtime.parallel import using
from connharm.workflows.options import for_command_line
from tests.commands import model_of
from tests.report.runs import SITES, enlarged, group_run, text_of, vae_results

FIGURES = """summary sitedetection heldoutgraph ages motion scans projection ma mamatched sitemeans
    sitemeansmatched edgeeffects edgeeffectsmatched covariance covariancematched grapheffects
    grapheffectsmatched nodeeffects nodeeffectsmatched matched agecat agecatmatched ageedges
    ageedgesmatched distributions distributionedges distributionlevels brainage
    brainagepredictions contrast contrastage contrasttime clinical1 where""".split()  # noqa: SIM905


def labels_in(svg):
    return [node.text for node in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def test_saves_every_figure_and_says_what_good_looks_like(report):
    for_viewer = {"where.edge", "wheresubnetworks.edge"}
    assert set(report.figures) == {f"{name}.svg" for name in FIGURES} | for_viewer
    assert report.html.count("<img ") == len(FIGURES)
    # Where groups differ is an answer, and neither good nor bad.
    assert report.html.count("Good looks like:") == len(FIGURES) - 1


def test_held_out_figures_lead_and_saved_ones_carry_their_sample(report):
    badges = re.findall(r'class="badge (held-out|in-sample)"', report.html)
    assert badges[:3] == ["held-out"] * 3
    stamps = {
        "summary": "held-out",
        "brainage": "held-out",
        "ma": "in-sample",
        "scans": "in-sample",
    }
    for name, stamp in stamps.items():
        assert stamp in labels_in(report.figures[f"{name}.svg"])


def test_the_scorecard_shows_the_held_out_table(report, full_run):
    rows = full_run.tables["heldout"].query("figure == 'site_auc'")
    shown = [
        text for text in labels_in(report.figures["summary.svg"]) if re.match(r"\d\.\d\d$", text)
    ]
    assert shown[:3] == [f"{value:.2f}" for value in rows["value"]]


def test_raw_data_come_first_in_the_contrast(report):
    headings = [
        text for text in labels_in(report.figures["contrast.svg"]) if "raw" in text or "+" in text
    ]
    assert headings == ["raw", "raw + site", "gamma-glm + site", "hurdle + site"]


def test_names_stay_text_in_figures(report):
    for name in ("sitedetection", "scans", "projection", "sitemeans", "agecat"):
        assert set(SITES) <= set(labels_in(report.figures[f"{name}.svg"]))


def test_says_how_to_supply_hemispheres(report):
    assert "pass --nodes FILE" in text_of(report.html)


def test_the_published_brain_age_is_labelled_and_follows_the_leak_free_one(report):
    text = text_of(report.html)
    assert (
        0 < text.index("leak-free protocol held-out") < text.index("published protocol in-sample")
    )


def test_workers_and_the_users_matplotlib_settings_change_nothing(full_run):
    some = full_run.only("sites", "scans", "heldout")
    with using(1), warnings.catch_warnings(action="error", category=UserWarning):
        alone = render_group(*some)
    with using(2), matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert render_group(*some) == alone


def test_any_check_may_be_missing(full_run):
    for absent in set(full_run.tables) - {"sites", "nodes", "graphscans"}:
        tables = {name: rows for name, rows in full_run.tables.items() if name != absent}
        results = Results(full_run.record, tables, full_run.dictionaries)
        concerned = [s for s in SECTIONS if absent in dict(s.parts)]
        sources = [getattr(item, "source", "") for s in concerned for item in s.fill(results)]
        assert absent not in sources


def test_the_vae_has_its_section(full_run):
    found = render_group(*full_run.only("sites").with_tables(**vae_results()))
    assert "predicted by the heads" in labels_in(found.figures["vae.svg"])
    for phrase in ("77 pairs from A and B", "5 training runs", "Only two sites were matched."):
        assert phrase in text_of(found.html)


def test_without_evaluation_nothing_is_claimed(study):
    found = group_run(study, study.parent / "none", "--method", "combat", "--evaluation", "none")
    text = text_of(render_group(*found, for_command_line).html)
    assert text.count("Not measured") == text.count("Run again with --evaluation standard") == 2
    assert "Not tested on new people" in text
    assert "random forest" not in text


def test_a_saved_model_on_one_site(study, full_run):
    people = full_run.tables["scans"].groupby("participant_id")["site"].agg(set)
    chosen = people.index[people == {SITES[2]}]
    model, output = model_of(study.parent / "full"), study.parent / "one"
    found = group_run(study, output, "--model", model, "--participant-label", *chosen)
    text = text_of(render_group(*found).html)
    assert "at 1 site " in text
    assert text.count("Not known") == 2
    assert "saved-model" in text
    assert "were fitted earlier" in text


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_largest_run_stays_within_eight_megabytes(full_run):
    found = render_group(*enlarged(full_run))
    assert set(found.figures) > {f"{name}.svg" for name in FIGURES}
    assert len(found.html.encode()) < 8_000_000
