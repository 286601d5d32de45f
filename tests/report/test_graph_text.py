"""A reader who has only the methods text gets our graph measures from the written matrices.

Each function here follows the sentence that it quotes, with none of connharm's code or bctpy's.
"""

from itertools import combinations

import numpy as np
import pytest
from scipy.sparse.csgraph import shortest_path

from connharm.cohort import to_matrices
from connharm.graph import TITLES, hemispheres_of
from connharm.simulate import simulate_cohort
from tests.commands import matrix_files, read_matrix, study_of
from tests.report import test_kinds
from tests.report.runs import group_run
from tests.report.test_methods_text import written


class Reader:
    def __init__(self, text):
        self.text = text

    def reads(self, *phrases):
        for phrase in phrases:
            assert phrase in self.text

    def paths(self, lengths, regions=None):
        """With ``regions``, the others count only in the pairs of betweenness."""
        self.reads(
            "mean length of the shortest paths between all connected pairs of nodes",
            "the other pairs made up the unreachable share",
            "mean inverse of that length over all pairs, with 0 for unreachable ones",
            "between two other nodes that passed through it, averaged over all such pairs",
        )
        count = len(lengths)
        distances, previous = shortest_path(lengths, return_predecessors=True)
        pairs = list(combinations(range(count) if regions is None else regions, 2))
        apart, passed, hops = np.array([distances[pair] for pair in pairs]), np.zeros(count), []
        for start, node in (pair for pair in pairs if distances[pair] < np.inf):
            hops.append(1)
            while (node := previous[start, node]) != start:
                passed[node] += 1
                hops[-1] += 1
        return {
            "path_length": apart[apart < np.inf].mean(),
            "global_efficiency": (1 / apart).mean(),
            "unreachable_share": np.isinf(apart).mean(),
            "edge_count": np.mean(hops),
            "betweenness": passed / ((count - 1) * (count - 2) / 2),
        }

    def clustering(self, weights):
        self.reads("geometric mean of the three weights that join it and two of its neighbours")
        return over_neighbours(weights, lambda own, among: np.cbrt(np.outer(own, own) * among))

    def local_efficiency(self, weights):
        self.reads(
            "cube root of the product of its weights to the two, divided by their distance through "
            "its neighbours alone, for which each edge’s length was replaced by its cube root"
        )

        def of_pairs(own, among):
            distances = shortest_path(np.cbrt(inverse(among)), "D")
            return np.cbrt(np.outer(own, own)) * inverse(distances)

        return over_neighbours(weights, of_pairs)

    def rich_club(self, weights):
        self.reads(
            "at least a given degree", "every whole number above the lowest degree that left"
        )
        degrees, strongest, shares = (weights > 0).sum(1), np.sort(upper(weights))[::-1], []
        for least in range(degrees.min() + 1, degrees.max() + 1):
            club = upper(weights[degrees >= least][:, degrees >= least])
            if club.any():
                shares.append(club.sum() / strongest[: np.count_nonzero(club)].sum())
        return np.mean(shares) if shares else np.nan

    def unsigned(self, weights, millimetres, sides):
        self.reads(
            "An edge’s length was the inverse of its weight",
            "mean number of edges in those shortest paths",
            "Pearson correlation between the strengths at an edge’s two ends",
            "its mean streamline length, which was not harmonized, and its weight was the inverse",
            "named relative, for which each scan was divided by its largest weight",
            "only the edges within either hemisphere, and only those between the two",
            "had 0, and counted in the mean over nodes",
        )
        strength, ends, relative = weights.sum(1), np.nonzero(weights), weights / weights.max()
        paths, by_mm = self.paths(inverse(weights)), self.paths(millimetres * (weights > 0))
        scaled, local = self.paths(inverse(relative)), self.local_efficiency(weights)
        in_mm = self.local_efficiency(inverse(millimetres * (weights > 0)))
        alike = upper(np.equal.outer(sides, sides))
        return {
            "strength": strength,
            "betweenness": paths["betweenness"],
            "local_efficiency": local,
            "clustering": self.clustering(weights),
            "local_efficiency_relative": self.local_efficiency(relative),
            "clustering_relative": self.clustering(relative),
            "global_strength": upper(weights).sum(),
            "intra_hemispheric_strength": upper(weights)[alike].sum(),
            "inter_hemispheric_strength": upper(weights)[~alike].sum(),
            "mean_strength": strength.mean(),
            "density": (upper(weights) > 0).mean(),
            "assortativity": np.corrcoef(strength[ends[0]], strength[ends[1]])[0, 1],
            "rich_club": self.rich_club(weights),
            "mean_clustering_unscaled": self.clustering(weights).mean(),
            "unreachable_share": paths["unreachable_share"],
            "global_efficiency": paths["global_efficiency"],
            "global_efficiency_mm": by_mm["global_efficiency"],
            "global_efficiency_relative": scaled["global_efficiency"],
            "path_length_inverse_weight_relative": scaled["path_length"],
            "mean_local_efficiency_inverse_weight_relative": self.local_efficiency(relative).mean(),
        } | {
            f"{name}_{way}": value
            for way, found, near in (("inverse_weight", paths, local), ("mm", by_mm, in_mm))
            for name, value in {
                "path_length": found["path_length"],
                "edge_count": found["edge_count"],
                "mean_betweenness": found["betweenness"].mean(),
                "mean_local_efficiency": near.mean(),
            }.items()
        }

    def signed(self, values):
        self.reads(
            "took the correlations, not Fisher’s z, and a region without signal was left out",
            "on the positive weights and on the sizes of the negative ones",
            "Paths followed the positive weights, with their inverses as lengths",
            "For betweenness, all regions of the atlas counted in the pairs",
            "It and strength were then divided by the share of the node’s edges that had a value",
        )
        known = (~np.isnan(values) & ~np.eye(len(values), dtype=bool)).sum(1) / (len(values) - 1)
        known[known == 0] = np.nan
        paths = self.paths(inverse(np.fmax(values, 0)), np.flatnonzero(known > 0))
        edges = upper(values)[~np.isnan(upper(values))]
        found = {
            "mean_weight": edges.mean(),
            "negative_share": (edges < 0).mean(),
            "betweenness_positive": paths["betweenness"] / known,
            "path_length_positive": paths["path_length"],
            "global_efficiency_positive": paths["global_efficiency"],
            "unreachable_share": paths["unreachable_share"],
        }
        for sign, weights in (("positive", np.fmax(values, 0)), ("negative", np.fmax(-values, 0))):
            found[f"strength_{sign}"] = weights.sum(1) / known
            found[f"clustering_{sign}"] = self.clustering(weights) + 0 * known
            for name in (f"strength_{sign}", f"clustering_{sign}"):
                found[f"mean_{name}"] = np.nanmean(found[name])
        return found


