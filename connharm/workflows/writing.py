"""Writing each scan's matrices and their sidecars."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from connharm.bids.derivatives import (
    STORAGE,
    THRESHOLDED,
    MatrixStore,
    Stored,
    digest,
    encode_tsv,
    source_uris,
)
from connharm.catalogue import desc_label
from connharm.cohort import to_matrices
from connharm.runtime.blocks import EdgeArray, map_scan_blocks
from connharm.runtime.files import write_if_changed
from connharm.version import __version__
from connharm.workflows.inputs import node_table_path
from connharm.workflows.loading import Loaded

if TYPE_CHECKING:
    from connharm.methods import Harmonizer

WRITE_BLOCK_VALUES = 2**18
Sidecar = dict[str, Any]


def store_of(output: Path, loaded: Loaded) -> MatrixStore:
    return MatrixStore(output, loaded.inputs.selection.atlas, loaded.inputs.selection.measure)


def thresholded_sidecars(loaded: Loaded) -> list[Sidecar]:
    shared = _shared_fields(loaded, "Symmetric, thresholded and normalised structural connectome.")
    if loaded.inputs.pooled_names:
        shared["PooledNames"] = loaded.inputs.pooled_names
    return [
        shared | {"Sources": source_uris(scan), "NormalizationDivisor": divisor, "Digest": weights}
        for scan, divisor, weights in zip(
            loaded.scans, loaded.divisors, loaded.digests, strict=True
        )
    ]


def harmonized_sidecars(store: MatrixStore, loaded: Loaded, model: Harmonizer) -> list[Sidecar]:
    """``FitID`` fingerprints the fit, and the digests this scan's weights and covariates."""
    scans, extension = loaded.cohort.scans, loaded.inputs.settings.output_format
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
    local = ("site", "ignore_columns", "device")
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
        "RelationshipMeasure": loaded.inputs.selection.measure,
        "Directed": False,
        "Weighted": True,
        "ValidDiagonal": False,
        "NonNegative": True,
        **STORAGE[loaded.inputs.settings.output_format],
        "Software": f"pkg:generic/connharm@{__version__}",
        "Settings": asdict(loaded.inputs.settings),
    }


def write_thresholded(store: MatrixStore, loaded: Loaded) -> None:
    if loaded.inputs.options.nodes is not None:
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
    labels, extension = tuple(loaded.cohort.nodes["label"]), loaded.inputs.settings.output_format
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
