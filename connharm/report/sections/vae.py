"""The VAE's own evaluation (Newlin et al., figure 3)."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from connharm.report.plots.bars import forest
from connharm.report.sections.items import Chart, Item, Remark, Section, listing, measure_title
from connharm.results.record import Results
from connharm.wording import counted, fixed, p_value, percent

SOURCES = {
    "unharmonized": "unharmonized",
    "recomputed": "from the harmonized matrices",
    "predicted": "predicted by the heads",
}
HEADS = {
    "sex_accuracy": "Sex: share right",
    "age_mae": "Age: mean absolute error, years",
    "age_rmse": "Age: root mean square error, years",
}


def _matched(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    first = rows.iloc[0]
    points = rows.rename(
        columns={"abs_d": "value", "abs_d_min": "low", "abs_d_max": "high"}
    ).assign(
        lane=rows["measure"].map(measure_title), heading=rows["source"].map(SOURCES), filled=True
    )
    yield Chart(
        "vae",
        "Difference between two sites’ matched people",
        f"{counted(first['pairs'], 'pair')} from {first['site_a']} and {first['site_b']}: the mean "
        f"and range over {counted(rows['bootstraps'].max(), 'training run')}. The heads’ values "
        "are predictions, and no property of any matrix that was written.",
        f"|d| below 0.2, or near the {fixed(first['abs_d_chance'])} that chance gives for this "
        "many pairs, together with a high agreement below.",
        partial(forest, rows=points, label="|Cohen’s d|", guide=first["abs_d_chance"]),
    )
    agreement = points[points["source"] != "unharmonized"].assign(low=np.nan, high=np.nan)
    yield Chart(
        "vaeagreement",
        "What those values keep of people’s differences",
        "Their correlation with the unharmonized values, within sites.",
        "Points near 1. Near 0, a small |d| was bought by losing the person.",
        partial(
            forest,
            rows=agreement.assign(value=agreement["agreement"]),
            label="Correlation",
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
            "source": ("Values", SOURCES.__getitem__),
            "abs_d": ("|d|", fixed),
            "abs_d_sd": ("SD over runs", fixed),
            "p_median": ("Median p", p_value),
            "significant_share": ("Runs with p < 0.05", percent),
            "agreement": ("Agreement", fixed),
        },
    )


def _heads(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    yield listing(
        results,
        "vaeheads",
        rows,
        "Does the latent code hold sex and age?",
        "Only as far as its heads beat guessing the commoner sex or the mean age.",
        {
            "figure": ("Head", HEADS.__getitem__),
            "value": ("Mean over runs", fixed),
            "value_sd": ("SD", fixed),
            "baseline": ("Guessing", fixed),
        },
    )


def _notes(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    return map(Remark, rows["note"])


SECTION = Section(
    "vae",
    "VAE",
    "Newlin et al. judge their autoencoder on people of two sites who are matched on age and sex.",
    [("vaematched", _matched), ("vaeheads", _heads), ("vaenotes", _notes)],
)
