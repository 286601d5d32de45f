"""What is compared with the norms: each scan's level, and its regions and edges relative to it."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from connharm.cohort import edge_nodes, is_triangle, node_count
from connharm.design import Design
from connharm.design.disclosure import FEWEST_SUMMARISED
from connharm.runtime.blocks import EdgeArray, joined, map_edge_blocks, map_scan_blocks
from connharm.stats import group_sums, ratio
from connharm.weights import WeightKind

# In its regions, an absent amount counts as this share of its usual size.
FAINTEST = 0.15
# The edges of this quantile of variance count a quarter of the most that any can.
STEADIEST = 0.05
# A region this many median deviations from the others has no say in a scan's level.
BIWEIGHT, STEPS = 5, 4
# How far a region's effect is cleared of its neighbours'. All the way would add their noise to it.
CLEARED = 0.7


def as_values(kind: WeightKind, weights: np.ndarray) -> np.ndarray:
    """Logarithms, Fisher's z or signed values, with NaN where there is none."""
    if kind.is_signed:
        return kind.modelled(weights)
    return np.log(np.where(weights > 0, weights, np.nan))


@dataclass(frozen=True)
class Regions:
    """Takes each edge's departure from its mean as the sum of one effect of each of its regions.

    A region's plain strength would be that of a few large edges, and would fall with any neighbour
    that is damaged. In this weighted least-squares fit, the steady edges count most.

    Attributes
    ----------
    active
        Marks the edges that are given, among all. If those are no matrix, they form one region.
    weights, means
        For each edge: what it counts, and its mean value or, of amounts, its mean share.
    """

    kind: WeightKind
    active: np.ndarray
    weights: np.ndarray
    means: np.ndarray

    @classmethod
    def learn(
        cls, kind: WeightKind, active: np.ndarray, edges: EdgeArray, design: Design
    ) -> Regions:
        sizes = np.ones((len(edges), 1))
        if kind.is_amount:
            sizes = np.vstack([*map_scan_blocks(_totals, edges)])
        means, variances = joined(map_edge_blocks(partial(_moments, kind, sizes, design), edges))
        known = variances > 0
        least = np.quantile(variances[known], STEADIEST) if known.any() else 1
        weights = np.where(known, (least / (variances + least)) ** 2, 0)
        return cls(kind, active, weights.astype(np.float32), (known * means).astype(np.float32))

    def values(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each scan's level, (scans, 1), and what its regions add to that, (scans, regions).

        Both are on the scale of `as_values`. A region none of whose edges has a value has NaN.
        """
        sizes = _totals(block) if self.kind.is_amount else np.ones((len(block), 1))
        gaps = _gaps(self.kind, block / sizes, self.means)
        known = ~np.isnan(gaps) * self.weights
        typical = ratio(np.nansum(gaps * known, axis=1), known.sum(axis=1, dtype=float))[:, None]
        sums = (np.nan_to_num(gaps - typical) * self.weights) @ self._ends
        # Not a matrix product, whose rounding depends on the other scans.
        effects = np.einsum("sr,rq->sq", sums, self._inverse)
        effects[known @ self._ends == 0] = np.nan
        middle = _middle(effects)
        return np.log(sizes) + typical + 2 * middle, effects - middle

    @cached_property
    def _ends(self) -> sparse.csr_array:
        """Marks each edge's two regions, (edges, regions)."""
        count = len(self.weights)
        if not is_triangle(len(self.active)):
            return sparse.csr_array(np.full((count, 1), 2.0))
        nodes = node_count(len(self.active))
        ends = np.concatenate([end[self.active] for end in edge_nodes(nodes)])
        places = np.tile(np.arange(count), 2), ends
        return sparse.csr_array((np.ones(2 * count), places), (count, nodes))

    @cached_property
    def _inverse(self) -> np.ndarray:
        products = (self._ends.T @ (self._ends * self.weights[:, None])).toarray()
        return np.linalg.inv(
            CLEARED * products + np.diag((1 - CLEARED) * products.diagonal() + 1e-30)
        )


def _totals(block: np.ndarray) -> np.ndarray:
    totals = np.ascontiguousarray(block).sum(axis=1, keepdims=True)
    return np.where(totals > 0, totals, np.nan)


def _gaps(kind: WeightKind, block: np.ndarray, means: np.ndarray) -> np.ndarray:
    if kind.is_amount:
        return np.log((block / np.where(means > 0, means, np.inf)) ** 2 + FAINTEST**2) / 2
    return as_values(kind, block) - means


def _middle(effects: np.ndarray) -> np.ndarray:
    """Tukey's biweight mean of each scan's regions, which a few damaged ones do not move."""
    middle = _medians(effects)
    for _ in range(STEPS):
        gaps = effects - middle
        reach = BIWEIGHT * _medians(np.abs(gaps)) + 1e-12
        weights = np.nan_to_num(1 - (gaps / reach) ** 2).clip(0) ** 2
        middle = middle + ratio(np.nansum(weights * gaps, axis=1), weights.sum(axis=1))[:, None]
    return middle


def _medians(values: np.ndarray) -> np.ndarray:
    """Of each row's known values. `numpy.nanmedian` is slow, and warns of an empty row."""
    counts = (~np.isnan(values)).sum(axis=1, keepdims=True)
    places = np.hstack([counts - 1, counts]) // 2
    return np.take_along_axis(np.sort(values, axis=1), places, axis=1).mean(axis=1, keepdims=True)


def _moments(
    kind: WeightKind, sizes: np.ndarray, design: Design, block: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each edge's mean, and its variance within sites, which is 0 if too few people have it."""
    shares, having = design.person_share, design.person_share @ kind.present(block)
    values = block / sizes if kind.is_amount else as_values(kind, block)
    known = ~np.isnan(values)
    people = group_sums(known * 1.0, design.site, shares).clip(1e-9)
    means = shares @ np.where(known, values, 0) / people.sum(axis=0)
    gaps = np.where(known, _gaps(kind, values, means) if kind.is_amount else values - means, 0)
    between = (group_sums(gaps, design.site, shares) ** 2 / people).sum(axis=0)
    variances = (shares @ gaps**2 - between) / people.sum(axis=0)
    if kind.is_amount:
        # An edge that most people lack is steadily absent, which says nothing of its regions.
        variances /= (having / shares.sum()).clip(1e-9) ** 2
    return means, np.where(having > FEWEST_SUMMARISED - 1e-3, variances, 0)
