"""Which distribution describes the edges (Shen et al., figures 2 and S2)."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from connharm.report.plots.bars import forest
from connharm.report.plots.canvas import group_style
from connharm.report.plots.curves import curves
from connharm.report.plots.matrices import Tiles, matrix_grids
from connharm.report.sections.items import Chart, Item, Remark, Section, listing
from connharm.results.record import Results
from connharm.stats import SIGNIFICANCE
from connharm.wording import p_value, percent

NAMES = {"normal": "normal", "lognormal": "log-normal", "gamma": "gamma"}
DISTANCE = "Kolmogorov–Smirnov distance"


def _fits(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = results.by_site(rows)
    quartiles = rows.rename(columns={"ks_median": "value", "ks_q1": "low", "ks_q3": "high"})
    quartiles = quartiles.assign(lane=rows["site"], heading=rows["distribution"].map(NAMES))
    yield Chart(
        "distributions",
        "Distance of the edges from three distributions",
        "The median and quartiles over edges, for the unharmonized non-zero weights.",
        "A small distance for the distribution that your method assumes: normal for ComBat and "
        "CovBat, log-normal for their log variants, gamma for gamma-GLM.",
        partial(forest, rows=quartiles.assign(method="", filled=True), label=DISTANCE),
    )


def _edges(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    site = results.by_site(rows.drop_duplicates("site"))["site"].iloc[0]
    rows = results.on_matrix(rows[rows["site"] == site])
    rejected = {title: rows[f"q_{name}"] < SIGNIFICANCE for name, title in NAMES.items()}
    if not any(edges.any() for edges in rejected.values()):
        yield Remark(
            f"At {site}, the largest site, no edge rejects any of the three distributions."
        )
        return
    cells = pd.concat(
        rows.assign(row="", column=title, value=rows[f"ks_{name}"].where(rejected[title]))
        for name, title in NAMES.items()
    )
    remarks = {title: f"{percent(edges.mean())} rejected" for title, edges in rejected.items()}
    tiles = Tiles(cells, results.run["nodes"], DISTANCE, remarks=remarks)
    yield Chart(
        "distributionedges",
        "Edges at which each distribution is rejected",
        f"At {site}, the largest site, and a false discovery rate of 0.05. The test rejects too "
        "seldom, since each distribution is fitted to the same weights.",
        "A nearly empty matrix for the distribution that your method assumes.",
        partial(matrix_grids, grids=[tiles]),
    )


def _levels(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = results.by_site(rows)
    lines = rows.assign(
        heading=rows["site"],
        line=rows["distribution"].map(NAMES),
        x=rows["consistency"],
        y=rows["ks_mean"],
    )
    styles = {
        title: {"linestyle": "-", "markersize": 4, **group_style(place)}
        for place, title in enumerate(NAMES.values())
    }
    yield Chart(
        "distributionlevels",
        "Fit by the edges’ consistency",
        "The most consistent tenth of the edges is on the left.",
        "A low curve up to the consistency that you keep.",
        partial(
            curves, rows=lines, styles=styles, labels=("Consistency level", "Mean KS distance")
        ),
    )


def _tests(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    yield listing(
        results,
        "distributions",
        results.by_site(rows),
        "The fits at each site",
        "The paired t-test treats edges as independent, so its p is too small.",
        {
            "site": "Site",
            "distribution": ("Distribution", NAMES.__getitem__),
            "edges": "Edges",
            "ks_mean": "Mean distance",
            "rejected_share": ("Rejected", percent),
            "p_against_gamma": ("p against gamma", p_value),
        },
        folded=True,
    )


SECTION = Section(
    "distributions",
    "Distributions",
    "Each published statistical method assumes a distribution for an edge’s weights.",
    [
        ("distributions", _fits),
        ("distributionedges", _edges),
        ("distributionlevels", _levels),
        ("distributions", _tests),
    ],
)
