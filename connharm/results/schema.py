"""Every result table: its name, what it holds, and its columns in order.

To add a column, describe it here and put it in the rows. Rows with an undescribed column are
refused, and each description is written to the JSON file beside its table.
"""

from collections.abc import Mapping

import pandas as pd

from connharm.graph import DESCRIPTIONS, is_nodal
from connharm.results.deviation_schema import DEVIATION_TABLES
from connharm.results.headline import FIGURES
from connharm.results.table import Schema, Table
from connharm.results.where_schema import WHERE_TABLES

DISTRIBUTIONS = ("normal", "lognormal", "gamma")
TRAJECTORY_MEASURES = {
    "total_weight": "The total weight or, for other kinds than amounts, the mean.",
    "density": "The share of all possible edges that are present.",
    **{name: DESCRIPTIONS[name] for name in ("global_efficiency", "global_efficiency_positive")},
}

# Columns and phrases that several tables share.
_METHOD = {"method": "The harmonization method, or none for the input inside the mask, if any."}
_SITE = {"site": "The site's name."}
_SCAN = {"scan_id": "The scan.", **_SITE}
_SITE_PAIR = {"site_a": "The first site.", "site_b": "The second site."}
_EDGE = {"node_a": "The label of the edge's first node.", "node_b": "That of its second node."}
_COHORT = {
    "cohort": (
        "all: everyone that the check applies to. matched: the age- and sex-matched people of the "
        "two sites with the most matches (full evaluation only)."
    )
}
_SAMPLE = {
    "sample": (
        "held-out: people that the mask and the model were not fitted on. in-sample: the fitted "
        "scans, which nearly every method passes. saved-model: the scans that a saved model was "
        "applied to, which it may or may not have been fitted on."
    )
}
_PEOPLE = {"people": "The number of people, each with one scan."}
_ASSOCIATION = {
    "kind": "number or category.",
    **_PEOPLE,
    "share_explained": (
        "Share of its variance that site explains: eta squared, or for a category the largest "
        "over its levels. 0 is balanced and 1 is fully confounded."
    ),
    "p": "The p-value of a one-way ANOVA, or of a chi-squared test for a category.",
}
_MOTION = {"column": "The column that was taken for head motion."}
_IN_SAMPLE = " In-sample, unless a saved model was applied."
_NODE = {"node": "The node's label."}
_FIGURE = {"figure": " ".join(f"{name}: {figure.meaning}" for name, figure in FIGURES.items())}
_FLOOR = (
    "The same on shuffled site labels, refitted unless a saved model was applied. Where nothing is "
    "refitted, that of an AUC is 0.5 by construction."
)
_FIT_SUMMARY = {
    "distribution": "normal, lognormal or gamma.",
    "edges": "The number of edges that enough of the site's people have.",
    "ks_mean": "The mean Kolmogorov-Smirnov distance over those edges; lower fits better.",
    "ks_q1": "Its first quartile.",
    "ks_median": "Its median.",
    "ks_q3": "Its third quartile.",
    "rejected_share": "Share of the edges with q below 0.05.",
    "p_against_gamma": "Paired t-test over edges against the gamma distribution's distances.",
}
_AGE_SCOPE = {
    **_METHOD,
    **_COHORT,
    "scope": (
        "within: one site, compared with the same site before harmonization. across: all sites "
        "pooled, compared with the unharmonized within-site correlations, averaged over sites."
    ),
    "site": "The site; missing across sites.",
}
_MEASURE = {"measure": "The graph measure."}
_EITHER_MEASURE = {
    "measure": (
        "The graph measure. One that ends in _relative is of the scan divided by its largest "
        "weight, as in Shen et al."
    )
}
_SITE_EFFECT = {
    **_PEOPLE,
    "f": "Cohen's f of site: 0.1 is small, 0.25 medium and 0.4 large.",
    "d": "With two sites, Cohen's d: the larger site minus the smaller, over the residual SD.",
    "statistic": "The F statistic of site; with two sites, the square of t.",
    "p": "Its p-value; missing where the measure is constant.",
}
_GLOBAL_COLUMNS = {name: text for name, text in DESCRIPTIONS.items() if not is_nodal(name)}
_NODAL_COLUMNS = {name: text for name, text in DESCRIPTIONS.items() if is_nodal(name)}
_VAE_MEASURE = {
    "measure": (
        "The network measure, one of the twelve of Newlin et al. One that ends in _relative is of "
        "the scan divided by its largest weight."
    )
}
_VAE_SOURCE = {
    "method": "vae, or none for the masked, unharmonized data.",
    "source": (
        "unharmonized: computed from the masked matrices. recomputed: computed from the harmonized "
        "matrices. predicted: a prediction by the VAE's head, not a property of any matrix."
    ),
}
_VAE_MATCHED = {
    "sample": (
        "held-out: no training run saw the matched people. saved-model: a saved model was applied "
        "once, and may or may not have been fitted on them."
    ),
    **_SITE_PAIR,
    "pairs": "Pairs of people, one from each site, matched on age and sex, with one scan each.",
    "bootstraps": "Training runs, each on 80% of the other people.",
}
_AGREEMENT = "correlation of these values with the unharmonized ones, within sites"
_BRAIN_AGE_RUN = {
    "protocol": (
        "leak-free: the harmonizer was fitted without the test people, and applied knowing "
        "only their site. published: it was fitted on everyone and applied with their ages, as in "
        "Shen et al., so the answer can leak into the features. saved-model: a saved harmonizer "
        "was applied knowing only the site, but may have been fitted on the test people."
    ),
    **_METHOD,
}
_COMPARED = {
    **_METHOD,
    "adjustment": (
        "none: site is not in the statistical model. site: it is. Harmonized data always have site "
        "in the model, since leaving it out inflates false positives."
    ),
    "subset": "The scans that were analysed, as COLUMN=VALUE, or all.",
    "covariates": "What the statistical model controls for.",
}

