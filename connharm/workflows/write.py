"""Writing a run's results: each scan's matrices, and the group's models, tables and report."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from connharm.bids.derivatives import (
    STORAGE,
    THRESHOLDED,
    GroupStore,
    MatrixStore,
    Stored,
    digest,
    encode_json,
    encode_tsv,
    read_own_json,
    source_uris,
)
from connharm.catalogue import desc_label
from connharm.cohort import to_matrices
from connharm.errors import MissingInputError
from connharm.formats.text import encode_relmat_tsv
from connharm.results.table import Table
from connharm.runtime.blocks import EdgeArray, map_scan_blocks
from connharm.runtime.files import holds, write_if_changed, write_whole
from connharm.version import __version__
from connharm.workflows.load import Loaded
from connharm.workflows.options import for_command_line
from connharm.workflows.plan import node_table_path
from connharm.workflows.record import run_record, run_tables
from connharm.workflows.saved_model import mask_settings

if TYPE_CHECKING:
    from connharm.methods import Harmonizer

WRITE_BLOCK_VALUES = 2**18
Sidecar = dict[str, Any]
logger = logging.getLogger(__name__)


def store_of(output: Path, loaded: Loaded) -> MatrixStore:
    return MatrixStore(output, loaded.plan.selection.atlas, loaded.plan.selection.measure)


def write_thresholded(store: MatrixStore, loaded: Loaded) -> None:
    if loaded.plan.options.nodes is not None:
        table = encode_tsv(loaded.cohort.nodes)
        write_if_changed(node_table_path(store.root, store.atlas), table)
    _write(store, loaded, THRESHOLDED, loaded.cohort.edges, thresholded_sidecars(loaded))


def write_harmonized(store: MatrixStore, loaded: Loaded, model: Harmonizer) -> EdgeArray:
    """Harmonize the cohort, write it, and return the harmonized edges."""
    edges = model.transform(loaded.cohort.edges, covariates=loaded.cohort.scans)
    _write(store, loaded, desc_label(model.name), edges, harmonized_sidecars(store, loaded, model))
    return edges


def _write(
    store: MatrixStore, loaded: Loaded, desc: str, edges: EdgeArray, sidecars: list[Sidecar]
) -> None:
    labels, extension = tuple(loaded.cohort.nodes["label"]), loaded.plan.settings.output_format
    blocks = map_scan_blocks(
        partial(_write_block, labels, extension),
        edges,
        [store.entry(scan, desc) for scan in loaded.scans],
        sidecars,
        block_values=WRITE_BLOCK_VALUES,
        python_bound=True,
        label=f"Writing the desc-{desc} matrices",
    )
    for _ in blocks:
        pass


def _write_block(
    labels: Sequence[str],
    extension: str,
    block: np.ndarray,
    entries: Sequence[Stored],
    sidecars: Sequence[Mapping[str, Any]],
) -> None:
    for edges, entry, sidecar in zip(block, entries, sidecars, strict=True):
        entry.write(to_matrices(edges), labels, extension, dict(sidecar))


def thresholded_sidecars(loaded: Loaded) -> list[Sidecar]:
    shared = _shared_fields(loaded, "Symmetric, thresholded and normalised structural connectome.")
    if loaded.plan.pooled_names:
        shared["PooledNames"] = loaded.plan.pooled_names
    return [
        shared | {"Sources": source_uris(scan), "NormalizationDivisor": divisor, "Digest": weights}
        for scan, divisor, weights in zip(
            loaded.scans, loaded.divisors, loaded.digests, strict=True
        )
    ]


def harmonized_sidecars(store: MatrixStore, loaded: Loaded, model: Harmonizer) -> list[Sidecar]:
    """``FitID`` fingerprints the fit, and the digests this scan's weights and covariates."""
    scans, extension = loaded.cohort.scans, loaded.plan.settings.output_format
    shared = _shared_fields(loaded, f"Structural connectome, harmonized with {model.name}.")
    shared |= method_fields(model)
    columns = [column for column in (model.site, *model.coding_.columns) if column in scans]
    rows = zip(loaded.scans, loaded.digests, scans[columns].to_numpy(object).tolist(), strict=True)
    return [
        shared
        | {
            "Sources": [store.uri(scan, THRESHOLDED, extension)],
            "Site": values[0],
            "FitID": model.provenance_["fit_ids"][values[0]],
            "SourceDigest": weights,
            "CovariateDigest": digest(values),
        }
        for scan, weights, values in rows
    ]


def method_fields(model: Harmonizer) -> Sidecar:
    """The method and the settings that decide its results."""
    local = ("site", "ignore_columns", "accept", "device")
    settings = {name: value for name, value in model.get_params().items() if name not in local}
    if model.preserve is None:
        settings["preserve"] = model.coding_.terms
    settings["consistency"] = model.provenance_["consistency"]
    # A model that records no rule must still match the sidecars that were written with it.
    if model.provenance_.get("mask_rule"):
        settings |= {name: model.provenance_[name] for name in ("mask_rule", "mask_on")}
    return {"Method": model.name, "MethodSettings": settings}


def _shared_fields(loaded: Loaded, description: str) -> Sidecar:
    return {
        "Description": description,
        "RelationshipMeasure": loaded.plan.selection.measure,
        "Directed": False,
        "Weighted": True,
        "ValidDiagonal": False,
        "NonNegative": True,
        **STORAGE[loaded.plan.settings.output_format],
        "Software": f"pkg:generic/connharm@{__version__}",
        "Settings": asdict(loaded.plan.settings),
    }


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
    tables = tables | run_tables(loaded, models)
    for name, table in tables.items():
        group.write_table(name, table.reworded(for_command_line))
    write_whole(group.record, encode_json(run_record(loaded, models) | {"tables": list(tables)}))


def write_report(group: GroupStore) -> Path:
    """Build the group report from the written tables alone."""
    # Imported late, since a participant job has no use for matplotlib.
    from connharm.report.group_page import render_group

    logger.info("Writing the report")
    record = read_own_json(group.record)
    tables, dictionaries = {}, {}
    for name in record["tables"]:
        tables[name], dictionaries[name] = group.read_table(name)
    report = render_group(record, tables, dictionaries, for_command_line)
    for name, figure in report.figures.items():
        write_whole(group.figure(name), figure)
    write_whole(group.root / "logs" / "CITATION.md", report.citation_md)
    write_whole(group.root / "logs" / "CITATION.bib", report.citation_bib)
    write_whole(group.report, report.html)
    return group.report


def rebuild_reports(output: Path) -> list[Path]:
    groups = GroupStore.finished(output)
    if not groups:
        raise MissingInputError(
            f"{str(output)!r} holds no finished group run to report on. "
            "Run the group level without --reports-only first."
        )
    return [write_report(group) for group in groups]
