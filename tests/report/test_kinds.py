"""The analyses and the pages of functional connectomes and of FA, from real runs."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

from connharm.cohort import to_edges, to_matrices
from connharm.graph import counted_once, graph_measures, is_nodal, measures_of
from connharm.report.group_page import methods_of, render_group
from connharm.report.plots.canvas import Canvas
from connharm.report.plots.matrices import matrix_grids
from connharm.report.plots.tiles import MISSING
from connharm.report.sections.edgewise import EDGES_SECTION
from connharm.results.finished_run import Results
from tests import commands
from tests.report.runs import group_run, text_of
from tests.report.test_participant import images, row

NODES, SIZES = 10, (40, 30)
OF_COUNTS = (
    "streamline count|zeroed|to zero|dropped|drops|square-root|[Tt]otal weight|[Ww]eight kept"
)
ANALYSES = ("--contrast", "group=patient,control", "--clinical", "score", "--brain-age", "A")


def people():
    """Patients move more, and a score and age each have an effect of their own."""
    random = np.random.default_rng(0)
    count = sum(SIZES)
    is_patient = np.arange(count) % 2
    return pd.DataFrame(
        {
            "participant_id": [f"sub-{number:02}" for number in range(count)],
            "site": np.repeat(["A", "B"], SIZES),
            "age": random.uniform(20, 60, count).round(1),
            "sex": random.choice(["F", "M"], count),
            "group": np.where(is_patient, "patient", "control"),
            "score": random.normal(size=count).round(2),
            "meanFD": random.lognormal(-2.2 + 0.6 * is_patient, 0.3).round(3),
        }
    )


SCANS = people()


def standard_values():
    """Patients differ only through their motion."""
    random, edges = np.random.default_rng(1), NODES * (NODES - 1) // 2
    whole = 12 * SCANS["meanFD"] + 0.4 * SCANS["score"] + (SCANS["site"] == "B") - 2
    ageing = np.outer((SCANS["age"] - 40) / 12, np.resize([1, -1, 0], edges))
    noise = random.normal(size=(len(SCANS), edges))
    return random.normal(0, 3, edges) + whole.to_numpy()[:, None] + ageing + noise


def correlations():
    matrices = to_matrices(np.tanh(0.1 + 0.1 * standard_values()))
    for scans, node in ((SCANS["site"] == "B", 9), (SCANS.index < 4, 0)):
        matrices[scans, node, :] = matrices[scans, :, node] = np.nan
    return matrices


def anisotropies():
    values = 0.45 + 0.02 * standard_values()
    return to_matrices(values * (np.random.default_rng(2).random(values.shape) > 0.1))


def study_of(matrices, folder):
    folder.mkdir()
    files = [f"{person}.csv" for person in SCANS["participant_id"]]
    for name, matrix in zip(files, matrices, strict=True):
        np.savetxt(folder / name, matrix, delimiter=",")
    SCANS.assign(connectome=files).to_csv(folder / "scans.csv", index=False)
    return folder


def options(study, kind):
    return "--covariates", study / "scans.csv", "--weight-kind", kind


@pytest.fixture(scope="module")
def functional_study(tmp_path_factory):
    return study_of(correlations(), tmp_path_factory.mktemp("functional") / "study")


@pytest.fixture(scope="module")
def functional(functional_study):
    study = functional_study
    return group_run(study, study.parent / "out", *options(study, "correlation"), *ANALYSES)


@pytest.fixture(scope="module")
def anisotropy(tmp_path_factory):
    study = study_of(anisotropies(), tmp_path_factory.mktemp("fa") / "study")
    settings = "--method", "combat"
    return group_run(study, study.parent / "out", *options(study, "property"), *settings, *ANALYSES)


def one(table, **wanted):
    (found,) = table[(table[list(wanted)] == pd.Series(wanted)).all(axis=1)].itertuples()
    return found


def test_a_functional_report_speaks_of_functional_connectomes(functional):
    html = render_group(*functional).html
    assert "<title>Functional connectomes" in html
    text = text_of(html).split("References")[0]
    assert "Harmonization of functional connectomes" in text and "all 45 edges" in text
    assert not re.findall(
        f"{OF_COUNTS}|streamline|tractog|mask|thresh(?!old-free)|log₂|[Ss]tructural|consisten", text
    )
    for phrase in ("Fisher’s z", "Only present values", "Sporns, 2011", "Grey is missing"):
        assert phrase in text
    assert "Head motion by site" in text and "d, given motion" in text


def test_fa_without_counts_keeps_every_edge(anisotropy):
    assert not anisotropy.record["has_counts"] and anisotropy.record["edges"]["kept"] == 45


def test_a_report_of_fa_speaks_of_no_dropping(anisotropy):
    few = anisotropy.only(*anisotropy.tables.keys() - {"ageedges", "agecat", "matchedeffects"})
    text = text_of(render_group(*few).html).split("References")[0]
    assert "property-weighted structural connectomes" in text and "only present values" in text
    assert not re.findall(f"{OF_COUNTS}|mask|thresh(?!old-free)|removed from a scan", text)


def test_the_methods_text_says_what_an_older_model_did_to_a_property(anisotropy):
    record = anisotropy.record | {"method_settings": {"combat": {"kind": "amount"}}}
    text = methods_of(*anisotropy._replace(record=record)).markdown
    assert "Negative weights were set to zero" in text and "present values" not in text


def test_a_region_that_a_site_lacks_is_grey(functional):
    chart = EDGES_SECTION.fill(Results(*functional))[0]
    (grid,) = chart.draw.keywords["grids"]
    own = grid.edges[(grid.edges["site"] == "B") & (grid.edges["method"] == "none")]
    matrix_grids(canvas := Canvas(), [replace(grid, edges=own)])
    image = canvas.figure.axes[0].images[0].get_array()[:NODES, :NODES, :3].astype(int)
    expected = np.isnan(to_edges(correlations()[-1]))
    assert np.array_equal(to_edges((image == MISSING).all(axis=2)), expected)
    redder = to_edges(image[..., 0] - image[..., 2])
    clear = abs(means := own["mean"].to_numpy()) > 0.1
    assert np.array_equal(np.sign(redder[clear]), np.sign(means[clear]))


@pytest.mark.parametrize(
    ("run", "kind", "matrices"),
    [("functional", "correlation", correlations), ("anisotropy", "property", anisotropies)],
)
def test_the_analyses_find_what_was_planted(run, kind, matrices, request):
    tables = request.getfixturevalue(run).tables
    method = tables["models"]["method"][0]
    measures = [n for n in measures_of(kind) if not is_nodal(n) and "hemispheric" not in n]
    assert list(tables["contrast"]["measure"].unique()) == counted_once(measures)

    edges = to_edges(matrices())
    scans = SCANS.assign(y=np.nanmean(np.where(edges == 0, np.nan, edges), axis=1))
    formula = "y ~ group + age + I(age**2) + sex + site"
    fit, given = (smf.ols(formula + more, scans).fit() for more in ("", " + meanFD"))
    wanted = {"adjustment": "site", "measure": "mean_weight"}
    raw = one(tables["contrast"], method="none", term="group", **wanted)
    assert raw.estimate == pytest.approx(fit.params["group[T.patient]"])
    assert raw.d_motion == pytest.approx(given.params["group[T.patient]"] / given.scale**0.5)
    after = one(tables["contrast"], method=method, term="group", **wanted)
    assert after.q < 0.01 and after.p_motion > 0.05
    assert one(tables["clinical"], method=method, **wanted).rho > 0.3
    ages = one(tables["brainage"], method=method, protocol="leak-free", site="B")
    assert ages.r > 0.8 and ages.mae < 0.7 * ages.mean_mae


def test_a_region_without_signal_has_no_nodal_measures(functional):
    nodes = functional.tables["graphnodes"].query("method == 'none'")
    expected = graph_measures(correlations(), kind="correlation").per_node["strength_positive"]
    np.testing.assert_allclose(nodes["strength_positive"], expected.ravel())
    assert nodes["strength_positive"].isna().sum() == SIZES[1] + 4


def test_motion_is_compared_between_groups_and_related_to_the_weights(functional):
    tables = functional.tables
    patients = one(tables["motion"], group="group", level="patient")
    fit = smf.ols("stats.rankdata(meanFD) ~ group + site", SCANS).fit()
    assert patients.p == pytest.approx(fit.pvalues["group[T.patient]"])
    assert patients.median == pytest.approx(SCANS["meanFD"][1::2].median())
    assert one(tables["motion"], level="A").p == pytest.approx(
        stats.f_oneway(*np.split(stats.rankdata(SCANS["meanFD"]), SIZES[:1])).pvalue
    )
    edges = one(tables["motionedges"], method="none")
    assert edges.median_rho > 3 * edges.median_rho_chance and edges.mean_weight_rho > 0.6
    finding = one(tables["findings"], topic="motion")
    assert finding.severity == "warning" and "'meanFD'" in finding.text


def test_motion_is_shown_where_there_are_no_groups(tmp_path):
    cohort = commands.small_cohort()
    scans = cohort.scans.drop(columns="group")
    cohort = replace(cohort, scans=scans.assign(FD=scans.index / 100))
    commands.run(commands.study_of(cohort, tmp_path), tmp_path / "out", "group", *commands.QUICK)
    (page,) = (tmp_path / "out").glob("group*.html")
    assert "Head motion ('FD') differs between sites" in text_of(page.read_text())


def test_a_functional_participant_page_marks_what_is_missing(functional, functional_study):
    study, output = functional_study, functional_study.parent / "applied"
    model = commands.model_of(study.parent / "out", "hurdle")
    person = "--participant-label", "00", "--model", model
    commands.run(study, output, "participant", *options(study, "correlation"), *person)
    (page,) = output.glob("**/sub-00*.html")
    html, edges = page.read_text(), to_edges(correlations()[0])
    assert not re.findall("[Tt]hresh|log scale|[Dd]ropped|mask|--min", text_of(html))
    assert row(html, "As read")[:3] == ["36", "80%", f"{np.nanmean(edges):.3}".replace("-", "−")]
    for image in images(html):
        assert np.array_equal(to_edges((image == MISSING).all(axis=2)), np.isnan(edges))
    colours, clear = images(html)[0].astype(int), abs(edges) > 0.1
    redder = to_edges(colours[..., 0] - colours[..., 2])
    assert np.array_equal(np.sign(redder[clear]), np.sign(edges[clear]))
