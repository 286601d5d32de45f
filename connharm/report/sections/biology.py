"""Whether people and their associations with age survive (Shen et al., figure 6, table 4)."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from connharm.report.plots.canvas import GUIDE, method_line
from connharm.report.plots.matrices import SHARED_CELLS, MatrixGrid, matrix_grids
from connharm.report.plots.scatter import curves
from connharm.report.sections.items import Chart, Item, Section, listing, pair_names, region_names
from connharm.results.finished_run import Results
from connharm.results.table import UNHARMONIZED
from connharm.stats import SIGNIFICANCE
from connharm.wording import fixed, method_name, percent, term_in_words

_POOLED = "all sites pooled"


def _with_pooled(results: Results, rows: pd.DataFrame) -> pd.DataFrame:
    rows = results.by_site(rows)
    return rows.assign(site=rows["site"].where(rows["scope"] == "within", _POOLED))


def _compared(rows: pd.DataFrame) -> pd.DataFrame:
    """Within a site, the unharmonized data are only what the others are compared with."""
    return rows[(rows["method"] != UNHARMONIZED) | (rows["scope"] != "within")]


def _by_pair(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(sites=pair_names(rows)).sort_values("sites", kind="stable")


def _concordance(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = _with_pooled(results, rows)
    rows = rows.assign(heading=rows["site"], x=rows["top"], line=rows["method"].map(method_name))
    compared = _compared(rows)
    chance = rows.drop_duplicates(["heading", "x"]).assign(line="chance")
    lines = pd.concat(
        [chance.assign(y=chance["chance"]), compared.assign(y=compared["concordance"])]
    )
    lines = lines.sort_values("scope", ascending=False, kind="stable")
    styles = {method_name(method): method_line(method) for method in compared["method"].unique()}
    yield Chart(
        "agecat",
        "Do the same edges lead in their association with age?",
        "Of the K edges that are most correlated with age, the share that were so before "
        "(concordance at the top). The pooled panel compares with the unharmonized correlations "
        "within sites.",
        "Curves near 1. Within a site, a method that only rescales gets that by construction.",
        partial(
            curves,
            rows=lines,
            styles={**styles, "chance": GUIDE},
            labels=("K, the number of top edges", "Share that led before too"),
        ),
    )


def _age_edges(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = results.on_matrix(results.by_site(rows[rows["scope"] == "within"]))
    if rows.empty:
        return
    is_raw = rows["method"] == UNHARMONIZED
    cells = rows.assign(
        row=rows["site"],
        column=("change: " + rows["method"]).mask(is_raw, "ρ, unharmonized"),
        value=rows["change"].mask(is_raw, rows["rho"].where(rows["p"] < SIGNIFICANCE)),
    )
    grid = MatrixGrid(
        cells,
        region_names(results),
        "Spearman’s ρ with age, or its change (after minus before)",
        True,
    )
    yield Chart(
        "ageedges",
        "Each edge’s correlation with age, and how it changed",
        "The unharmonized correlations with p < 0.05, given sex, and the change in every edge’s "
        f"correlation under each method. {SHARED_CELLS}",
        "Changes that are much paler than the correlations.",
        partial(matrix_grids, grids=[grid.widest()]),
    )


def _age(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = _with_pooled(results, rows)
    yield listing(
        results,
        "age",
        _compared(rows),
        "Age associations that survive",
        "The edges that went with age at p < 0.05 before, and the share that still do. Where age "
        "has little effect, most of these edges "
        "are significant by chance, and come and go with any small change.",
        {
            "method": "Method",
            "site": "Site",
            "people": "People",
            "positive": "Rose with age",
            "tpr_positive": ("Still do", percent),
            "negative": "Fell with age",
            "tpr_negative": ("Still do", percent),
            "significant": "Significant now",
            "agreement": ("Correlation of ρ, before and after", fixed),
        },
    )


def _age_distance(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    yield listing(
        results,
        "agedistance",
        _by_pair(rows),
        "Distance between the sites’ age correlations",
        "Sites may truly differ in how edges change with age, so the distance should not change.",
        {
            "sites": "Sites",
            "method": "Method",
            "frobenius": "Distance",
            "change": ("Change", fixed),
        },
        folded=True,
    )


def _planted(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    yield listing(
        results,
        "planted",
        rows.assign(
            term=rows["term"].map(term_in_words),
            protected=rows["protected"].map({True: "yes", False: "no"}),
        ),
        "Do effects that were planted in your data come back?",
        "A weak effect of each covariate was added to some connections, and the method was fitted "
        "again. All of it should come back: 85% to 115% counts as that.",
        {
            "method": "Method",
            "term": "Effect of",
            "protected": "Preserved",
            "edges": "Connections",
            "recovered": ("Came back", percent),
        },
    )


def _retest(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    yield listing(
        results,
        "retest",
        results.by_site(rows, within_methods=False),
        "Are rescanned people still recognisable?",
        "A scan is recognised if the scan most like it is the same person’s. That should stay as "
        "common as it was, and own scans far more alike than others’.",
        {
            "site": "Site",
            "method": "Method",
            "people": "People",
            "identified": ("Recognised", percent),
            "own_similarity": ("Similarity to own scans", fixed),
            "other_similarity": ("To others’", fixed),
            "difference": ("Difference between sessions", percent),
        },
    )


def _travellers(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    yield listing(
        results,
        "travellers",
        _by_pair(rows),
        "Do people who were scanned at two sites look the same at both?",
        "The difference should fall towards that between sessions at one site, the ratio should "
        "near 1, and the agreement (intraclass correlation, ICC) should rise.",
        {
            "sites": "Sites",
            "method": "Method",
            "people": "People",
            "difference": ("Difference", percent),
            "total_ratio": (f"Ratio of total {'absolute ' * results.kind.is_signed}weight", fixed),
            "icc": ("ICC", fixed),
            "identified": ("Recognised", percent),
        },
    )


BIOLOGY_SECTION = Section(
    "biology",
    "Biology",
    "A method could remove site effects by making all scans alike. These checks ask whether "
    "the real differences between people are still there.",
    [
        ("planted", _planted),
        ("retest", _retest),
        ("travellers", _travellers),
        ("agecat", _concordance),
        ("ageedges", _age_edges),
        ("age", _age),
        ("agedistance", _age_distance),
    ],
    in_sample=True,
    topics=["biology"],
)
