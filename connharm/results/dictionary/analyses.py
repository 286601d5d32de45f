"""The analyses' tables: their names, and their columns in order."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from connharm.results.table import Table

METHOD = "The harmonization method, or none for the masked, unharmonized data."
BRAIN_AGE_RUN = {
    "protocol": (
        "leak-free: the harmonizer was fitted without the test people, and applied knowing "
        "only their site. published: it was fitted on everyone and applied with their ages, as in "
        "Shen et al., so the answer can leak into the features. saved-model: a saved harmonizer "
        "was applied knowing only the site, but may have been fitted on the test people."
    ),
    "method": METHOD,
}
COMPARED = {
    "method": METHOD,
    "adjustment": (
        "none: site is not in the statistical model. site: it is. Harmonized data always have site "
        "in the model, since leaving it out inflates false positives."
    ),
    "subset": "The scans that were analysed, as COLUMN=VALUE, or all.",
    "covariates": "What the statistical model controls for.",
}

DICTIONARIES: dict[str, tuple[str, dict[str, str]]] = {
    "brainage": (
        "The error of an age predictor trained on half of one site, in people it was not trained "
        "on. Every protocol and method is tested on the same people.",
        {
            **BRAIN_AGE_RUN,
            "training_site": "The site on half of whose people the predictor was trained.",
            "tested_on": "training site (its other half), other site, or all other sites.",
            "site": "The site of the test people; missing for all other sites.",
            "people": "The number of test people, each with their first scan at the site.",
            "mae": "Mean absolute error, in the units of age.",
            "mae_low": "Lower end of its 95% interval over test people.",
            "mae_high": "Upper end of its 95% interval over test people.",
            "mae_change": "This MAE minus that of method none; below 0 is better.",
            "mae_change_low": "Lower end of its paired 95% interval over test people.",
            "mae_change_high": "Upper end of its paired 95% interval over test people.",
            "rmse": "Root mean square error.",
            "bias": "Mean of predicted minus true age.",
            "r": "Pearson correlation of predicted and true age, within sites.",
            "mean_mae": "The MAE of predicting the training people's mean age for everyone.",
            "site_mean_mae": (
                "The MAE of predicting the mean age of the test person's own site, which a "
                "harmonizer that preserves age can pass on without any signal in the scan."
            ),
        },
    ),
    "brainagepredictions": (
        "The predicted age of each test person.",
        {
            **BRAIN_AGE_RUN,
            "participant_id": "The test person.",
            "scan_id": "Their first scan at the site.",
            "site": "The site of that scan.",
            "age": "The true age.",
            "predicted_age": "The predicted age.",
        },
    ),
    "brainagemodels": (
        "The age predictors: PCA and support vector regression, tuned by five-fold "
        "cross-validation on the training people.",
        {
            **BRAIN_AGE_RUN,
            "fold": (
                "The leak-free protocol fits the harmonizer on half of each other site and tests "
                "the other half, then swaps them: 1 and 2. The other protocols have one fold."
            ),
            "site_people": "The people of the training site who could be used.",
            "training_people": "How many of them trained the predictor: half, but 500 at most.",
            "edges": "The edges in the mask that vary among the training people.",
            "components": "The number of principal components chosen.",
            "kernel": "The kernel chosen: linear or rbf.",
            "penalty": "The C chosen, for ages and component scores scaled to unit variance.",
            "cv_mae": "The cross-validated mean absolute error of that choice.",
        },
    ),
    "contrast": (
        "Differences between cases and controls in each graph measure. Each person counts once, "
        "and standard errors are clustered by person.",
        {
            **COMPARED,
            "column": "The column that holds the groups.",
            "case": "Its level for cases.",
            "control": "Its level for controls.",
            "term": (
                "group: cases minus controls. group:age: the cases' slope on age minus the "
                "controls', from a second model that adds this term."
            ),
            "measure": "The graph measure.",
            "cases": "The number of people who are cases.",
            "controls": "The number of people who are controls.",
            "estimate": "The term's coefficient, in the measure's units (per unit of age).",
            "estimate_low": "Lower end of its 95% interval.",
            "estimate_high": "Upper end of its 95% interval.",
            "d": (
                "Cohen's d: the estimate over the residual standard deviation. For group:age, the "
                "change in d over one standard deviation of age."
            ),
            "d_low": "Lower end of its 95% interval.",
            "d_high": "Upper end of its 95% interval.",
            "p": "Two-sided p-value; missing where the measure is constant or cannot be tested.",
            "q": "Benjamini-Hochberg FDR over the measures of this method, adjustment and term.",
        },
    ),
    "clinical": (
        "Partial Spearman correlations between clinical scores and graph measures, each averaged "
        "over a person's scans.",
        {
            **COMPARED,
            "column": "The column that holds the score.",
            "measure": "The graph measure.",
            "people": "The number of people with both a score and the measure.",
            "rho": "The correlation of the ranks, after removing the covariates from both.",
            "rho_low": "Lower end of its 95% interval.",
            "rho_high": "Upper end of its 95% interval.",
            "p": "Two-sided p-value; missing where the measure is constant or cannot be tested.",
            "q": "Benjamini-Hochberg FDR over scores and measures of this method and adjustment.",
        },
    ),
}


def described(name: str, rows: pd.DataFrame | Iterable[Mapping[str, Any]]) -> dict[str, Table]:
    """The table of this name, with its columns in the dictionary's order."""
    description, columns = DICTIONARIES[name]
    return {name: Table(pd.DataFrame(rows).reindex(columns=list(columns)), description, columns)}
