"""Columns and phrases that several tables share."""

UNHARMONIZED = "none"
EVERYONE, MATCHED = "all", "matched"
HELD_OUT, IN_FIT, SAVED_MODEL = "held-out", "in-sample", "saved-model"

METHOD = {"method": "The harmonization method, or none for the masked, unharmonized data."}
SITE = {"site": "The site's name."}
SCAN = {"scan_id": "The scan.", **SITE}
SITE_PAIR = {"site_a": "The first site.", "site_b": "The second site."}
EDGE = {"node_a": "The label of the edge's first node.", "node_b": "That of its second node."}
COHORT = {
    "cohort": (
        "all: everyone that the check applies to. matched: the age- and sex-matched people of the "
        "two sites with the most matches (full evaluation only)."
    )
}
SAMPLE = {
    "sample": (
        "held-out: people that the mask and the model were not fitted on. in-sample: the fitted "
        "scans, which nearly every method passes. saved-model: the scans that a saved model was "
        "applied to, which it may or may not have been fitted on."
    )
}
PEOPLE = {"people": "The number of people, each with one scan."}
IN_SAMPLE = " In-sample, unless a saved model was applied."
