"""The tables of people held out of the fit (standard and full evaluation)."""

from connharm.results.figures import FIGURE
from connharm.results.terms import METHOD, SAMPLE, SITE

FLOOR = (
    "The same on shuffled site labels, refitted unless a saved model was applied. Where nothing is "
    "refitted, that of an AUC is 0.5 by construction."
)

TABLES = {
    "heldout": (
        "Site effects and biology in people held out of the fit. People are halved within each "
        "site, the mask and the model are fitted on one half, and the other is scored.",
        {
            **METHOD,
            **FIGURE,
            **SAMPLE,
            "value": "The mean over folds.",
            "low": "The lowest fold.",
            "high": "The highest fold.",
            "floor": f"{FLOOR} Missing for figures that shuffling says nothing about.",
            "folds": "The number of folds.",
            "shuffles": "The number of folds with shuffled site labels.",
            "people": "The mean number of people scored in a fold.",
        },
    ),
    "heldoutsites": (
        "How well each site is told from all others, in people held out of the fit.",
        {
            **METHOD,
            **SITE,
            **SAMPLE,
            "site_auc": "AUC of the forest that learnt from the fitted half. 0.5 is chance.",
            "site_auc_floor": FLOOR,
            "held_auc": "AUC of the forest cross-validated inside the held-out half.",
            "held_auc_floor": FLOOR,
            "covariate_auc": (
                "AUC of the forest on the preserved covariates alone: about the most that "
                "preserved biology can account for. Missing if nothing is preserved."
            ),
        },
    ),
    "heldoutgraph": (
        "The site effect on each global graph measure, in people held out of the fit.",
        {
            **METHOD,
            "measure": "The graph measure.",
            **SAMPLE,
            "f": "Cohen's f of site, given the preserved covariates.",
            "f_floor": FLOOR,
        },
    ),
}
