"""Writing what a group run learnt and did: its models, its tables and its record."""

import logging
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import pandas as pd

from connharm.bids.derivatives import GroupStore, encode_json
from connharm.catalogue import desc_label
from connharm.cohort import PERSON, SCAN, to_matrices
from connharm.formats.text import encode_relmat_tsv
from connharm.methods import Harmonizer
from connharm.results.table import Table
from connharm.runtime.files import holds, write_whole
from connharm.version import __version__
from connharm.workflows.loading import Loaded
from connharm.workflows.options import for_command_line
from connharm.workflows.saved_model import mask_settings
from connharm.workflows.writing import method_fields

logger = logging.getLogger(__name__)

LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn", "numba", "matplotlib")


def write_models(group: GroupStore, loaded: Loaded, models: Mapping[str, Harmonizer]) -> None:
    """Write each model with a readable sidecar, and the edge mask that they share."""
    for name, model in models.items():
        desc = desc_label(name)
        sidecar = encode_json({**method_fields(model), "FitIDs": model.provenance_["fit_ids"]})
        path = group.path(desc, "model.npz")
        if path.exists() and not holds(path.with_suffix(".json"), sidecar):
            group.retire_model(desc)
        write_whole(path.with_suffix(".json"), sidecar)
        model.save(path)
    mask = encode_relmat_tsv(to_matrices(model.mask_ * 1.0), tuple(loaded.cohort.nodes["label"]))
    write_whole(group.path("consistency", "mask.tsv"), mask)
    made = mask_settings(model)
    description = {
        "Description": "1 for the edges that are kept, and 0 for those that are written as 0.",
        "Consistency": made["consistency"],
        "MaskRule": made["mask_rule"],
        "MaskOn": made["mask_on"],
    }
    write_whole(group.path("consistency", "mask.json"), encode_json(description))


def write_results(
    group: GroupStore, loaded: Loaded, models: Mapping[str, Harmonizer], tables: dict[str, Table]
) -> None:
    tables = tables | _own_tables(loaded, models)
    for name, table in tables.items():
        group.write_table(name, table.reworded(for_command_line))
    write_whole(group.record, encode_json(_record(loaded, models) | {"tables": list(tables)}))


def _own_tables(loaded: Loaded, models: Mapping[str, Harmonizer]) -> dict[str, Table]:
    findings = [(name, text) for name, model in models.items() for text in model.findings()]
    for name, text in findings:
        logger.info("%s: %s", name, text)
    return {
        "excluded": Table(
            pd.DataFrame(list(loaded.excluded.items()), columns=[SCAN, "reason"]),
            "The scans that --exclude-incomplete left out.",
            {SCAN: "The scan.", "reason": "What it lacks."},
        ),
        "modelfindings": Table(
            pd.DataFrame(findings, columns=["method", "text"]),
            "What needs attention in each method's fit.",
            {"method": "The method.", "text": "The finding."},
        ),
        **{f"model{desc_label(name)}": model.site_summary() for name, model in models.items()},
    }


def _record(loaded: Loaded, models: Mapping[str, Harmonizer]) -> dict[str, Any]:
    """What ran, in as much detail as the report and its methods paragraph need."""
    options, selection, cohort = loaded.inputs.options, loaded.inputs.selection, loaded.cohort
    model, steps = next(iter(models.values())), loaded.inputs.settings
    libraries = [*LIBRARIES, *["torch"] * ("vae" in models)]
    return {
        "version": __version__,
        "command": options.command,
        "atlas": selection.atlas,
        "measure": selection.measure,
        "is_property": selection.is_property,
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
        "participant": {
            "min_weight": steps.min_weight or None,
            "min_fraction": steps.min_fraction or None,
            "density": steps.density if steps.density < 1 else None,
            "normalize": steps.normalize,
        },
        "settings": {
            **mask_settings(model),
            "site_column": model.site,
            "preserve": [*model.coding_.terms, *[PERSON] * model.absorbs_people],
            "not_found": model.provenance_.get("not_found", []),
            "fit_on": options.fit_on or model.fit_on,
            "reference_site": model.reference_site,
            "offset": options.offset,
            "ignore_columns": list(model.ignore_columns),
            "evaluation": options.evaluation,
            "seed": options.seed,
            "model": options.model and options.model.name,
            "added_sites": [row["site"] for row in model.census_ if row["added"]],
            "brain_age": options.brain_age,
            "contrast": options.contrast and "{}={},{}".format(*options.contrast),
            "clinical": options.clinical,
            "subset": options.subset,
        },
        "method_settings": {name: model.get_params() for name, model in models.items()},
        "software": {name: version(name) for name in libraries},
        "source_datasets": sorted({scan.dataset.name for scan in loaded.scans}),
    }
