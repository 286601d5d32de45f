"""Moving a scan to the target site, and learning what that needs besides the network.

Weak detections are dropped first. A decoder cannot create edges, so that is hurdle's rule. The log
weights then lose their site's mean, and become their decoding at the target plus their own
residual.
"""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from connharm.design import Design
from connharm.methods.base import PER_SITE, Parameters
from connharm.methods.hurdle.estimator import fit_added_sites, fit_hurdle
from connharm.methods.hurdle.site_effects import SITE_VARIANCE, all_log_scales, log_scales
from connharm.methods.mixed_model import MixedRegression
from connharm.methods.pooling import NoisyValues, shrunk_effects, target_and_shrunk_effects
from connharm.methods.regression import Regression, SlopePrior, logs_where_present
from connharm.methods.training_set import TrainingSet
from connharm.methods.vae.network import unpacked
from connharm.runtime.blocks import joined, map_edge_blocks, map_scan_blocks, map_tiles
from connharm.stats import group_sums

HURDLE_SUFFIX = "_of_hurdle"
# In spreads: what the encoder sees for an absent edge, and the most that it sees of an outlier.
ABSENT_INPUT, FURTHEST = -2.0, 6.0
MOST_STRETCH = 2.0
# In squared spreads. It keeps a site whose few weights are all equal from an endless stretch.
LEAST_SQUARES = 0.1


def translated(parameters: Parameters, edges: np.ndarray, site: np.ndarray) -> np.ndarray:
    """The weights that the target site would have shown, (scans, edges)."""
    standard = standardised(parameters, edges, site)
    residual, shift = _decoded(parameters, standard, site)
    change = shift + (parameters["site_stretch"][site] - 1) * residual
    change -= parameters["site_drift"][site]
    standard += change * parameters["site_decoded"][site]
    logs = parameters["target_level"] + parameters["spread"] * standard
    return np.where(np.isnan(standard), 0, np.exp(logs))


def fit_presence(data: TrainingSet, known: Parameters) -> Parameters:
    """Learn the weight, relative to a scan's scale, that each site's detections must exceed.

    ``known`` are the parameters of the model that these sites are added to, if any.
    """
    model = hurdle_parameters(known)
    model = model | fit_added_sites(data, model) if known else fit_hurdle(data)
    # Hurdle's cut moves with each scan's covariates. Here it stays at those of the site's mean.
    means = data.design.site_means
    covariates = np.einsum("sp,spe->se", means, model["site_slopes"][:, : means.shape[1]])
    without_maps = {
        name + HURDLE_SUFFIX: array
        for name, array in model.items()
        if array.ndim == 1 or not name.startswith(PER_SITE)
    }
    return without_maps | {"site_floor": np.exp(model["site_cut"] + model["centre"] + covariates)}


def fit_site_effects(data: TrainingSet, parameters: Parameters) -> Parameters:
    """Learn each edge's mean and spread at the target, and each site's effect, from kept weights.

    The effects are solved by least squares, given the preserved covariates. Left to gradient
    descent, the KL term would move into them any biology that differs between sites.
    """
    estimates, presence, spread = _site_intercepts(data, parameters, added=False)
    target, effects = target_and_shrunk_effects(estimates, data.design)
    return {
        "pooled": ~np.isnan(target),
        "target_level": np.nan_to_num(target, nan=np.log(data.typical_weight)),
        "spread": spread,
        "site_effect": effects,
        "site_presence": presence,
    }


def fit_added_site_effects(data: TrainingSet, parameters: Parameters) -> Parameters:
    """Learn new sites' effects, given the target of a fitted model."""
    estimates, presence, _ = _site_intercepts(data, parameters, added=True)
    if data.design.is_paired:
        effects = target_and_shrunk_effects(estimates, data.design)[1]
    else:
        target = np.where(parameters["pooled"], parameters["target_level"], np.nan)
        effects = shrunk_effects(estimates, target)
    return {"site_effect": effects, "site_presence": presence}


def calibration(data: TrainingSet, parameters: Parameters) -> Parameters:
    """Learn how to stretch each site's residuals to the target's spread, and to keep its mean.

    The network may change how a site's scans spread, but not where they lie on average: the site
    effects have settled that, with the preserved covariates in view. It leaves alone the edges that
    too few of a site's people have.
    """
    design = data.design
    add_up = partial(_sums, parameters, len(design.sites))
    blocks = map_scan_blocks(add_up, data.edges, design.site, design.person_share)
    people, shifts, residuals, squares = reduce(np.add, blocks)
    mean_shift, mean_residual = np.array([shifts, residuals]) / np.where(people > 0, people, 1)
    freedom = np.maximum(people - 1, 1)
    variance = (squares - residuals * mean_residual + LEAST_SQUARES) / freedom
    usable = data.estimable & parameters["pooled"] & (people.round() >= 2)
    # The log of a variance comes out too low by about the inverse of its degrees of freedom.
    estimates = NoisyValues((np.log(variance) + 1 / freedom) / 2, 1 / freedom, usable)
    if "target_residual" in parameters:
        spread = parameters["target_residual"]
        effects = shrunk_effects(estimates, np.log(np.where(spread > 0, spread, np.nan)))
    else:
        target, effects = target_and_shrunk_effects(estimates, design)
        spread = np.nan_to_num(np.exp(target))
    stretch = np.exp(-effects).clip(1 / MOST_STRETCH, MOST_STRETCH)
    return {
        "target_residual": spread,
        "site_decoded": usable,
        "site_stretch": stretch,
        "site_drift": mean_shift + (stretch - 1) * mean_residual,
    }


