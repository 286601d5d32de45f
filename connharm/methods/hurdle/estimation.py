"""From the fitted scans to each site's distribution of each edge."""

from functools import partial
from typing import NamedTuple

import numpy as np

from connharm.methods.base import Parameters
from connharm.methods.elementary import logs_where_present
from connharm.methods.hurdle import shrinkage
from connharm.methods.hurdle.distributions import (
    ABSENT,
    Distribution,
    place_knots,
    tally,
    with_absent,
)
from connharm.methods.hurdle.scale import all_log_scales, fit_scales, learn_scale_weights
from connharm.methods.regression import Groups, Regression
from connharm.methods.training import Training
from connharm.runtime.blocks import map_tiles

# Sites are taken to lie within about this many standard deviations of the pool.
NEAR = 2.0
# Noise is measured on a sample of the edges: this many weights, or else this many edges.
SAMPLE_VALUES, FEWEST_SAMPLED = 2**18, 128


class Frame(NamedTuple):
    """What the sites share, with edges on the last axis. Knots are relative to ``centre``."""

    slopes: np.ndarray
    presence_slopes: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    knots: np.ndarray


class Sites(NamedTuple):
    """Each site's distributions and log scale relative to the pool's, and their slopes."""

    distributions: list[Distribution]
    log_scales: np.ndarray
    slopes: np.ndarray


def estimate(data: Training, model: Parameters) -> tuple[Parameters, Sites]:
    """Learn the sites in ``data``, and what they share unless ``model`` holds that already."""
    design, people = data.design, data.design.people_per_site
    weights = model["scale_weights"] if model else learn_scale_weights(data)
    reader = Reader(data, all_log_scales(weights, data.edges), model)
    known = [model[name] for name in (*Frame._fields, "shares")] if model else []
    pooled = model["pooled"] if model else np.asarray(data.estimable.any(axis=0))
    per_edge = (data.estimable, pooled, *known)

    # Spread evenly from the least weight in the scale to the most, whatever the order of nodes.
    order = np.flatnonzero(pooled)[np.argsort(weights[pooled], kind="stable")]
    step = max(len(order) // max(SAMPLE_VALUES // people.sum(), FEWEST_SAMPLED), 1)
    sampled = order[step // 2 :: step]
    sample = np.asarray(data.edges[:, sampled]), *(array[..., sampled] for array in per_edge)
    noise = shrinkage.Noise(reader.residual_shares(*sample), sampled, reader.variances)
    scores = np.empty((0, len(design))) if model else shrinkage.pattern_weights(noise, design)
    read = partial(reader.site_shares, scores)
    shifts, shares, patterns, *parts = map_tiles(read, data.edges, *per_edge)
    frame = Frame(*parts)

    earlier = (model["scale_slopes"], reader.precision[None]) if model else None
    scale = fit_scales(reader.regression, reader.scales, earlier)
    model = model or {
        **frame._asdict(),
        "shares": np.average(shares, 0, people),
        "patterns": patterns,
        "scale_weights": weights,
        "scale_slopes": scale.slopes,
        "scale_centre": np.average(scale.levels[:, 0], 0, people),
        "slope_precision": reader.precision,
        "pooled": pooled,
        "people": people.sum(),
    }
    kept = shrinkage.shrink_shares(shares, model["shares"], model["patterns"], pooled, noise)
    errors = scale.error * np.sqrt(noise.variances)
    gaps = scale.levels[:, 0] - model["scale_centre"]
    return model, Sites(
        [Distribution.of(own, frame.knots + by) for own, by in zip(shares, shifts, strict=True)],
        kept * gaps + (1 - kept) * shrinkage.shrunk(gaps, errors),
        frame.slopes,
    )


class Reader:
    """Reads blocks of edges, in a frame that it learns from them or in a model's ``known`` one."""

    def __init__(self, data: Training, scales: np.ndarray, model: Parameters) -> None:
        self.design = design = data.design
        self.scales, people = scales, design.people_per_site
        self.regression = Regression(design, design.person_share, np.inf if model else NEAR**2)
        self.precision = model["slope_precision"] if model else self.regression.precision
        if design.absorbs_people:
            self.contrasts = design.projector[: len(people)]
            self.variances = ((self.contrasts - np.average(self.contrasts, 0, people)) ** 2).sum(1)
            return
        pool = 1 / model["people"] if model else -1 / people.sum()
        slopes = self.regression.slope_variances(self.precision if model else 0)
        self.variances = 1 / people + pool + slopes

    def site_shares(self, scores: np.ndarray, *block: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each site's shift and raw shares, the tallies of the ``scores``, and the frame."""
        design, (frame, shifts, values) = self.design, self._aligned(*block)
        if design.absorbs_people:
            shares = np.vstack([tally(values, frame.knots, row) for row in self.contrasts])
        else:
            weights = design.person_share / design.people_per_site[design.site]
            shares = tally(values, frame.knots, weights, design.site)
            # As many lack the edge as would at the mean covariates.
            change = self.regression.sites.means(design.covariates) @ frame.presence_slopes
            shares = with_absent(shares, np.clip(shares[:, 0] + change, 0, 1))
        patterns = np.array([tally(values, frame.knots, row) for row in scores])
        return shifts, shares, patterns.reshape(len(scores), *shares.shape[1:]), *frame

    def residual_shares(self, *block: np.ndarray) -> list[np.ndarray]:
        """Per site, each person's shares less the site's and, for a traveller, their own."""
        design, (frame, _, values) = self.design, self._aligned(*block)
        shares = tally(values, frame.knots, design.person_share, design.person_at_site)
        if design.absorbs_people:
            person = design.person[np.unique(design.person_at_site, return_index=True)[1]]
            visits = Groups(person, np.ones(len(person)))
            spread = np.sqrt(visits.sizes / (visits.sizes - 1))[person, None]
            shares = (visits.centred(shares.reshape(len(person), -1)) * spread).reshape(
                shares.shape
            )
        sites = np.split(shares, design.people_per_site.cumsum()[:-1])
        return [people - people.mean(axis=0) for people in sites]

    def _aligned(
        self, edges: np.ndarray, estimable: np.ndarray, pooled: np.ndarray, *known: np.ndarray
    ) -> tuple[Frame, np.ndarray, np.ndarray]:
        """The frame, the sites' shifts, and the log weights less scale, slopes, centre, shift."""
        design, present = self.design, edges > 0
        # Where no site has enough people, a model of the weights would be one person's own.
        logs = (logs_where_present(edges) - self.scales[:, None]) * (present & pooled)
        if known:
            slopes, presence_slopes, centre, spread, knots, pool = known
            precision = self.precision * (1 - pool[0])[:, None, None]
            fit = self.regression.fit(logs, present, (slopes, precision))
            presence = self.regression.fit(
                present * 1.0, None, (presence_slopes, self.precision[None])
            )
        else:
            fit, presence = self.regression.fit(logs, present), self.regression.fit(present * 1.0)
            centre, spread = np.average(fit.levels, 0, fit.counts), fit.error
        shifts = estimable * far_shifts(fit.levels - centre, NEAR * spread)
        values = fit.residuals + (fit.levels - centre - shifts)[design.site]
        values = np.ascontiguousarray(np.where(present, values, ABSENT))
        knots = knots if known else place_knots(values, spread, design.person_share)
        return Frame(fit.slopes, presence.slopes, centre, spread, knots), shifts, values


def far_shifts(gaps: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Nothing of near gaps, and nearly all of far ones, which the knots could not resolve."""
    return gaps * (1 - near**2 / np.maximum(gaps**2, near**2))