def upper(matrix):
    return matrix[np.triu_indices(len(matrix), 1)]


def inverse(values):
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)


def over_neighbours(weights, of_pairs):
    means = np.zeros(len(weights))
    for node, row in enumerate(weights):
        if len(near := np.flatnonzero(row)) > 1:
            means[node] = upper(of_pairs(row[near], weights[near][:, near])).mean()
    return means


def compare(run, output, measure, scans=4):
    """Hold the tables to the reader's numbers. Only what rests on the random modules is left."""
    whole, nodal = (
        run.tables[name].query("method != 'none'") for name in ("graphscans", "graphnodes")
    )
    paths = matrix_files(output, run.record["methods"][0])
    files = {path.name.split("_atlas-")[0]: path for path in paths}
    for row in whole.iloc[:: len(whole) // scans].to_dict("records"):
        matrix = read_matrix(files[row["scan_id"]])
        ours = row | nodal[nodal["scan_id"] == row["scan_id"]].to_dict("list")
        theirs = measure(matrix, row["scan_id"])
        left = (ours.keys() & TITLES.keys()) - theirs.keys()
        assert all("modularity" in name or "participation" in name for name in left), left
        for name, value in theirs.items():
            assert ours[name] == pytest.approx(value, rel=2e-5, nan_ok=True), name


def test_amounts_with_lengths(tmp_path):
    cohort = simulate_cohort(site_sizes=(8, 8), nodes=16, repeat_share=0, patient_share=0.5).cohort
    options = "--method", "gamma-glm", "--evaluation", "none", "--clinical", "score"
    study = study_of(cohort, tmp_path, "qsirecon")
    run = group_run(study, tmp_path / "out", *options, "--permutations", "100")
    reader = Reader(" ".join(written(run).paragraphs))
    lengths = dict(zip(cohort.scans["scan_id"], to_matrices(cohort.lengths), strict=True))
    sides = np.array(hemispheres_of(cohort.nodes["label"]))
    compare(run, tmp_path / "out", lambda w, scan: reader.unsigned(w, lengths[scan], sides))


def test_correlations_with_regions_without_signal(tmp_path):
    study = test_kinds.study_of(test_kinds.correlations(), tmp_path / "study")
    options = "--method", "combat", "--evaluation", "none", "--clinical", "score"
    options += (*test_kinds.options(study, "correlation"), "--permutations", "100")
    run = group_run(study, tmp_path / "out", *options)
    reader = Reader(" ".join(written(run).paragraphs))
    compare(run, tmp_path / "out", lambda values, _: reader.signed(values))
