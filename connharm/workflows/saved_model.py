"""Applying a saved model: what it needs of the data, and whether it suits the options."""

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from connharm.bids.derivatives import digest
from connharm.catalogue import CHECKS
from connharm.checks.screening import Purpose
from connharm.design.demographics import demographic_of
from connharm.design.terms import parse_terms, term_name
from connharm.errors import ModelError
from connharm.formats.sheets import fold
from connharm.workflows.load import Loaded
from connharm.workflows.options import Options
from connharm.workflows.plan import require_agreement

if TYPE_CHECKING:
    from connharm.methods import Harmonizer

logger = logging.getLogger(__name__)


def open_model(options: Options) -> Harmonizer | None:
    """The model of --model, set to this dataset's site column and this machine's device."""
    if options.model is None:
        return None
    from connharm.methods import load_model

    model = load_model(options.model)
    if options.deviations:
        model.require_norms()
    settings = model.get_params()
    given = {
        "method": " ".join(options.method) or None,
        "consistency": options.consistency,
        "mask_rule": options.mask_rule,
        "mask_on": options.mask_on,
        "reference_site": options.reference_site,
        "offset": options.offset,
        "preserve": None if options.preserve is None else _terms(options.preserve),
        "fit_on": None if options.add_sites else options.fit_on,
    }
    preserved = _terms(model.coding_.terms if model.terms is None else model.terms)
    made = {**settings, "method": model.name, "preserve": preserved, **mask_settings(model)}
    require_agreement(given, made)
    local = {
        "site": options.site_column or model.site_column,
        "ignore_columns": sorted({*model.ignore_columns, *options.ignore_column}),
        "device": options.device,
        # The run checks its scans once, in `checked_against`.
        "accept": list(CHECKS),
    }
    return model.set_params(**{name: value for name, value in local.items() if name in settings})


def mask_settings(model: Harmonizer) -> dict[str, Any]:
    """How the model's mask was made, by option. The rule is None where that is not known."""
    made = model.provenance_
    if not made:
        share = round(float(model.mask_.mean()), 2)
        return {"consistency": share, "mask_rule": None, "mask_on": None}
    # Files of format 1 name no rule: theirs was that of the weights, on the fitted scans.
    return {
        "consistency": made["consistency"],
        "mask_rule": made.get("mask_rule", "weights"),
        "mask_on": made.get("mask_on", model.fit_on),
    }


def _terms(texts: Sequence[str]) -> list[str]:
    return sorted(map(term_name, parse_terms(texts)))


def columns_to_apply(model: Harmonizer, options: Options) -> list[str]:
    has_use = model.applies_covariates or options.deviations
    return [model.site_column, *(model.coding_.columns if has_use else ())]


def checked_against(model: Harmonizer, loaded: Loaded) -> Loaded:
    """The scans, once they have passed the checks against the model."""
    options, scans = loaded.plan.options, loaded.cohort.scans
    _require_same_kind(model, loaded)
    _complete_provenance(model, loaded)
    purpose: Purpose = "add" if options.add_sites else "apply"
    loaded = loaded.screened(model.screening(scans, purpose, options.fit_on))
    if not options.add_sites:
        model.design_of(scans)
    return loaded


def _require_same_kind(model: Harmonizer, loaded: Loaded) -> None:
    ours, theirs = loaded.cohort.weight_kind, model.weight_kind
    # A file of format 1 took every weight for an amount, and must give what it gave.
    if ours != theirs and (ours.is_signed or not model.ranges_.estimated):
        raise ModelError(
            f"The model was fitted on weights of the kind {theirs.name!r}, and these are of the "
            f"kind {ours.name!r}. Fit it again with `kind={ours.name!r}`."
        )


def _complete_provenance(model: Harmonizer, loaded: Loaded) -> None:
    """Complete the record of a model that was saved, or extended, from Python."""
    if not model.provenance_:
        _check_unrecorded(model, loaded)
        mask = mask_settings(model) | {"consistency": float(model.mask_.mean())}
        model.provenance_ = provenance(loaded, mask, {})
    known = model.provenance_["fit_ids"]
    if not set(model.sites_) <= set(known):
        arrays = [digest(name, array) for name, array in sorted(model.parameters_.items())]
        model.provenance_["fit_ids"] = dict.fromkeys(model.sites_, digest(arrays)) | known


def _check_unrecorded(model: Harmonizer, loaded: Loaded) -> None:
    edges = loaded.cohort.edges
    if model.n_features_in_ != edges.shape[1]:
        raise ModelError(
            f"The model was fitted on {model.n_features_in_} edges, and these scans have "
            f"{edges.shape[1]}. Use connectomes of the same atlas."
        )
    unmodelled = model.mask_ & ~model.active_
    if np.count_nonzero(np.asarray(edges[:1])[0, unmodelled]) > 0.05 * model.active_.sum():
        raise ModelError(
            "The model was fitted on masked weights but does not hold the mask, so the other "
            "edges would be written unharmonized. Fit it with mask=threshold.mask_ and save it."
        )
    logger.warning(
        "This model was saved from Python, so it records no nodes, measure or thresholds. They "
        "are taken to be those of this run."
    )


def provenance(loaded: Loaded, mask: Mapping[str, Any], fit_ids: dict[str, str]) -> dict:
    """What a model must know in order to be applied elsewhere.

    ``mask`` is what `mask_settings` gives back. ``fit_ids`` fingerprints, per site, all that its
    part of the model was learnt from.
    """
    return {
        "atlas": loaded.plan.selection.atlas,
        "measure": loaded.plan.selection.measure,
        "weight_kind": loaded.cohort.kind,
        "nodes": loaded.cohort.nodes["label"].tolist(),
        "participant": loaded.plan.settings.portable,
        **mask,
        "recoded_columns": sorted(
            fold(name) for name in loaded.cohort.scans if demographic_of(name)
        ),
        "fit_ids": fit_ids,
    }
