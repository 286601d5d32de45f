"""Whether an age predictor from one site works at the others (Shen et al., 2.8.1)."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pandas as pd

from connharm.report.plots.bars import bar_columns
from connharm.report.plots.scatter import scatters
from connharm.report.sections.items import Chart, Item, Remark, Section, interval, listing
from connharm.results.record import Results
from connharm.results.table import HELD_OUT, IN_FIT, SAVED_MODEL, UNHARMONIZED
from connharm.wording import fixed

PUBLISHED, ELSEWHERE = "published", "all other sites"
PROTOCOLS = {
    "leak-free": (
        HELD_OUT,
        "The harmonizer was fitted without the test people, and was told only their site.",
    ),
    "saved-model": (
        SAVED_MODEL,
        "The saved model was told only the site, but may have been fitted on the test people.",
    ),
    PUBLISHED: (
        IN_FIT,
        "As in Shen et al., the harmonizer was fitted on everyone and told their ages, so the "
        "answer can leak into the features. Do not quote these errors as predictive accuracy.",
    ),
}


def _leading(rows: pd.DataFrame) -> tuple[pd.DataFrame, str, str]:
    rows = rows[rows["protocol"] != PUBLISHED]
    return rows, *PROTOCOLS[rows["protocol"].iloc[0]]


def _tested_on(rows: pd.DataFrame) -> pd.Series:
    at_home = rows["tested_on"] == "training site"
    return rows["site"].fillna(ELSEWHERE).mask(at_home, rows["training_site"] + " (training site)")


def _errors(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows, sample, protocol = _leading(rows)
    if outcomes := " ".join(_outcomes(rows[rows["tested_on"] == ELSEWHERE])):
        yield Remark(outcomes)
    yardsticks = {
        "mean_mae": "guessing the training mean",
        "site_mean_mae": "guessing the site’s mean",
    }
    bars = rows.assign(lane=_tested_on(rows), value=rows["mae"])
    yield Chart(
        "brainage",
        "Error of the predicted age",
        protocol,
        "Errors at the other sites that fall to the training site’s, and stay short of both marks.",
        partial(bar_columns, rows=bars, label="Mean absolute error", yardsticks=yardsticks),
        sample,
    )


def _outcomes(rows: pd.DataFrame) -> Iterator[str]:
    for row in rows.itertuples():
        if row.method == UNHARMONIZED:
            yield (
                f"At the other sites, the mean absolute error is {fixed(row.mae)} without "
                f"harmonization. Guessing the training mean gives {fixed(row.mean_mae)}, and "
                f"guessing each site’s own mean {fixed(row.site_mean_mae)}."
            )
        else:
            change = "lower" if row.mae_change_high < 0 else "not clearly different"
            change = "higher" if row.mae_change_low > 0 else change
            is_useless = row.mae >= min(row.mean_mae, row.site_mean_mae)
            caveat = "; a guess does as well" * is_useless
            yield f"After {row.method} it is {fixed(row.mae)} ({change}{caveat})."


def _predictions(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows, sample, _ = _leading(rows)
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


def _tables(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = rows.assign(
        tested_on=_tested_on(rows),
        mae=interval(rows, "mae"),
        mae_change=interval(rows, "mae_change").where(rows["method"] != UNHARMONIZED, ""),
    )
    for protocol, own in rows.groupby("protocol", sort=False):
        sample, caption = PROTOCOLS[protocol]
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
                "mae": "MAE (95% interval)",
                "mae_change": "Change from unharmonized",
                "rmse": ("RMSE", fixed),
                "bias": ("Bias", fixed),
                "r": ("r", fixed),
                "mean_mae": ("MAE of guessing", fixed),
            },
            folded=True,
        )
        yield replace(table, sample=sample)


SECTION = Section(
    "brainage",
    "Brain age",
    "PCA and support vector regression learn age from half of one site. They are tested on its "
    "other half, and on every other site.",
    [("brainage", _errors), ("brainagepredictions", _predictions), ("brainage", _tables)],
)
