"""The first screen of real runs: its numbers against the written matrices, and known answers."""

import re
from dataclasses import replace

import numpy as np
import pytest

from connharm.cohort import to_edges
from connharm.evaluation import evaluate
from connharm.methods import fit_cohort
from connharm.methods.gamma_glm import GammaGLM
from connharm.methods.hurdle import Hurdle
from connharm.report.methods_text import write_methods
from connharm.results.finished_run import Results
from connharm.results.verdict import judge
from connharm.wording import percent
from tests.commands import (
    STATISTICAL,
    matrix_files,
    read_edges,
    read_matrix,
    small_cohort,
    study_of,
)
from tests.evaluation.studies import NO_SITES, changed, evaluated, one, pick, simulated
from tests.evaluation.test_planted_faults import Flattening
from tests.report import test_kinds
from tests.report.runs import group_run

UNHARMONIZED = "Use the unharmonized data"


def said(results, method):
    """The answer on biology, as if this method had run alone."""
    alone = replace(results, run=results.run | {"methods": [method]})
    return " ".join(judge(alone).answers[2].evidence)


def test_what_was_dropped_is_what_each_methods_files_lack(tmp_path):
    cohort, out = small_cohort(nodes=14, sparsity=0.5, site_detection=1), tmp_path / "out"
    options = "--evaluation", "none", "--density", "0.45", "--normalize", "total"
    run = group_run(study_of(cohort, tmp_path), out, *options, "--method", *STATISTICAL)
    results, raw = Results(*run), cohort.edges
    (mask,) = out.glob("group/*mask*.tsv")
    mask = to_edges(read_matrix(mask))
    passed = read_edges(out, cohort, "thresholded") > 0
    for method in STATISTICAL:
        left = [
            raw > 0,
            passed,
            passed & (mask > 0),
            read_edges(out, cohort, method) > 0,
        ]
        edges = np.array([kept.sum() for kept in left])
        weight = np.array([((raw * kept).sum(1) / raw.sum(1)).mean() for kept in left])
        rows = pick(run.tables["steps"], method=method)
        assert list(rows["connections_after"]) == list(edges[1:])
        assert list(rows["weight_share"]) == pytest.approx(-np.diff(weight), rel=1e-4)
        shares = [percent(taken / edges[0]) for taken in -np.diff(edges) if taken]
        total = [percent(1 - edges[-1] / edges[0]), percent(1 - weight[-1])]
        assert len(shares) >= 2 + (method == "hurdle")
        assert re.findall(r"[<\d.]+%", said(results, method)) == total + shares
        text = write_methods(results).markdown
        assert all(f"removed {share} of the input’s connections" in text for share in shares)


@pytest.mark.parametrize("kind", ["property", "correlation"])
def test_other_weights_lose_only_what_the_mask_takes(kind, tmp_path):
    matrices = test_kinds.anisotropies() if kind == "property" else test_kinds.correlations()
    study = test_kinds.study_of(matrices, tmp_path / "study")
    options = *test_kinds.options(study, kind), "--evaluation", "none", "--method", "combat"
    options += ("--consistency", "0.6") * (kind == "property")
    results = Results(*group_run(study, tmp_path / "out", *options))
    files = matrix_files(tmp_path / "out", "combat")
    written = sum(np.count_nonzero(np.nan_to_num(to_edges(read_matrix(path)))) for path in files)
    given = np.count_nonzero(np.nan_to_num(to_edges(matrices)))
    assert one(results.tables["steps"], step="method").connections_after == written
    shares = [percent(1 - written / given)] * (kind == "property")
    assert re.findall(r"[<\d.]+%", said(results, "combat")) == shares


def verdict_on(cohort, estimator=None):
    settings = {"evaluation": "standard", "preserve": ["age"], "ignore_columns": []}
    run = {"methods": ["tried"], "settings": settings}
    return judge(Results(run, evaluated(cohort, estimator or Hurdle()), {}))


def test_without_a_site_effect_the_unharmonized_data_are_best():
    verdict = verdict_on(simulated(120, **NO_SITES))
    assert verdict.best.headline == UNHARMONIZED
    assert verdict.answers[0].headline == "Not clearly above noise"


def test_a_large_site_effect_is_found_and_removed():
    cohort = simulated(160, sites=2, **NO_SITES)
    verdict = verdict_on(changed(cohort, cohort.scans["site"] == "B", lambda edges: 2 * edges))
    size, left, biology = (answer.headline for answer in verdict.answers)
    assert (verdict.best, size, biology) == (None, "Large", "Yes, on these checks")
    assert left in ("Little or none beyond noise", "Most is gone, some remains")


def test_erased_biology_is_told_first():
    verdict = verdict_on(simulated(90, sparsity=0), Flattening())
    assert verdict.answers[2].headline.startswith("No:")
    assert verdict.findings[0].topic == "biology" and verdict.best.headline == UNHARMONIZED


def test_nothing_is_lost_where_nothing_was_predictable():
    verdict = verdict_on(simulated(60, age_effect=0, sex_effect=0))
    evidence = verdict.answers[2].evidence
    assert all(
        f"{name} was not predictable, before or after." in evidence for name in ("Sex", "Age")
    )
    assert "biology" not in {finding.topic for finding in verdict.findings}


def test_six_small_sites_get_each_warning_once():
    cohort = simulated(nodes=20, site_sizes=[13, 12, 11, 10, 9, 8], sparsity=0.7)
    findings = evaluated(cohort, level="none")["findings"]
    assert (
        not findings.query("topic not in ['confounding', 'empty regions']")["topic"]
        .duplicated()
        .any()
    )
    text = one(findings, topic="small site", severity="warning").text
    assert "sites 'F' (8 people), 'E' (9 people)" in text and "and 'A' (13 people)" in text


@pytest.mark.parametrize("estimator", [Hurdle(), GammaGLM()])
def test_the_advised_consistency_cures_sparse_matrices(estimator):
    cohort = simulated(90, 40)
    least = np.quantile(cohort.edges, 0.91, axis=1, keepdims=True)
    cohort = changed(cohort, slice(None), lambda edges: edges * (edges > least))

    def warned(consistency):
        models = {"tried": fit_cohort(estimator, cohort, consistency)}
        tables = evaluate(cohort, models, level="none", consistency=consistency, seed=0)
        return pick(tables["findings"].rows, topic="thin edges", severity="warning")

    (text,) = warned(0.4)["text"]
    advised = float(re.search(r"`consistency=(.*)`", text)[1])
    assert 0.05 < advised < 0.2 and warned(advised).empty


@pytest.mark.parametrize(
    ("settings", "preserve", "is_told"),
    [
        ({"upgrade_share": 1}, None, True),
        ({"upgrade_share": 1}, ["participant_id"], False),
        ({"upgrade_share": 0.5}, None, False),
    ],
)
def test_a_presumption_that_no_time_passed_is_a_warning(settings, preserve, is_told):
    cohort = simulated(30, 8, 1, repeat_share=1, **settings)
    findings = evaluated(cohort, GammaGLM(preserve=preserve), level="none")["findings"]
    assert ("taken for travelling subjects" in " ".join(findings["text"][:1])) == is_told
    assert findings["text"].str.contains("travelling").sum() == is_told
