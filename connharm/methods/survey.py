"""One pass over the fitted scans, to learn which edges and sites can be modelled."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from connharm.checks.sites import FEWEST_PEOPLE
from connharm.design import Design
from connharm.runtime.blocks import EdgeArray, joined, map_edge_blocks
from connharm.runtime.jit import kernel

# A site's effect on an edge is estimated if ten of its scans have the edge. A third of them will
# do at a small site; at a large one, below 2%, matching the mean would multiply weights by fifty.
ENOUGH_SCANS = 10
AMPLE_PRESENCE = 1 / 3
LEAST_PRESENCE = 0.02


@dataclass(frozen=True)
class Survey:
    """Per edge: whether its weights are valid and vary, their largest, their mean where present,
    and, as (sites, edges), whether enough people have it to estimate the site's effect."""

    valid: np.ndarray
    varies: np.ndarray
    largest: np.ndarray
    mean_present: np.ndarray
    estimable: np.ndarray


def survey(edges: EdgeArray, design: Design) -> Survey:
    order = np.argsort(design.person_at_site, kind="stable")
    count = partial(_tally, order, design.person_at_site, design.site, len(design.sites))
    lowest, highest, total, scans, people = joined(map_edge_blocks(count, edges))
    sizes = design.scans_per_site[:, None]
    needed = np.clip(ENOUGH_SCANS, LEAST_PRESENCE * sizes, AMPLE_PRESENCE * sizes)
    estimable = (people >= FEWEST_PEOPLE) & (scans >= needed)
    if design.absorbs_people:
        # Sites are compared through each other, so one that lacks the edge breaks the chain.
        estimable &= estimable.all(axis=0)
    return Survey(
        valid=np.isfinite(total) & (lowest >= 0),
        varies=highest > lowest * (1 + 1e-12),
        largest=highest,
        mean_present=total / np.maximum(scans.sum(axis=0), 1),
        estimable=estimable,
    )


@kernel()
def _tally(
    order: np.ndarray, person_at_site: np.ndarray, site: np.ndarray, sites: int, block: np.ndarray
) -> tuple[np.ndarray, ...]:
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
