"""Writing a run's results: each scan's matrices, and the group's models, tables and report."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from connharm.bids.derivatives import (
    STORAGE,
    THRESHOLDED,
    GroupStore,
    MatrixStore,
    Stored,
    digest,
    encode_json,
    read_own_json,
    source_uris,
)
from connharm.bids.output_dataset import locked
from connharm.bids.ownership import Ledger, group_ledger
from connharm.catalogue import desc_label
from connharm.cohort import SCAN, to_matrices
from connharm.errors import MissingInputError
from connharm.formats.text import encode_relmat_tsv
from connharm.formats.tsv import encode_tsv
from connharm.results.table import Table
from connharm.runtime.blocks import EdgeArray, map_scan_blocks
from connharm.runtime.files import holds, workers_writing, write_if_changed, write_whole
from connharm.version import __version__
from connharm.workflows.load import Loaded
from connharm.workflows.options import for_command_line
from connharm.workflows.plan import Plan, node_table_path
from connharm.workflows.record import run_record, run_tables, withheld
from connharm.workflows.saved_model import mask_settings
from connharm.workflows.scan_columns import ScanColumns

if TYPE_CHECKING:
    from connharm.methods import Harmonizer
    from connharm.report.methods_text import MethodsText

WRITE_BLOCK_VALUES = 2**18
Sidecar = dict[str, Any]
logger = logging.getLogger(__name__)


def store_of(output: Path, plan: Plan) -> MatrixStore:
    return MatrixStore(output, plan.selection.atlas, plan.selection.measure)


@contextmanager
def group_lock(group: GroupStore) -> Iterator[None]:
    """Keep other group runs away from this atlas's results."""
    busy = f"Another group run is writing {group.prefix} to {str(group.root)!r}."
    with locked(group.root, group.prefix, f"{busy} Wait for it to end."):
        yield


def node_table_to_write(store: MatrixStore, loaded: Loaded) -> Path | None:
    """Where to keep the table of --nodes, unless there is none or it lies there already."""
    given, path = loaded.plan.options.nodes, node_table_path(store.root, store.atlas)
    return None if given is None or given.resolve() == path.resolve() else path


def write_thresholded(store: MatrixStore, loaded: Loaded) -> None:
    if path := node_table_to_write(store, loaded):
        write_if_changed(path, encode_tsv(loaded.cohort.nodes))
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
    entries = [store.entry(scan, desc) for scan in loaded.scans]
    with workers_writing(entry.folder for entry in entries) as writer:
        for _ in map_scan_blocks(
            partial(_write_block, labels, extension, writer),
            edges,
            entries,
            sidecars,
            block_values=WRITE_BLOCK_VALUES,
            python_bound=True,
            label=f"Writing the desc-{desc} matrices",
        ):
            pass


def _write_block(
    labels: Sequence[str],
    extension: str,
    writer: str,
    block: np.ndarray,
    entries: Sequence[Stored],
    sidecars: Sequence[Mapping[str, Any]],
) -> None:
    for edges, entry, sidecar in zip(block, entries, sidecars, strict=True):
        entry.write(to_matrices(edges), labels, extension, dict(sidecar), writer)


def thresholded_sidecars(loaded: Loaded) -> list[Sidecar]:
    shared = shared_fields(loaded, "Symmetric connectome, after the per-scan steps.")
    if loaded.plan.pooled_names:
        shared["PooledNames"] = loaded.plan.pooled_names
    return [
        shared
        | {
            "Scan": scan.name,
            "Sources": source_uris(scan),
            **({"ScanInSource": at.position + 1} if (at := scan.weights.stacked) else {}),
            "NormalizationDivisor": divisor,
            "Digest": weights,
        }
        for scan, divisor, weights in zip(
            loaded.scans, loaded.divisors, loaded.digests, strict=True
        )
    ]


def harmonized_sidecars(store: MatrixStore, loaded: Loaded, model: Harmonizer) -> list[Sidecar]:
    """``FitID`` fingerprints the fit, and the digests this scan's weights and covariates."""
    scans, extension = loaded.cohort.scans, loaded.plan.settings.output_format
    shared = shared_fields(loaded, f"Connectome, harmonized with {model.name}.")
    shared |= method_fields(model)
    columns = [column for column in (model.site_column, *model.coding_.columns) if column in scans]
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
    local = ("site", "ignore_columns", "accept", "kind", "device", "unknown_sites")
    settings = {name: value for name, value in model.get_params().items() if name not in local}
    if model.preserve is None:
        settings["preserve"] = model.coding_.terms
    settings["consistency"] = model.provenance_["consistency"]
    # A model that records no rule must still match the sidecars that were written with it.
    if model.provenance_.get("mask_rule"):
        settings |= {name: model.provenance_[name] for name in ("mask_rule", "mask_on")}
    if model.is_reduced:
        settings["reduced"] = True
    return {"Method": model.name, "MethodSettings": settings}


