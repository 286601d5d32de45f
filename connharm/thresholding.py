"""Dropping weak edges from one scan, and inconsistent edges from a cohort."""

from functools import partial

import numpy as np

from connharm.errors import DataError, UsageError, choices
from connharm.runtime.blocks import EdgeArray, joined, map_edge_blocks, map_scan_blocks

# Values that differ only by rounding, as after a change of units, are treated as equal.
TIE_DIGITS = 10
MASK_RULES = ("shares", "weights")


def strong_edges(
    amounts: np.ndarray,
    min_weight: float | None = None,
    min_fraction: float | None = None,
    density: float | None = None,
) -> np.ndarray:
    """Mark the edges of one scan that pass all the given thresholds.

    Parameters
    ----------
    amounts
        The amount of streamlines on each edge.
    min_weight, min_fraction
        The least amount to keep: absolute, and as a share of the scan's total.
    density
        The share of all possible edges to keep, strongest first. Edges tied with the last one
        are kept too, since any choice among them would depend on the order of the nodes.
    """
    floor = max(min_weight or 0.0, (min_fraction or 0.0) * amounts.sum())
    if density is not None:
        count = max(1, round(density * len(amounts)))
        floor = max(floor, np.partition(amounts, -count)[-count])
    return (amounts >= floor) & (amounts > 0)


def consistent_edges(amounts: EdgeArray, share: float, rule: str = "shares") -> np.ndarray:
    """Mark this share of all edges, by their ``consistency_ranks``. A share of 1 marks them all."""
    if not 0 < share <= 1:
        raise UsageError(f"The consistency is a share above 0 and up to 1, not {share}. Try 0.4.")
    if rule not in MASK_RULES:
        raise UsageError(f"There is no mask rule {rule!r}. {choices(rule, MASK_RULES)}")
    if share == 1:
        return np.ones(amounts.shape[1], dtype=bool)
    return consistency_ranks(amounts, rule) < round(share * amounts.shape[1])


def consistency_ranks(amounts: EdgeArray, rule: str) -> np.ndarray:
    """Each edge's place from 0, by lowest coefficient of variation over the scans.

    Zeros count, ties go to the stronger edge, and an edge that no scan has is at infinity.

    Parameters
    ----------
    rule
        ``weights`` is the rule of Roberts et al. (2017). ``shares`` first divides each scan by
        its own total, so that a factor on a whole scan changes nothing.
    """
    totals = None
    if rule == "shares":
        totals = np.concatenate(list(map_scan_blocks(_totals, amounts)))
        # An empty scan stays a row of zeros, which changes no edge's place.
        totals[totals == 0] = 1
    mean, deviation = joined(map_edge_blocks(partial(_mean_and_deviation, totals), amounts))
    if not np.isfinite(deviation).all():
        raise DataError("Some weights are NaN or infinite. Write an absent edge as 0.")
    present = np.flatnonzero(mean > 0)
    variation = (deviation[present] / mean[present]).round(TIE_DIGITS)
    order = np.lexsort((-mean[present], variation))
    places = np.arange(len(order))
    if rule == "shares":
        # Edges that tie in strength too share a place, or the order of the nodes would choose.
        is_tied = np.diff(variation[order], prepend=np.nan) == 0
        is_tied &= np.abs(np.diff(np.log(mean[present][order]), prepend=np.nan)) < 0.1**TIE_DIGITS
        places = np.maximum.accumulate(np.where(is_tied, 0, places))
    ranks = np.full(len(mean), np.inf)
    ranks[present[order]] = places
    return ranks


def _totals(block: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return block.sum(axis=1, dtype=float)


def _mean_and_deviation(
    totals: np.ndarray | None, block: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    with np.errstate(invalid="ignore"):
        values = block if totals is None else block / totals[:, None]
        return values.mean(axis=0), values.std(axis=0)
