"""Moving a scan to the target site: its decoding there, plus its own residual."""

from functools import partial, reduce

import numpy as np

from connharm.methods.base import Parameters
from connharm.methods.training import Training
from connharm.methods.vae.levels import FURTHEST, encoder_inputs, standardised, weights_at_target
from connharm.methods.vae.network import unpacked
from connharm.methods.vae.shrinkage import Estimates, deviations, pooled
from connharm.runtime.blocks import map_scan_blocks

MOST_STRETCH = 2.0
# In squared spreads. It keeps a site whose few weights are all equal from an endless stretch.
LEAST_SQUARES = 0.1


def translated(parameters: Parameters, edges: np.ndarray, site: np.ndarray) -> np.ndarray:
    """The weights that the target site would have shown, (scans, edges)."""
    standard = standardised(parameters, edges, site)
    residual, shift = _decoded(parameters, standard, site)
    change = shift + (parameters["site_stretch"][site] - 1) * residual
    change -= parameters["site_drift"][site]
    return weights_at_target(parameters, standard + change * parameters["site_decoded"][site])


def calibration(data: Training, parameters: Parameters) -> Parameters:
    """Learn how to stretch each site's residuals to the target's spread, and to keep its mean.

    The network may change how a site's scans spread, but not where they lie on average: the levels
    have settled that, with the preserved covariates in view. It leaves alone the edges that too
    few of a site's people have.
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
    estimates = Estimates((np.log(variance) + 1 / freedom) / 2, 1 / freedom, usable)
    if "target_residual" in parameters:
        spread = parameters["target_residual"]
        effects = deviations(estimates, np.log(np.where(spread > 0, spread, np.nan)))
    else:
        target, effects = pooled(estimates, parameters["target_shares"], design.scans_per_site)
        spread = np.nan_to_num(np.exp(target))
    stretch = np.exp(-effects).clip(1 / MOST_STRETCH, MOST_STRETCH)
    return {
        "target_residual": spread,
        "site_decoded": usable,
        "site_stretch": stretch,
        "site_drift": mean_shift + (stretch - 1) * mean_residual,
    }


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
    members = np.eye(sites)[:, site] * share
    return np.array([members @ term for term in (present, present * shift, residual, residual**2)])
