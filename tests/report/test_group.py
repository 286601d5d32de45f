"""The whole page, from the tables of real runs."""

import re
import warnings
from html import unescape
from xml.etree import ElementTree

import matplotlib

from connharm.report.group_page import SECTIONS, render_group
from connharm.report.plots.labels import told_apart
from connharm.report.sections.analyses import ASSOCIATIONS_SECTION
from connharm.report.sections.scorecard import HELD_OUT_SECTION
from connharm.results.finished_run import Results
from connharm.runtime.parallel import using
from connharm.workflows.options import for_command_line
from tests.commands import model_of
from tests.report.runs import LONG_SITES, SITES, group_run, text_of, vae_results

FIGURES = """summary sitedetection heldoutgraph ages motion scans projection ma mamatched sitemeans
    sitemeansmatched edgeeffects edgeeffectsmatched covariance covariancematched grapheffects
    grapheffectsmatched nodeeffects nodeeffectsmatched matched agecat agecatmatched ageedges
    ageedgesmatched distributions distributionedges distributionlevels brainage
    brainagepredictions contrast contrastage contrasttime clinical1 where
    sweep deviations""".split()  # noqa: SIM905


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
        text
        for text in labels_in(report.figures["contrast.svg"])
        if "unharm" in text or "+" in text
    ]
    assert headings == ["unharmonized", "unharmonized + site", "gamma-glm + site", "hurdle + site"]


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
    assert "predicted by the VAE" in labels_in(found.figures["vae.svg"])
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


def test_the_largest_run_stays_within_eight_megabytes(largest):
    assert set(largest.figures) > {f"{name}.svg" for name in [*FIGURES, "trajectoriesgroups"]}
    assert "What the flagged scans look like" in largest.html
    assert len(largest.html.encode()) < 8_000_000


def test_a_long_site_name_has_one_label_in_every_figure_and_shares_it_with_no_other(largest):
    short = set(told_apart(LONG_SITES))
    assert len(short) == len(LONG_SITES)
    for name in ("sitedetection", "ages", "scans", "projection", "motion", "deviations"):
        assert short <= set(labels_in(largest.figures[f"{name}.svg"]))
    for name in ("sitemeans", "matched", "covariance", "mamatched"):
        cut = {text.removeprefix("– ") for text in labels_in(largest.figures[f"{name}.svg"])}
        cut = {text for text in cut if text.startswith(("Massachusetts", "Oxford"))}
        assert len(cut) > 1 and cut <= short


def test_a_saved_figure_says_what_it_shows(report):
    texts = {name: labels_in(svg) for name, svg in report.figures.items() if name.endswith("svg")}
    for name, title in re.findall(r'data-figure="(\w+)"[^>]* alt="([^"]+)"', report.html):
        assert "Structural connectomes: Desikan, count" in texts[f"{name}.svg"]
        assert name in ("where", "sweep") or unescape(title) in " ".join(texts[f"{name}.svg"])
    assert "Cohen’s d: patient minus control" in texts["contrast.svg"]
    assert "Spearman’s ρ with score" in texts["clinical1.svg"]


def test_the_change_between_retests_comes_last_and_is_folded_if_none_is_found(full_run):
    def charts(q, **tables):
        run = full_run.with_tables(contrast=full_run.tables["contrast"].assign(q=q), **tables)
        items = ASSOCIATIONS_SECTION.fill(Results(*run))
        return [(item.name, item.folded) for item in items if item.kind == "chart"]

    assert charts(0.5)[-2:] == [("clinical1", False), ("contrasttime", True)]
    assert charts(0.01)[-1] == ("contrasttime", False)
    followed = charts(0.5, trajectories=full_run.tables["scans"])
    assert followed[-2:] == [("contrasttime", False), ("clinical1", False)]


def test_regions_are_ranked_by_what_is_left(full_run):
    rows = full_run.tables["heldoutnodes"]
    rows = rows.assign(eta2=0.01 + 0.3 * (rows["node"] == "region9"), eta2_floor=0.02)
    items = HELD_OUT_SECTION.fill(Results(*full_run.with_tables(heldoutnodes=rows)))
    table = next(item for item in items if item.title.endswith("left after gamma-glm"))
    assert table.rows[0] == ("1", "region9", "31%", "31%", "yes")
    assert table.rows[1][-1] == "no" and "Regions above that: 1 of" in table.caption
