"""The participant level: prepare each scan on its own, and apply a saved model if given one."""

from __future__ import annotations

import logging
import time
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from connharm.bids.derivatives import MatrixStore, list_participants, start_dataset
from connharm.runtime.blocks import EdgeArray
from connharm.workflows.inputs import Inputs, gather_inputs
from connharm.workflows.loading import Loaded, NothingLeftError, load
from connharm.workflows.options import Options
from connharm.workflows.pages import write_pages
from connharm.workflows.saved_model import adopt, columns_to_apply, open_model
from connharm.workflows.staleness import clear_for_participants, clear_scans
from connharm.workflows.workspace import Workspace
from connharm.workflows.writing import store_of, write_harmonized, write_thresholded

if TYPE_CHECKING:
    from connharm.methods import Harmonizer

logger = logging.getLogger(__name__)


def run_participant(options: Options, output: Path, workspace: Workspace) -> None:
    started = time.time()
    model = open_model(options)
    if options.method and model is None:
        logger.info("Methods are fitted at the group level, so --method has no effect here.")
    atlases, empty = [], []
    for inputs in gather_inputs(options, model):
        try:
            atlases.append(_load(inputs, model, workspace))
        except NothingLeftError as error:
            # One person's job must not fail a whole array that was told to leave such scans out.
            logger.warning("%s", error)
            empty.append(inputs.selection)
    for selection in empty:
        store = MatrixStore(output, selection.atlas, selection.measure)
        clear_scans(store, selection.scans, lambda *_: False, started)
    if not atlases:
        return

    scans = [scan for loaded in atlases for scan in loaded.scans]
    start_dataset(output, scans)
    harmonized = None
    for loaded in atlases:
        store = store_of(output, loaded)
        clear_for_participants(store, loaded, model, started)
        write_thresholded(store, loaded)
        if model is not None:
            harmonized = model.name, write_harmonized(store, loaded, model)
            _warn_of_inflation(loaded, model, harmonized[1])
    write_pages(output, atlases, harmonized)
    list_participants(output, scans, create=False)
    logger.info("Done. The results are in %s", output)


def _warn_of_inflation(loaded: Loaded, model: Harmonizer, harmonized: EdgeArray) -> None:
    for row, scan in enumerate(loaded.scans):
        before, after = (np.asarray(a[row : row + 1]) for a in (loaded.cohort.edges, harmonized))
        if count := model.inflated(before, after, model.largest_).sum():
            logger.warning(
                "%s inflated %d of the weights of %s. Check that the model suits this scan.",
                model.name,
                count,
                scan.name,
            )


def _load(inputs: Inputs, model: Harmonizer | None, workspace: Workspace) -> Loaded:
    if model is None:
        covariates = inputs.covariates([]) if inputs.settings.columns else inputs.identities()
        return load(inputs, covariates, [], workspace, raw=True)
    covariates = inputs.covariates(model.coding_.columns, model.site)
    loaded = load(inputs, covariates, columns_to_apply(model), workspace, raw=True)
    adopt(model, loaded)
    model.design_of(loaded.cohort.scans)
    return loaded
