"""The group level: prepare, fit, harmonize, evaluate and report."""

import logging
import time
from pathlib import Path

from connharm.bids.derivatives import GroupStore, list_participants, locked, start_dataset
from connharm.checks.sites import require_site_column
from connharm.methods import Harmonizer
from connharm.workflows import fitting
from connharm.workflows.assessing import assess, check_analyses
from connharm.workflows.inputs import Inputs, gather_inputs
from connharm.workflows.loading import Loaded, load
from connharm.workflows.options import DEFAULT_SITE_COLUMN, Options
from connharm.workflows.records import write_models, write_results
from connharm.workflows.reporting import write_report
from connharm.workflows.saved_model import open_model
from connharm.workflows.staleness import clear_for_group
from connharm.workflows.workspace import Workspace
from connharm.workflows.writing import store_of, write_harmonized, write_thresholded

logger = logging.getLogger(__name__)

Models = dict[str, Harmonizer]


def run_group(options: Options, output: Path, workspace: Workspace) -> list[Path]:
    """Every atlas is read and fitted first, so that bad input stops the run before any writing."""
    started = time.time()
    saved = open_model(options)
    names = fitting.method_names(options) if saved is None else [saved.name]
    fitted = [
        _fit(inputs, names, saved, workspace)
        for inputs in gather_inputs(options, saved, inherit_from=output)
    ]
    start_dataset(output, (scan for loaded, _ in fitted for scan in loaded.scans))
    reports = [_publish(output, loaded, models, started) for loaded, models in fitted]
    logger.info("Done in %.1f s", time.time() - started)
    return reports


def _fit(
    inputs: Inputs, names: list[str], saved: Harmonizer | None, workspace: Workspace
) -> tuple[Loaded, Models]:
    options = inputs.options
    site = saved.site if saved is not None else options.site_column or DEFAULT_SITE_COLUMN
    covariates = inputs.covariates(fitting.columns_named(options, saved), site)
    require_site_column(covariates, site)
    needed = fitting.columns_needed(options, saved, covariates)
    lengths = options.evaluation != "none" or "vae" in names
    loaded = load(inputs, covariates, needed, workspace, lengths=lengths)
    if saved is None:
        models = fitting.fit_models(loaded, names)
    else:
        models = {saved.name: fitting.prepare_saved(saved, loaded)}
    check_analyses(loaded, models[names[0]])
    return loaded, models


def _publish(output: Path, loaded: Loaded, models: Models, started: float) -> Path:
    store = store_of(output, loaded)
    group = GroupStore(output, store.atlas, store.measure)
    busy = f"Another group run is writing {group.prefix} to {str(output)!r}. Wait for it to end."
    with locked(output, group.prefix, busy):
        clear_for_group(store, loaded, list(models.values()), started)
        write_thresholded(store, loaded)
        write_models(group, loaded, models)
        for model in models.values():
            write_harmonized(store, loaded, model)
        list_participants(output, loaded.scans, create=True)
        write_results(group, loaded, models, assess(loaded, models))
        return write_report(group)
