"""The part of a cohort that a method learns from, and which edges and sites it can model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from connharm.checks.scans import refuse_bad_weights
from connharm.design import Design
from connharm.design.pairing import FEWEST_PEOPLE
from connharm.errors import DataError
from connharm.runtime.blocks import EdgeArray, joined, map_edge_blocks, mapped, select
from connharm.runtime.jit import kernel
from connharm.weights import WeightKind

# A site's effect on an edge is estimated if ten of its scans have the edge. A third of them will
# do at a small site; at a large one, below 2%, matching the mean would multiply weights by fifty.
ENOUGH_SCANS = 10
AMPLE_PRESENCE = 1 / 3
LEAST_PRESENCE = 0.02


@dataclass(frozen=True)
class TrainingSet:
    """What a method learns from: the fitted scans, and of them the modelled edges (``active_``).

    Attributes
    ----------
    edges, lengths
        Weights, and streamline lengths if known, (scans, active edges). They may be on disk.
    estimable
        (sites, active edges). Where false, the site has too few non-zero values to estimate its
        effect: it must stay out of the edge's pool, and take its typical effect over other edges.
    kind
        What the weights are. ``edges`` hold its `WeightKind.modelled` values.
    typical_weight
        A weight of ordinary size, for constants that must scale with the data.
    """

    edges: EdgeArray
    design: Design
    scans: pd.DataFrame
    estimable: np.ndarray
    kind: WeightKind
    typical_weight: float
    lengths: EdgeArray | None = None

    @classmethod
    def of(
        cls,
        edges: EdgeArray,
        scans: pd.DataFrame,
        rows: np.ndarray,
        design: Design,
        summary: EdgeSummary,
        active: np.ndarray,
        lengths: EdgeArray | None,
    ) -> TrainingSet:
        """Take the marked ``rows`` and ``active`` edges of a whole cohort."""
        estimable = summary.estimable[:, active]
        bare = [name for name, row in zip(design.sites, estimable, strict=True) if not row.any()]
        if bare:
            raise DataError(
                f"Site {bare[0]!r} has next to none of the modelled edges. "
                "Check its connectomes, or leave its scans out."
            )
        means, kind, edges = summary.mean_present[active], summary.kind, select(edges, rows, active)
        return cls(
            mapped(kind.modelled, edges) if kind.is_correlation else edges,
            design,
            scans if rows.all() else scans[rows],
            estimable,
            kind,
            float(np.median(means[means > 0])),
            None if lengths is None else select(lengths, rows, active),
        )


@dataclass(frozen=True)
class EdgeSummary:
    """What the fitted scans show of each edge.

    Attributes
    ----------
    varies, largest, mean_present
        Whether its weights differ, the largest, and their mean where not zero, (edges,).
    estimable
        Whether enough of a site's people have it to estimate the site's effect, (sites, edges).
    """

    varies: np.ndarray
    largest: np.ndarray
    mean_present: np.ndarray
    estimable: np.ndarray
    kind: WeightKind

    @classmethod
    def of(
        cls,
        edges: EdgeArray,
        scans: pd.DataFrame,
        rows: np.ndarray,
        design: Design,
        kind: WeightKind,
    ) -> EdgeSummary:
        """Summarise the marked ``rows``, and stop at a weight that its kind cannot have."""
        order = np.argsort(design.person_at_site, kind="stable")
        count = partial(_count_edges, order, design.person_at_site, design.site, len(design.sites))
        count = partial(_count_signed, kind, count) if kind.is_signed else count
        blocks = map_edge_blocks(count, select(edges, rows, None))
        lowest, highest, total, present, people = joined(blocks)
        if not (np.isfinite(total).all() and kind.allows(np.array([lowest, highest]))):
            refuse_bad_weights(edges, scans, kind)
        sizes = design.scans_per_site[:, None]
        needed = np.clip(ENOUGH_SCANS, LEAST_PRESENCE * sizes, AMPLE_PRESENCE * sizes)
        estimable = (people >= FEWEST_PEOPLE) & (present >= needed)
        return cls(
            varies=highest > lowest + 1e-12 * np.abs(lowest),
            largest=kind.sizes(np.array([lowest, highest])).max(axis=0),
            mean_present=total / np.maximum(present.sum(axis=0), 1),
            estimable=estimable,
            kind=kind,
        )


def _count_signed(kind: WeightKind, count: Callable, block: np.ndarray) -> tuple[np.ndarray, ...]:
    """As `_count_edges`, where NaN is missing. The total is that of the weights' sizes."""
    counts = count(~np.isnan(kind.modelled(block)) * 1.0)[3:]
    return np.fmin.reduce(block), np.fmax.reduce(block), np.nansum(abs(block), axis=0), *counts


@kernel()
def _count_edges(
    order: np.ndarray, person_at_site: np.ndarray, site: np.ndarray, sites: int, block: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Each edge's least, greatest and total weight, and each site's scans and people who have it.

    Every fit starts here, and one compiled pass takes a fifth of the time of NumPy's five.
    """
    width = block.shape[1]
    lowest, highest, total = np.full(width, np.inf), np.zeros(width), np.zeros(width)
    scans, people = np.zeros((sites, width)), np.zeros((sites, width))
    last_seen, has_enough = np.zeros(width), np.zeros(sites, np.bool_)
    for row in order:
        weights, site_scans = np.ascontiguousarray(block[row]), scans[site[row]]
        for edge in range(width):
            weight = weights[edge]
            lowest[edge] = weight if weight < lowest[edge] else lowest[edge]
            highest[edge] = weight if weight > highest[edge] else highest[edge]
        for edge in range(width):
            total[edge] += weights[edge]
            site_scans[edge] += 1.0 if weights[edge] > 0 else 0.0
        # People are counted only until every edge has enough of them.
        if not has_enough[site[row]]:
            who, site_people, lacking = person_at_site[row] + 1.0, people[site[row]], 0
            for edge in range(width):
                seen = who if weights[edge] > 0 else last_seen[edge]
                site_people[edge] += 1.0 if seen != last_seen[edge] else 0.0
                last_seen[edge] = seen
                lacking += site_people[edge] < FEWEST_PEOPLE
            has_enough[site[row]] = lacking == 0
    return lowest, highest, total, scans, people
