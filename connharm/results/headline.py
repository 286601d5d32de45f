"""The headline figures: what each means, and which preservation figure stands beside it."""

from typing import NamedTuple

from connharm.wording import fixed, percent

REMOVAL, PRESERVATION = "removal", "preservation"
_SHARES = ("edge_eta2", "edges_differing", "retest_id", "edges_kept")


class Figure(NamedTuple):
    """Lower is better for a removal figure, and higher for a preservation figure.

    ``beside`` lists the preservation figures to show with it, of which the first known is taken.
    """

    role: str
    title: str
    meaning: str
    beside: tuple[str, ...] = ()


FIGURES = {
    "site_auc": Figure(
        REMOVAL,
        "Site detection in new people",
        "AUC of a random forest that learns site from one half of the people and names that of the "
        "other half, averaged over sites. 0.5 is chance.",
        ("retest_id", "sex_auc", "order_kept"),
    ),
    "held_auc": Figure(
        REMOVAL,
        "Site detection within the test half",
        "AUC of the same forest, trained and tested on different people of the other half. It also "
        "picks up the errors in each site's estimated effect.",
        ("sex_auc", "age_r", "order_kept"),
    ),
    "edge_eta2": Figure(
        REMOVAL,
        "Site effect on edges",
        "Share of an edge's rank variance that site explains, given the preserved covariates, "
        "averaged over edges.",
        ("order_kept",),
    ),
    "graph_f": Figure(
        REMOVAL,
        "Site effect on graph measures",
        "Cohen's f of site, given the preserved covariates, averaged over global graph measures. "
        "0.1 is small, 0.25 medium and 0.4 large.",
        ("weight_kept", "order_kept"),
    ),
    "traveller_difference": Figure(
        REMOVAL,
        "Travelling subjects' difference",
        "Summed absolute difference between a person's weights at two sites, over their mean "
        "absolute sum.",
        ("retest_id", "order_kept"),
    ),
    "edges_differing": Figure(
        REMOVAL,
        "Edges with a site effect",
        "Share of edges whose Kruskal-Wallis test of site passes a false discovery rate of 0.05.",
        ("age_tpr", "order_kept"),
    ),
    "retest_id": Figure(
        PRESERVATION,
        "Retest identification",
        "Share of repeated scans whose most similar scan at their site, outside their own session, "
        "is the same person's.",
    ),
    "sex_auc": Figure(
        PRESERVATION,
        "Sex prediction",
        "AUC within sites of a ridge regression that learns sex from one half of the people. A "
        "method that is told each scan's sex can pass it on in the weights.",
    ),
    "age_r": Figure(
        PRESERVATION,
        "Age prediction",
        "Correlation within sites between age and its ridge prediction, learnt from one half of "
        "the people. A method that is told each scan's age can pass it on in the weights.",
    ),
    "order_kept": Figure(
        PRESERVATION,
        "Order of people kept",
        "Spearman correlation of an edge before and after within a site, averaged over edges and "
        "sites.",
    ),
    "weight_kept": Figure(
        PRESERVATION,
        "Weight kept inside the mask",
        "Share of the input's weight, inside the mask, that lies on edges still present.",
    ),
    "edges_kept": Figure(
        PRESERVATION,
        "Connections kept inside the mask",
        "Share of the input's connections, inside the mask, that are still present.",
    ),
    "age_tpr": Figure(
        PRESERVATION,
        "Age associations kept",
        "Share of a site's significant age associations that remain so with the same sign, over "
        "all sites.",
    ),
}


def figure_value(figure: str, value: float) -> str:
    """A headline figure, as a percentage if it is a share."""
    return percent(value) if figure in _SHARES else fixed(value)
