"""What each graph measure is called and what it means."""

from collections.abc import Iterable

from connharm.weights import WeightKind

UNREACHABLE_SHARE = "unreachable_share"
# The measures that also come on each scan divided by its largest weight, as in Shen et al.
RELATIVE = {
    name: f"{name}_relative"
    for name in (
        "local_efficiency",
        "clustering",
        "path_length_inverse_weight",
        "global_efficiency",
        "mean_local_efficiency_inverse_weight",
    )
}
NODAL_MEASURES = (
    "strength",
    "betweenness",
    "local_efficiency",
    "clustering",
    "participation",
    "local_efficiency_relative",
    "clustering_relative",
)
HEMISPHERIC_MEASURES = ("intra_hemispheric_strength", "inter_hemispheric_strength")
SHEN_MEASURES_UNSCALED = (
    "global_strength",
    *HEMISPHERIC_MEASURES,
    "path_length_inverse_weight",
    "global_efficiency",
    "modularity",
)
SHEN_MEASURES = tuple(RELATIVE.get(name, name) for name in SHEN_MEASURES_UNSCALED)
NEWLIN_MEASURES = (
    "mean_betweenness_inverse_weight",
    "modularity",
    "assortativity",
    "mean_participation",
    "mean_clustering_unscaled",
    "mean_strength",
    "mean_local_efficiency_inverse_weight",
    "global_efficiency",
    "density",
    "rich_club",
    "path_length_inverse_weight",
    "edge_count_inverse_weight",
)
NEWLIN_MEASURES_RELATIVE = tuple(RELATIVE.get(name, name) for name in NEWLIN_MEASURES)
# What five of Newlin's measures become where there is a length matrix.
IN_MILLIMETRES = {
    "mean_betweenness_inverse_weight": "mean_betweenness_mm",
    "mean_local_efficiency_inverse_weight": "mean_local_efficiency_mm",
    "global_efficiency": "global_efficiency_mm",
    "path_length_inverse_weight": "path_length_mm",
    "edge_count_inverse_weight": "edge_count_mm",
}
NEWLIN_MEASURES_MM = tuple(IN_MILLIMETRES.get(name, name) for name in NEWLIN_MEASURES)
_MEAN_WEIGHTS = ("mean_weight", "intra_hemispheric_weight", "inter_hemispheric_weight")

_BY_WEIGHT = " An edge's length is the inverse of its weight."
_DIVIDED = (
    " The scan is first divided by its largest weight, as in Shen et al., so a change in that one"
    " edge moves the whole measure."
)
_BY_MM = " An edge's length is its mean streamline length in millimetres."
_BETWEENNESS = "Share of the shortest paths between other nodes that pass through the node"
_LOCAL = "Efficiency of the paths among the node's neighbours, without the node (Wang et al.)"
_GLOBAL = "Mean inverse shortest-path length over all pairs of nodes; unreachable pairs count as 0."
_PATH = "Mean shortest-path length over the reachable pairs of nodes."
_EDGES = "Mean number of edges in a shortest path, over the reachable pairs of nodes."
_CLUSTERING = "Mean geometric-mean weight of the triangles that the node could be part of"
_PARTICIPATION = "How evenly the node's weight spreads over the Louvain modules, from 0 to 1"

_UNSIGNED = {
    "strength": ("Strength", "Sum of the node's weights."),
    "betweenness": ("Betweenness", f"{_BETWEENNESS}.{_BY_WEIGHT}"),
    "local_efficiency": ("Local efficiency", f"{_LOCAL}.{_BY_WEIGHT}"),
    "clustering": ("Clustering", f"{_CLUSTERING}, in the units of the weights."),
    "participation": ("Participation", f"{_PARTICIPATION}."),
    "global_strength": ("Global strength", "Sum of the weights, each edge counted once."),
    "intra_hemispheric_strength": (
        "Intra-hemispheric strength",
        "Sum of the weights of the edges within either hemisphere.",
    ),
    "inter_hemispheric_strength": (
        "Inter-hemispheric strength",
        "Sum of the weights of the edges between the hemispheres.",
    ),
    "path_length_inverse_weight": ("Path length (inverse weight)", _PATH + _BY_WEIGHT),
    "global_efficiency": ("Global efficiency", _GLOBAL + _BY_WEIGHT),
    "modularity": ("Modularity", "Newman's Q of the modules that a seeded Louvain search finds."),
    "mean_betweenness_inverse_weight": (
        "Mean betweenness",
        f"{_BETWEENNESS}, averaged over nodes.{_BY_WEIGHT}",
    ),
    "assortativity": (
        "Assortativity",
        "Correlation between the strengths at an edge's two ends. Missing if all are equal.",
    ),
    "mean_participation": ("Mean participation", f"{_PARTICIPATION}, averaged over nodes."),
    "mean_clustering_unscaled": (
        "Mean clustering",
        f"{_CLUSTERING}, in the units of the weights, averaged over nodes.",
    ),
    "mean_strength": ("Mean strength", "Sum of a node's weights, averaged over nodes."),
    "mean_local_efficiency_inverse_weight": (
        "Mean local efficiency",
        f"{_LOCAL}, averaged over nodes.{_BY_WEIGHT}",
    ),
    "density": ("Density", "Share of all possible edges that are present."),
    "rich_club": (
        "Rich club",
        "Weight among the nodes of at least a given degree, as a share of that of as many of the "
        "strongest edges, averaged over degrees. Missing if all nodes have the same degree.",
    ),
    "edge_count_inverse_weight": ("Edges per path", _EDGES + _BY_WEIGHT),
    "mean_betweenness_mm": (
        "Mean betweenness (mm paths)",
        f"{_BETWEENNESS}, averaged over nodes.{_BY_MM}",
    ),
    "mean_local_efficiency_mm": (
        "Mean local efficiency (1/mm)",
        f"{_LOCAL}, averaged over nodes.{_BY_MM}",
    ),
    "global_efficiency_mm": ("Global efficiency (1/mm)", _GLOBAL + _BY_MM),
    "path_length_mm": ("Path length (mm)", _PATH + _BY_MM),
    "edge_count_mm": ("Edges per path (mm paths)", _EDGES + _BY_MM),
    UNREACHABLE_SHARE: ("Unreachable pairs", "Share of the pairs of nodes that no path joins."),
    "local_efficiency_relative": ("Relative local efficiency", f"{_LOCAL}.{_BY_WEIGHT}{_DIVIDED}"),
    "clustering_relative": ("Relative clustering", f"{_CLUSTERING}.{_DIVIDED}"),
    "path_length_inverse_weight_relative": ("Relative path length", _PATH + _BY_WEIGHT + _DIVIDED),
    "global_efficiency_relative": ("Relative global efficiency", _GLOBAL + _BY_WEIGHT + _DIVIDED),
    "mean_local_efficiency_inverse_weight_relative": (
        "Relative mean local efficiency",
        f"{_LOCAL}, averaged over nodes.{_BY_WEIGHT}{_DIVIDED}",
    ),
}
_PRESENT = "Mean weight of the edges that have a value"
_MEANS = {
    "mean_weight": ("Mean weight", f"{_PRESENT}."),
    "intra_hemispheric_weight": ("Intra-hemispheric weight", f"{_PRESENT}, within a hemisphere."),
    "inter_hemispheric_weight": ("Inter-hemispheric weight", f"{_PRESENT}, between hemispheres."),
    "node_weight": ("Node's mean weight", f"{_PRESENT}, at this node. Missing if there is none."),
}

