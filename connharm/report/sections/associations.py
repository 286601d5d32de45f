"""Group differences and clinical correlations of the graph measures (Shen et al., 2.8.2)."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from connharm.report.plots.bars import forest
from connharm.report.sections.items import Chart, Item, Section, interval, listing, measure_title
from connharm.results.record import Results
from connharm.results.table import UNHARMONIZED
from connharm.stats import SIGNIFICANCE
from connharm.wording import p_value

GOOD = (
    "Estimates that agree once site is in the model. One that stands out only without it "
    "is probably site’s. A method is not better for giving more filled points."
)
MOST_SCORES = 4


def _labelled(rows: pd.DataFrame) -> pd.DataFrame:
    data = rows["method"].replace(UNHARMONIZED, "raw")
    heading = data.mask(rows["adjustment"] == "site", data + " + site")
    return rows.assign(heading=heading, lane=rows["measure"].map(measure_title))


def _forest(
    name: str, title: str, caption: str, rows: pd.DataFrame, effect: str, label: str
) -> Chart:
    names = {effect: "value", f"{effect}_low": "low", f"{effect}_high": "high"}
    points = rows.rename(columns=names).assign(filled=rows["q"] < SIGNIFICANCE)
    last = rows.iloc[-1]
    among = "" if last["subset"] == "all" else f" Only scans with {last['subset']} are used."
    return Chart(
        name,
        title,
        f"{caption} Lines are 95% intervals. With site, the covariates are "
        f"{last['covariates']}.{among}",
        GOOD,
        partial(forest, rows=points, label=label, filled_means="false discovery rate below 0.05"),
    )


def _contrast(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows, first = _labelled(rows), rows.iloc[0]
    groups = f"{first['case']} minus {first['control']}"
    sizes = f"{rows['cases'].max():,.0f} cases and {rows['controls'].max():,.0f} controls."
    terms = {
        "group": ("contrast", f"Group difference: {groups}", "Cohen’s d"),
        "group:age": (
            "contrastage",
            f"Difference in slope on age: {groups}",
            "Change in d per SD of age",
        ),
    }
    for term, own in rows.groupby("term", sort=False):
        name, title, label = terms[term]
        yield _forest(name, title, sizes, own, "d", label)
    yield listing(
        results,
        "contrast",
        rows.assign(d=interval(rows, "d")).sort_values("q", kind="stable"),
        "Every group test, strongest first",
        "q is the false discovery rate over the measures of one panel.",
        {
            "term": "Term",
            "lane": "Measure",
            "heading": "Data",
            "estimate": "Estimate",
            "d": "d (95% interval)",
            "p": ("p", p_value),
            "q": ("q", p_value),
        },
        folded=True,
    )


def _clinical(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = _labelled(rows)
    scores = list(rows.groupby("column", sort=False))
    for place, (score, own) in enumerate(scores[:MOST_SCORES], start=1):
        caption = f"Partial Spearman correlations in {own['people'].max():,.0f} people."
        yield _forest(
            f"clinical{place}", f"Correlation with {score}", caption, own, "rho", "Spearman’s ρ"
        )
    drawn = f" The first {MOST_SCORES} scores are drawn above." if len(scores) > MOST_SCORES else ""
    yield listing(
        results,
        "clinical",
        rows.assign(rho=interval(rows, "rho")).sort_values("q", kind="stable"),
        "Every clinical correlation, strongest first",
        f"q is the false discovery rate over all scores and measures of the same data.{drawn}",
        {
            "column": "Score",
            "lane": "Measure",
            "heading": "Data",
            "people": "People",
            "rho": "ρ (95% interval)",
            "p": ("p", p_value),
            "q": ("q", p_value),
        },
        folded=True,
    )


SECTION = Section(
    "associations",
    "Groups and scores",
    "Each test is made on the raw data, on the raw data with site in the model, and on harmonized "
    "data. Site stays in the model there too, since leaving it out inflates false positives.",
    [("contrast", _contrast), ("clinical", _clinical)],
)
