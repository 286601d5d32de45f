"""The sections on where groups differ, against the truth of a simulation."""

import re
import shutil
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from connharm.cohort import to_matrices
from connharm.formats.brainnet import encode_node
from connharm.report.group_page import methods_of, render_group
from connharm.report.plots.canvas import Drawing, export
from connharm.report.plots.labels import told_apart
from connharm.report.plots.network import Network, brain_view, connectogram
from connharm.results.finished_run import Results
from connharm.results.where import Answer, own_and_partners
from connharm.simulate import simulate_cohort
from connharm.workflows.demo_dataset import named_nodes, write_dataset
from tests import commands
from tests.report.runs import group_run, text_of
from tests.report.test_group import labels_in

WHERE = ("sites", "nodes", "where", "whereedges", "wherenodes", "wherenetworks")
ASKED = ("--contrast", "group=patient,control", "--evaluation", "none", "--permutations", "200")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The demo's own cohort, and the regions in which its patients have their deficit."""
    folder = tmp_path_factory.mktemp("demo")
    simulation = write_dataset(folder / "study", lengths=False, images=False)
    nodes = named_nodes(simulation)
    planted = (to_matrices(simulation.biology.patient) != 0).sum(axis=1) == len(nodes) - 1
    found = group_run(folder / "study", folder / "out", *ASKED).only(*WHERE)
    return found, render_group(*found), nodes.assign(planted=planted)


def opening(report):
    return text_of(re.search(r'<p class="lead">.*?</p>', report.html)[0])


def test_the_demo_names_its_planted_regions_and_few_others(demo):
    _, report, nodes = demo
    named = nodes["name"].isin(re.findall(r"[lr]h-\w+", opening(report)))
    assert named[nodes["planted"]].all() and named[~nodes["planted"]].sum() <= 2
    assert "Every connection found is lower in patient than in control." in opening(report)


def test_saved_figures_carry_their_sign_and_the_regions_names(demo):
    _, report, nodes = demo
    for name in ("where.svg", "wherebrain.svg"):
        labels = labels_in(report.figures[name])
        assert {*nodes["name"][nodes["planted"]], "lower in patient than in control"} < set(labels)
        assert "patient minus control" in " ".join(labels)


def test_the_files_for_brainnet_viewer_hold_the_findings(demo):
    found, report, nodes = demo
    # As the viewer reads them: fields between any white space, six to a node.
    fields = np.array(report.figures["where.node"].decode("ascii").split()).reshape(-1, 6)
    np.testing.assert_allclose(fields[:, :3].astype(float), nodes[["x", "y", "z"]])
    planted = fields[nodes["planted"]]
    assert set(planted[:, 3]) == {"2"} and list(planted[:, 5]) == list(nodes["name"][nodes.planted])
    rows, place = found.tables["whereedges"].query("method == 'hurdle'"), pd.Index(nodes["name"])
    for name, p in (("where.edge", "p_fwe"), ("wheresubnetworks.edge", "p_network")):
        matrix, some = np.loadtxt(report.figures[name].splitlines()), rows[rows[p] < 0.05]
        assert np.array_equal(matrix, matrix.T) and np.count_nonzero(matrix) == 2 * len(some)
        ends = tuple(place.get_indexer(some[end]) for end in ("node_a", "node_b"))
        np.testing.assert_allclose(matrix[ends], some["d"], rtol=1e-5)


def test_a_node_without_coordinates_leaves_both_files(demo):
    nodes = demo[0].tables["nodes"].copy()
    nodes.loc[0, ["x", "y", "z"]] = np.nan
    files = render_group(*demo[0].with_tables(nodes=nodes)).figures
    assert len(files["where.node"].splitlines()) == len(files["where.edge"].splitlines()) == 85
    assert "Regions without coordinates are not drawn: 1." in labels_in(files["wherebrain.svg"])


def test_a_label_stays_one_word_of_ascii():
    text = encode_node(np.zeros((2, 3)), [1, 1], [1, 1], ["Aire de Bröca #1", ""]).decode("ascii")
    assert text.split()[5::6] == ["Aire.de.Broca.1", "-"]


def test_nowhere_is_an_answer(demo):
    tables = {name: demo[0].tables[name] for name in WHERE}
    found = demo[0].with_tables(
        where=tables["where"].assign(edges_fdr=3),
        whereedges=tables["whereedges"].assign(p_fwe=0.05, p_network=0.3),
        wherenodes=tables["wherenodes"].assign(p_fwe=0.4),
        wherenetworks=tables["wherenetworks"][:0],
    )
    report = render_group(*found)
    assert opening(report).startswith("Nowhere: no region, connection or subnetwork differs")
    assert "passes 3 connections" in opening(report) and not report.figures
    assert "Regions that came closest" in text_of(report.html)


