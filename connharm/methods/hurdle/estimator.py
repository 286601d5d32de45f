"""The `Hurdle` estimator: its fit, step by step, and what it reports."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from connharm.design import Design
from connharm.design.leverage import with_shared_covariates
from connharm.methods.base import PER_SITE, Harmonizer, Parameters
from connharm.methods.hurdle import mapping
from connharm.methods.hurdle.distributions import ABSENT
from connharm.methods.hurdle.site_effects import (
    SiteEffects,
    estimate_site_effects,
    learn_scale_weights,
)
from connharm.methods.training_set import TrainingSet
from connharm.results.schema import SCHEMAS
from connharm.results.table import Table
from connharm.runtime.blocks import joined, map_edge_blocks, map_scan_blocks, mapped
from connharm.stats import group_sums
from connharm.wording import listed

# Standard deviations. The map shifts all values beyond its last knot alike, so this loses nothing.
FARTHEST = 100
# A site is named if it lacks this share of the connections that the others have.
NOTABLE_GAP = 0.01


class Hurdle(Harmonizer):
    """Match how often each site detects an edge, and the distribution of its weight.

    Given the preserved covariates, and relative to its scan's scale, a weight is sent through its
    site's distribution function and back through the target's. Where a site detects an edge more
    often than the sparsest site, its weakest detections become zero; `site_summary` says how many.
    Sites are changed only as far as their people show them to differ. It takes the parameters of
    `Harmonizer`. Of other kinds than amounts, the present values are mapped, and none is dropped.
    """

    name = "hurdle"
    learns_norms = True

    def _fit(self, data: TrainingSet) -> Parameters:
        if not data.kind.is_signed:
            return fit_hurdle(data)
        origin, unit = joined(map_edge_blocks(_mean_and_deviation, data.edges))
        units = {"origin": origin, "unit": unit}
        return units | fit_hurdle(_exponentiated(units, data))

    def _fit_new_sites(self, data: TrainingSet) -> Parameters:
        known = self.parameters_
        return fit_added_sites(_exponentiated(known, data) if data.kind.is_signed else data, known)

    def _adjust(self, edges: np.ndarray, design: Design) -> np.ndarray:
        known = self.parameters_
        if not self.weight_kind.is_signed:
            return mapping.harmonized(known, edges, design)
        shifts = mapping.log_factors(known, _as_positive(known, edges), design, self.weight_kind)
        return edges + known["unit"] * shifts

    def _saved_parameters(self) -> Parameters:
        """Only added sites have slopes of their own. Without any, one copy serves all sites."""
        saved = dict(super()._saved_parameters())
        if (saved["site_slopes"] == saved["slopes"].astype(np.float32)).all():
            del saved["site_slopes"]
        return saved

    @classmethod
    def restore(cls, header: dict[str, Any], arrays: Parameters) -> Self:
        shared = _for_each_site(arrays["slopes"], len(header["census"]))
        return super().restore(header, {"site_slopes": shared} | arrays)

    def site_summary(self) -> Table:
        """A row per site, with the connections that it lost, and how often it was the sparsest."""
        table = super().site_summary()
        return with_presence(table, self.parameters_) if self.weight_kind.is_amount else table

    def findings(self) -> list[str]:
        """For which site connections were dropped, and what was left unmatched."""
        if not self.weight_kind.is_amount:
            return []
        return presence_findings(self.site_summary().rows, self._reference_among(self.sites_))


def _mean_and_deviation(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.nanmean(block, axis=0), np.nanstd(block, axis=0)


def _as_positive(units: Parameters, values: np.ndarray) -> np.ndarray:
    """Weights whose logarithms are these signed values in standard units, and 0 where missing.

    The method works on logarithms, so it then maps the values as they are.
    """
    standard = (values - units["origin"]) / units["unit"]
    return np.nan_to_num(np.exp(standard.clip(-FARTHEST, FARTHEST)))


def _exponentiated(units: Parameters, data: TrainingSet) -> TrainingSet:
    return replace(data, edges=mapped(partial(_as_positive, units), data.edges))


def fit_hurdle(data: TrainingSet, scale_weights: np.ndarray | None = None) -> Parameters:
    """The model's arrays: from the sites' distributions to their maps and cuts."""
    design = with_shared_covariates(data.design)
    data = replace(data, design=design)
    weights = learn_scale_weights(data) if scale_weights is None else scale_weights
    model, sites = estimate_site_effects(data, {}, weights)
    if design.reference is None:
        limiting = mapping.limiting_sites(sites.distributions, _sizes(model))
    else:
        limiting = np.arange(len(design.sites)) == design.reference
    absent = np.array([site.absent for site in sites.distributions])
    absence, weights = mapping.common_absence(absent, limiting), limiting * design.people_per_site
    target = mapping.target_quantiles(
        sites.distributions, weights, absence, _usable(data, sites, absence)
    )
    model |= {
        "level": absence,
        "target": target.astype(np.float32),
        "target_scale": np.average(sites.log_scales, 0, weights),
    }
    sparsest = np.where(limiting[:, None], absent, -1).argmax(axis=0)
    differ = _is_gap(model, absence - absent.min(axis=0))
    del absent
    model |= _site_rows(model, data, sites)
    return model | {
        "site_sets_level": np.bincount(sparsest[differ], minlength=len(limiting)),
        "site_too_sparse": ~limiting & (design.reference is None),
    }


def fit_added_sites(data: TrainingSet, model: Parameters) -> Parameters:
    """The ``site_`` rows of sites that took no part in the model."""
    weights = model["scale_weights"]
    if not data.design.is_paired:
        return _site_rows(model, data, estimate_site_effects(data, model, weights)[1])
    # The map onto the same people's harmonized scans, read at the model's own knots.
    link = fit_hurdle(data, weights)
    moved = model["centre"] - link["centre"]
    sources = [
        mapping.sources_at(model["target"] + moved, own, link["target"]) - moved
        for own in link["site_source"]
    ]
    return {name: rows for name, rows in link.items() if name.startswith(PER_SITE)} | {
        "site_source": np.array(sources, np.float32),
        "site_cut": (link["site_cut"] - moved).astype(np.float32),
        "site_slopes": np.zeros((len(sources), *model["slopes"].shape), np.float32),
        "site_sets_level": np.zeros(len(sources), int),
    }


def with_presence(table: Table, model: Parameters) -> Table:
    """A site summary, with the columns on what was dropped and what was left unmatched."""
    schema = SCHEMAS["model"]
    columns = {name: model[PER_SITE + name] for name in ("thin_edges", *schema.optional)}
    return schema.table(table.rows.assign(**columns))


def presence_findings(rows: pd.DataFrame, reference: int | None) -> list[str]:
    """Sentences on the rows of `with_presence`."""
    return [*_on_dropping(rows), *_on_gaps(rows, reference)]


def _site_rows(model: Parameters, data: TrainingSet, sites: SiteEffects) -> Parameters:
    absence, count = model["level"], len(sites.distributions)
    sources = np.empty((count, *model["target"].shape), np.float32)
    cuts, matched, gaps = np.empty((count, len(absence)), np.float32), [], []
    # With the pool to lean on, a site that can be matched needs no more scans of an edge.
    modelled = model["pooled"] & (data.estimable | _usable(data, sites, absence))
    for row, site in enumerate(sites.distributions):
        sources[row] = mapping.source_quantiles(site, modelled[row], absence, model["target"])
        matched.append(1 / max(mapping.dropping_cost(site, absence, _sizes(model)), 1))
        lost = matched[-1] * (absence - site.absent)
        (cut,) = site.quantiles((site.absent + lost)[None])
        cuts[row] = np.where(_is_gap(model, lost), cut, ABSENT)
        gaps.append(np.maximum(site.absent - absence, 0).sum() / (1 - absence).sum())
    rows = {
        "site_source": sources,
        "site_cut": cuts,
        "site_slopes": _for_each_site(sites.slopes, count),
        "site_scale": sites.log_scales - model["target_scale"],
        "site_thin_edges": (~modelled).sum(axis=1),
        "site_matched": np.array(matched),
        "site_gap": np.array(gaps),
        "site_sets_level": np.zeros(count, int),
        "site_too_sparse": np.zeros(count, bool),
    }
    losses = np.vstack([*map_scan_blocks(partial(_losses, model | rows), data.edges, data.design)])
    had, lost, weight, lost_weight = group_sums(losses, data.design.site).T
    return rows | {
        "site_dropped_connections": lost / had,
        "site_dropped_weight": lost_weight / weight,
    }


def _for_each_site(slopes: np.ndarray, count: int) -> np.ndarray:
    return np.broadcast_to(slopes.astype(np.float32), (count, *slopes.shape))


def _usable(data: TrainingSet, sites: SiteEffects, absence: np.ndarray) -> np.ndarray:
    """Mark the sites that can be matched on each edge, (sites, edges). Some site always can."""
    if data.kind.is_amount:
        return np.array([site.absent <= absence for site in sites.distributions])
    return data.estimable | ~data.estimable.any(axis=0)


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


def _on_dropping(rows: pd.DataFrame) -> list[str]:
    if not (rows.dropped_connections.any() and rows.sets_level.any()):
        return []
    sparsest = rows.loc[rows.sets_level.idxmax()]
    return [
        "To match how often the sites detect each edge, hurdle set weak connections to zero. Site "
        f"{sparsest.site!r} had the fewest detections on {sparsest.sets_level:,} of the "
        f"{rows.sets_level.sum():,} edges where the sites differ."
    ]


def _on_gaps(rows: pd.DataFrame, reference: int | None) -> list[str]:
    sentences = []
    if denser := [f"{r.site!r} ({r.matched:.0%})" for r in rows[rows.matched < 1].itertuples()]:
        sentences.append(
            f"Only part of the extra connections was dropped at {listed(denser)}, since a site "
            f"gives up at most about {mapping.LIMITS[0]:.0%} of its connections and "
            f"{mapping.LIMITS[1]:.0%} of its weight. Such a site stays denser than the others."
        )
    sparser: dict[str, list[str]] = {}
    for row in rows[rows.too_sparse | (rows.gap >= NOTABLE_GAP)].itertuples():
        if row.too_sparse:
            cause = "detects so few that the others were not matched to it"
        elif row.added:
            cause = "was added after the others were matched"
        elif reference not in (None, row.Index):
            cause = "is sparser than the reference site"
        else:
            continue
        sparser.setdefault(cause, []).append(f"{row.site!r} lacks {row.gap:.0%}")
    return sentences + [
        f"Of the connections that the other sites have, {listed(sites)}, since "
        f"{'each' if len(sites) > 1 else 'it'} {cause}. Keep site in later models, or check the "
        "tractography."
        for cause, sites in sparser.items()
    ]