_ON_POSITIVE = f" Paths use the positive weights alone.{_BY_WEIGHT}"
_SIGNED_NODAL: dict[str, tuple[str, str]] = {
    f"{name}_{sign}": (f"{sign.capitalize()} {name}", text.format(sign))
    for name, text in {
        "strength": "Summed size of the node's {} weights, scaled up for any missing edges.",
        "participation": "How evenly the node's {} weight spreads over the modules, from 0 to 1.",
        "clustering": f"{_CLUSTERING}, among the {{}} weights and by their size.",
    }.items()
    for sign in ("positive", "negative")
}
_SIGNED = {
    **_SIGNED_NODAL,
    "betweenness_positive": ("Betweenness", f"{_BETWEENNESS}.{_ON_POSITIVE}"),
    **{
        f"mean_{name}": (f"Mean {title.lower()}", f"{text} Averaged over the nodes with signal.")
        for name, (title, text) in _SIGNED_NODAL.items()
    },
    "negative_share": ("Negative edges", "Share of the edges with a value that are below 0."),
    "modularity_signed": (
        "Signed modularity",
        "Rubinov and Sporns's Q* of the modules that a seeded Louvain search finds. It rewards "
        "positive weights within modules and, less strongly, negative ones between them.",
    ),
    "path_length_positive": ("Path length", _PATH + _ON_POSITIVE),
    "global_efficiency_positive": ("Global efficiency", _GLOBAL + _ON_POSITIVE),
}

_TEXTS = _MEANS | _SIGNED | _UNSIGNED
_NODAL = {*NODAL_MEASURES, *_SIGNED_NODAL, "betweenness_positive", "node_weight"}
TITLES = {name: title for name, (title, _) in _TEXTS.items()}
DESCRIPTIONS = {name: description for name, (_, description) in _TEXTS.items()}


def measures_of(
    kind: str | WeightKind, *, lengths: bool = False, headline: bool = False
) -> tuple[str, ...]:
    """The names of the measures that are defined for this kind of weight.

    Parameters
    ----------
    lengths
        Include those that need streamline lengths.
    headline
        Only the few global ones by which a method is judged on held-out people.
    """
    kind = WeightKind.named(kind)
    if kind.is_signed:
        every: tuple[str, ...] = (*_MEAN_WEIGHTS, *_SIGNED, UNREACHABLE_SHARE)
        few: tuple[str, ...] = (
            *_MEAN_WEIGHTS,
            "mean_strength_positive",
            "mean_strength_negative",
            "path_length_positive",
            "global_efficiency_positive",
            "modularity_signed",
            "mean_clustering_positive",
        )
    elif kind.is_amount:
        every = tuple(_UNSIGNED)
        few = (*SHEN_MEASURES_UNSCALED, "density", "mean_clustering_unscaled")
    else:
        # Its sums and modules mostly show which edges are present, which no method changes.
        every = (*_MEANS, *_UNSIGNED)
        few = (
            *_MEAN_WEIGHTS,
            "path_length_inverse_weight",
            "global_efficiency",
            "mean_clustering_unscaled",
        )
    if headline:
        return few
    return tuple(name for name in every if lengths or name not in IN_MILLIMETRES.values())


def is_nodal(measure: str) -> bool:
    """Whether a measure has a value for each node, and not one for the scan."""
    return measure in _NODAL


def counted_once(names: Iterable[str]) -> list[str]:
    """These measures, less each relative one whose version on the weights themselves is there."""
    names = list(dict.fromkeys(names))
    twins = {RELATIVE[name] for name in names if name in RELATIVE}
    return [name for name in names if name not in twins]