EVALUATION_TABLES = {
    # The tables that sum the others up. They are always there, if need be without rows.
    "summary": Schema(
        "The headline figures of each method, held-out ones first.",
        {
            "method": "The harmonization method.",
            **_FIGURE,
            "title": "The figure's name in plain words.",
            "role": "removal: lower is better. preservation: higher is better.",
            "beside": "For a removal figure, the preservation figure to read with it.",
            **_SAMPLE,
            "before": "The figure for the unharmonized data.",
            "after": "The figure after this method.",
            "floor": (
                "What this method gives on shuffled site labels: sampling noise alone, the fit's "
                "included unless a saved model was applied. For site_auc, a floor well above 0.5 "
                "is no excuse: it means that the method itself makes sites recognisable."
            ),
            "share_left": (
                "After as a share of before, both less the unharmonized data's floor, and not "
                "below 0. It includes the noise that the fit adds. Missing where there was no "
                "clear site effect before."
            ),
        },
    ),
    "findings": Schema(
        "What needs attention, in plain words, the most harmful first.",
        {
            "severity": "warning: it may change conclusions. note: it is worth knowing.",
            "topic": (
                "small site, divided site, confounding, families, motion, failed scans, outliers, "
                "empty regions, constant edges, thin edges, range, zeroing, inflation, model, site "
                "effect, worse, biology, or change over time."
            ),
            "method": "The method concerned; missing if the finding is about the data.",
            "site": "The site concerned; missing if there is no single one.",
            "scans": "The number of scans concerned; missing if it is not about certain scans.",
            "text": "What was found, and what to do about it.",
        },
    ),
    "notes": Schema(
        "What the evaluation skipped, sampled or restricted.",
        {
            "check": "The check concerned.",
            "kind": "skipped, sampled or restricted.",
            "text": "What was left out, and why.",
            "remedy": "How to get it; missing if there is no way.",
        },
    ),
    # The descriptive tables, which cover all scans. emptyregions is absent if there are none.
    "sites": Schema(
        "The cohort by site, largest first. A person scanned at several sites counts at each.",
        {
            **_SITE,
            "people": "The number of people.",
            "scans": "The number of scans.",
            "fitted_people": "People who meet `fit_on`, or all. Site effects are judged on them.",
            "repeated_people": "People with several scans at this site.",
            "travellers": "People who were also scanned at another site.",
        },
    ),
    "families": Schema(
        "The families that `family_column` makes. Someone with no relative is a family of one.",
        {
            "column": "The column that names them.",
            "people": "The number of people.",
            "families": "The number of families.",
            "with_relatives": "Families of several people.",
            "largest": "The people in the largest family.",
            "second_largest": "Those in the next.",
            "fewest_at_a_site": "The fewest families at any site that has relatives.",
            "across_sites": "Families whose members had their first scans at several sites.",
            "in_two_families": "People whose scans name several families, which were joined.",
        },
    ),
    "nodes": Schema(
        "The nodes, in the order of the matrices.",
        {
            **_NODE,
            "hemisphere": "L or R; missing if neither or unknown.",
            "kept_edges": "The number of its edges that are inside the mask.",
        },
        optional={
            "x": "Its place from left to right, as the node table gives it.",
            "y": "Its place from back to front.",
            "z": "Its place from bottom to top.",
        },
    ),
    "covariates": Schema(
        "Age, sex, the preserved columns and diagnosis-like columns by site, over each person's "
        "first scan there. A number has one row per site, and a category one per level. "
        "Summaries of fewer than five people are withheld.",
        {
            "column": "The covariate.",
            **_SITE,
            "level": (
                "The category's level; missing for a number. (withheld) pools the levels of fewer "
                "than five people, and the next rarest where the total would give them away."
            ),
            "people": "People with this level, or with a value.",
            "share": "This level's share of the site's people who have a value.",
            "mean": "The number's mean.",
            "sd": "Its standard deviation.",
            "min": "A round number at or below its lowest value.",
            "max": "A round number at or above its highest value.",
        },
    ),
    "confounding": Schema(
        "How far site predicts each covariate.",
        {
            "column": "The covariate.",
            "kind": _ASSOCIATION["kind"],
            "protected": (
                "preserved, fitted on (the `fit_on` column), own controls (site effects were "
                "learnt within people) or no."
            ),
            **_ASSOCIATION,
        },
    ),
    "othercolumns": Schema(
        "How far site predicts each of the other columns, which the model was not told of.",
        {
            "column": "The column.",
            **_ASSOCIATION,
            "varies_within_sites": "False if site determines it, so that it cannot be preserved.",
        },
    ),
    "dividedsites": Schema(
        "The sites that a column cuts into parts of at least three people, as two scanners would.",
        {
            "column": "The column.",
            **_SITE,
            "names_acquisition": "Whether its name suggests a scanner, a protocol or a study.",
            "strongest": "The part with the highest median total weight.",
            "weakest": "That with the lowest.",
            "factor": "The first's median over the second's.",
            "p": "The p-value of a one-way ANOVA of the people's log total weights.",
        },
    ),
    # Head motion, where a column holds it. motionedges needs the standard or full evaluation.
    "motionscans": Schema(
        "The head motion of each scan that has a value.",
        {**_MOTION, **_SCAN, "motion": "Its value, in the column's units."},
    ),
    "motion": Schema(
        "How head motion differs between the sites, and between groups given site. The groups are "
        "those of diagnosis-like columns, and of the categories but sex that the model protects.",
        {
            **_MOTION,
            "between": "sites or groups.",
            "group": "The column that holds the groups; missing between sites.",
            "level": "The site or the group.",
            **_PEOPLE,
            "median": "Their median motion; missing for fewer than five people.",
            "share_explained": "Share of the variance in motion's ranks that the levels explain.",
            "p": "The p-value of that analysis of variance.",
        },
    ),
    "motionedges": Schema(
        "Spearman correlations of the weights with head motion, given site, age and sex."
        + _IN_SAMPLE,
        {
            **_METHOD,
            **_MOTION,
            **_PEOPLE,
            "edges": "The number of edges tested.",
            "median_rho": "The median over edges of the correlation's size.",
            "median_rho_chance": "What that would be if motion had no effect.",
            "significant_share": "Share of the edges that pass a false discovery rate of 0.05.",
            "mean_weight_rho": "The correlation of a scan's mean weight with motion.",
            "mean_weight_p": "Its p-value.",
        },
    ),
    "scans": Schema(
        "Each scan's weights inside the mask, if any, before and after each method.",
        {
            **_METHOD,
            **_SCAN,
            "participant_id": "The person.",
            "age": "Their age, if known.",
            "sex": "Their sex, if known.",
            "total_weight": "Sum of the weights of an amount; for other kinds, the values' mean.",
            "density": "Share of all possible edges that are present, or have a value.",
            "empty_regions": "Nodes without any edge, or without any value.",
            "similarity": (
                "Correlation with the cohort's typical scan: of the square roots of amounts, of "
                "Fisher's z of correlations, and of other weights as they are."
            ),
            "zeroed_edges": "Edges that were present before the method and are zero after it.",
            "zeroed_weight_share": "Share of the scan's input weight that lay on those edges.",
            "inflated_edges": (
                "Edges raised to over ten times their largest weight in any scan, a saved model's "
                "included, or to the method's limit."
            ),
            "failed": "Whether it looks like a failure, so that nothing was learnt from it.",
            "outlier_z": (
                "The largest robust z-score within the site: of total_weight (its logarithm, "
                "unless signed), of density, or of low similarity. Missing at sites of under five "
                "scans."
            ),
            "outlier": "Which of the three it is, if the z-score is above 5; else missing.",
        },
    ),
    "flaggedscans": Schema(
        "The upper triangles of the worst failed scans and outliers, before the mask and any "
        "method, for the report's pictures.",
        {
            **_SCAN,
            "row": "The picture's row, counted from 0.",
            "column": "Its column.",
            "pooled": "The nodes that share a row or a column: 1, unless the atlas has over 120.",
            "weight": "The scan's mean weight there. An amount's zeros count.",
            "typical": "The median of that over up to 25 scans of its site that are not flagged.",
        },
    ),
    "siteweights": Schema(
        "The columns density and total_weight of the table scans by site, and what each method "
        "zeroed there. Only amounts are zeroed: by the ComBat family, where they fell below zero.",
        {
            **_METHOD,
            **_SITE,
            "scans": "The number of scans.",
            "total_weight": "Mean of the scans' total_weight, each person counting once.",
            "total_weight_sd": "Its standard deviation over people.",
            "density": "Mean of the scans' density, each person counting once.",
            "density_sd": "Its standard deviation over people.",
            "zeroed_edges": "Connections that the method set to zero, summed over scans.",
            "zeroed_share": "Their share of the site's connections inside the mask.",
            "zeroed_weight_share": "Their share of the site's input weight inside the mask.",
            "inflated_edges": "The scans' inflated edges, summed.",
            "scans_with_empty_regions": "Scans in which some node has no edge, or no value.",
            "outliers": "Scans flagged as outliers.",
        },
    ),
    "steps": Schema(
        "What each step set to zero, in order, from the input to the method's matrices of all "
        "scans. A method's shares add up to all that its matrices lost.",
        {
            "method": "The harmonization method.",
            "step": "thresholds (each scan's own), mask (the edge mask) or method.",
            "connections_before": "Edges that are present or have a value, summed over scans.",
            "connections_after": "The same after this step.",
            "connections_share": "Share of the input's connections that this step took.",
            "weight_share": (
                "Share of a scan's input weight that lay on them, averaged over scans. Missing "
                "for other kinds of weight than amounts."
            ),
        },
    ),
    "emptyregions": Schema(
        "Nodes that have no edge inside the mask, or no value, in some of a site's scans.",
        {
            **_METHOD,
            **_SITE,
            **_NODE,
            "scans": "The number of scans in which it is empty.",
            "share": "Their share of the site's scans.",
        },
    ),
    "models": Schema(
        "The edges that each method models.",
        {
            "method": "The harmonization method.",
            "possible_edges": "All pairs of nodes.",
            "kept_edges": "Edges inside the consistency mask; the others are written as zero.",
            "modelled_edges": "Kept edges that the method harmonizes.",
            "constant_edges": "Kept edges that were zero or constant in the fit, left unchanged.",
        },
        optional={
            "advised_consistency": (
                "The highest `consistency` at which nine in ten kept edges are common enough at "
                "every site to learn its effect on them. Given where this run's is too high."
            )
        },
    ),
    # People held out of the fit. From here on, a table needs the standard or full evaluation,
    # and is absent where the data cannot support it; notes says which.
    "heldout": Schema(
        "Site effects and biology in people held out of the fit. People are halved within each "
        "site, the mask and the model are fitted on one half, and the other is scored.",
        {
            **_METHOD,
            **_FIGURE,
            **_SAMPLE,
            "value": "The mean over folds.",
            "low": "The lowest fold.",
            "high": "The highest fold.",
            "floor": f"{_FLOOR} Missing for figures that shuffling says nothing about.",
            "folds": "The number of folds.",
            "shuffles": "The number of folds with shuffled site labels.",
            "people": "The mean number of people scored in a fold.",
        },
    ),
    "heldoutsites": Schema(
        "How well each site is told from all others, in people held out of the fit.",
        {
            **_METHOD,
            **_SITE,
            **_SAMPLE,
            "site_auc": "AUC of the forest that learnt from the fitted half. 0.5 is chance.",
            "site_auc_floor": _FLOOR,
            "held_auc": "AUC of the forest cross-validated inside the held-out half.",
            "held_auc_floor": _FLOOR,
            "covariate_auc": (
                "AUC of the forest on the preserved covariates alone: about the most that "
                "preserved biology can account for. Missing if nothing is preserved."
            ),
        },
    ),
    "heldoutnodes": Schema(
        "The site effect on each region's edges, in people held out of the fit.",
        {
            **_METHOD,
            **_NODE,
            **_SAMPLE,
            "eta2": "The figure edge_eta2, over those of the tested edges that end at this node.",
            "eta2_floor": "The same on shuffled site labels.",
        },
    ),
    "heldoutgraph": Schema(
        "The site effect on each global graph measure, in people held out of the fit.",
        {
            **_METHOD,
            "measure": "The graph measure.",
            **_SAMPLE,
            "f": "Cohen's f of site, given the preserved covariates.",
            "f_floor": _FLOOR,
        },
    ),
    # The edgewise checks, after Shen et al.
    "distributionedges": Schema(
        "How well three distributions, fitted by maximum likelihood, describe the unharmonized "
        "non-zero weights of each edge at each site. Since they are fitted to the same weights, "
        "the tests reject too seldom.",
        {
            **_SITE,
            **_EDGE,
            "people": "People who have the edge, each with one scan.",
            **{f"ks_{d}": f"Kolmogorov-Smirnov distance from the {d} fit." for d in DISTRIBUTIONS},
            **{f"q_{d}": f"False discovery rate of ks_{d} within the site." for d in DISTRIBUTIONS},
        },
    ),
    "distributions": Schema(
        "The fit of three distributions to each site's unharmonized edges inside the mask.",
        {**_SITE, **_FIT_SUMMARY},
    ),
    "distributionlevels": Schema(
        "The fit of three distributions by the edges' consistency (full evaluation only).",
        {
            **_SITE,
            "consistency": "The edges that this level keeps and the one 0.1 below it does not.",
            **_FIT_SUMMARY,
        },
    ),
    "sitemeans": Schema(
        "Each site's mean matrix inside the mask, each person counting once, and its MA plot "
        "against the other sites." + _IN_SAMPLE,
        {
            **_METHOD,
            **_COHORT,
            **_SITE,
            **_EDGE,
            "mean": "The site's mean weight. An amount's zeros count, and missing values do not.",
            "a": (
                "Mean of this mean and of the other sites' average mean: as they are for signed "
                "weights, and else as log2."
            ),
            "m": "This mean minus theirs, on the same scale; 0 is no site effect.",
        },
    ),
    "edgeeffects": Schema(
        "Site effects on each edge's level and spread, after regressing out the preserved "
        "covariates, with one scan per person." + _IN_SAMPLE,
        {
            **_METHOD,
            **_COHORT,
            **_EDGE,
            "kruskal_h": "The Kruskal-Wallis statistic.",
            "kruskal_p": "Its p-value.",
            "kruskal_q": "Its Benjamini-Hochberg false discovery rate over edges.",
            "brown_forsythe_f": "The Brown-Forsythe statistic.",
            "brown_forsythe_p": "Its p-value.",
            "brown_forsythe_q": "Its Benjamini-Hochberg false discovery rate over edges.",
        },
    ),
    "edgetests": Schema(
        "The number of edges with a site effect." + _IN_SAMPLE,
        {
            **_METHOD,
            **_COHORT,
            "test": "kruskal (level) or brown_forsythe (spread).",
            **_PEOPLE,
            "edges": "The number of edges tested.",
            "significant_p": "Edges with p below 0.05.",
            "significant_q": "Edges with q below 0.05.",
        },
    ),
    "covariance": Schema(
        "Differences between two sites' covariance matrices of edges, after regressing out the "
        "preserved covariates, with one scan per person." + _IN_SAMPLE,
        {
            **_METHOD,
            **_COHORT,
            **_SITE_PAIR,
            "frobenius": "The Frobenius distance, in squared units of weight.",
            "relative": "That distance over the norm of the pooled within-site covariance.",
            "relative_floor": "The mean relative distance when people are shuffled between sites.",
            "p": "The permutation p-value of the distance, from 99 such shuffles.",
        },
    ),
    "boxm": Schema(
        "Box's M test that all sites share one covariance, on leading principal components of the "
        "residuals. It also rejects for heavy tails." + _IN_SAMPLE,
        {
            **_METHOD,
            **_COHORT,
            **_PEOPLE,
            "sites": "The number of sites compared.",
            "components": "The number of components: at most 10, and half the smallest site.",
            "m": "Box's M.",
            "chi2": "Its chi-squared approximation.",
            "df": "The degrees of freedom.",
            "p": "The p-value.",
        },
    ),
    "projection": Schema(
        "Scans on the first two principal components of their standardised weights: square roots "
        "of amounts, and Fisher's z of correlations. Each method has its own components."
        + _IN_SAMPLE,
        {
            **_METHOD,
            **_SCAN,
            "pc1": "The score on the first component.",
            "pc2": "The score on the second.",
            "pc1_share": "Share of the variance that the first explains.",
            "pc2_share": "Share that the second explains.",
        },
    ),
    "ageedges": Schema(
        "Each edge's Spearman correlation with age, given sex, with one scan per person."
        + _IN_SAMPLE,
        {
            **_AGE_SCOPE,
            **_EDGE,
            "rho": "The partial Spearman correlation.",
            "p": "Its p-value.",
            "change": "rho minus the correlation that it is compared with (see scope).",
        },
    ),
    "age": Schema(
        "How well edges' associations with age (p below 0.05) survive. A method that only rescales "
        "a site keeps them within it by construction." + _IN_SAMPLE,
        {
            **_AGE_SCOPE,
            **_PEOPLE,
            "positive": "Edges that rise with age in the data compared with.",
            "negative": "Edges that fall with age there.",
            "tpr_positive": "Share of the rising edges that still rise significantly.",
            "tpr_negative": "Share of the falling edges that still fall significantly.",
            "tpr": "The true positive rate over both.",
            "significant": "Edges associated with age in these data.",
            "agreement": "Correlation over edges of rho with the rho compared with.",
        },
    ),
    "agecat": Schema(
        "Concordance at the top: the overlap of the edges most correlated with age." + _IN_SAMPLE,
        {
            **_AGE_SCOPE,
            "top": "K, the number of edges with the largest absolute correlation.",
            "concordance": "Share of them that are also in the top K of the data compared with.",
            "chance": "The concordance of unrelated rankings.",
        },
    ),
    "agedistance": Schema(
        "The distance between two sites' matrices of age correlations, which harmonization should "
        "leave as it is." + _IN_SAMPLE,
        {
            **_METHOD,
            **_COHORT,
            **_SITE_PAIR,
            "frobenius": "The Frobenius distance between the symmetric matrices.",
            "change": "That distance minus the unharmonized one.",
        },
    ),
    "planted": Schema(
        "How much of a weak effect comes back after it is planted in these scans and each method "
        "is fitted again. It is looked for with no site in the model.",
        {
            **_METHOD,
            "term": "The covariate that the effect follows.",
            "protected": "Whether the method was told to keep it, in whichever way.",
            "edges": "The number of edges that it was planted in.",
            "recovered": "The share that came back. 1 is all of it, and more is an exaggeration.",
        },
    ),
    "retest": Schema(
        "Whether people scanned repeatedly at one site can still be told apart." + _IN_SAMPLE,
        {
            **_METHOD,
            **_SITE,
            "people": "People with scans from several sessions at this site.",
            "identified": "Share of their scans whose most similar scan there is their own.",
            "own_similarity": "Mean correlation of standardised edges with their other sessions.",
            "other_similarity": "The same with other people's scans.",
            "difference": "Summed absolute difference of two sessions, over their mean total.",
        },
    ),
    "travellers": Schema(
        "Agreement between the scans of people who were scanned at both sites." + _IN_SAMPLE,
        {
            **_METHOD,
            **_SITE_PAIR,
            "people": "People scanned at both, with no follow-up time between the two scans.",
            "difference": "Summed absolute difference of the two scans, over their mean total.",
            "total_ratio": "Geometric mean of total absolute weight at site_b over that at site_a.",
            "icc": "Absolute agreement, ICC(A,1), averaged over edges. It needs three people.",
            "identified": "Share of their scans that best match their own at the other site.",
        },
    ),
    # Where people were followed over time.
    "trajectories": Schema(
        "A few whole-brain measures in each scan of the people who were followed over time.",
        {
            **_METHOD,
            **_SCAN,
            "participant_id": "The person.",
            "time": "The time since the person's first scan.",
            "unit": "year, or visit where only the order of the scans is known.",
            "changed_site": "Whether the person has a later scan at another site.",
        },
        optional={"group": "The scan's level of the column of `contrast`.", **TRAJECTORY_MEASURES},
    ),
    "changes": Schema(
        "The change from first to last scan in people who moved between two sites, against that "
        "in people who stayed at the first or, if under three did, at any." + _IN_SAMPLE,
        {
            **_METHOD,
            "measure": "A measure of the table trajectories.",
            "scale": "log ratio or, for signed weights, difference: how a change is measured.",
            **_SITE_PAIR,
            "switched": "People who moved from the first site to the second.",
            "switched_time": "Their mean time between the two scans.",
            "switched_change": "Their mean change.",
            "stayed": "People who kept their site.",
            "stayed_time": "Their mean time between the two scans.",
            "stayed_change": "Their mean change.",
            "departure": (
                "The movers' change minus the others', given the time between the scans and its "
                "products with the preserved terms. Missing where those account for who moved."
            ),
            "departure_low": "Lower end of its 95% interval.",
            "departure_high": "Upper end of its 95% interval.",
            "p": "Its two-sided p-value.",
            "q": "Benjamini-Hochberg FDR over this method's rows.",
        },
    ),
    # Graph measures. The input decides which of them exist.
    "graphscans": Schema(
        "The global graph measures of each scan.",
        {**_METHOD, **_SCAN},
        optional=_GLOBAL_COLUMNS,
    ),
    "graphnodes": Schema(
        "The nodal graph measures of each scan.",
        {**_METHOD, **_SCAN, **_NODE},
        optional=_NODAL_COLUMNS,
    ),
    "grapheffects": Schema(
        "Site effects on global graph measures: analysis of variance given the preserved "
        "covariates, with one scan per person." + _IN_SAMPLE,
        {
            **_METHOD,
            **_COHORT,
            **_EITHER_MEASURE,
            **_SITE_EFFECT,
            "q": "Benjamini-Hochberg false discovery rate over measures, the relative ones apart.",
        },
    ),
    "nodeeffects": Schema(
        "Site effects on nodal graph measures: analysis of variance given the preserved "
        "covariates, with one scan per person." + _IN_SAMPLE,
        {
            **_METHOD,
            **_COHORT,
            **_EITHER_MEASURE,
            **_NODE,
            **_SITE_EFFECT,
            "q": "Benjamini-Hochberg false discovery rate over the measure's nodes.",
        },
    ),
    "matchedpairs": Schema(
        "People matched one to one between two sites, as in Newlin et al.: the same sex, and ages "
        "within a year. The matching is as large as possible, and then as close as possible.",
        {
            **_SITE_PAIR,
            "scan_a": "The scan of the person at the first site.",
            "scan_b": "The scan of their match at the second.",
            "sex": "The sex of both.",
            "age_a": "The first one's age.",
            "age_b": "The second one's age.",
        },
    ),
    "matchedeffects": Schema(
        "Differences in global graph measures between two sites' matched people." + _IN_SAMPLE,
        {
            **_METHOD,
            **_SITE_PAIR,
            **_MEASURE,
            "pairs": "The number of matched pairs.",
            "d": "Cohen's d, site_a minus site_b. Below 0.2 is small, and above 0.5 large.",
            "u": "The Mann-Whitney statistic of site_a.",
            "p": "Its two-sided p-value, by the normal approximation.",
        },
    ),
}

