"""Fitting the model: from the sites' distributions to their maps and cuts."""

from functools import partial

import numpy as np

from connharm.design import Design
from connharm.methods.base import Parameters
from connharm.methods.hurdle import mapping, presence
from connharm.methods.hurdle.distributions import ABSENT
from connharm.methods.hurdle.estimation import Sites, estimate
from connharm.methods.training import Training
from connharm.runtime.blocks import map_scan_blocks


def fit(data: Training) -> Parameters:
    design = data.design
    model, sites = estimate(data, {})
    absent = np.array([site.absent for site in sites.distributions])
    if design.reference is None:
        setters = presence.level_setters(sites.distributions, _sizes(model))
    else:
        setters = np.arange(len(absent)) == design.reference
    level, weights = presence.common_level(absent, setters), setters * design.people_per_site
    target = mapping.target_quantiles(sites.distributions, weights, level)
    model |= {
        "level": level,
        "target": target.astype(np.float32),
        "target_scale": np.average(sites.log_scales, 0, weights),
    }
    sparsest = np.where(setters[:, None], absent, -1).argmax(axis=0)
    differ = _is_gap(model, level - absent.min(axis=0))
    return (
        model
        | _site_rows(model, data, sites)
        | {
            "site_sets_level": np.bincount(sparsest[differ], minlength=len(absent)),
            "site_too_sparse": ~setters & (design.reference is None),
        }
    )


def fit_new_sites(data: Training, model: Parameters) -> Parameters:
    """The ``site_`` rows of sites that took no part in the model."""
    return _site_rows(model, data, estimate(data, model)[1])


def _site_rows(model: Parameters, data: Training, sites: Sites) -> Parameters:
    level, count = model["level"], len(sites.distributions)
    sources, cuts, ways, gaps = [], [], [], []
    # With the pool to lean on, a site that reaches the level needs no more scans of an edge.
    reaches = [site.absent <= level for site in sites.distributions]
    modelled = model["pooled"] & (data.estimable | reaches)
    for site, usable in zip(sites.distributions, modelled, strict=True):
        sources.append(mapping.source_quantiles(site, usable, level, model["target"]))
        ways.append(1 / max(presence.cost(site, level, _sizes(model)), 1))
        lost = ways[-1] * (level - site.absent)
        (cut,) = site.quantiles((site.absent + lost)[None])
        cuts.append(np.where(_is_gap(model, lost), cut, ABSENT))
        gaps.append(np.maximum(site.absent - level, 0).sum() / (1 - level).sum())
    rows = {
        "site_source": np.array(sources, np.float32),
        "site_cut": np.array(cuts, np.float32),
        "site_slopes": np.tile(sites.slopes.astype(np.float32), (count, 1, 1)),
        "site_scale": sites.log_scales - model["target_scale"],
        "site_thin_edges": (~modelled).sum(axis=1),
        "site_matched": np.array(ways),
        "site_gap": np.array(gaps),
        "site_sets_level": np.zeros(count, int),
        "site_too_sparse": np.zeros(count, bool),
    }
    losses = np.vstack([*map_scan_blocks(partial(_losses, model | rows), data.edges, data.design)])
    had, lost, weight, lost_weight = (np.bincount(data.design.site, each) for each in losses.T)
    return rows | {
        "site_dropped_connections": lost / had,
        "site_dropped_weight": lost_weight / weight,
    }


def _sizes(model: Parameters) -> np.ndarray:
    return model["pooled"] * np.exp(model["centre"])


def _is_gap(model: Parameters, share: np.ndarray) -> np.ndarray:
    """A difference in presence of less than one fitted person is left as it is."""
    return model["pooled"] & (share > 1 / model["people"])


def _losses(model: Parameters, edges: np.ndarray, design: Design) -> np.ndarray:
    """Per scan: the connections that it has and loses, and their weights, (scans, 4)."""
    lost = edges * (mapping.relative_logs(model, edges, design) < model["site_cut"][design.site])
    counts = [np.count_nonzero(weights, axis=1) for weights in (edges, lost)]
    return np.column_stack([*counts, edges.sum(axis=1), lost.sum(axis=1)])
