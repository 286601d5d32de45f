"""The tables of graph measures (standard and full evaluation)."""

from connharm.graph import DESCRIPTIONS, NODAL_MEASURES
from connharm.results.terms import COHORT, IN_SAMPLE, METHOD, PEOPLE, SCAN, SITE_PAIR

MEASURE = {"measure": "The graph measure."}
EITHER_MEASURE = {
    "measure": (
        "The graph measure. One that ends in _relative is of the scan divided by its largest "
        "weight, as in Shen et al."
    )
}
NODE = {"node": "The node's label."}
SITE_EFFECT = {
    **PEOPLE,
    "f": "Cohen's f of site: 0.1 is small, 0.25 medium and 0.4 large.",
    "d": "With two sites, Cohen's d: the larger site minus the smaller, over the residual SD.",
    "statistic": "The F statistic of site; with two sites, the square of t.",
    "p": "Its p-value; missing where the measure is constant.",
}

TABLES = {
    "graphscans": (
        "The global graph measures of each scan.",
        {
            **METHOD,
            **SCAN,
            **{name: text for name, text in DESCRIPTIONS.items() if name not in NODAL_MEASURES},
        },
    ),
    "graphnodes": (
        "The nodal graph measures of each scan.",
        {**METHOD, **SCAN, **NODE, **{name: DESCRIPTIONS[name] for name in NODAL_MEASURES}},
    ),
    "grapheffects": (
        "Site effects on global graph measures: analysis of variance given the preserved "
        "covariates, with one scan per person." + IN_SAMPLE,
        {
            **METHOD,
            **COHORT,
            **EITHER_MEASURE,
            **SITE_EFFECT,
            "q": "Benjamini-Hochberg false discovery rate over measures, the relative ones apart.",
        },
    ),
    "nodeeffects": (
        "Site effects on nodal graph measures: analysis of variance given the preserved "
        "covariates, with one scan per person." + IN_SAMPLE,
        {
            **METHOD,
            **COHORT,
            **EITHER_MEASURE,
            **NODE,
            **SITE_EFFECT,
            "q": "Benjamini-Hochberg false discovery rate over the measure's nodes.",
        },
    ),
    "matchedpairs": (
        "People matched one to one between two sites, as in Newlin et al.: the same sex, and ages "
        "within a year. The matching is as large as possible, and then as close as possible.",
        {
            **SITE_PAIR,
            "scan_a": "The scan of the person at the first site.",
            "scan_b": "The scan of their match at the second.",
            "sex": "The sex of both.",
            "age_a": "The first one's age.",
            "age_b": "The second one's age.",
        },
    ),
    "matchedeffects": (
        "Differences in global graph measures between two sites' matched people." + IN_SAMPLE,
        {
            **METHOD,
            **SITE_PAIR,
            **MEASURE,
            "pairs": "The number of matched pairs.",
            "d": "Cohen's d, site_a minus site_b. Below 0.2 is small, and above 0.5 large.",
            "u": "The Mann-Whitney statistic of site_a.",
            "p": "Its two-sided p-value, by the normal approximation.",
        },
    ),
}
