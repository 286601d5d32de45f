"""Site effects on the edges' means, spreads and covariances (Shen et al., figure 3, table 3)."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from connharm.report.plots.bars import bar_columns
from connharm.report.plots.matrices import SHARED_CELLS, Tiles, matrix_grids
from connharm.report.plots.scatter import scatters
from connharm.report.sections.items import Chart, Item, Section, listing, pair_names
from connharm.results.record import Results
from connharm.stats import SIGNIFICANCE
from connharm.wording import method_name, p_value, percent

MOST_PAIRS = 15
TESTS = {
    "kruskal": ("kruskal_h", "Level", "Kruskal–Wallis H"),
    "brown_forsythe": ("brown_forsythe_f", "Spread", "Brown–Forsythe F"),
}


def _means(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    lacking = rows["m"].isna() & (rows["mean"] == 0)
    unshown = " An edge that a site wholly lacks has no ratio, and is not shown." * bool(
        lacking.any()
    )
    # There may be millions of rows, and categories are much quicker to sort and name than text.
    rows = rows.dropna(subset="m").astype({"method": "category", "site": "category"})
    if rows.empty:
        return
    points = rows[["method", "site"]].assign(x=rows["a"], y=rows["m"])
    labels = ("A: the edge’s mean weight (log₂)", "M: site over the others (log₂)")
    yield Chart(
        "ma",
        "MA plot of each site against the others",
        f"One point per edge and site. An M of 1 is twice the other sites’ mean weight.{unshown}",
        "A flat, narrow band on the dashed line. Weak edges, on the left, always scatter more.",
        partial(scatters, rows=points, sites=results.sites, labels=labels, guide_slope=0),
    )
    cells = results.on_matrix(results.by_site(rows))
    cells = cells.assign(
        row=cells["site"], column=cells["method"].map(method_name), value=cells["m"]
    )
    tiles = Tiles(cells, results.run["nodes"], "log₂ of the ratio of mean weights", signed=True)
    yield Chart(
        "sitemeans",
        "Where each site’s mean matrix departs from the others’",
        f"Red is stronger at this site, and blue weaker.{unshown} {SHARED_CELLS}",
        "Pale matrices with no block or stripe. Differences in preserved biology remain.",
        partial(matrix_grids, grids=[tiles.widest()]),
    )


def _effects(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows, grids = results.on_matrix(rows), []
    for test, (statistic, aspect, label) in TESTS.items():
        cells = rows.assign(row="", column=rows["method"].map(method_name), value=rows[statistic])
        found = (cells[f"{test}_q"] < SIGNIFICANCE).groupby(cells["column"]).sum()
        remarks = {method: f"e* = {count:,}" for method, count in found.items()}
        grids.append(Tiles(cells, results.run["nodes"], f"{aspect}: {label}", remarks=remarks))
    yield Chart(
        "edgeeffects",
        "Site effect on each edge’s level and spread",
        "Tests of site after regressing out the preserved covariates. e* counts the edges that "
        f"pass a false discovery rate of 0.05. {SHARED_CELLS}",
        "Pale matrices and an e* near 0. In-sample, that is easily had and proves little.",
        partial(matrix_grids, grids=grids),
    )


def _counts(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    yield listing(
        results,
        "edgetests",
        rows.assign(share=rows["significant_p"] / rows["edges"]),
        "Edges with a significant site effect",
        "Without site effects, about 5% of edges have p < 0.05. Fewer than that means that the "
        "method has fitted noise too.",
        {
            "method": "Method",
            "test": ("Test", lambda test: "{1} ({2})".format(*TESTS[test])),
            "edges": "Edges tested",
            "significant_p": "p < 0.05",
            "share": ("Share", percent),
            "significant_q": "q < 0.05",
        },
        folded=True,
    )


def _covariance(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    bars = rows.assign(
        lane=pair_names(rows), value=rows["relative"], starred=rows["p"] < SIGNIFICANCE
    )
    gaps = (bars["relative"] - bars["relative_floor"]).groupby(bars["lane"]).max()
    chosen = (
        f" These are the {MOST_PAIRS} pairs furthest above it." if len(gaps) > MOST_PAIRS else ""
    )
    yield Chart(
        "covariance",
        "Distance between the sites’ covariances of edges",
        "The Frobenius distance, over the size of the pooled covariance. Small sites are far "
        f"apart by chance alone, which the mark shows.{chosen} An asterisk marks p < 0.05.",
        "Bars that end at their mark.",
        partial(
            bar_columns,
            rows=bars[bars["lane"].isin(gaps.nlargest(MOST_PAIRS).index)],
            label="Relative Frobenius distance",
            yardsticks={"relative_floor": "people shuffled between the sites"},
        ),
    )


def _box(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    yield listing(
        results,
        "boxm",
        rows,
        "Box’s M test of equal covariances",
        "On the leading principal components. Heavy tails also make it significant.",
        {
            "method": "Method",
            "components": "Components",
            "m": "M",
            "chi2": "χ²",
            "df": "df",
            "p": ("p", p_value),
        },
        folded=True,
    )


SECTION = Section(
    "edges",
    "Edges",
    "The edgewise checks of Shen et al. They show where the site effects lay, but for a model "
    "fitted on these same scans they overstate how much was removed.",
    [
        ("sitemeans", _means),
        ("edgeeffects", _effects),
        ("edgetests", _counts),
        ("covariance", _covariance),
        ("boxm", _box),
    ],
    in_sample=True,
)
