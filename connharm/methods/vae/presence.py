"""Which weak detections are dropped. A decoder cannot create edges, so this is hurdle's rule."""

import numpy as np

from connharm.methods.base import PER_SITE, Parameters
from connharm.methods.hurdle import fitting
from connharm.methods.hurdle.scale import log_scales
from connharm.methods.training import Training

SUFFIX = "_of_hurdle"


def fit_presence(data: Training, known: Parameters) -> Parameters:
    """Learn the weight, relative to a scan's scale, that each site's detections must exceed.

    ``known`` are the parameters of the model that these sites are added to, if any.
    """
    model = hurdle_parameters(known)
    model = model | fitting.fit_new_sites(data, model) if known else fitting.fit(data)
    # Hurdle's cut moves with each scan's covariates. Here it stays at those of the site's mean.
    covariates = np.einsum("sp,spe->se", data.design.site_means, model["site_slopes"])
    without_maps = {
        name + SUFFIX: array
        for name, array in model.items()
        if array.ndim == 1 or not name.startswith(PER_SITE)
    }
    return without_maps | {"site_floor": np.exp(model["site_cut"] + model["centre"] + covariates)}


def hurdle_parameters(parameters: Parameters) -> Parameters:
    """What hurdle needs to add sites, and to report what was dropped."""
    return {
        name.removesuffix(SUFFIX): array
        for name, array in parameters.items()
        if name.endswith(SUFFIX)
    }


def kept(parameters: Parameters, edges: np.ndarray, site: np.ndarray) -> np.ndarray:
    """The weights of whole scans, (scans, edges), with 0 for the dropped detections."""
    scales = log_scales(parameters["scale_weights" + SUFFIX], edges)
    return edges * above_floor(parameters["site_floor"], edges, site, scales)


def above_floor(
    floors: np.ndarray, edges: np.ndarray, site: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    """Mark the detections that are kept, given each scan's log scale."""
    return edges > floors[site] * np.exp(scales)[:, None]
