"""Site effects on graph measures (Shen et al., figures 4 and 5; Newlin et al., figure 4)."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from connharm.graph import counted_once
from connharm.report.plots.bars import bar_columns
from connharm.report.plots.curves import paired_histograms
from connharm.report.plots.scatter import strips
from connharm.report.sections.items import (
    Chart,
    Item,
    Remark,
    Section,
    listing,
    measure_title,
    pair_names,
)
from connharm.results.record import Results
from connharm.stats import SIGNIFICANCE
from connharm.wording import fixed

LARGE_D = 0.5


def _effect_size(rows: pd.DataFrame) -> tuple[pd.Series, str]:
    """Cohen's d for two sites, and f for more."""
    return (rows["d"].abs(), "|Cohen’s d|") if rows["d"].notna().any() else (rows["f"], "Cohen’s f")


def _each_measure_once(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["measure"].isin(counted_once(rows["measure"]))]


def _divided(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    if results.only_relative:
        yield Remark(
            "An earlier connharm wrote these tables. The measures that this page calls relative "
            "are of each scan divided by its largest weight, which can reverse a group difference, "
            "and its files have them without the ending _relative. Run the group level again to "
            "get them on the weights as they are."
        )


def _global(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = _each_measure_once(rows)
    value, label = _effect_size(rows)
    lane = rows["measure"].map(measure_title)
    bars = rows.assign(lane=lane, value=value, starred=rows["p"] < SIGNIFICANCE)
    yield Chart(
        "grapheffects",
        "Site effect on global measures",
        "The effect of site given the preserved covariates, with one scan per person. An asterisk "
        "marks p < 0.05.",
        "Short bars (f below 0.1, d below 0.2) with no asterisk.",
        partial(bar_columns, rows=bars, label=label),
    )


def _hemispheres(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    if not results.run["has_hemispheres"]:
        yield Remark(
            "Intra- and inter-hemispheric strength are left out, since the node labels name no "
            "side. To get them, pass --nodes FILE: a TSV with a row per node, in the order of the "
            "matrices, and the columns label and hemisphere (L or R)."
        )


def _nodal(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = _each_measure_once(rows)
    value, label = _effect_size(rows)
    flagged = rows["p"] < SIGNIFICANCE
    counts = flagged.groupby([rows["method"], rows["measure"]]).transform("sum")
    points = rows.assign(
        lane=rows["measure"].map(measure_title),
        value=value,
        name=rows["node"],
        flagged=flagged,
        remark=counts.map(str),
    )
    yield Chart(
        "nodeeffects",
        "Site effect on nodal measures",
        "One point per region; hover to name it. The numbers count the crosses.",
        f"Points near 0, and about {SIGNIFICANCE * rows['node'].nunique():.0f} crosses per row, as "
        "chance gives.",
        partial(
            strips,
            rows=points,
            values={"value": label},
            flagged_means="p < 0.05",
        ),
    )


def _matched(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    first = rows.loc[rows["pairs"].idxmax()]
    sites = {"site_a": first["site_a"], "site_b": first["site_b"]}
    effects = rows[(rows["site_a"] == first["site_a"]) & (rows["site_b"] == first["site_b"])]
    pairs = results.records("matchedpairs", **sites)
    scans = results.by_method("graphscans")
    scans = scans[
        scans["scan_id"].isin([pair[end] for pair in pairs for end in ("scan_a", "scan_b")])
    ]
    measures = list(effects.dropna(subset="d")["measure"].unique())
    if not measures:
        return
    values = scans.melt(["method", "site"], measures, "heading")
    remarks = {
        (measure_title(row.measure), row.method): "*" * (row.p < SIGNIFICANCE) + fixed(abs(row.d))
        for row in effects.itertuples()
    }
    yield Chart(
        "matched",
        "Two sites’ people, matched on age and sex",
        f"Histograms of {first['pairs']:,.0f} pairs from {first['site_a']} and {first['site_b']}, "
        "the sites with the most matches. The number is |Cohen’s d|, and an asterisk marks "
        "p < 0.05 in a Mann–Whitney test.",
        "Mirror images, with |d| below 0.2. Few pairs give a larger |d| by chance.",
        partial(
            paired_histograms,
            rows=values.assign(heading=values["heading"].map(measure_title)),
            sites=list(sites.values()),
            remarks=remarks,
        ),
    )


def _all_pairs(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = rows.assign(
        sites=pair_names(rows), large=rows["d"].abs() > LARGE_D, found=rows["p"] < SIGNIFICANCE
    )
    counts = rows.groupby(["sites", "method", "pairs"], sort=False).agg(
        measures=("d", "count"), large=("large", "sum"), found=("found", "sum")
    )
    yield listing(
        results,
        "matchedeffects",
        counts.reset_index().sort_values(
            ["pairs", "sites"], ascending=[False, True], kind="stable"
        ),
        "Every pair of sites that could be matched",
        "The number of global measures that differ between their matched people.",
        {
            "sites": "Sites",
            "pairs": "Matched pairs",
            "method": "Method",
            "measures": "Measures",
            "large": f"|d| > {LARGE_D}",
            "found": "p < 0.05",
        },
        folded=True,
    )


SECTION = Section(
    "graph",
    "Graph measures",
    "Harmonized edges need not give harmonized graph measures, so both papers test those too.",
    [
        ("graphscans", _divided),
        ("grapheffects", _global),
        ("graphscans", _hemispheres),
        ("nodeeffects", _nodal),
        ("matchedeffects", _matched),
        ("matchedeffects", _all_pairs),
    ],
    in_sample=True,
)
