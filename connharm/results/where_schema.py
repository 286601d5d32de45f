"""The tables on where in the brain a group or a score makes a difference."""

from connharm.results.table import Schema

_KEY = {
    "method": "The harmonization method, or none for the input inside the mask, if any.",
    "term": "What was tested: COLUMN=CASE,CONTROL for two groups, or the column of a score.",
}
_TEST = {
    "people": "The number of people who have a value here.",
    "d": (
        "Cohen's d given the covariates: cases minus controls, or the change over one standard "
        "deviation of the score, in residual standard deviations."
    ),
    "d_low": "Lower end of its 95% interval, which is not corrected for the number of tests.",
    "d_high": "Upper end of that interval.",
    "z": (
        "The test statistic, from the ranks within each site. It is above 0 where cases are "
        "higher, or where values rise with the score. By chance, its standard deviation is 1."
    ),
    "p": (
        "Two-sided permutation p-value, not corrected. Where no permutation reached z, it comes "
        "from the normal distribution if that gives less."
    ),
}
# Where a column holds head motion, for two groups.
_MOTION = {
    "d_motion": "d with head motion in the model too, in the scans that have a value.",
    "q_motion": "q with head motion in the model.",
    "p_fwe_motion": "p_fwe with head motion in the model.",
}

WHERE_TABLES = {
    "where": Schema(
        "The tests of connections, regions and subnetworks: what was asked, and what was found. "
        "Each method is applied blind to the scans' groups, so that it cannot make them differ.",
        {
            **_KEY,
            "column": "The column that holds the groups or the score.",
            "case": "Its level for cases; missing for a score.",
            "control": "Its level for controls; missing for a score.",
            "subset": "The scans that were analysed, as COLUMN=VALUE, or all.",
            "covariates": "What the statistical model controls for.",
            "people": "The number of people.",
            "cases": "The number of people who are cases.",
            "controls": "The number of people who are controls.",
            "permutations": "The number of random permutations.",
            "edges": "The number of connections that could be tested.",
            "edges_fdr": "How many of them have q below 0.05.",
            "edges_fwe": "How many have p_fwe below 0.05.",
            "edges_network": "How many have p_network below 0.05.",
            "networks": "The number of subnetworks that those form.",
            "nodes": "The number of regions that could be tested.",
            "nodes_fwe": "How many of them have a measure with p_fwe below 0.05.",
        },
    ),
    "whereedges": Schema(
        "Each connection that could be tested, in the order of the upper triangle. Effects are of "
        "the square root of an amount, Fisher's z of a correlation, and other weights as they are.",
        {
            **_KEY,
            "node_a": "The label of the edge's first node.",
            "node_b": "That of its second node.",
            **_TEST,
            "q": "Benjamini-Hochberg FDR over the connections of this method and term.",
            "p_fwe": (
                "Family-wise p-value over those connections: how often a permutation's largest z, "
                "of either sign, reached this one. A small value is evidence about this connection."
            ),
            "score": "Its threshold-free network score (Baggio et al. 2018).",
            "p_network": (
                "How often a permutation's largest score reached this one. A small value says that "
                "a subnetwork which includes this connection has an effect somewhere. It does not "
                "say that this connection has one."
            ),
            "network": "The number of its subnetwork; missing unless p_network is below 0.05.",
        },
        optional={**_MOTION, "p_network_motion": "p_network with head motion in the model."},
    ),
    "wherenodes": Schema(
        "Each measure of each region that could be tested. Its strength or mean weight is of its "
        "own connections. The other measures also move when its neighbours' connections do.",
        {
            **_KEY,
            "node": "The node's label.",
            "measure": "The graph measure.",
            **_TEST,
            "q": "Benjamini-Hochberg FDR over all regions and measures of this method and term.",
            "p_fwe": (
                "Family-wise p-value over those: how often a permutation's largest z, of either "
                "sign, reached this one."
            ),
        },
        optional=_MOTION,
    ),
    "wherenetworks": Schema(
        "The subnetworks: connected sets of connections that have p_network below 0.05 and an "
        "effect in one direction. Their exact borders are not tested.",
        {
            **_KEY,
            "network": "Its number, from 1 for the one with the highest score.",
            "direction": "higher or lower: in cases than in controls, or with a higher score.",
            "edges": "The number of its connections.",
            "nodes": "The number of regions that they join.",
            "hubs": "The three regions with the most of its connections.",
            "d_mean": "Its connections' mean d. They were picked for it, so this overstates it.",
            "p_network": "The smallest p_network among them, which is corrected for all edges.",
        },
    ),
}
