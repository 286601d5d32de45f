"""Site effects on graph measures, and the VAE's own evaluation, which is made on them.

These follow Shen et al., figures 4 and 5, and Newlin et al., figures 3 and 4.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from connharm.graph import counted_once
from connharm.report.plots.bars import bar_columns, forest_plot, paired_histograms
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
from connharm.results.finished_run import Results
from connharm.stats import SIGNIFICANCE
from connharm.wording import counted, fixed, p_value, percent

_LARGE_D = 0.5

_VAE_SOURCES = {
    "unharmonized": "unharmonized",
    "recomputed": "from the harmonized matrices",
    "predicted": "predicted by the VAE",
}
_VAE_HEADS = {
    "sex_accuracy": "Sex: share right",
    "age_mae": "Age: mean absolute error, years",
    "age_rmse": "Age: root mean square error, years",
}


def _effect_size(rows: pd.DataFrame) -> tuple[pd.Series, str]:
    """Cohen's d for two sites, and f for more."""
    return (rows["d"].abs(), "|Cohen’s d|") if rows["d"].notna().any() else (rows["f"], "Cohen’s f")


def _each_measure_once(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["measure"].isin(counted_once(rows["measure"]))]


def _only_relative(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    if results.only_relative:
        yield Remark(
            "An earlier connharm wrote these tables. The measures that this page calls relative "
            "are of each scan divided by its largest weight, which can reverse a group difference, "
            "and its files have them without the ending _relative. Run the group level again to "
            "get them on the weights as they are."
        )


def _global_effects(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = _each_measure_once(rows)
    value, label = _effect_size(rows)
    lane = rows["measure"].map(measure_title)
    bars = rows.assign(lane=lane, value=value, starred=rows["p"] < SIGNIFICANCE)
    yield Chart(
        "grapheffects",
        "Site effect on whole-brain measures",
        "The effect of site given the preserved covariates, with one scan per person. An asterisk "
        "marks p < 0.05.",
        "Short bars (f below 0.1, d below 0.2) with no asterisk.",
        partial(bar_columns, rows=bars, label=label),
    )


def _hemispheres(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    if not results.run["has_hemispheres"]:
        yield Remark(
            "The intra- and inter-hemispheric measures are left out, since the node labels name no "
            "side. To get them, pass --nodes FILE: a TSV with a row per node, in the order of the "
            "matrices, and the columns label and hemisphere (L or R)."
        )


def _nodal_effects(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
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
        "Site effect on each region’s measures",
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


def _matched_sites(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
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
        "Graph measures of two sites’ people, matched on age and sex",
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


def _all_matched_sites(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = rows.assign(
        sites=pair_names(rows), large=rows["d"].abs() > _LARGE_D, found=rows["p"] < SIGNIFICANCE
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
        "The number of whole-brain measures that differ between their matched people.",
        {
            "sites": "Sites",
            "pairs": "Matched pairs",
            "method": "Method",
            "measures": "Measures",
            "large": f"|d| > {_LARGE_D}",
            "found": "p < 0.05",
        },
        folded=True,
    )


def _graph_introduction(results: Results) -> str:
    text = "Harmonized edges need not give harmonized graph measures, so those are tested too."
    if results.kind.is_signed:
        return (
            f"{text} Positive and negative weights are measured apart, and paths follow the "
            "positive ones. A region without signal is left out of its scan’s graph."
        )
    if not results.fitted_kind.is_amount:
        return (
            f"{text} All but the mean weights also depend on which edges a scan has. No method "
            "changes that for weights such as FA, so a site effect on density stays in them."
        )
    return text


GRAPH_SECTION = Section(
    "graph",
    "Graph measures",
    _graph_introduction,
    [
        ("graphscans", _only_relative),
        ("grapheffects", _global_effects),
        ("graphscans", _hemispheres),
        ("nodeeffects", _nodal_effects),
        ("matchedeffects", _matched_sites),
        ("matchedeffects", _all_matched_sites),
    ],
    in_sample=True,
)


def _vae_matched(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    first = rows.iloc[0]
    points = rows.rename(
        columns={"abs_d": "value", "abs_d_min": "low", "abs_d_max": "high"}
    ).assign(
        lane=rows["measure"].map(measure_title),
        heading=rows["source"].map(_VAE_SOURCES),
        filled=True,
    )
    yield Chart(
        "vae",
        "Difference between two sites’ matched people",
        f"{counted(first['pairs'], 'pair')} from {first['site_a']} and {first['site_b']}: the mean "
        f"and range over {counted(rows['bootstraps'].max(), 'training run')}. The predicted values "
        "are the VAE’s own estimates, and are not measured on any matrix.",
        f"|d| below 0.2, or near the {fixed(first['abs_d_chance'])} that chance gives for this "
        "many pairs, together with a high agreement below.",
        partial(
            forest_plot,
            rows=points,
            label=f"|Cohen’s d| between {first['site_a']} and {first['site_b']}",
            guide=first["abs_d_chance"],
        ),
    )
    agreement = points[points["source"] != "unharmonized"].assign(low=np.nan, high=np.nan)
    yield Chart(
        "vaeagreement",
        "What the VAE keeps of people’s differences",
        "Each measure’s correlation with its unharmonized values, within sites.",
        "Points near 1. Near 0, a small |d| was bought by losing the person.",
        partial(
            forest_plot,
            rows=agreement.assign(value=agreement["agreement"]),
            label="Correlation with the unharmonized values",
            guide=1,
        ),
    )
    yield listing(
        results,
        "vaematched",
        rows.sort_values("measure", kind="stable"),
        "Each measure over the training runs",
        "p is that of a Mann–Whitney test between the two sites.",
        {
            "measure": ("Measure", measure_title),
            "source": ("Values", _VAE_SOURCES.__getitem__),
            "abs_d": ("|d|", fixed),
            "abs_d_sd": ("SD over runs", fixed),
            "p_median": ("Median p", p_value),
            "significant_share": ("Runs with p < 0.05", percent),
            "agreement": ("Agreement", fixed),
        },
    )


def _vae_heads(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    yield listing(
        results,
        "vaeheads",
        rows,
        "Does the VAE’s summary of a scan still hold sex and age?",
        "Only as far as its predictions beat guessing the commoner sex or the mean age.",
        {
            "figure": ("Prediction", _VAE_HEADS.__getitem__),
            "value": ("Mean over runs", fixed),
            "value_sd": ("SD", fixed),
            "baseline": ("Guessing", fixed),
        },
    )


def _vae_notes(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    return map(Remark, rows["note"])


VAE_SECTION = Section(
    "vae",
    "VAE",
    "Newlin et al. judge their autoencoder on people of two sites who are matched on age and sex.",
    [("vaematched", _vae_matched), ("vaeheads", _vae_heads), ("vaenotes", _vae_notes)],
)
