"""The edgewise tables, after Shen et al. (standard and full evaluation)."""

from connharm.results.terms import COHORT, EDGE, IN_SAMPLE, METHOD, PEOPLE, SCAN, SITE, SITE_PAIR

DISTRIBUTIONS = ("normal", "lognormal", "gamma")
FIT_SUMMARY = {
    "distribution": "normal, lognormal or gamma.",
    "edges": "The number of edges that enough of the site's people have.",
    "ks_mean": "The mean Kolmogorov-Smirnov distance over those edges; lower fits better.",
    "ks_q1": "Its first quartile.",
    "ks_median": "Its median.",
    "ks_q3": "Its third quartile.",
    "rejected_share": "Share of the edges with q below 0.05.",
    "p_against_gamma": "Paired t-test over edges against the gamma distribution's distances.",
}
AGE_SCOPE = {
    **METHOD,
    **COHORT,
    "scope": (
        "within: one site, compared with the same site before harmonization. across: all sites "
        "pooled, compared with the unharmonized within-site correlations, averaged over sites."
    ),
    "site": "The site; missing across sites.",
}

TABLES = {
    "distributionedges": (
        "How well three distributions, fitted by maximum likelihood, describe the unharmonized "
        "non-zero weights of each edge at each site. Since they are fitted to the same weights, "
        "the tests reject too seldom.",
        {
            **SITE,
            **EDGE,
            "people": "People who have the edge, each with one scan.",
            **{f"ks_{d}": f"Kolmogorov-Smirnov distance from the {d} fit." for d in DISTRIBUTIONS},
            **{f"q_{d}": f"False discovery rate of ks_{d} within the site." for d in DISTRIBUTIONS},
        },
    ),
    "distributions": (
        "The fit of three distributions to each site's unharmonized edges inside the mask.",
        {**SITE, **FIT_SUMMARY},
    ),
    "distributionlevels": (
        "The fit of three distributions by the edges' consistency (full evaluation only).",
        {
            **SITE,
            "consistency": "The edges that this level keeps and the one 0.1 below it does not.",
            **FIT_SUMMARY,
        },
    ),
    "sitemeans": (
        "Each site's mean matrix inside the mask, each person counting once, and its MA plot "
        "against the other sites." + IN_SAMPLE,
        {
            **METHOD,
            **COHORT,
            **SITE,
            **EDGE,
            "mean": "The site's mean weight, zeros included.",
            "a": "Mean of log2 of this mean and of the other sites' average mean.",
            "m": "log2 of this mean minus log2 of theirs; 0 is no site effect. Missing at a zero.",
        },
    ),
    "edgeeffects": (
        "Site effects on each edge's level and spread, after regressing out the preserved "
        "covariates, with one scan per person." + IN_SAMPLE,
        {
            **METHOD,
            **COHORT,
            **EDGE,
            "kruskal_h": "The Kruskal-Wallis statistic.",
            "kruskal_p": "Its p-value.",
            "kruskal_q": "Its Benjamini-Hochberg false discovery rate over edges.",
            "brown_forsythe_f": "The Brown-Forsythe statistic.",
            "brown_forsythe_p": "Its p-value.",
            "brown_forsythe_q": "Its Benjamini-Hochberg false discovery rate over edges.",
        },
    ),
    "edgetests": (
        "The number of edges with a site effect." + IN_SAMPLE,
        {
            **METHOD,
            **COHORT,
            "test": "kruskal (level) or brown_forsythe (spread).",
            **PEOPLE,
            "edges": "The number of edges tested.",
            "significant_p": "Edges with p below 0.05.",
            "significant_q": "Edges with q below 0.05.",
        },
    ),
    "covariance": (
        "Differences between two sites' covariance matrices of edges, after regressing out the "
        "preserved covariates, with one scan per person." + IN_SAMPLE,
        {
            **METHOD,
            **COHORT,
            **SITE_PAIR,
            "frobenius": "The Frobenius distance, in squared units of weight.",
            "relative": "That distance over the norm of the pooled within-site covariance.",
            "relative_floor": "The mean relative distance when people are shuffled between sites.",
            "p": "The permutation p-value of the distance, from 99 such shuffles.",
        },
    ),
    "boxm": (
        "Box's M test that all sites share one covariance, on leading principal components of the "
        "residuals. It also rejects for heavy tails." + IN_SAMPLE,
        {
            **METHOD,
            **COHORT,
            **PEOPLE,
            "sites": "The number of sites compared.",
            "components": "The number of components: at most 10, and half the smallest site.",
            "m": "Box's M.",
            "chi2": "Its chi-squared approximation.",
            "df": "The degrees of freedom.",
            "p": "The p-value.",
        },
    ),
    "projection": (
        "Scans on the first two principal components of their standardised square-root weights. "
        "Each method has its own components." + IN_SAMPLE,
        {
            **METHOD,
            **SCAN,
            "pc1": "The score on the first component.",
            "pc2": "The score on the second.",
            "pc1_share": "Share of the variance that the first explains.",
            "pc2_share": "Share that the second explains.",
        },
    ),
    "ageedges": (
        "Each edge's Spearman correlation with age, given sex, with one scan per person."
        + IN_SAMPLE,
        {
            **AGE_SCOPE,
            **EDGE,
            "rho": "The partial Spearman correlation.",
            "p": "Its p-value.",
            "change": "rho minus the correlation that it is compared with (see scope).",
        },
    ),
    "age": (
        "How well edges' associations with age (p below 0.05) survive. A method that only rescales "
        "a site keeps them within it by construction." + IN_SAMPLE,
        {
            **AGE_SCOPE,
            **PEOPLE,
            "positive": "Edges that rise with age in the data compared with.",
            "negative": "Edges that fall with age there.",
            "tpr_positive": "Share of the rising edges that still rise significantly.",
            "tpr_negative": "Share of the falling edges that still fall significantly.",
            "tpr": "The true positive rate over both.",
            "significant": "Edges associated with age in these data.",
            "agreement": "Correlation over edges of rho with the rho compared with.",
        },
    ),
    "agecat": (
        "Concordance at the top: the overlap of the edges most correlated with age." + IN_SAMPLE,
        {
            **AGE_SCOPE,
            "top": "K, the number of edges with the largest absolute correlation.",
            "concordance": "Share of them that are also in the top K of the data compared with.",
            "chance": "The concordance of unrelated rankings.",
        },
    ),
    "agedistance": (
        "The distance between two sites' matrices of age correlations, which harmonization should "
        "leave as it is." + IN_SAMPLE,
        {
            **METHOD,
            **COHORT,
            **SITE_PAIR,
            "frobenius": "The Frobenius distance between the symmetric matrices.",
            "change": "That distance minus the unharmonized one.",
        },
    ),
    "retest": (
        "Whether people scanned repeatedly at one site can still be told apart." + IN_SAMPLE,
        {
            **METHOD,
            **SITE,
            "people": "People with scans from several sessions at this site.",
            "identified": "Share of their scans whose most similar scan there is their own.",
            "own_similarity": "Mean correlation of standardised edges with their other sessions.",
            "other_similarity": "The same with other people's scans.",
            "difference": "Summed absolute difference of two sessions, over their mean total.",
        },
    ),
    "travellers": (
        "Agreement between the scans of people who were scanned at both sites." + IN_SAMPLE,
        {
            **METHOD,
            **SITE_PAIR,
            "people": "People scanned at both, with their first scan at each.",
            "difference": "Summed absolute difference of the two scans, over their mean total.",
            "total_ratio": "Geometric mean of total weight at site_b over that at site_a.",
            "icc": "Absolute agreement, ICC(A,1), averaged over edges. It needs three people.",
            "identified": "Share of their scans that best match their own at the other site.",
        },
    ),
}
