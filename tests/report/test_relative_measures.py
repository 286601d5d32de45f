"""Where a run uses the measures of scans divided by their largest weight, and where not."""

import numpy as np
import pytest
from scipy.stats import false_discovery_control

from connharm.graph import NEWLIN_MEASURES, NEWLIN_MEASURES_RELATIVE, RELATIVE, TITLES
from connharm.report.group_page import render_group
from tests.report.runs import text_of, vae_results

PLAIN = {relative: name for name, relative in RELATIVE.items()}


@pytest.mark.parametrize("table", ["contrast", "clinical", "heldoutgraph", "matchedeffects"])
def test_answers_use_the_weights_as_they_are(full_run, table):
    measures = set(full_run.tables[table]["measure"])
    assert {"global_efficiency", "path_length_inverse_weight"} <= measures
    assert not measures & set(PLAIN)


def test_the_tables_of_scans_and_shens_checks_have_both_versions(full_run):
    tables, both = full_run.tables, {*RELATIVE, *PLAIN}
    assert both <= {*tables["graphscans"], *tables["graphnodes"]}
    assert both <= {*tables["grapheffects"]["measure"], *tables["nodeeffects"]["measure"]}
    rows = tables["grapheffects"].dropna(subset="p")
    for _, family in rows.groupby(["method", "cohort", rows["measure"].isin(PLAIN)]):
        np.testing.assert_allclose(family["q"], false_discovery_control(family["p"]))


def test_the_figures_use_the_weights_as_they_are(report):
    assert b"Global efficiency" in report.figures["grapheffects.svg"]
    assert b"Local efficiency" in report.figures["nodeeffects.svg"]
    drawn = b"".join(report.figures.values()).decode()
    assert not [name for name in PLAIN if TITLES[name] in drawn]
    assert "took the weights as they were" in report.methods.markdown
    assert "An earlier connharm" not in report.html


def as_first_released(rows):
    """The table as connharm 0.1.0 wrote it: the relative measures alone, under the plain names."""
    if set(rows) & set(PLAIN):
        return rows.drop(columns=list(RELATIVE), errors="ignore").rename(columns=PLAIN)
    if "measure" in rows and rows["measure"].isin(PLAIN).any():
        return rows[~rows["measure"].isin(RELATIVE)].replace({"measure": PLAIN})
    return rows


def test_a_folder_of_the_first_release_is_described_as_relative(full_run):
    drawn = ("heldoutgraph", "grapheffects", "nodeeffects", "matchedeffects", "contrast")
    run = full_run.only("sites", "graphscans", "matchedpairs", *drawn)
    earlier = {name: as_first_released(rows) for name, rows in run.tables.items()}
    found = render_group(*run.with_tables(**earlier))
    for figure in ("heldoutgraph", "grapheffects", "matched", "contrast"):
        assert b"Relative global" in found.figures[f"{figure}.svg"]
        assert b">Global efficiency<" not in found.figures[f"{figure}.svg"]
    assert b"Relative clustering" in found.figures["nodeeffects.svg"]
    assert "each scan was first divided by its largest weight" in found.methods.markdown
    assert "as they were" not in found.methods.markdown
    assert "An earlier connharm wrote these tables" in text_of(found.html)


def test_so_are_its_vae_results_without_the_graph_tables(full_run):
    names = dict(zip(NEWLIN_MEASURES_RELATIVE, NEWLIN_MEASURES, strict=True))
    earlier = vae_results()["vaematched"].replace({"measure": names})
    found = render_group(*full_run.only("sites").with_tables(vaematched=earlier))
    assert b"Relative global efficiency" in found.figures["vae.svg"]
