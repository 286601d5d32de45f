"""The decoder's output bias for each site: its mean log weight, given the preserved covariates.

It is solved by least squares. Left to gradient descent, the KL term would move into it any biology
that differs between sites.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from connharm.methods.base import Parameters
from connharm.methods.elementary import logs_where_present
from connharm.methods.hurdle.estimation import NEAR
from connharm.methods.hurdle.scale import all_log_scales
from connharm.methods.regression import Regression
from connharm.methods.training import Training
from connharm.methods.vae.presence import above_floor, hurdle_parameters, kept
from connharm.methods.vae.shrinkage import Estimates, deviations, pooled
from connharm.runtime.blocks import joined, map_edge_blocks

# In spreads: what the encoder sees for an absent edge, and the most that it sees of an outlier.
ABSENT, FURTHEST = -2.0, 6.0


def fit_levels(data: Training, parameters: Parameters) -> Parameters:
    """Learn each edge's target level and spread, and each site's level, from the kept weights."""
    estimates, presence, spread = _site_levels(data, parameters, added=False)
    target, effects = pooled(estimates, parameters["target_shares"], data.design.scans_per_site)
    return {
        "pooled": ~np.isnan(target),
        "target_level": np.nan_to_num(target, nan=np.log(data.typical_weight)),
        "spread": spread,
        "site_effect": effects,
        "site_presence": presence,
    }


def fit_new_levels(data: Training, parameters: Parameters) -> Parameters:
    """Learn new sites' levels, given the target of a fitted model."""
    estimates, presence, _ = _site_levels(data, parameters, added=True)
    target = np.where(parameters["pooled"], parameters["target_level"], np.nan)
    return {"site_effect": deviations(estimates, target), "site_presence": presence}


def standardised(parameters: Parameters, edges: np.ndarray, site: np.ndarray) -> np.ndarray:
    """Log weights less their site's level, in spreads. Absent and dropped edges are NaN."""
    weights = kept(parameters, edges, site)
    logs = (
        logs_where_present(weights) - parameters["target_level"] - parameters["site_effect"][site]
    )
    return np.where(weights > 0, logs / parameters["spread"], np.nan)


def encoder_inputs(parameters: Parameters, standard: np.ndarray, site: np.ndarray) -> np.ndarray:
    """Fill in the absent edges, without showing how many of them the site usually lacks."""
    absent = np.isnan(standard)
    usual = ABSENT * (1 - parameters["site_presence"][site])
    return (np.where(absent, ABSENT, standard) - usual).clip(-FURTHEST, FURTHEST)


def weights_at_target(parameters: Parameters, standard: np.ndarray) -> np.ndarray:
    """Undo `standardised` with the target's level."""
    logs = parameters["target_level"] + parameters["spread"] * standard
    return np.where(np.isnan(standard), 0, np.exp(logs))


def _site_levels(
    data: Training, parameters: Parameters, added: bool
) -> tuple[Estimates, np.ndarray, np.ndarray]:
    """The sites' levels, the share of their people who have each edge, and each edge's spread."""
    design, hurdle = data.design, hurdle_parameters(parameters)
    regression = Regression(design, design.person_share, np.inf if added else NEAR**2)
    precision = hurdle["slope_precision"] * added
    work = partial(
        _block_levels, regression, all_log_scales(hurdle["scale_weights"], data.edges), precision
    )
    known = [hurdle["slopes"] + hurdle["scale_slopes"], 1 - hurdle["shares"][0]] * added
    blocks = map_edge_blocks(work, data.edges, parameters["site_floor"], *known)
    levels, people, spread, error = joined(blocks)
    variances = 1 / np.where(people > 0, people, 1) + regression.slope_variances(precision)[:, None]
    estimates = Estimates(levels, error**2 * variances, data.estimable & (people > 0))
    return estimates, people / design.people_per_site[:, None], spread


def _block_levels(
    regression: Regression,
    scales: np.ndarray,
    precision: np.ndarray,
    block: np.ndarray,
    floors: np.ndarray,
    *known: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """``known`` are a model's slopes, and the share of its people who had each edge."""
    design, logs = regression.design, logs_where_present(block)
    stays = above_floor(floors, block, design.site, scales)
    sites_alone = replace(design, covariates=design.covariates[:, :0], absorbs_people=False)
    plain = Regression(sites_alone, design.person_share)
    if design.absorbs_people:
        fit = regression.fit(logs * stays, stays)
    else:
        # The slopes come from all detections, since dropping the weakest would flatten them.
        earlier = (known[0], precision * known[1][:, None, None]) if known else None
        slopes = regression.fit(logs, block > 0, earlier).slopes
        fit = plain.fit((logs - design.covariates @ slopes) * stays, stays)
    return fit.levels, fit.counts, plain.fit(logs * stays, stays).error, fit.error