# vaescans and vaenotes are always there. The others need a matched cohort, and vaenotes says why
# they are absent.
VAE_TABLES = {
    "vaescans": Schema(
        "Each scan's network measures at the target site: predicted by the VAE's heads, and "
        "recomputed from the harmonized matrix. Predictions lie nearer the mean than people do.",
        {
            **_SCAN,
            **_VAE_MEASURE,
            "predicted": "A prediction from the scan's latent code, not a property of any matrix.",
            "recomputed": "The measure of the scan's harmonized matrix; missing if not sampled.",
        },
    ),
    "vaebootstraps": Schema(
        "The difference between two sites' matched people, for each training run of the VAE.",
        {
            "bootstrap": "The training run, counted from 1.",
            **_VAE_SOURCE,
            **_VAE_MEASURE,
            "d": "Cohen's d, site_a minus site_b of the table vaematched.",
            "p": "The p-value of the two-sided Mann-Whitney U test.",
            "agreement": f"The {_AGREEMENT}.",
        },
    ),
    "vaematched": Schema(
        "The difference between two sites' matched people, over the training runs of the VAE.",
        {
            **_VAE_SOURCE,
            **_VAE_MEASURE,
            **_VAE_MATCHED,
            "abs_d": "The mean of the absolute Cohen's d. Newlin et al. call below 0.2 small.",
            "abs_d_sd": "Its standard deviation over the runs; missing for one run.",
            "abs_d_min": "Its lowest value.",
            "abs_d_max": "Its highest value.",
            "abs_d_chance": "The mean absolute d of two samples of this size from one population.",
            "p_median": "The median p-value of the two-sided Mann-Whitney U test.",
            "significant_share": "Share of the runs with p below 0.05.",
            "agreement": f"The mean {_AGREEMENT}. Near 0, people's differences were lost.",
        },
    ),
    "vaeheads": Schema(
        "How well the VAE's heads tell the matched people's sex and age from their connectomes.",
        {
            "figure": "sex_accuracy (a share), or age_mae or age_rmse (in years).",
            **_VAE_MATCHED,
            "value": "The mean over the training runs.",
            "value_sd": "Its standard deviation over the runs; missing for one run.",
            "value_min": "Its lowest value.",
            "value_max": "Its highest value.",
            "baseline": "The figure for always guessing these people's commoner sex or mean age.",
        },
    ),
    "vaenotes": Schema(
        "What was left out of the VAE's evaluation, and why.",
        {"note": "A sentence for the reader."},
    ),
}

