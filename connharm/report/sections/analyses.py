"""Brain age, group differences and clinical correlations (Shen et al., 2.8)."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pandas as pd

from connharm.report.plots.bars import bar_columns, forest_plot
from connharm.report.plots.scatter import scatters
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
from connharm.results.table import HELD_OUT, IN_FIT, SAVED_MODEL, UNHARMONIZED
from connharm.stats import SIGNIFICANCE
from connharm.wording import covariates_in_words, fixed, method_name, p_value, term_in_words

_PUBLISHED, _ELSEWHERE = "published", "all other sites"
_PROTOCOLS = {
    "leak-free": (
        HELD_OUT,
        "The method was fitted without the test people, and was told only their site.",
    ),
    "saved-model": (
        SAVED_MODEL,
        "The saved model was told only the site, but may have been fitted on the test people.",
    ),
    _PUBLISHED: (
        IN_FIT,
        "As in Shen et al., the method was fitted on everyone and told their ages, so the "
        "answer can leak into the features. Do not quote these errors as predictive accuracy.",
    ),
}

_GOOD_ESTIMATES = (
    "Estimates that agree once site is in the model. One that stands out only without it "
    "probably comes from site. A method is not better for giving more filled points."
)
_MOST_SCORES = 4


def _leading_protocol(rows: pd.DataFrame) -> tuple[pd.DataFrame, str, str]:
    rows = rows[rows["protocol"] != _PUBLISHED]
    return rows, *_PROTOCOLS[rows["protocol"].iloc[0]]


def _tested_on(rows: pd.DataFrame) -> pd.Series:
    at_home = rows["tested_on"] == "training site"
    return rows["site"].fillna(_ELSEWHERE).mask(at_home, rows["training_site"] + " (training site)")


def _age_errors(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows, sample, protocol = _leading_protocol(rows)
    if outcomes := " ".join(_errors_in_words(rows[rows["tested_on"] == _ELSEWHERE])):
        yield Remark(outcomes)
    marks = {
        "mean_mae": "guessing the training mean",
        "site_mean_mae": "guessing the site’s mean",
    }
    bars = rows.assign(lane=_tested_on(rows), value=rows["mae"])
    yield Chart(
        "brainage",
        "Error of the predicted age",
        protocol,
        "Errors at the other sites that fall to the training site’s, and stay short of both marks.",
        partial(
            bar_columns, rows=bars, label="Mean absolute error of the predicted age", marks=marks
        ),
        sample,
    )


def _errors_in_words(rows: pd.DataFrame) -> Iterator[str]:
    for row in rows.itertuples():
        if row.method == UNHARMONIZED:
            yield (
                f"At the other sites, the mean absolute error is {fixed(row.mae)} years without "
                f"harmonization. Guessing the training mean gives {fixed(row.mean_mae)}, and "
                f"guessing each site’s own mean {fixed(row.site_mean_mae)}."
            )
        else:
            change = "lower" if row.mae_change_high < 0 else "not clearly different"
            change = "higher" if row.mae_change_low > 0 else change
            is_useless = row.mae >= min(row.mean_mae, row.site_mean_mae)
            caveat = "; a guess does as well" * is_useless
            yield f"After {row.method} it is {fixed(row.mae)} ({change}{caveat})."


def _predicted_ages(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows, sample, _ = _leading_protocol(rows)
    points = rows.assign(x=rows["age"], y=rows["predicted_age"], name=rows["scan_id"])
    labels = ("Age", "Predicted age")
    yield Chart(
        "brainagepredictions",
        "Predicted against true age",
        "One point per test person; hover to name the scan.",
        "All sites on one line, close to the dashed diagonal.",
        partial(scatters, rows=points, sites=results.sites, labels=labels, guide_slope=1),
        sample,
    )


def _errors_by_protocol(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = rows.assign(
        tested_on=_tested_on(rows),
        mae=interval(rows, "mae"),
        mae_change=interval(rows, "mae_change").where(rows["method"] != UNHARMONIZED, ""),
    )
    for protocol, own in rows.groupby("protocol", sort=False):
        sample, caption = _PROTOCOLS[protocol]
        table = listing(
            results,
            "brainage",
            own,
            f"Errors under the {protocol} protocol",
            caption,
            {
                "method": "Method",
                "tested_on": "Tested on",
                "people": "People",
                "mae": "Mean absolute error (95% interval)",
                "mae_change": "Change from unharmonized",
                "rmse": ("Root mean square error", fixed),
                "bias": ("Predicted minus true", fixed),
                "r": ("Correlation with age", fixed),
                "mean_mae": ("Error of guessing", fixed),
            },
            folded=True,
        )
        yield replace(table, sample=sample)


BRAIN_AGE_SECTION = Section(
    "brainage",
    "Brain age",
    "A model (support vector regression on principal components) learns age from half of one "
    "site. It is tested on that site’s "
    "other half, and on every other site.",
    [
        ("brainage", _age_errors),
        ("brainagepredictions", _predicted_ages),
        ("brainage", _errors_by_protocol),
    ],
)


def _labelled(rows: pd.DataFrame) -> pd.DataFrame:
    data = rows["method"].map(method_name)
    heading = data.mask(rows["adjustment"] == "site", data + " + site")
    return rows.assign(heading=heading, lane=rows["measure"].map(measure_title))


def _estimates(
    name: str, title: str, caption: str, rows: pd.DataFrame, effect: str, label: str
) -> Chart:
    names = {effect: "value", f"{effect}_low": "low", f"{effect}_high": "high"}
    points = rows.rename(columns=names).assign(filled=rows["q"] < SIGNIFICANCE)
    last = rows.iloc[-1]
    among = "" if last["subset"] == "all" else f", in scans with {last['subset']}"
    return Chart(
        name,
        title + among,
        f"{caption} Lines are 95% intervals. With “+ site”, the tests allow for "
        f"{covariates_in_words(last['covariates'])}.",
        _GOOD_ESTIMATES,
        partial(
            forest_plot, rows=points, label=label, filled_means="false discovery rate below 0.05"
        ),
    )


def _of_retests(results: Results, rows: pd.DataFrame) -> pd.Series:
    """Mark the tests of change over time, if nobody was followed up but only scanned again."""
    return (rows["term"] == "group:time") & (not results.has("trajectories"))


def _group_charts(results: Results, rows: pd.DataFrame) -> Iterator[Chart]:
    if rows.empty:
        return
    rows, groups = _labelled(rows), groups_compared(rows.iloc[0])
    terms = {
        "group": ("contrast", f"Group difference: {groups}", "Cohen’s d"),
        "group:age": (
            "contrastage",
            f"Difference in slope on age: {groups}",
            "Change in d per SD of age",
        ),
    }
    for unit in rows["time_unit"].dropna()[:1] if "time_unit" in rows else ():
        title = f"Difference in change per {unit}: {groups}"
        terms["group:time"] = ("contrasttime", title, f"Change in d per {unit}")
    for term, own in rows.groupby("term", sort=False):
        name, title, label = terms[term]
        caption = f"{own['cases'].max():,.0f} cases and {own['controls'].max():,.0f} controls"
        if term == "group:time":
            caption += ", each compared with themselves"
        elif results.has("trajectories"):
            caption += ", at their first scans"
        yield _estimates(name, title, f"{caption}.", own, "d", f"{label}: {groups}")


def _retests(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = rows[_of_retests(results, rows)]
    for chart in _group_charts(results, rows):
        is_found = (rows["q"][rows["adjustment"] == "site"] < SIGNIFICANCE).any()
        caption = f"{chart.caption} The repeated scans look like retests, with no change expected."
        title = chart.title + " (none found)" * (not is_found)
        yield replace(chart, title=title, caption=caption, folded=not is_found)


def _contrast(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    yield from _group_charts(results, rows[~_of_retests(results, rows)])
    rows = _labelled(rows)
    yield listing(
        results,
        "contrast",
        rows.assign(d=interval(rows, "d")).sort_values("q", kind="stable"),
        "Every group test, strongest first",
        f"Each is {groups_compared(rows.iloc[0])}. The false discovery rate allows for all "
        "measures of one panel.",
        {
            "term": ("Effect of", term_in_words),
            "lane": "Measure",
            "heading": "Data",
            "estimate": "Estimate",
            "d": "d (95% interval)",
            "p": ("p", p_value),
            "q": ("False discovery rate", p_value),
        },
        folded=True,
    )


def _clinical(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = _labelled(rows)
    scores = list(rows.groupby("column", sort=False))
    for place, (score, own) in enumerate(scores[:_MOST_SCORES], start=1):
        caption = f"Partial Spearman correlations in {own['people'].max():,.0f} people."
        yield _estimates(
            f"clinical{place}",
            f"Correlation with {score}",
            caption,
            own,
            "rho",
            f"Spearman’s ρ with {score}",
        )
    drawn = (
        f" The first {_MOST_SCORES} scores are drawn above." if len(scores) > _MOST_SCORES else ""
    )
    yield listing(
        results,
        "clinical",
        rows.assign(rho=interval(rows, "rho")).sort_values("q", kind="stable"),
        "Every clinical correlation, strongest first",
        f"The false discovery rate allows for all scores and measures of the same data.{drawn}",
        {
            "column": "Score",
            "lane": "Measure",
            "heading": "Data",
            "people": "People",
            "rho": "ρ (95% interval)",
            "p": ("p", p_value),
            "q": ("False discovery rate", p_value),
        },
        folded=True,
    )


ASSOCIATIONS_SECTION = Section(
    "associations",
    "Groups and scores",
    "Each test is made on the unharmonized data, without and with site in the model (“+ site”), "
    "and on harmonized data. Site stays in the model there too, since leaving it out gives more "
    "false findings.",
    [("contrast", _contrast), ("clinical", _clinical), ("contrast", _retests)],
)
