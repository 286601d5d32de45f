"""What each step took, on the way from the input to a method's matrices."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from connharm.results.table import MASK_STEP, METHOD_STEP, THRESHOLD_STEP
from connharm.stats import Dropped, ratio
from connharm.weights import WeightKind


def count_inputs(kind: WeightKind, raw: np.ndarray, mask: np.ndarray) -> dict[str, np.ndarray]:
    """Per scan: the connections and the weight that it has, and how many lie inside the mask."""
    present = kind.present(raw)
    return {
        "input_edges": present.sum(axis=1),
        "input_weight": kind.sizes(raw).sum(axis=1),
        "masked_edges": (present & mask).sum(axis=1),
    }


def steps(
    counts: Mapping[str, np.ndarray], thresholded: Dropped | None, kind: WeightKind
) -> pd.DataFrame:
    """A method's rows of the table ``steps``.

    Weight is counted as a share of each scan's own, since sites can differ in their units.
    """
    edges = {MASK_STEP: counts["masked_edges"], METHOD_STEP: counts["present"]}
    weights = {
        MASK_STEP: counts["weight"],
        METHOD_STEP: counts["weight"] - counts["dropped_weight"],
    }
    shares = {step: ratio(left, counts["input_weight"]) for step, left in weights.items()}
    start = counts["input_edges"].sum()
    if thresholded is not None:
        passed = 1 - ratio(thresholded.dropped_weight, thresholded.weight)
        start += thresholded.dropped_edges.sum()
        edges = {THRESHOLD_STEP: counts["input_edges"], **edges}
        shares = {THRESHOLD_STEP: passed} | {step: passed * left for step, left in shares.items()}
    left = np.array([start, *(each.sum() for each in edges.values())])
    weight = np.array([1, *map(np.nanmean, shares.values())])
    taken = left[:-1] - left[1:]
    # Sums over different sets of columns differ by rounding, even where nothing was taken.
    lost = np.where(taken > 0, weight[:-1] - weight[1:], 0).clip(0)
    return pd.DataFrame(
        {
            "step": list(edges),
            "connections_before": left[:-1],
            "connections_after": left[1:],
            "connections_share": taken / start,
            "weight_share": lost if kind.is_amount else np.nan,
        }
    )
