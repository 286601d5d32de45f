"""Each scan's scale: the factor that all its weights share.

Edges are modelled relative to it, so a scan that is weaker throughout is not taken for a sparser
one. The sites' difference in scale is removed apart.
"""

from functools import partial

import numpy as np
import pandas as pd

from connharm.methods.regression import Fit, Regression
from connharm.methods.training import Training
from connharm.runtime.blocks import EdgeArray, joined, map_edge_blocks, map_scan_blocks

# No edge counts as steadier than this coefficient of variation, so that none decides alone.
STEADIEST = 0.1
# A scan this many median deviations, and this factor, from its site has no say in the site's scale.
STRAY_DEVIATIONS, STRAY_FACTOR = 7, 3


def learn_scale_weights(data: Training) -> np.ndarray:
    """Weights for the edges, under which each counts by how steady its share of the total is."""
    totals = np.concatenate([*map_scan_blocks(partial(np.sum, axis=1), data.edges)])
    moments = partial(_moments, np.where(totals > 0, totals, 1), data.design.person_share)
    mean, variance = joined(map_edge_blocks(moments, data.edges))
    weights = data.estimable.any(axis=0) * mean / (variance + (STEADIEST * mean) ** 2)
    return weights / (weights @ mean)


def log_scales(scale_weights: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The log of each scan's weighted sum of weights, or 0 if that sum is 0."""
    sums = np.einsum("se,e->s", edges, scale_weights)
    return np.log(np.where(sums > 0, sums, 1))


def all_log_scales(scale_weights: np.ndarray, edges: EdgeArray) -> np.ndarray:
    return np.concatenate([*map_scan_blocks(partial(log_scales, scale_weights), edges)])


def fit_scales(
    regression: Regression, scales: np.ndarray, earlier: tuple[np.ndarray, np.ndarray] | None
) -> Fit:
    """The regression of the log scales, without scans that are empty or in other units."""
    values = scales[:, None]
    residuals = pd.Series(regression.fit(values, None, earlier).residuals[:, 0])
    middles = residuals.groupby(regression.design.site).transform("quantile", 0.5, "lower")
    distance = (residuals - middles).abs().to_numpy()[:, None]
    usual = distance <= max(STRAY_DEVIATIONS * np.median(distance), np.log(STRAY_FACTOR))
    return regression.fit(values * usual, usual, earlier)


def _moments(totals: np.ndarray, people: np.ndarray, block: np.ndarray) -> tuple[np.ndarray, ...]:
    shares, people = block / totals[:, None], people / people.sum()
    mean = people @ shares
    return mean, people @ (shares - mean) ** 2
