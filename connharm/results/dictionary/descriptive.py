"""The tables of every level, which cover all scans."""

from connharm.results.terms import METHOD, PEOPLE, SCAN, SITE

TABLES = {
    "sites": (
        "The cohort by site, largest first. A person scanned at several sites counts at each.",
        {
            **SITE,
            "people": "The number of people.",
            "scans": "The number of scans.",
            "fitted_people": "People who meet --fit-on, or all. Site effects are judged on them.",
            "repeated_people": "People with several scans at this site.",
            "travellers": "People who were also scanned at another site.",
        },
    ),
    "nodes": (
        "The nodes, in the order of the matrices.",
        {
            "node": "The node's label.",
            "hemisphere": "L or R; missing if neither or unknown.",
            "kept_edges": "The number of its edges that are inside the mask.",
        },
    ),
    "covariates": (
        "Age, sex, the preserved columns and diagnosis-like columns by site, over each person's "
        "first scan there. A number has one row per site, and a category one per level.",
        {
            "column": "The covariate.",
            **SITE,
            "level": "The category's level; missing for a number.",
            "people": "People with this level, or with a value.",
            "share": "This level's share of the site's people who have a value.",
            "mean": "The number's mean.",
            "sd": "Its standard deviation.",
            "min": "Its lowest value.",
            "max": "Its highest value.",
        },
    ),
    "confounding": (
        "How far site predicts each covariate.",
        {
            "column": "The covariate.",
            "kind": "number or category.",
            "protected": "preserved, fitted on (the --fit-on column) or no.",
            **PEOPLE,
            "share_explained": (
                "Share of its variance that site explains: eta squared, or for a category the "
                "largest over its levels. 0 is balanced and 1 is fully confounded."
            ),
            "p": "The p-value of a one-way ANOVA, or of a chi-squared test for a category.",
        },
    ),
    "scans": (
        "Each scan's weights inside the mask, before and after each method.",
        {
            **METHOD,
            **SCAN,
            "participant_id": "The person.",
            "age": "Their age, if known.",
            "sex": "Their sex, if known.",
            "total_weight": "Sum of the weights.",
            "density": "Share of all possible edges that are present.",
            "empty_regions": "Nodes without any edge.",
            "similarity": "Correlation of square-root weights with the cohort's typical scan.",
            "zeroed_edges": "Edges that were present before the method and are zero after it.",
            "zeroed_weight_share": "Share of the scan's input weight that lay on those edges.",
            "inflated_edges": (
                "Edges raised to over ten times their largest weight in any scan, a saved model's "
                "included, or to the method's limit."
            ),
            "outlier_z": (
                "The largest robust z-score within the site: of log total weight, of density, or "
                "of low similarity. Missing at sites of under five scans."
            ),
            "outlier": "Which of the three it is, if the z-score is above 5; else missing.",
        },
    ),
    "siteweights": (
        "Density and total weight by site, and what each method zeroed there. For the ComBat "
        "family, zeroed edges are negative weights that were written as zero.",
        {
            **METHOD,
            **SITE,
            "scans": "The number of scans.",
            "total_weight": "Mean total weight, each person counting once.",
            "total_weight_sd": "Its standard deviation over people.",
            "density": "Mean density, each person counting once.",
            "density_sd": "Its standard deviation over people.",
            "zeroed_edges": "Connections that the method set to zero, summed over scans.",
            "zeroed_share": "Their share of the site's connections inside the mask.",
            "zeroed_weight_share": "Their share of the site's input weight inside the mask.",
            "inflated_edges": "The scans' inflated edges, summed.",
            "scans_with_empty_regions": "Scans in which some node has no edge.",
            "outliers": "Scans flagged as outliers.",
        },
    ),
    "emptyregions": (
        "Nodes that have no edge inside the mask in some of a site's scans.",
        {
            **METHOD,
            **SITE,
            "node": "The node's label.",
            "scans": "The number of scans in which it is empty.",
            "share": "Their share of the site's scans.",
        },
    ),
    "models": (
        "The edges that each method models.",
        {
            "method": "The harmonization method.",
            "possible_edges": "All pairs of nodes.",
            "kept_edges": "Edges inside the consistency mask; the others are written as zero.",
            "modelled_edges": "Kept edges that the method harmonizes.",
            "constant_edges": "Kept edges that were zero or constant in the fit, left unchanged.",
        },
    ),
}
