"""Head motion, which harmonization does not remove."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from connharm.report.plots.scatter import strips
from connharm.report.sections.items import (
    Chart,
    Item,
    Remark,
    Section,
    groups_compared,
    interval,
    listing,
    measure_title,
)
from connharm.results.finished_run import Results
from connharm.results.table import UNHARMONIZED
from connharm.wording import fixed, p_value, percent


def _scans(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = results.by_site(rows)
    points = rows.assign(lane=rows["site"], name=rows["scan_id"], method=UNHARMONIZED)
    yield Chart(
        "motion",
        "Head motion by site",
        "One point per scan. Hover over a point to name it.",
        "Low values at every site, and no scan far from the rest.",
        partial(strips, rows=points, values={"motion": rows["column"].iloc[0]}, headed=False),
    )


def _differences(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = rows.assign(between=rows["group"].astype(object).fillna(results.settings["site_column"]))
    # Each test stands once, in the first row of its levels.
    first = ~rows["between"].duplicated()
    yield listing(
        results,
        "motion",
        rows.assign(
            share_explained=rows["share_explained"].map(percent).where(first, ""),
            p=rows["p"].map(p_value).where(first, ""),
        ),
        "Who moved more?",
        "The last two columns compare all sites, or all groups, and stand in the first of their "
        "rows. The tests are on ranks, and groups are compared within sites. Where the groups "
        "differ, motion can pass for a difference between their brains.",
        {
            "between": "Between",
            "level": "Site or group",
            "people": "People",
            "median": "Median motion",
            "share_explained": "Variance explained",
            "p": "p",
        },
    )


def _edges(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    yield listing(
        results,
        "motionedges",
        rows,
        "Do the weights go with motion?",
        "Spearman’s ρ of each edge with motion, given site, age and sex. Expect it to stay as it "
        "was, since people differ in motion within every site.",
        {
            "method": "Method",
            "people": "People",
            "median_rho": ("Median |ρ| of an edge", partial(fixed, decimals=3)),
            "median_rho_chance": ("By chance", partial(fixed, decimals=3)),
            "significant_share": ("Edges with a false discovery rate < 0.05", percent),
            "mean_weight_rho": ("ρ of the scan’s mean weight", fixed),
            "mean_weight_p": ("Its p", p_value),
        },
    )


def _contrast(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    if "d_motion" not in rows:
        return
    rows = rows[(rows["term"] == "group") & (rows["adjustment"] == "site")]
    first = rows.iloc[0]
    yield listing(
        results,
        "contrast",
        rows.assign(d=interval(rows, "d")).sort_values("q", kind="stable"),
        f"{groups_compared(first)}, with motion in the model",
        "Motion can make a difference, or hide one. Where moving is part of the condition, the "
        "adjusted one can be wrong too: report both.",
        {
            "measure": ("Measure", measure_title),
            "method": "Method",
            "d": "d (95% interval)",
            "q": ("False discovery rate", p_value),
            "d_motion": ("d, given motion", fixed),
            "q_motion": ("False discovery rate, given motion", p_value),
        },
    )


def _advice(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    yield Remark(
        f"What to do: keep {rows['column'].iloc[0]} as a covariate in your later models, beside "
        "site. Leave out the scans that moved most with --exclude, by a limit that you chose in "
        "advance, and check that your results hold."
    )


MOTION_SECTION = Section(
    "motion",
    "Head motion",
    "Motion changes the weights, and people move more at some sites and in some groups. "
    "Harmonization removes only what differs between sites, so the rest is still in the data.",
    [
        ("motionscans", _advice),
        ("motionscans", _scans),
        ("motion", _differences),
        ("motionedges", _edges),
        ("contrast", _contrast),
    ],
    topics=["motion"],
)
