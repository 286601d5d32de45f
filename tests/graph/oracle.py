"""Every measure of one scan, by bctpy."""

import warnings

import bct
import numpy as np


def path_measures(lengths, weights):
    """Betweenness, local and global efficiency, path length, edge count and unreachable share."""
    nodes = len(lengths)
    distances, hops = bct.distance_wei(lengths)
    pairs = ~np.eye(nodes, dtype=bool)
    reachable = pairs & np.isfinite(distances)
    return (
        bct.betweenness_wei(lengths) / ((nodes - 1) * (nodes - 2)),
        bct.efficiency_wei(weights, local=True),
        bct.charpath(distances)[1],
        bct.charpath(distances, include_infinite=False)[0],
        hops[reachable].mean(),
        1 - reachable.sum() / pairs.sum(),
    )


def bctpy_unscaled(weights):
    """The measures that also have a relative version, on the weights as they are."""
    with warnings.catch_warnings(action="ignore"):
        distances = bct.distance_wei(bct.invert(weights))[0]
        local = bct.efficiency_wei(weights, local=True)
        return {
            "local_efficiency": local,
            "clustering": bct.clustering_coef_wu(weights),
            "path_length_inverse_weight": bct.charpath(distances, include_infinite=False)[0],
            "global_efficiency": bct.efficiency_wei(weights),
            "mean_local_efficiency_inverse_weight": local.mean(),
        }


def bctpy_measures(weights, millimetres=None, modules=None):
    """The others that need no hemispheres. Without ``modules``, bctpy searches for its own."""
    with warnings.catch_warnings(action="ignore"):
        scaled = weights / weights.max()
        between, local, efficiency, path, hops, unreachable = path_measures(
            bct.invert(scaled), scaled
        )
        if modules is None:
            modules, modularity = bct.modularity_louvain_und(weights, seed=0)
        else:
            modularity = bct.modularity_und(weights, kci=modules + 1)[1]
        strength, clustering = bct.strengths_und(weights), bct.clustering_coef_wu(scaled)
        participation = bct.participation_coef_sign(weights, modules)[0]
        found = {
            "strength": strength,
            "betweenness": between,
            "local_efficiency_relative": local,
            "clustering_relative": clustering,
            "participation": participation,
            "global_strength": strength.sum() / 2,
            "path_length_inverse_weight_relative": path,
            "global_efficiency_relative": efficiency,
            "modularity": modularity,
            "mean_betweenness_inverse_weight": between.mean(),
            "assortativity": bct.assortativity_wei(weights),
            "mean_participation": participation.mean(),
            "mean_clustering_unscaled": bct.clustering_coef_wu(weights).mean(),
            "mean_strength": strength.mean(),
            "mean_local_efficiency_inverse_weight_relative": local.mean(),
            "density": bct.density_und(weights)[0],
            "rich_club": np.nanmean(bct.rich_club_wu(weights)),
            "edge_count_inverse_weight": hops,
            "unreachable_share": unreachable,
        }
        if millimetres is not None:
            lengths = millimetres * (weights > 0)
            between, local, efficiency, path, hops, _ = path_measures(lengths, bct.invert(lengths))
            found |= {
                "mean_betweenness_mm": between.mean(),
                "mean_local_efficiency_mm": local.mean(),
                "global_efficiency_mm": efficiency,
                "path_length_mm": path,
                "edge_count_mm": hops,
            }
    return found
