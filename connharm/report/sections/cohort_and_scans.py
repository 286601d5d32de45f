"""Who is in the cohort, what became of every scan, and what the evaluation did not look at."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from connharm.catalogue import METHODS, desc_label
from connharm.design.disclosure import FEWEST_SUMMARISED, WITHHELD
from connharm.report.plots.scatter import scatters, strips
from connharm.report.sections.flagged_scans import flagged_matrices
from connharm.report.sections.items import Chart, Format, Item, Section, listing
from connharm.results.finished_run import Results
from connharm.results.table import UNHARMONIZED
from connharm.wording import fixed, listed, number, p_value, percent

_PRESERVED = {
    "preserved": "yes",
    "fitted on": "yes: the fit used one group only",
    "own controls": "yes: people are compared with themselves",
}
_MODEL_HEADINGS = {
    "thin_edges": "Edges too rare to learn from",
    "added": "Added after the fit",
    "dropped_connections": "Connections set to zero",
    "dropped_weight": "Weight set to zero",
    "sets_level": "Edges that it detects least often",
    "too_sparse": "Too sparse for the others to match",
    "matched": "Share of its surplus over other sites that was dropped",
    "gap": "Connections that it still lacks",
}


def _sites(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    optional = {"repeated_people": "Rescanned", "travellers": "Also at another site"}
    columns = {"site": "Site", "people": "People", "scans": "Scans"}
    if results.settings["fit_on"]:
        columns["fitted_people"] = f"With {results.settings['fit_on']}"
    columns |= {name: heading for name, heading in optional.items() if rows[name].any()}
    for covariate, cells in _covariates_by_site(results).items():
        rows = rows.assign(**{f"covariate {covariate}": rows["site"].map(cells)})
        columns[f"covariate {covariate}"] = covariate
    caption = (
        "Numbers are the mean ± SD and the range, rounded outwards, over people. What would "
        "describe fewer than five people is withheld."
    )
    yield listing(results, "sites", rows, "The sites", caption, columns)


def _covariates_by_site(results: Results) -> dict[str, dict[str, str]]:
    parts: dict[str, dict[str, list[str]]] = {}
    for row in results.records("covariates"):
        if row["people"]:
            parts.setdefault(row["column"], {}).setdefault(row["site"], []).append(
                _covariate_cell(row)
            )
    return {
        column: {site: listed(texts, most=5) for site, texts in sites.items()}
        for column, sites in parts.items()
    }


def _covariate_cell(row: dict) -> str:
    if pd.isna(row["mean"]):
        if pd.isna(row["share"]) or (row["level"], row["share"]) == (WITHHELD, 1):
            return WITHHELD
        return f"{percent(row['share'])} {row['level']}"
    mean, sd, low, high = (number(row[name]) for name in ("mean", "sd", "min", "max"))
    return f"{mean} ± {sd} ({low} to {high})"


def _ages(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = rows[rows["method"] == UNHARMONIZED].drop_duplicates(["participant_id", "site"])
    rows = rows.dropna(subset="age")
    rows = results.by_site(rows[rows.groupby("site")["age"].transform("size") >= FEWEST_SUMMARISED])
    if rows["age"].nunique() > 1:
        points = rows.assign(lane=rows["site"], name=rows["scan_id"])
        yield Chart(
            "ages",
            "Age by site",
            "One point per person, at their first scan there. Sites of under five are left out.",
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
        "covariate that is not preserved.",
        {
            "column": "Covariate",
            "protected": ("Preserved", lambda how: _PRESERVED.get(how, str(how))),
            "people": "People",
            "share_explained": ("Explained by site", percent),
            "p": ("p", p_value),
        },
    )


def _excluded(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    caption = "They are in no fit, no output and no figure."
    headings = {"scan_id": "Scan", "kind": "Left out for", "reason": "Reason"}
    columns = {name: heading for name, heading in headings.items() if name in rows}
    yield listing(results, "excluded", rows, "Scans that were left out", caption, columns)


def _unscanned(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    caption = "A table lists them, but none of the selected connectomes is theirs."
    columns = {"participant_id": "Person", "table": "Listed in"}
    yield listing(results, "unscanned", rows, "People without a connectome", caption, columns)


COHORT_SECTION = Section(
    "cohort",
    "Cohort",
    "Harmonization can separate site from biology only as far as the sites’ people are alike.",
    [
        ("sites", _sites),
        ("scans", _ages),
        ("confounding", _confounding),
        ("excluded", _excluded),
        ("unscanned", _unscanned),
    ],
    topics=[
        "accepted",
        "small site",
        "divided site",
        "confounding",
        "families",
        "range",
        "left out",
    ],
)


def _weights(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = results.by_site(rows)
    points = rows.assign(lane=rows["site"], name=rows["scan_id"], flagged=rows["outlier"].notna())
    words, kind = results.words, results.kind
    scope = "Both count only the edges that the mask keeps. " * results.has_mask
    if not results.fitted_kind.is_amount:
        scope += "No method changes which edges have a value. "
    yield Chart(
        "scans",
        f"{words.level} and {'coverage' if kind.is_signed else 'density'} of every scan",
        f"{scope}Hover over a point to name its scan.",
        "Sites that line up afterwards and keep their spread, with no scan far from the rest.",
        partial(
            strips,
            rows=points,
            values={"total_weight": words.level, "density": words.coverage},
            may_log=not kind.is_signed,
            flagged_means="outlier within its site" if points["flagged"].any() else "",
        ),
        results.fitted_sample,
    )


def _projection(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    points = rows.assign(x=rows["pc1"], y=rows["pc2"], name=rows["scan_id"])
    labels = ("First principal component", "Second component")
    yield Chart(
        "projection",
        "Scans on their first two principal components",
        f"The two directions in which the scans’ standardised {results.words.evened} differ most, "
        "found anew for each method. A "
        "large mark is a site’s median. Hover over a point to name its scan.",
        "One cloud in which the sites mix. Site may still hide in later components.",
        partial(scatters, rows=points, sites=results.sites, labels=labels, centres=True),
        results.fitted_sample,
    )


def _outliers(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = rows.assign(failed=rows.get("failed", False))
    rows = rows[(rows["method"] == UNHARMONIZED) & (rows["outlier"].notna() | rows["failed"])]
    if len(rows):
        yield listing(
            results,
            "scans",
            rows.sort_values("outlier_z", ascending=False),
            "Flagged scans",
            "These lie far from the rest of their site. All are in the outputs, and all but the "
            "failed ones in the fit. Check their "
            f"{results.words.origin}.",
            {
                "scan_id": "Scan",
                "site": "Site",
                "failed": "Failed",
                "outlier": ("Unusual in", results.words.trait),
                "outlier_z": ("How far (robust SDs)", partial(fixed, decimals=1)),
                "total_weight": results.words.level,
                "density": (results.words.coverage, percent),
                "similarity": ("Correlation with the typical scan", fixed),
            },
        )


def _levels(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    if results.fitted_kind.is_amount:
        return
    words = results.words
    columns: dict[str, str | tuple[str, Format]] = {
        "method": "Method",
        "site": "Site",
        "total_weight": words.level,
        "total_weight_sd": "SD over people",
        "density": (words.coverage, percent),
        "scans_with_empty_regions": "Scans with an empty region",
    }
    if rows["inflated_edges"].any():
        columns["inflated_edges"] = "Weights raised far out of range"
    caption = "Every value that a scan has is kept, and a missing one stays missing."
    yield listing(
        results, "siteweights", results.by_site(rows), "Each site’s weights", caption, columns
    )


def _steps(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    if rows["connections_share"].any():
        yield listing(
            results,
            "steps",
            rows,
            "What each step took, from the input to the output",
            "The shares are of the input, so a method’s rows add up to all that its matrices lost.",
            {
                "method": "Method",
                "step": "Step",
                "connections_after": "Connections left, in all scans",
                "connections_share": ("Connections taken", percent),
                "weight_share": ("Weight taken", percent),
            },
        )


def _zeroed(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    if not results.fitted_kind.is_amount:
        return
    yield listing(
        results,
        "siteweights",
        results.by_site(rows),
        "What each method set to zero",
        "No method creates an edge. hurdle and the VAE drop weak edges that other sites would have "
        "missed; ComBat and CovBat lose those that they push below zero.",
        {
            "method": "Method",
            "site": "Site",
            "total_weight": "Mean total weight" if results.kind.is_amount else results.words.level,
            "density": ("Mean density", lambda share: f"{share:.1%}"),
            "zeroed_share": ("Connections set to zero", percent),
            "zeroed_weight_share": ("Weight set to zero", percent),
            "inflated_edges": "Weights raised far out of range",
            "scans_with_empty_regions": "Scans with an empty region",
        },
    )


def _empty_regions(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    if not results.fitted_kind.is_amount:
        # They are the same after every method.
        rows = rows[rows["method"] == UNHARMONIZED].assign(method=None)
    yield listing(
        results,
        "emptyregions",
        rows.sort_values("share", ascending=False, kind="stable"),
        f"Regions without any {results.words.lacked}",
        "A region that one site often misses points to its field of view or its parcellation.",
        {
            "method": "Method",
            "site": "Site",
            "node": "Region",
            "scans": "Scans",
            "share": ("Of the site’s scans", percent),
        },
        folded=True,
    )


def _model(method: str, results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    source, title = f"model{desc_label(method)}", f"What {method} learnt from each site"
    columns: dict[str, str | tuple[str, Format]] = {}
    for name, meaning in results.dictionaries[source].items():
        heading = _MODEL_HEADINGS.get(name, name.replace("_", " ").capitalize())
        is_share = meaning.startswith("Share ") or name == "matched"
        columns[name] = (heading, percent) if is_share else heading
    caption = "On an edge that too few of a site’s people have, its typical effect is used."
    if "sets_level" in rows:
        caption += (
            " Where one site detects an edge less often than the others, their weakest "
            "connections there are set to zero to match it."
        )
    folded = len(results.methods) > 2
    yield listing(results, source, results.by_site(rows), title, caption, columns, folded)


def _scans_introduction(results: Results) -> str:
    steps = ["the thresholds"] * results.has_thresholds + [
        "the mask, which keeps the most consistent edges"
    ] * results.has_mask
    when = f"after {listed(steps)}" if steps else "as it was read"
    return f"Every scan as it was written. “Unharmonized” is the input {when}."


SCANS_SECTION = Section(
    "scans",
    "Scans",
    _scans_introduction,
    [
        ("scans", _weights),
        ("projection", _projection),
        ("scans", _outliers),
        ("flaggedscans", flagged_matrices),
        ("steps", _steps),
        ("siteweights", _zeroed),
        ("siteweights", _levels),
        ("emptyregions", _empty_regions),
        *((f"model{desc_label(method)}", partial(_model, method)) for method in METHODS),
    ],
    topics=[
        "failed scans",
        "outliers",
        "empty regions",
        "zeroing",
        "inflation",
        "thin edges",
        "model",
    ],
)


def _notes(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    columns = {"check": "Check", "kind": "What happened", "text": "Why", "remedy": "To get more"}
    rows = rows.fillna({"remedy": ""})
    yield listing(
        results, "notes", rows, "Checks that were skipped, or made on part of the data", "", columns
    )


COVERAGE_SECTION = Section(
    "coverage",
    "Sampled or skipped",
    "Sampling concerns the evaluation alone: every scan was harmonized.",
    [("notes", _notes)],
)
