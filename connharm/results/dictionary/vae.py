"""The VAE's tables: their names, what they hold, and their columns in order.

``vaescans`` and ``vaenotes`` are always there, the latter if need be without rows. The others need
a matched cohort, and ``vaenotes`` says why they are absent.
"""

import pandas as pd

from connharm.results.table import Table
from connharm.results.terms import SCAN, SITE_PAIR

MEASURE = {
    "measure": (
        "The network measure, one of the twelve of Newlin et al. One that ends in _relative is of "
        "the scan divided by its largest weight."
    )
}
SOURCE = {
    "method": "vae, or none for the masked, unharmonized data.",
    "source": (
        "unharmonized: computed from the masked matrices. recomputed: computed from the harmonized "
        "matrices. predicted: a prediction by the VAE's head, not a property of any matrix."
    ),
}
MATCHED = {
    "sample": (
        "held-out: no training run saw the matched people. saved-model: a saved model was applied "
        "once, and may or may not have been fitted on them."
    ),
    **SITE_PAIR,
    "pairs": "Pairs of people, one from each site, matched on age and sex, with one scan each.",
    "bootstraps": "Training runs, each on 80% of the other people.",
}
AGREEMENT = "correlation of these values with the unharmonized ones, within sites"

TABLES = {
    "vaescans": (
        "Each scan's network measures at the target site: predicted by the VAE's heads, and "
        "recomputed from the harmonized matrix. Predictions lie nearer the mean than people do.",
        {
            **SCAN,
            **MEASURE,
            "predicted": "A prediction from the scan's latent code, not a property of any matrix.",
            "recomputed": "The measure of the scan's harmonized matrix; missing if not sampled.",
        },
    ),
    "vaebootstraps": (
        "The difference between two sites' matched people, for each training run of the VAE.",
        {
            "bootstrap": "The training run, counted from 1.",
            **SOURCE,
            **MEASURE,
            "d": "Cohen's d, site_a minus site_b of the table vaematched.",
            "p": "The p-value of the two-sided Mann-Whitney U test.",
            "agreement": f"The {AGREEMENT}.",
        },
    ),
    "vaematched": (
        "The difference between two sites' matched people, over the training runs of the VAE.",
        {
            **SOURCE,
            **MEASURE,
            **MATCHED,
            "abs_d": "The mean of the absolute Cohen's d. Newlin et al. call below 0.2 small.",
            "abs_d_sd": "Its standard deviation over the runs; missing for one run.",
            "abs_d_min": "Its lowest value.",
            "abs_d_max": "Its highest value.",
            "abs_d_chance": "The mean absolute d of two samples of this size from one population.",
            "p_median": "The median p-value of the two-sided Mann-Whitney U test.",
            "significant_share": "Share of the runs with p below 0.05.",
            "agreement": f"The mean {AGREEMENT}. Near 0, people's differences were lost.",
        },
    ),
    "vaeheads": (
        "How well the VAE's heads tell the matched people's sex and age from their connectomes.",
        {
            "figure": "sex_accuracy (a share), or age_mae or age_rmse (in years).",
            **MATCHED,
            "value": "The mean over the training runs.",
            "value_sd": "Its standard deviation over the runs; missing for one run.",
            "value_min": "Its lowest value.",
            "value_max": "Its highest value.",
            "baseline": "The figure for always guessing these people's commoner sex or mean age.",
        },
    ),
    "vaenotes": (
        "What was left out of the VAE's evaluation, and why.",
        {"note": "A sentence for the reader."},
    ),
}


def described(name: str, rows: pd.DataFrame) -> Table:
    """The table of this name, with its columns in the dictionary's order."""
    description, columns = TABLES[name]
    return Table(rows[list(columns)].reset_index(drop=True), description, columns)
