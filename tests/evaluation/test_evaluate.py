"""The entry point: its levels, what it skips and samples, and that workers change nothing."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.stats.contingency import crosstab

from connharm.errors import DataError, UsageError
from connharm.evaluation import evaluate
from connharm.evaluation.study import BUDGETS, Budget
from connharm.graph import graph_measures, measures_of
from connharm.methods import fit_cohort, method_class
from connharm.methods.gamma_glm import GammaGLM
from connharm.results.schema import EVALUATION_TABLES
from connharm.runtime.diskarray import DiskArray
from connharm.runtime.parallel import using
from connharm.simulate import simulate_cohort
from tests.evaluation.studies import (
    CONSISTENCY,
    changed,
    evaluated,
    one,
    pick,
    simulated,
    with_columns,
)

COHORT = simulate_cohort(150, 14, 3, travellers=8).cohort
MODEL = fit_cohort(GammaGLM(), COHORT, CONSISTENCY)
DESCRIPTIVE = {"sites", "nodes", "models", "covariates", "confounding", "scans", "siteweights"}
ALWAYS = {"steps", "summary", "findings", "notes"}


def skipped(tables):
    return set(pick(tables["notes"], kind="skipped")["check"])


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, rows in found.items():
        pd.testing.assert_frame_equal(rows, expected[name], rtol=1e-9, obj=name)


@pytest.fixture(scope="module")
def standard():
    with using(nprocs=1):
        return evaluated(COHORT)


def test_full_fills_every_column_of_every_table():
    cohort = changed(COHORT, 0, lambda weights: weights * (np.arange(len(weights)) >= 13) / 10)
    place = cohort.scans.index
    cohort = replace(cohort, scans=cohort.scans.assign(scanner=place % 2, mean_fd=place % 9 / 20))
    tables = evaluated(cohort, level="full")
    of_other_designs = ("families", "trajectories", "changes")
    assert list(tables) == [name for name in EVALUATION_TABLES if name not in of_other_designs]
    for name, rows in tables.items():
        schema, measures = EVALUATION_TABLES[name], measures_of("amount", lengths=True)
        optional = [c for c in schema.optional if c in measures or (name == "models" and c in rows)]
        assert list(rows) == [*schema.columns, *optional]
        assert rows.drop(columns="remedy", errors="ignore").notna().any().all(), name
    assert skipped(tables) == {"change over time"}
    assert one(tables["heldout"], method="tried", figure="site_auc").folds == 6
    matched = one(tables["edgetests"], method="none", cohort="matched", test="kruskal")
    assert matched.people == 2 * tables["matchedpairs"].value_counts(["site_a", "site_b"]).max()


def test_each_removal_figure_stands_beside_a_preservation_figure(standard):
    summary = standard["summary"].set_index("figure")
    removal = pick(summary, role="removal")
    assert len(removal) == 6
    assert (summary["role"][removal["beside"]] == "preservation").all()


def test_level_none_neither_refits_nor_measures(monkeypatch):
    monkeypatch.setattr(GammaGLM, "fit", None)
    tables = evaluate(COHORT, {"tried": MODEL}, level="none", consistency=CONSISTENCY, seed=0)
    assert set(tables) - {"emptyregions", "othercolumns"} == DESCRIPTIVE | ALWAYS
    assert "graphscans" in evaluated_with_all_scans()


def evaluated_with_all_scans(level="none"):
    options = {"level": level, "consistency": CONSISTENCY, "seed": 0, "all_scans": True}
    return evaluate(COHORT, {"tried": MODEL}, **options)


def test_importing_loads_nothing_heavy():
    code = "import sys, connharm.evaluation; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "sklearn", "scipy.stats", "statsmodels"} & set(loaded)


def test_scan_tables_hold_what_the_model_gives(standard):
    harmonized = MODEL.transform(COHORT.edges, covariates=COHORT.scans)
    for method, edges in {"none": COHORT.edges * MODEL.mask_, "tried": harmonized}.items():
        expected = graph_measures(
            edges, lengths=COHORT.lengths, hemispheres=COHORT.nodes.hemisphere
        )
        scans, nodes, totals = (
            pick(standard[name], method=method) for name in ("graphscans", "graphnodes", "scans")
        )
        assert list(scans["scan_id"]) == list(COHORT.scans["scan_id"])
        assert_allclose(scans[expected.per_scan.columns], expected.per_scan)
        betweenness = nodes.pivot(index="scan_id", columns="node", values="betweenness")
        betweenness = betweenness.loc[COHORT.scans["scan_id"], COHORT.nodes["label"]]
        assert_allclose(betweenness, expected.per_node["betweenness"])
        assert_allclose(totals["total_weight"], edges.sum(axis=1))
        assert_allclose(totals["density"], (edges > 0).mean(axis=1))


def test_an_edges_row_holds_that_edges_tests():
    cohort = simulated(80, 10, 2)
    tables = evaluated(cohort, GammaGLM(preserve=["age"]))
    row = tables["edgeeffects"].iloc[5]
    edge = row[["node_a", "node_b"]].to_dict()
    a, b = pd.Index(cohort.nodes["label"]).get_indexer(edge.values())
    weights, age, at_a = cohort.matrices[:, a, b], cohort.scans["age"], cohort.scans["site"] == "A"
    left = weights - np.polyval(np.polyfit(age, weights, 1), age)
    assert_allclose(row["kruskal_p"], stats.kruskal(left[at_a], left[~at_a]).pvalue)
    assert_allclose(row["brown_forsythe_p"], stats.levene(left[at_a], left[~at_a]).pvalue)
    means = one(tables["sitemeans"], method="none", site="A", **edge)
    assert_allclose(means.m, np.log2(weights[at_a].mean() / weights[~at_a].mean()))
    confounding = tables["confounding"].set_index("column")["p"]
    assert_allclose(confounding["age"], stats.f_oneway(age[at_a], age[~at_a]).pvalue)
    counts = crosstab(at_a, cohort.scans["sex"].to_numpy(str)).count
    assert_allclose(confounding["sex"], stats.chi2_contingency(counts, correction=False).pvalue)


def test_workers_and_the_disk_change_nothing(standard, tmp_path):
    arrays = [DiskArray.create(tmp_path, COHORT.edges.shape) for _ in range(2)]
    arrays[0][:], arrays[1][:] = COHORT.edges, COHORT.lengths
    with using(nprocs=3):
        assert_same(evaluated(replace(COHORT, edges=arrays[0], lengths=arrays[1])), standard)


def test_units_change_no_headline_figure(standard):
    tiny = evaluated(changed(COHORT, slice(None), lambda weights: weights * 2.0**-40))
    pd.testing.assert_frame_equal(tiny["summary"], standard["summary"], atol=1e-6)


def test_each_fold_is_fitted_and_masked_without_its_held_out_people(monkeypatch):
    fitted, fit = [], GammaGLM.fit

    def record(model, edges, *, covariates, mask, lengths):
        fitted.append((set(covariates["participant_id"]), mask))
        return fit(model, edges, covariates=covariates, mask=mask, lengths=lengths)

    monkeypatch.setattr(GammaGLM, "fit", record)
    with using(nprocs=1):
        evaluate(COHORT, {"tried": MODEL}, level="standard", consistency=CONSISTENCY, seed=0)
    # The last fit is that of the planted effects, which scores nobody.
    assert [len(people) for people, _ in fitted] == [75] * 4 + [150]
    assert not fitted[0][0] & fitted[1][0]
    assert (fitted[0][1] != fitted[1][1]).any()


def test_samples_follow_the_budget_and_are_noted(monkeypatch):
    class Tight(Budget):
        def graph_scans(self, nodes):
            return 90

        def local_efficiency_scans(self, nodes):
            return 45

        def mean_matrices(self, edges):
            return 2

    monkeypatch.setitem(BUDGETS, "standard", Tight(60, 20, 45, 1, 1, 1))
    tables = evaluated(COHORT)
    assert set(pick(tables["notes"], kind="sampled")["check"]) >= {
        "held-out figures",
        "graph measures",
        "edgewise checks",
        "projection",
    }
    assert (tables["edgetests"][["people", "edges"]] == [60, 20]).all(axis=None)
    assert tables["sitemeans"]["site"].unique().tolist() == ["A", "B"]
    scans = pick(tables["graphscans"], method="tried")
    assert scans["site"].value_counts().tolist() == [30, 30, 30]
    assert scans["mean_local_efficiency_inverse_weight"].count() == 45
    every = evaluated_with_all_scans("standard")["graphscans"].rows
    assert every["modularity"].count() == 2 * len(COHORT.scans)


def test_what_the_data_lack_is_skipped_with_a_note():
    cohort = simulated(nodes=10, site_sizes=[5, 4])
    scans, nodes = cohort.scans[["participant_id", "scan_id", "site"]], cohort.nodes
    tables = evaluated(
        replace(cohort, scans=scans, nodes=nodes.assign(hemisphere=None)), level="full"
    )
    assert skipped(tables) == {
        "confounding",
        "held-out figures",
        "planted effects",
        "intra- and inter-hemispheric strength",
        "measures in millimetres",
        "matched cohort",
        "matched sites",
        "distributions",
        "age associations",
        "retest",
        "travellers",
    }
    assert tables["notes"]["remedy"].notna().all()
    assert set(tables["summary"]["sample"]) == {"in-sample"}


def test_a_fold_that_cannot_be_fitted_is_left_out_with_its_reason():
    class Demanding(GammaGLM):
        def _fit(self, data):
            if len(data.design) < len(COHORT.scans):
                raise DataError("It wants every scan.")
            return super()._fit(data)

    tables = evaluated(COHORT, Demanding())
    assert set(tables["heldout"]["method"]) == {"none"}
    assert tables["notes"]["text"].str.contains("It wants every scan.").sum() == 2
    kept = one(tables["summary"], figure="retest_id")
    assert (kept.sample, kept.after) == ("in-sample", pytest.approx(kept.before, abs=0.1))


def test_faulty_lengths_cost_only_the_measures_that_need_them():
    tables = evaluated(replace(COHORT, lengths=0 * COHORT.lengths), level="none", all_scans=True)
    assert "measures in millimetres" in skipped(tables)
    assert "global_efficiency" in tables["graphscans"]


@pytest.mark.parametrize("chosen", ["site != ''", "site == 'B'", "index == 0"])
def test_a_saved_model_is_never_refitted_and_its_figures_say_so(chosen, monkeypatch):
    monkeypatch.setattr(GammaGLM, "fit", None)
    cohort = COHORT.select(COHORT.scans.query(chosen).index.to_numpy())
    options = {"level": "full", "consistency": CONSISTENCY, "seed": 0, "refit": False}
    tables = evaluate(cohort, {"tried": MODEL}, **options)
    assert set(tables["summary"].rows["sample"]) == {"saved-model"}
    assert len(tables["graphscans"].rows) == 2 * len(cohort.scans)
    assert ("heldout" in tables) == (cohort.scans["site"].nunique() > 1)
    assert "held-out figures" in set(tables["notes"].rows["check"])


def test_a_saved_model_needs_no_covariates_to_be_evaluated():
    bare = replace(COHORT, scans=COHORT.scans[["participant_id", "scan_id", "site"]])
    tables = evaluated(bare, GammaGLM(fit_on="group=control"), fitted_on=COHORT)
    assert len(pick(tables["notes"], check="covariates", kind="restricted")) == 2


def test_odd_site_names_and_missing_covariates_pass_through():
    scans = COHORT.scans
    cohort = with_columns(
        COHORT,
        site=scans["site"].map({"A": "NA", "B": "01", "C": "<script>"}),
        age=scans["age"].where(scans.index % 5 > 0),
        sex=scans["sex"].where(scans.index % 7 > 0),
    )
    tables = evaluated(cohort, GammaGLM(preserve=[]))
    for name in ("sites", "heldoutsites", "sitemeans", "retest", "covariates"):
        assert list(tables[name]["site"].unique()) == ["NA", "01", "<script>"]


def test_an_unknown_level_is_refused():
    with pytest.raises(UsageError, match="Did you mean 'standard'"):
        evaluated(COHORT, level="standart")


def evaluated_on_real_data(real_cohort, methods, preserve):
    models = {
        name: fit_cohort(method_class(name)(preserve=preserve), real_cohort, 0.4)
        for name in methods
    }
    tables = evaluate(real_cohort, models, level="standard", consistency=0.4, seed=0)
    summary = tables["summary"].rows.set_index(["figure", "method"])
    assert summary.loc["site_auc"]["before"].min() > 0.94
    for figure in ("retest_id", "sex_auc"):
        assert_allclose(summary.loc[figure]["after"], summary.loc[figure]["before"], atol=0.05)
    warned = pick(tables["findings"].rows, topic="site effect", severity="warning")
    return summary.loc["site_auc"]["after"], warned.set_index("method")["text"]


def test_on_real_data_hurdle_hides_the_site(real_cohort):
    auc, warned = evaluated_on_real_data(real_cohort, ["hurdle"], [])
    assert auc["hurdle"] < 0.75
    # The smallest site, whose people are the oldest, is the exception, and must be named.
    assert re.search(r"easy to recognise \(AUC\): KKI2009 \(0\.\d+\)\.", warned["hurdle"])


def test_on_real_data_the_site_effect_that_is_left_with_age_is_reported(real_cohort):
    methods = ["hurdle", "gamma-glm", "combat"]
    auc, warned = evaluated_on_real_data(real_cohort, methods, ["age", "age^2"])
    # The sites differ in age, so the error of an unbiased slope stays as a site effect.
    assert auc["hurdle"] < 0.8
    assert auc.drop("hurdle").min() > 0.94
    assert set(warned.index) == set(methods)
