"""What a group run says of itself: its settings, its models, and the scans that it left out."""

import logging
from collections.abc import Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import pandas as pd

from connharm.catalogue import METHODS, desc_label
from connharm.cohort import PERSON, SCAN
from connharm.results.schema import described
from connharm.results.table import MISSING_DATA, QUALITY, Table
from connharm.version import __version__
from connharm.workflows.load import Loaded
from connharm.workflows.saved_model import mask_settings

if TYPE_CHECKING:
    from connharm.methods import Harmonizer

logger = logging.getLogger(__name__)

LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn", "numba", "matplotlib")


def run_tables(loaded: Loaded, models: Mapping[str, Harmonizer]) -> dict[str, Table]:
    """The tables that are not the evaluation's: what was left out, and what each model learnt."""
    findings = [(name, text) for name, model in models.items() for text in model.findings()]
    for name, text in findings:
        logger.info("%s: %s", name, text)
    excluded = [
        (scan, reason or None, QUALITY if scan in loaded.plan.excluded else MISSING_DATA)
        for scan, reason in loaded.excluded.items()
    ]
    frames = {
        "excluded": pd.DataFrame(excluded, columns=[SCAN, "reason", "kind"]),
        "unscanned": pd.DataFrame(list(loaded.unscanned.items()), columns=[PERSON, "table"]),
        "modelfindings": pd.DataFrame(findings, columns=["method", "text"]),
    }
    sites = {f"model{desc_label(name)}": model.site_summary() for name, model in models.items()}
    return described(frames) | sites


def withheld(loaded: Loaded, model: Harmonizer) -> list[str]:
    """Why the model gets no file, if it gets none. Its matrices are written all the same."""
    accept = loaded.plan.options.accept
    return [" ".join(str(f.error).split()) for f in model.disclosures_ if f.check not in accept]


def run_record(loaded: Loaded, models: Mapping[str, Harmonizer]) -> dict[str, Any]:
    """What ran, in as much detail as the report and its methods paragraph need."""
    options, selection, cohort = loaded.plan.options, loaded.plan.selection, loaded.cohort
    model, steps = next(iter(models.values())), loaded.plan.settings
    libraries = [*LIBRARIES, *(library for name in models for library in METHODS[name].libraries)]
    return {
        "version": __version__,
        "command": options.command,
        "atlas": selection.atlas,
        "measure": selection.measure,
        "weight_kind": selection.kind.name,
        "has_counts": cohort.counts is not None,
        "scans": len(cohort.scans),
        "people": cohort.scans[PERSON].nunique(),
        "nodes": len(cohort.nodes),
        "edges": {
            "possible": len(model.mask_),
            "kept": model.mask_.sum(),
            "constant": (model.mask_ & ~model.active_).sum(),
        },
        "has_lengths": cohort.lengths is not None,
        "has_hemispheres": {"L", "R"} <= set(cohort.nodes["hemisphere"]),
        "has_ranges": not model.ranges_.estimated,
        "methods": list(models),
        "unsaved": {
            name: why[0] for name, each in models.items() if (why := withheld(loaded, each))
        },
        "participant": {
            "min_weight": steps.min_weight or None,
            "min_fraction": steps.min_fraction or None,
            "density": steps.density if steps.density < 1 else None,
            "normalize": steps.normalize,
        },
        "settings": {
            **mask_settings(model),
            "site_column": model.site_column,
            "preserve": model.preserved,
            "paired": model.is_paired_,
            "not_found": model.provenance_.get("not_found", []),
            "fit_on": options.fit_on or model.fit_on,
            "reference_site": model.reference_site,
            "offset": options.offset,
            "ignore_columns": list(model.ignore_columns),
            "accepted": [{"check": each.check, "seen": each.seen} for each in loaded.accepted],
            "evaluation": options.evaluation,
            "seed": options.seed,
            "model": options.model and options.model.name,
            "added_sites": [row["site"] for row in model.site_counts_ if row["added"]],
            "brain_age": options.brain_age,
            "contrast": options.contrast and "{}={},{}".format(*options.contrast),
            "clinical": options.clinical,
            "subset": options.subset,
            "family_column": options.family_column,
        },
        "method_settings": {name: model.settings for name, model in models.items()},
        "software": {name: version(name) for name in libraries},
        "source_datasets": sorted({scan.dataset.name for scan in loaded.scans}),
    }
