"""One file of all scans per method, for R, MATLAB and Python, with their table beside it."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from connharm.bids.derivatives import GroupStore, digest, encode_json
from connharm.bids.ownership import Ledger
from connharm.catalogue import desc_label
from connharm.cohort import PERSON, SCAN, SESSION
from connharm.formats.stacks.stack import ABOUT_ALL
from connharm.formats.stacks.writers import WRITERS, Export
from connharm.results.table import Table
from connharm.runtime.blocks import EdgeArray
from connharm.runtime.files import whole_file, write_whole
from connharm.workflows.load import Loaded
from connharm.workflows.scan_columns import describe, unused_name
from connharm.workflows.write import method_fields, shared_fields

if TYPE_CHECKING:
    from connharm.methods import Harmonizer

logger = logging.getLogger(__name__)


def export_paths(group: GroupStore, loaded: Loaded, model: Harmonizer) -> list[Path]:
    """The files that `write_export` will write."""
    formats = loaded.plan.options.export
    return group.export(desc_label(model.name), formats) if formats else []


def content_digest(loaded: Loaded) -> str:
    """A fingerprint of all that an export depends on, but for the fit."""
    scans = loaded.cohort.scans
    covariates = {column: scans[column].tolist() for column in scans}
    return digest([loaded.digests, loaded.cohort.kind, covariates])


def write_export(
    group: GroupStore, ledger: Ledger, loaded: Loaded, model: Harmonizer, edges: EdgeArray
) -> None:
    """Write the requested formats. The sidecar comes last, and vouches for them."""
    formats, desc = dict.fromkeys(loaded.plan.options.export), desc_label(model.name)
    if not formats:
        return
    table, selection = _table(loaded.cohort.scans), loaded.plan.selection
    about = dict(zip(ABOUT_ALL, (group.atlas, group.measure, selection.kind.name), strict=True))
    export = Export(edges, table.rows, loaded.cohort.nodes["label"].tolist(), about)
    if "mat" in formats and export.needs_version_7_3:
        logger.warning(
            "The matrices exceed 2 GB, so their MAT file is of version 7.3. MATLAB opens it; in "
            "Python and R it takes an HDF5 reader, or export npz or csv."
        )
    for extension in formats:
        logger.info("Exporting the desc-%s matrices as %s", desc, extension)
        with whole_file(group.stack(desc, extension)) as partial:
            WRITERS[extension](partial, export)
    group.write_table(desc, table, "scans")
    stored = {extension: group.stack(desc, extension) for extension in WRITERS}
    sidecar = {
        **shared_fields(loaded, f"All scans' connectomes, harmonized with {model.name}.", "tsv"),
        **method_fields(model),
        "FitIDs": model.provenance_["fit_ids"],
        "ContentDigest": content_digest(loaded),
        "Formats": [e for e, path in stored.items() if path in ledger and os.path.lexists(path)],
    }
    write_whole(group.stack(desc, "json"), encode_json(sidecar))


def _table(scans: pd.DataFrame) -> Table:
    columns = list(dict.fromkeys([SCAN, PERSON, SESSION, *scans]))
    # Under these names, a covariate would be read back as a statement about the weights.
    names = {c: unused_name(c, [*ABOUT_ALL, "Description", *set(columns) - {c}]) for c in columns}
    return Table(
        scans[columns].rename(columns=names),
        "The scans of the exported connectomes, in their order.",
        {name: describe(column) for column, name in names.items()},
    )