def test_an_effect_on_the_whole_brain_has_no_centre(demo):
    edges, regions = (demo[0].tables[name] for name in ("whereedges", "wherenodes"))
    z = np.random.default_rng(0).normal(-3, 1, len(edges))
    found = demo[0].with_tables(whereedges=edges.assign(z=z), wherenodes=regions.assign(p_fwe=0))
    (answer,) = Answer.each(Results(*found))
    assert "shows in 86 of 86 regions, most clearly in" in answer.text


def test_own_parts_are_recovered():
    parts, ends = np.array([3.0, 0, 0, -1, 0]), np.array(list(combinations(range(5), 2)))
    edges = pd.DataFrame({"a": ends[:, 0], "b": ends[:, 1], "z": parts[ends].sum(axis=1)})
    own, partners = own_and_partners(edges, 6)
    np.testing.assert_allclose(own, [*parts, 0], atol=1e-5)
    np.testing.assert_allclose(partners, [*(parts.sum() - parts) / 4, 0], atol=1e-5)


def test_the_methods_text_describes_and_cites_the_tests(demo):
    methods = methods_of(*demo[0])
    assert "200 permutations" in methods.paragraphs[-1] and "^" not in methods.paragraphs[-1]
    assert {"baggio2018", "freedman1983", "winkler2015"} < {work.key for work in methods.works}


def test_long_names_stay_distinct():
    names = [f"17Networks_Default_mode_{part}_of_the_prefrontal_cortex" for part in range(30)]
    assert told_apart(names)[7] == "17Networks_…mode_7_of_the_…"
    hard = [
        f"{'a' * 20}{one}{'b' * 40}{two}{'c' * 40}{one}{'d' * 20}" for one in "12" for two in "12"
    ]
    for cut in (told_apart(names), told_apart(hard)):
        assert len(set(cut)) == len(cut) and max(map(len, cut)) <= 34


def test_a_thousand_nodes_stay_small_and_readable():
    random = np.random.default_rng(0)
    nodes = pd.DataFrame(random.normal(0, 30, (1000, 4)), columns=["x", "y", "z", "value"])
    nodes = nodes.assign(node=[f"region {n}" for n in range(1000)], hemisphere=None)
    edges = pd.DataFrame(random.integers(1000, size=(20_000, 2)), columns=["a", "b"]).assign(
        value=1
    )
    network = Network(nodes, edges, np.arange(1000), "title", "lower", "higher")
    for draw, names in ((connectogram, 60), (brain_view, 20)):
        svg = export(Drawing(partial(draw, network=network))).svg
        assert sum(text.startswith("region ") for text in labels_in(svg)) == names
        assert "The first 300 of 20,000 connections are drawn." in labels_in(svg)
        assert len(svg) < 300_000


@pytest.mark.parametrize("keeps_logs", [True, False])
def test_a_later_run_removes_our_files_for_the_viewer_and_no_others(tmp_path, keeps_logs):
    simulation = simulate_cohort(40, 10, 2, patient_deficit=1, repeat_share=0)
    write_dataset(tmp_path / "study", simulation, lengths=False, images=False)
    run = partial(commands.run, tmp_path / "study", tmp_path / "out", "group", *commands.QUICK)
    run(*ASKED)
    figures = tmp_path / "out/group/figures"
    assert {path.suffix for path in figures.iterdir()} == {".svg", ".node", ".edge"}
    (mine := figures / "atlas-Demo_meas-count_desc-mine_figure.node").touch()
    if not keeps_logs:
        shutil.rmtree(tmp_path / "out/logs")
    run()
    assert [path for path in figures.iterdir() if path.suffix != ".svg"] == [mine]


def test_a_score_that_is_the_site_cannot_be_tested(tmp_path):
    cohort = commands.small_cohort()
    cohort = commands.with_scans(cohort, score=cohort.scans["site"].map(ord))
    asked = ("--clinical", "score", "--permutations", "20", "--sweep", "1")
    commands.run(
        commands.study_of(cohort, tmp_path), tmp_path / "out", "group", *commands.QUICK, *asked
    )
    (page,) = tmp_path.glob("out/group_*.html")
    assert "Nothing could be tested for score" in text_of(page.read_text())
