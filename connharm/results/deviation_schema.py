"""The tables on how unusual each scan is."""

from connharm.results.table import Schema
from connharm.results.vocabulary import USUAL_Z

CONTROLS, OTHERS = "controls", "others"

_SHARES = {
    "edges_beyond": f"Share of the connections' z scores that lie beyond ±{USUAL_Z}.",
    "regions_beyond": "The same share of the regions'.",
}
_GROUP = {
    "who": (
        "controls: people of the kind that the norms describe, fitted on or not. others: patients, "
        "and anyone else outside the fitted group."
    )
}

REGIONS = Schema(
    "How unusual each region of one scan is, against the model's controls. For research only.",
    {
        "node": "The region's label.",
        "z": (
            "Its connections taken together, relative to the scan's other regions, as a z score "
            "given the site and the preserved covariates. Below 0 they are weaker than expected."
        ),
        "edges": "The number of its connections that have a z score.",
        "edges_low": f"How many of them have one below -{USUAL_Z}.",
        "edges_high": f"How many have one above {USUAL_Z}.",
    },
)

DEVIATION_TABLES = {
    "deviations": Schema(
        "How unusual each scan is, against the model's controls. For research only.",
        {
            "scan_id": "The scan.",
            "site": "The site's name.",
            **_GROUP,
            **_SHARES,
            "overall_z": "The z score of the scan's overall level of weights.",
            "node": "The label of its most unusual region.",
            "node_z": "That region's z score.",
        },
    ),
    "deviationsites": Schema(
        "Whether the z scores are calibrated: in controls, about 5% should lie beyond the limit.",
        {
            "site": "The site's name.",
            **_GROUP,
            "people": "The number of these people in this run.",
            "norm_people": "The number of the site's controls that the norms were learnt from.",
            **_SHARES,
            "given": "The covariates that the z scores allow for, beside site.",
        },
    ),
}