def hurdle_parameters(parameters: Parameters) -> Parameters:
    """What hurdle needs to add sites, and to report what was dropped."""
    return {
        name.removesuffix(HURDLE_SUFFIX): array
        for name, array in parameters.items()
        if name.endswith(HURDLE_SUFFIX)
    }


def kept_weights(parameters: Parameters, edges: np.ndarray, site: np.ndarray) -> np.ndarray:
    """The weights of whole scans, (scans, edges), with 0 for the dropped detections."""
    scales = log_scales(parameters["scale_weights" + HURDLE_SUFFIX], edges)
    return edges * _above_floor(parameters["site_floor"], edges, site, scales)


def standardised(parameters: Parameters, edges: np.ndarray, site: np.ndarray) -> np.ndarray:
    """Log weights less their site's mean, in spreads. Absent and dropped edges are NaN."""
    weights = kept_weights(parameters, edges, site)
    logs = logs_where_present(weights) - parameters["target_level"]
    logs -= parameters["site_effect"][site]
    return np.where(weights > 0, logs / parameters["spread"], np.nan)


def encoder_inputs(parameters: Parameters, standard: np.ndarray, site: np.ndarray) -> np.ndarray:
    """Fill in the absent edges, without showing how many of them the site usually lacks."""
    absent = np.isnan(standard)
    usual = ABSENT_INPUT * (1 - parameters["site_presence"][site])
    return (np.where(absent, ABSENT_INPUT, standard) - usual).clip(-FURTHEST, FURTHEST)


def _above_floor(
    floors: np.ndarray, edges: np.ndarray, site: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    """Mark the detections that are kept, given each scan's log scale."""
    return edges > floors[site] * np.exp(scales)[:, None]


def _site_intercepts(
    data: TrainingSet, parameters: Parameters, added: bool
) -> tuple[NoisyValues, np.ndarray, np.ndarray]:
    """The sites' intercepts, the share of their people who have each edge, and its spread."""
    design, hurdle = data.design, hurdle_parameters(parameters)
    scales, floors = all_log_scales(hurdle["scale_weights"], data), parameters["site_floor"]
    if design.is_paired:
        work = partial(_paired_intercepts, MixedRegression(design, SITE_VARIANCE), scales)
        intercepts, people, spread, noise = map_tiles(work, data.edges, floors)
        estimates = NoisyValues(intercepts, noise, data.estimable & (people > 0))
        return estimates, people / design.people_per_site[:, None], spread
    regression = Regression(design, design.person_share, np.inf if added else SITE_VARIANCE)
    precision = hurdle["slope_precision"] * added
    work = partial(_block_intercepts, regression, scales, precision)
    known = [hurdle["slopes"] + hurdle["scale_slopes"], 1 - hurdle["shares"][0]] if added else []
    blocks = map_edge_blocks(work, data.edges, floors, *known)
    intercepts, people, spread, error = joined(blocks)
    variances = 1 / np.where(people > 0, people, 1) + regression.slope_variances(precision)[:, None]
    estimates = NoisyValues(intercepts, error**2 * variances, data.estimable & (people > 0))
    return estimates, people / design.people_per_site[:, None], spread


def _block_intercepts(
    regression: Regression,
    scales: np.ndarray,
    precision: np.ndarray,
    block: np.ndarray,
    floors: np.ndarray,
    *known: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """``known`` are a model's slopes, and the share of its people who had each edge."""
    design, logs = regression.design, logs_where_present(block)
    stays = _above_floor(floors, block, design.site, scales)
    # The slopes come from all detections, since dropping the weakest would flatten them.
    prior = SlopePrior(known[0], precision, known[1]) if known else None
    slopes, plain = regression.fit(logs, block > 0, prior).slopes, _sites_alone(design)
    fit = plain.fit((logs - design.covariates @ slopes) * stays, stays)
    return fit.intercepts, fit.counts, plain.fit(logs * stays, stays).error, fit.error


def _paired_intercepts(
    mixed: MixedRegression, scales: np.ndarray, block: np.ndarray, floors: np.ndarray
) -> tuple[np.ndarray, ...]:
    stays = _above_floor(floors, block, mixed.design.site, scales)
    logs = logs_where_present(block * stays)
    fit, plain = mixed.fit(logs, stays), _sites_alone(mixed.design).fit(logs, stays)
    return fit.intercepts, plain.counts, plain.error, fit.noise


def _sites_alone(design: Design) -> Regression:
    return Regression(replace(design, covariates=design.covariates[:, :0]), design.person_share)


def _decoded(
    parameters: Parameters, standard: np.ndarray, site: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What the decoding at the own site misses, and what decoding at the target changes."""
    inputs, networks = encoder_inputs(parameters, standard, site), unpacked(parameters)
    own, target = np.zeros((2, *standard.shape))
    for network in networks:
        latent, _ = network.encode(inputs)
        own += network.decode(latent, site)
        target += network.decode_pool(latent, parameters["target_shares"])
    # What an outlier has beyond this is carried over as it is.
    residual = (standard - own / len(networks)).clip(-FURTHEST, FURTHEST)
    return residual, (target - own) / len(networks)


def _sums(
    parameters: Parameters, sites: int, block: np.ndarray, site: np.ndarray, share: np.ndarray
) -> np.ndarray:
    """Per site and edge, over the people who have it: 1, the shift, the residual and its square."""
    residual, shift = _decoded(parameters, standardised(parameters, block, site), site)
    present, residual = ~np.isnan(residual), np.nan_to_num(residual)
    terms = present, present * shift, residual, residual**2
    return np.array([group_sums(term, site, share, sites) for term in terms])
