"""The methods text's paragraph on the graph measures, from which a reader can compute them."""

from collections.abc import Iterator

from connharm.graph import RELATIVE
from connharm.report import references as refs
from connharm.report.references import Bibliography
from connharm.results.finished_run import Results

_CLUSTERING = (
    "A node’s clustering was the geometric mean of the three weights that join it and two of its "
    "neighbours, averaged over all pairs of neighbours, with 0 for a missing edge."
)
_PARTICIPATION = (
    "A node’s participation was 1 minus the sum of the squared shares of its strength that lay in "
    "each module."
)
_PATHS = (
    "Path length was the mean length of the shortest paths between all connected pairs of nodes, "
    "and the other pairs made up the unreachable share. Global efficiency was the mean inverse of "
    "that length over all pairs, with 0 for unreachable ones."
)
_BETWEENNESS = (
    "A node’s betweenness was the share of the shortest paths between two other nodes that passed "
    "through it, averaged over all such pairs."
)


def graph_text(results: Results, book: Bibliography) -> Iterator[str]:
    if not results.has("graphscans"):
        return
    names = set(results.tables["graphscans"])
    masked = ", within the edge mask" * results.has_mask
    yield (
        f"Graph measures were computed on each scan before and after harmonization{masked}, "
        f"following the Brain Connectivity Toolbox {book.cite(refs.RUBINOV)}."
    )
    if "mean_weight" in names:
        nodal = " or at a node" * (not results.kind.is_signed)
        yield f"Mean weights were of the edges that had a value, in the whole scan{nodal}."
    yield from _signed(results, book) if results.kind.is_signed else _unsigned(results, names)
    if any("hemispheric" in name for name in names):
        yield (
            "Intra- and inter-hemispheric measures took only the edges within either hemisphere, "
            "and only those between the two."
        )


def _modules(results: Results, quality: str) -> str:
    return (
        f"Modules were found by Louvain’s random search (seed {results.settings['seed']}), and "
        f"modularity was {quality}."
    )


def _unsigned(results: Results, names: set[str]) -> Iterator[str]:
    yield (
        "A node’s strength was the sum of its weights, global strength the sum over all edges, and "
        "density the share of possible edges that were present."
    )
    yield f"An edge’s length was the inverse of its weight. {_PATHS}"
    yield "Edges per path was the mean number of edges in those shortest paths."
    yield _BETWEENNESS
    yield _CLUSTERING
    yield (
        "Its local efficiency was, averaged over the same pairs, the cube root of the product of "
        "its weights to the two, divided by their distance through its neighbours alone, for which "
        "each edge’s length was replaced by its cube root."
    )
    yield _modules(results, "Newman’s Q of those modules")
    yield _PARTICIPATION
    yield "A node with too few edges for a measure had 0, and counted in the mean over nodes."
    yield "Assortativity was the Pearson correlation between the strengths at an edge’s two ends."
    yield (
        "The rich-club coefficient was the weight of the edges among the nodes of at least a given "
        "degree, over that of equally many of the strongest edges, averaged over every whole "
        "number above the lowest degree that left an edge."
    )
    if any(name.endswith("_mm") for name in names):
        yield (
            "For the measures in millimetres, an edge’s length was its mean streamline length, "
            "which was not harmonized, and its weight was the inverse of that."
        )
    if results.only_relative:
        yield (
            "For nodal clustering, and for path length and efficiency by inverse weight, each scan "
            "was first divided by its largest weight."
        )
    elif names & {*RELATIVE.values()}:
        yield (
            "The measures took the weights as they were, except those named relative, for which "
            "each scan was divided by its largest weight."
        )


def _signed(results: Results, book: Bibliography) -> Iterator[str]:
    weights = "correlations, not Fisher’s z" if results.kind.is_correlation else "signed weights"
    yield f"The measures took the {weights}, and a region without signal was left out of its scan."
    yield (
        "Strength, clustering and participation were computed on the positive weights and on the "
        f"sizes of the negative ones {book.cite(refs.RUBINOV_SIGNED)}."
    )
    yield "A node’s strength was the sum of its weights."
    yield _CLUSTERING
    yield _modules(results, "the signed Q* of those modules")
    yield _PARTICIPATION
    yield f"Paths followed the positive weights, with their inverses as lengths. {_PATHS}"
    yield _BETWEENNESS
    yield (
        "For betweenness, all regions of the atlas counted in the pairs. It and strength were then "
        "divided by the share of the node’s edges that had a value."
    )
    yield "The share of negative edges was of those with a value."
