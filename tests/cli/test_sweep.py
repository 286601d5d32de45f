"""A sweep gives what separate runs give, and says which findings hold."""

import pandas as pd
import pytest

from connharm.cli.parser import parse
from connharm.errors import UsageError
from connharm.report.sections.sweep import SWEEP_SECTION
from connharm.results.finished_run import Results
from tests.commands import small_cohort, stops, study_of
from tests.report.runs import group_run

ASKED = ("--contrast", "group=patient,control", "--clinical", "score", "--permutations", "100")
ASKED += ("--evaluation", "none", "--mask-rule", "weights", "--seed", "3")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    study_of(small_cohort((24, 20), patient_deficit=0.8, patient_share=0.5), folder)
    return folder


@pytest.fixture(scope="module")
def swept(folder):
    return group_run(folder / "study", folder / "swept", *ASKED, "--sweep", "0.7", "0.4", "0.7")


@pytest.mark.parametrize("consistency", [0.4, 0.7])
def test_each_consistency_has_the_figures_of_its_own_run(folder, swept, consistency):
    output = folder / str(consistency)
    alone = group_run(folder / "study", output, *ASKED, "--consistency", consistency)
    rows = swept.tables["sweep"].query("consistency == @consistency")
    assert set(rows["kept_edges"]) == {alone.record["edges"]["kept"]}
    for name, own in rows.groupby("table"):
        effect = "rho" if name == "clinical" else "d"
        names = {effect + end: "effect" + end for end in ("", "_low", "_high")}
        expected = alone.tables[name].rename(columns=names | {"node": "node_a"})
        own = own[own.columns.intersection(expected.columns)]
        assert {"effect", "effect_low", "p", "q"} < set(own)
        # Merging on every column finds only rows whose figures are equal to the last digit.
        assert len(own.merge(expected)) == len(own)
        found = expected[expected["p_fwe"] < 0.05] if "p_fwe" in expected else expected
        assert len(own.merge(found)) == len(found) > 0
    assert rows["table"].nunique() == 4
    if consistency == 0.4:
        for name, table in alone.tables.items():
            pd.testing.assert_frame_equal(swept.tables[name], table)


def test_the_sentence_tells_what_holds_from_what_does_not(swept):
    rows = swept.tables["sweep"].assign(q=0.5, effect=1.0, p_fwe=0.5)
    wide, measure = rows["consistency"] == 0.7, rows["measure"]
    rows.loc[
        measure.isin(["global_strength", "density"]) | (measure == "modularity") & wide, "q"
    ] = 0
    rows.loc[(measure == "density") & wide, "effect"] = -1
    rows["p_network"] = 0.5 - 0.49 * wide
    regions = rows["node_a"].where(rows["table"] == "wherenodes")
    first, second = regions[rows["term"] == "group=patient,control"].dropna().unique()[:2]
    rows.loc[(regions == first) | (regions == second) & wide, "p_fwe"] = 0.01
    assert SWEEP_SECTION.introduced(Results(*swept.with_tables(sweep=rows))) == (
        "For patient minus control, the effect on global strength holds at every consistency. "
        "Found only at some: modularity (at 0.7). "
        "Found in opposite directions at different ones: density. "
        f"Of 2 regions found at some consistency, 1 holds at every one: {first}. "
        "No single connection is found at any consistency. Subnetworks are found at 0.7 only."
    )


def test_a_consistency_that_leaves_no_network_stops_the_run(folder, out):
    message = stops(64, folder / "study", out, "group", *ASKED, "--sweep", "0.5", "0.02")
    assert "--sweep 0.02 keeps 1 of 66 edges" in message


@pytest.mark.parametrize(
    ("options", "message"),
    [((), "Give one of them"), ((*ASKED, "--model", "m.npz"), "a saved model has only its own")],
)
def test_a_sweep_needs_an_analysis_and_a_fit(options, message):
    with pytest.raises(UsageError, match=message):
        parse(["in", "out", "group", "--sweep", "0.2", *options])