ANALYSIS_TABLES = {
    "brainage": Schema(
        "The error of an age predictor trained on half of one site, in people it was not trained "
        "on. Every protocol and method is tested on the same people.",
        {
            **_BRAIN_AGE_RUN,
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
    "brainagepredictions": Schema(
        "The predicted age of each test person.",
        {
            **_BRAIN_AGE_RUN,
            "participant_id": "The test person.",
            "scan_id": "Their first scan at the site.",
            "site": "The site of that scan.",
            "age": "The true age.",
            "predicted_age": "The predicted age.",
        },
    ),
    "brainagemodels": Schema(
        "The age predictors: PCA and support vector regression, tuned by five-fold "
        "cross-validation on the training people.",
        {
            **_BRAIN_AGE_RUN,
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
    "contrast": Schema(
        "Differences between cases and controls in each graph measure. Each person counts once, "
        "and standard errors are clustered by person, or by family with `family_column`.",
        {
            **_COMPARED,
            "column": "The column that holds the groups.",
            "case": "Its level for cases.",
            "control": "Its level for controls.",
            "term": (
                "group: cases minus controls. group:age: the cases' slope on age minus the "
                "controls', from a second model that adds this term. Where people were followed "
                "over time, both are of first scans. group:time: the cases' change within a person "
                "per time_unit minus the controls', in those who have a later scan."
            ),
            "measure": "The graph measure.",
            "cases": "The number of people who are cases.",
            "controls": "The number of people who are controls.",
            "estimate": "The term's coefficient, in the measure's units (per unit of age or time).",
            "estimate_low": "Lower end of its 95% interval.",
            "estimate_high": "Upper end of its 95% interval.",
            "d": (
                "Cohen's d: the estimate over the residual standard deviation. For group:age, the "
                "change in d over one standard deviation of age, and for group:time per time_unit."
            ),
            "d_low": "Lower end of its 95% interval.",
            "d_high": "Upper end of its 95% interval.",
            "p": "Two-sided p-value; missing where the measure is constant or cannot be tested.",
            "q": "Benjamini-Hochberg FDR over the measures of this method, adjustment and term.",
        },
        optional={
            "time_unit": "For group:time: year, or visit where only the scans' order is known.",
            # Where a column holds head motion, for the term group.
            "d_motion": "d with head motion in the model too, in the scans that have a value.",
            "p_motion": "Its two-sided p-value.",
            "q_motion": "Its false discovery rate, as for q.",
        },
    ),
    "clinical": Schema(
        "Partial Spearman correlations between clinical scores and graph measures, each averaged "
        "over a person's scans.",
        {
            **_COMPARED,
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
    "sweep": Schema(
        "The analyses at each consistency of `sweep` and at the run's own, as a run with that "
        "`consistency` gives them. A region or a connection is listed only if its p_fwe or "
        "p_network is below 0.05 at some consistency.",
        {
            "consistency": "The share of all possible edges that the mask was to keep.",
            "kept_edges": "The number that it kept.",
            "table": (
                "The table that such a run has this row in: contrast or clinical for the whole "
                "brain, wherenodes for a region, and whereedges for a connection."
            ),
            **{name: _COMPARED[name] for name in ("method", "adjustment", "subset")},
            "column": "The column that holds the groups or the score.",
            "case": "Its level for cases; missing for a score.",
            "control": "Its level for controls; missing for a score.",
            "term": "What was tested, as that table names it; missing for clinical.",
            "measure": "The graph measure; missing for a connection.",
            "node_a": "The region, or the connection's first region.",
            "node_b": "The connection's second region.",
            "effect": "That table's d, which is cases minus controls; for clinical, its rho.",
            "effect_low": "Lower end of its 95% interval.",
            "effect_high": "Upper end of its 95% interval.",
            "p": "Two-sided p-value, not corrected.",
            "q": "The false discovery rate, over the tests of this consistency alone.",
            "p_fwe": "The family-wise p-value of a region or a connection.",
            "p_network": "The family-wise p-value of a connection's subnetwork.",
        },
    ),
}

FIT_TABLES = {
    "excluded": Schema(
        "The scans that were left out.",
        {
            "scan_id": "The scan.",
            "reason": "What it lacks, or the reason that `exclude` gave.",
            "kind": "missing data (by `exclude_incomplete`), or quality (by `exclude`).",
        },
    ),
    "unscanned": Schema(
        "The people who are in a table of participants, but have no connectome in this run.",
        {"participant_id": "The person.", "table": "The name of the file that lists them."},
    ),
    "modelfindings": Schema(
        "What needs attention in each method's fit.",
        {"method": "The method.", "text": "The finding."},
    ),
    # Written once per method, as modelhurdle and so on.
    "model": Schema(
        "What each site's effect was learnt from.",
        {
            **_SITE,
            "people": "People that the site's effect was learnt from.",
            "scans": "Scans that the site's effect was learnt from.",
            "thin_edges": "Edges that too few of them have, so the site's typical effect is used.",
            "added": "Whether the site was added to the model after its fit.",
        },
        # Of the methods that match how often the sites detect an edge.
        optional={
            "dropped_connections": (
                "Share of the fitted scans' connections that were set to zero, to match the sites "
                "that detect them less often."
            ),
            "dropped_weight": "Share of the fitted scans' weight that lay on those connections.",
            "sets_level": "Edges that it detects least often, so that others were matched to it.",
            "too_sparse": (
                "Whether it detects so few connections that matching the others to it would have "
                "cost them too much."
            ),
            "matched": (
                "How much of its excess of connections over the other sites was dropped, from 0 "
                "to 1. Below 1, the limit on dropping held it back."
            ),
            "gap": (
                "Share of the other sites' harmonized connections that it lacks, which no method "
                "restores."
            ),
        },
    ),
}

SCHEMAS = (
    EVALUATION_TABLES | VAE_TABLES | ANALYSIS_TABLES | WHERE_TABLES | DEVIATION_TABLES | FIT_TABLES
)


def described(frames: Mapping[str, pd.DataFrame]) -> dict[str, Table]:
    """Join each frame to the schema of its name. The tables come in the order of this file."""
    names = sorted(frames, key=list(SCHEMAS).index)
    return {name: SCHEMAS[name].table(frames[name]) for name in names}
