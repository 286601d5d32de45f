"""Who is in the cohort, and who was left out."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from connharm.report.plots.scatter import strips
from connharm.report.sections.items import Chart, Item, Section, listing
from connharm.results.record import Results
from connharm.results.table import UNHARMONIZED
from connharm.wording import listed, number, p_value, percent


def _sites(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    optional = {"repeated_people": "Rescanned", "travellers": "Also at another site"}
    columns = {"site": "Site", "people": "People", "scans": "Scans"}
    if results.settings["fit_on"]:
        columns["fitted_people"] = f"With {results.settings['fit_on']}"
    columns |= {name: heading for name, heading in optional.items() if rows[name].any()}
    for covariate, cells in _covariates_by_site(results).items():
        rows = rows.assign(**{f"covariate {covariate}": rows["site"].map(cells)})
        columns[f"covariate {covariate}"] = covariate
    caption = "Numbers are the mean ± SD and the range, over people."
    yield listing(results, "sites", rows, "The sites", caption, columns)


def _covariates_by_site(results: Results) -> dict[str, dict[str, str]]:
    parts: dict[str, dict[str, list[str]]] = {}
    for row in results.records("covariates"):
        if row["people"]:
            parts.setdefault(row["column"], {}).setdefault(row["site"], []).append(_summary(row))
    return {
        column: {site: listed(texts, most=5) for site, texts in sites.items()}
        for column, sites in parts.items()
    }


def _summary(row: dict) -> str:
    if pd.isna(row["mean"]):
        return f"{percent(row['share'])} {row['level']}"
    mean, sd, low, high = (number(row[name]) for name in ("mean", "sd", "min", "max"))
    return f"{mean} ± {sd} ({low} to {high})"


def _ages(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = rows[rows["method"] == UNHARMONIZED].drop_duplicates(["participant_id", "site"])
    rows = results.by_site(rows.dropna(subset="age"))
    if rows["age"].nunique() > 1:
        points = rows.assign(lane=rows["site"], name=rows["scan_id"])
        yield Chart(
            "ages",
            "Age by site",
            "One point per person, at their first scan there.",
            "Ranges that overlap. Where they do not, no method can tell age from site.",
            partial(strips, rows=points, values={"age": "Age"}, headed=False),
        )


def _confounding(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    yield listing(
        results,
        "confounding",
        rows,
        "Is site confounded with biology?",
        "0% is a balanced design. Harmonization removes about this share of the effect of a "
        "covariate that is not protected.",
        {
            "column": "Covariate",
            "protected": "Protected",
            "people": "People",
            "share_explained": ("Explained by site", percent),
            "p": ("p", p_value),
        },
    )


def _excluded(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    caption = "They are in no fit, no output and no figure."
    columns = {"scan_id": "Scan", "reason": "Reason"}
    yield listing(results, "excluded", rows, "Scans that were left out", caption, columns)


SECTION = Section(
    "cohort",
    "Cohort",
    "Harmonization can separate site from biology only as far as the sites’ people are alike.",
    [("sites", _sites), ("scans", _ages), ("confounding", _confounding), ("excluded", _excluded)],
    topics=["small site", "confounding", "range", "left out"],
)
