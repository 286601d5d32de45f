"""Site effects on the edges, and which distribution describes them.

These follow Shen et al.: figure 3 and table 3, and figures 2 and S2.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pandas as pd

from connharm.report.plots.bars import bar_columns, forest_plot
from connharm.report.plots.canvas import group_style
from connharm.report.plots.labels import LONGEST_LABEL
from connharm.report.plots.matrices import SHARED_CELLS, MatrixGrid, matrix_grids
from connharm.report.plots.scatter import curves, scatters
from connharm.report.sections.items import (
    Chart,
    Item,
    Remark,
    Section,
    listing,
    pair_names,
    region_names,
)
from connharm.results.finished_run import Results
from connharm.stats import SIGNIFICANCE
from connharm.wording import method_name, p_value, percent

_MOST_PAIRS = 15
_TESTS = {
    "kruskal": ("kruskal_h", "Typical weight", "Kruskal–Wallis H"),
    "brown_forsythe": ("brown_forsythe_f", "Spread", "Brown–Forsythe F"),
}

_DISTRIBUTION_NAMES = {"normal": "normal", "lognormal": "log-normal", "gamma": "gamma"}
_KS_DISTANCE = "Kolmogorov–Smirnov distance"


def _mean_matrices(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    if results.kind.is_signed:
        grid = replace(_by_site(results, rows, "mean", results.words.level), linear=True)
        yield Chart(
            "meanmatrices",
            "Each site’s mean matrix",
            f"Red is positive, and blue negative.{_unshown(results, rows['mean'].isna())} "
            f"{SHARED_CELLS}",
            "One pattern at every site, and afterwards one strength too.",
            partial(matrix_grids, grids=[grid]),
        )


def _site_means(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    if rows["m"].isna().all():
        return
    if results.kind.is_signed:
        level = results.words.level.lower()
        labels = (f"A: the edge’s {level}", "M: site minus the others")
        meaning, scatter = f"M is the site’s {level} minus the other sites’.", ""
        scale, sides = (
            f"This site’s {level} minus the others’",
            "Red is higher at this site, and blue lower.",
        )
    else:
        labels = ("A: the edge’s mean weight (log₂)", "M: site over the others (log₂)")
        meaning = "An M of 1 is twice the other sites’ mean weight."
        scatter = " Weak edges, on the left, always scatter more." * results.kind.is_amount
        scale = "This site’s mean weight over the others’ (log₂)"
        sides = "Red is stronger at this site, and blue weaker."
    # There may be millions of rows, and categories are much quicker to sort and name than text.
    rows = rows.astype({"method": "category", "site": "category"})
    points = rows[["method", "site"]].assign(x=rows["a"], y=rows["m"]).dropna()
    unshown = _unshown(results, rows["m"].isna())
    yield Chart(
        "ma",
        "Each site against the others, edge by edge (MA plot)",
        f"One point per edge and site. {meaning}{unshown * (not results.kind.is_signed)}",
        f"A flat, narrow band on the dashed line.{scatter}",
        partial(scatters, rows=points, sites=results.sites, labels=labels, guide_slope=0),
    )
    yield Chart(
        "sitemeans",
        "Where each site’s mean matrix departs from the others’",
        f"{sides}{unshown} {SHARED_CELLS}",
        "Pale matrices with no block or stripe. Differences in preserved biology remain.",
        partial(matrix_grids, grids=[_by_site(results, rows, "m", scale)]),
    )


def _unshown(results: Results, missing: pd.Series) -> str:
    if not missing.any():
        return ""
    if results.kind.is_signed:
        return " Grey is missing: no scan there has a value."
    return " An edge that a site wholly lacks has no ratio, and is not shown."


def _by_site(results: Results, rows: pd.DataFrame, column: str, label: str) -> MatrixGrid:
    marks_missing = results.kind.is_signed
    cells = results.on_matrix(
        results.by_site(rows if marks_missing else rows.dropna(subset=column))
    )
    cells = cells.assign(
        row=cells["site"], column=cells["method"].map(method_name), value=cells[column]
    )
    return MatrixGrid(
        cells, region_names(results), label, True, marks_missing=marks_missing
    ).widest()


def _edge_effects(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows, grids = results.on_matrix(rows), []
    for test, (statistic, aspect, label) in _TESTS.items():
        cells = rows.assign(row="", column=rows["method"].map(method_name), value=rows[statistic])
        found = (cells[f"{test}_q"] < SIGNIFICANCE).groupby(cells["column"]).sum()
        remarks = {method: f"{count:,} differ" for method, count in found.items()}
        grids.append(
            MatrixGrid(cells, region_names(results), f"{aspect}: {label}", remarks=remarks)
        )
    yield Chart(
        "edgeeffects",
        "Site effect on each edge’s typical weight and spread",
        "Tests of site, allowing for the preserved covariates. Below each matrix is the number of "
        f"edges that differ between sites, at a false discovery rate of 0.05. {SHARED_CELLS}",
        "Pale matrices, and few edges that differ. On the fitted scans, that proves little.",
        partial(matrix_grids, grids=grids),
    )


def _significant_edges(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    yield listing(
        results,
        "edgetests",
        rows.assign(share=rows["significant_p"] / rows["edges"]),
        "Edges with a significant site effect",
        "Without site effects, about 5% of edges have p < 0.05. Fewer than that means that the "
        "method has fitted noise too.",
        {
            "method": "Method",
            "test": ("Test", lambda test: "{1} ({2})".format(*_TESTS[test])),
            "edges": "Edges tested",
            "significant_p": "p < 0.05",
            "share": ("Share", percent),
            "significant_q": "False discovery rate < 0.05",
        },
        folded=True,
    )


def _covariance(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    lanes = pair_names(rows)
    if lanes.str.len().max() > LONGEST_LABEL:
        lanes = rows["site_a"] + "\n– " + rows["site_b"]
    bars = rows.assign(lane=lanes, value=rows["relative"], starred=rows["p"] < SIGNIFICANCE)
    gaps = (bars["relative"] - bars["relative_floor"]).groupby(bars["lane"]).max()
    chosen = (
        f" These are the {_MOST_PAIRS} pairs furthest above it." if len(gaps) > _MOST_PAIRS else ""
    )
    yield Chart(
        "covariance",
        "Distance between the sites’ covariances of edges",
        "Covariance is how edges vary together over people. A bar is the difference between two "
        "sites in that (Frobenius distance), relative to its size in all sites. Small sites are "
        f"far apart by chance alone, which the mark shows.{chosen} An asterisk marks p < 0.05.",
        "Bars that end at their mark.",
        partial(
            bar_columns,
            rows=bars[bars["lane"].isin(gaps.nlargest(_MOST_PAIRS).index)],
            label="Relative Frobenius distance",
            marks={"relative_floor": "people shuffled between the sites"},
        ),
    )


def _box_m(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    yield listing(
        results,
        "boxm",
        rows,
        "Box’s M test of equal covariances",
        "A small p means that the sites’ covariances differ, or that there are many extreme "
        "values. The test is made on the leading principal components.",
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


EDGES_SECTION = Section(
    "edges",
    "Edges",
    "An edge is the connection between two regions. These checks of each edge follow Shen et al. "
    "They show where the site effects lay, but for a model "
    "fitted on these same scans they overstate how much was removed.",
    [
        ("sitemeans", _mean_matrices),
        ("sitemeans", _site_means),
        ("edgeeffects", _edge_effects),
        ("edgetests", _significant_edges),
        ("covariance", _covariance),
        ("boxm", _box_m),
    ],
    in_sample=True,
)


def _fits(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = results.by_site(rows)
    quartiles = rows.rename(columns={"ks_median": "value", "ks_q1": "low", "ks_q3": "high"})
    quartiles = quartiles.assign(
        lane=rows["site"], heading=rows["distribution"].map(_DISTRIBUTION_NAMES)
    )
    yield Chart(
        "distributions",
        "Distance of the edges from three distributions",
        "How far each edge’s unharmonized non-zero weights are from the best fit of each "
        "distribution: the median and quartiles over edges.",
        "A small distance for the distribution that your method assumes: normal for ComBat and "
        "CovBat, log-normal for their log variants, gamma for gamma-GLM.",
        partial(forest_plot, rows=quartiles.assign(method="", filled=True), label=_KS_DISTANCE),
    )


def _rejected_edges(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    site = results.by_site(rows.drop_duplicates("site"))["site"].iloc[0]
    rows = results.on_matrix(rows[rows["site"] == site])
    rejected = {
        title: rows[f"q_{name}"] < SIGNIFICANCE for name, title in _DISTRIBUTION_NAMES.items()
    }
    if not any(edges.any() for edges in rejected.values()):
        yield Remark(
            f"At {site}, the largest site, no edge clearly departs from any of the three "
            "distributions, at a false discovery rate of 0.05. The test misses many departures."
        )
        return
    cells = pd.concat(
        rows.assign(row="", column=title, value=rows[f"ks_{name}"].where(rejected[title]))
        for name, title in _DISTRIBUTION_NAMES.items()
    )
    remarks = {title: f"{percent(edges.mean())} rejected" for title, edges in rejected.items()}
    grid = MatrixGrid(cells, region_names(results), _KS_DISTANCE, remarks=remarks)
    yield Chart(
        "distributionedges",
        "Edges at which each distribution is rejected",
        f"At {site}, the largest site, and a false discovery rate of 0.05. The test rejects too "
        "seldom, since each distribution is fitted to the same weights.",
        "A nearly empty matrix for the distribution that your method assumes.",
        partial(matrix_grids, grids=[grid]),
    )


def _fits_by_consistency(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = results.by_site(rows)
    lines = rows.assign(
        heading=rows["site"],
        line=rows["distribution"].map(_DISTRIBUTION_NAMES),
        x=rows["consistency"],
        y=rows["ks_mean"],
    )
    styles = {
        title: {"linestyle": "-", "markersize": 4, **group_style(place)}
        for place, title in enumerate(_DISTRIBUTION_NAMES.values())
    }
    yield Chart(
        "distributionlevels",
        "Fit by the edges’ consistency",
        "The most consistent tenth of the edges is on the left.",
        "A low curve up to the consistency that you keep.",
        partial(
            curves,
            rows=lines,
            styles=styles,
            labels=("Consistency: the share of edges that is kept", "Mean distance"),
        ),
    )


def _fits_by_site(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    yield listing(
        results,
        "distributions",
        results.by_site(rows),
        "The fits at each site",
        "Rejected is the share of edges that clearly depart from the distribution. The last column "
        "compares its distances with gamma’s by a paired t-test, which treats edges as "
        "independent, so its p is too small.",
        {
            "site": "Site",
            "distribution": ("Distribution", _DISTRIBUTION_NAMES.__getitem__),
            "edges": "Edges",
            "ks_mean": "Mean distance",
            "rejected_share": ("Rejected", percent),
            "p_against_gamma": ("p against gamma", p_value),
        },
        folded=True,
    )


DISTRIBUTIONS_SECTION = Section(
    "distributions",
    "Distributions",
    "Each published statistical method assumes a distribution for an edge’s weights.",
    [
        ("distributions", _fits),
        ("distributionedges", _rejected_edges),
        ("distributionlevels", _fits_by_consistency),
        ("distributions", _fits_by_site),
    ],
)