def shared_fields(loaded: Loaded, description: str, extension: str | None = None) -> Sidecar:
    """What every sidecar of matrices says. They are stored as in files of this ``extension``."""
    return {
        "Description": description,
        "RelationshipMeasure": loaded.plan.selection.measure,
        "Directed": False,
        "Weighted": True,
        "ValidDiagonal": False,
        "NonNegative": not loaded.plan.selection.kind.is_signed,
        "WeightKind": loaded.plan.selection.kind.name,
        **STORAGE[extension or loaded.plan.settings.output_format],
        "Software": f"pkg:generic/connharm@{__version__}",
        "Settings": asdict(loaded.plan.settings),
    }


def write_models(group: GroupStore, loaded: Loaded, models: Mapping[str, Harmonizer]) -> None:
    """Write each model with a readable sidecar, and the edge mask that they share."""
    for name, model in models.items():
        desc = desc_label(name)
        sidecar = encode_json({**method_fields(model), "FitIDs": model.provenance_["fit_ids"]})
        path = group.model(desc)[0]
        if os.path.lexists(path) and not holds(path.with_suffix(".json"), sidecar):
            group.retire_model(desc)
        write_whole(path.with_suffix(".json"), sidecar)
        if reasons := withheld(loaded, model):
            logger.warning("The %s model was not saved. %s", name, reasons[0])
        else:
            model.save(path)
    mask = encode_relmat_tsv(to_matrices(model.mask_ * 1.0), tuple(loaded.cohort.nodes["label"]))
    write_whole(group.mask[0], mask)
    made = mask_settings(model)
    description = {
        "Description": "1 for the edges that are kept, and 0 for those that are written as 0.",
        "Consistency": made["consistency"],
        "MaskRule": made["mask_rule"],
        "MaskOn": made["mask_on"],
    }
    write_whole(group.mask[1], encode_json(description))


def write_results(
    group: GroupStore,
    ledger: Ledger,
    loaded: Loaded,
    models: Mapping[str, Harmonizer],
    tables: dict[str, Table],
) -> None:
    tables = tables | run_tables(loaded, models)
    ledger.claim([path for name in tables for path in group.table(name)])
    about, joined = ScanColumns(loaded, models), {}
    for name, table in tables.items():
        table = table.reworded(for_command_line)
        # Scans that were left out have no covariates in the cohort.
        if SCAN in table.rows and name != "excluded":
            table, joined[name] = about.joined_to(table)
        group.write_table(name, table)
    written = {"tables": list(tables), "joined_columns": joined}
    write_whole(group.record, encode_json(run_record(loaded, models) | written))


def write_report(group: GroupStore, ledger: Ledger) -> MethodsText:
    """Build the group report from the written tables alone."""
    # Imported late, since a participant job has no use for matplotlib.
    from connharm.report.group_page import render_group

    logger.info("Writing the report")
    report = render_group(*_read_results(group), for_command_line)
    figures = {group.figure(name): figure for name, figure in report.figures.items()}
    ledger.remove(path for path in group.figures() if path not in figures)
    ledger.claim([*figures, group.report])
    for path, figure in figures.items():
        write_whole(path, figure)
    write_whole(group.report, report.html)
    return report.methods


def _read_results(
    group: GroupStore,
) -> tuple[dict[str, Any], dict[str, pd.DataFrame], dict[str, dict[str, str]]]:
    record = read_own_json(group.record)
    if not record:
        raise MissingInputError(f"{str(group.record)!r} has gone. Run the group level again.")
    tables, dictionaries = {}, {}
    for name in record["tables"]:
        # A covariate must not pass for a result that has its name.
        joined = record.get("joined_columns", {}).get(name, ())
        tables[name], dictionaries[name] = group.read_table(name, skip=joined)
    return record, tables, dictionaries


def write_citations(output: Path, known: Mapping[GroupStore, MethodsText]) -> None:
    """Write the methods text of every atlas that is finished, by this run or by another."""
    with locked(output, "citation"):
        texts = {}
        for group in GroupStore.finished(output):
            if text := known.get(group) or _stored_methods(group):
                texts[f"Atlas {group.atlas}, measure {group.measure}"] = text
        if texts:
            from connharm.report.methods_text import MethodsText

            methods = MethodsText.joined(texts)
            write_whole(output / "logs" / "CITATION.md", methods.markdown)
            write_whole(output / "logs" / "CITATION.bib", methods.bibtex)


def _stored_methods(group: GroupStore) -> MethodsText | None:
    from connharm.report.group_page import methods_of

    try:
        return methods_of(*_read_results(group))
    except MissingInputError as error:
        logger.warning("CITATION.md leaves out %s. %s", group.prefix, error)
        return None


def remove_citations(output: Path) -> None:
    for kind in ("md", "bib"):
        (output / "logs" / f"CITATION.{kind}").unlink(missing_ok=True)


def rebuild_reports(output: Path) -> list[Path]:
    groups = GroupStore.finished(output)
    if not groups:
        raise MissingInputError(
            f"{str(output)!r} holds no finished group run to report on. "
            "Run the group level without --reports-only first."
        )
    methods = {}
    for group in groups:
        with group_lock(group):
            methods[group] = write_report(group, group_ledger(group))
    write_citations(output, methods)
    return [group.report for group in groups]
