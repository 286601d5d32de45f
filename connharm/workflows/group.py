"""The group level: prepare, fit, harmonize, evaluate and report."""

import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from connharm.bids.derivatives import GroupStore
from connharm.bids.output_dataset import check_dataset, list_participants, start_dataset
from connharm.catalogue import DEFAULT_PERMUTATIONS
from connharm.evaluation.families import check_families
from connharm.evaluation.run import evaluate, evaluate_networks
from connharm.methods import Harmonizer
from connharm.report.methods_text import MethodsText
from connharm.results.table import Table
from connharm.runtime.workspace import Workspace
from connharm.workflows import fit
from connharm.workflows.deviations import deviation_tables, write_deviations
from connharm.workflows.export import write_export
from connharm.workflows.fit import threshold_of
from connharm.workflows.load import Loaded
from connharm.workflows.options import DEFAULT_BOOTSTRAPS, Options
from connharm.workflows.plan import Plan, make_plans
from connharm.workflows.reruns import Changes, clear_for_group, group_changes, require_wanted
from connharm.workflows.saved_model import mask_settings, open_model
from connharm.workflows.write import (
    group_lock,
    write_citations,
    write_harmonized,
    write_models,
    write_report,
    write_results,
    write_thresholded,
)

logger = logging.getLogger(__name__)

Models = dict[str, Harmonizer]


def run_group(options: Options, output: Path, workspace: Workspace) -> list[Path]:
    """Every atlas is read and fitted first, so that bad input stops the run before any writing."""
    started = time.time()
    saved = open_model(options)
    names = fit.method_names(options) if saved is None else [saved.name]
    fitted = [
        _fit(plan, names, saved, workspace)
        for plan in make_plans(options, saved, inherit_from=output)
    ]
    scans = [scan for loaded, _ in fitted for scan in loaded.scans]
    check_dataset(output, scans)
    with ExitStack() as locks:
        planned = []
        for loaded, models in fitted:
            selection = loaded.plan.selection
            locks.enter_context(group_lock(GroupStore(output, selection.atlas, selection.measure)))
            planned.append(group_changes(output, loaded, list(models.values())))
        require_wanted(planned, options.overwrite)
        start_dataset(output, scans)
        methods = {
            changes.group: _publish(changes, loaded, models, started)
            for changes, (loaded, models) in zip(planned, fitted, strict=True)
        }
        write_citations(output, methods)
    logger.info("Done in %.1f s", time.time() - started)
    return [group.report for group in methods]


def _fit(
    plan: Plan, names: list[str], saved: Harmonizer | None, workspace: Workspace
) -> tuple[Loaded, Models]:
    loaded, models = fit.load_and_fit(plan, names, saved, workspace)
    _check_analyses(loaded, next(iter(models.values())))
    return loaded, models


def _publish(changes: Changes, loaded: Loaded, models: Models, started: float) -> MethodsText:
    store, group = changes.store, changes.group
    ledger = clear_for_group(changes, started)
    write_thresholded(store, loaded)
    write_models(group, loaded, models)
    for model in models.values():
        write_export(group, ledger, loaded, model, write_harmonized(store, loaded, model))
    tables = {}
    if loaded.plan.options.deviations:
        model = next(iter(models.values()))
        tables = deviation_tables(loaded, model, write_deviations(store, loaded, model))
    list_participants(store.root, loaded.plan.selection.scans, create=True)
    write_results(group, ledger, loaded, models, _evaluate(loaded, models) | tables)
    return write_report(group, ledger)


def _check_analyses(loaded: Loaded, model: Harmonizer) -> None:
    """Stop now if an analysis could not run later."""
    options, scans = loaded.plan.options, loaded.cohort.scans
    if (failed := loaded.cohort.failed) is not None:
        scans = scans[~failed].reset_index(drop=True)
    family = options.family_column
    check_families(scans, family, model.site_column)
    if options.deviations:
        model.norms_design_of(loaded.cohort.scans)
    if options.brain_age is not None:
        from connharm.analyses.brain_age import check_brain_age

        site, seed, refit = options.brain_age, options.seed, options.model is None
        check_brain_age(scans, model, site=site, seed=seed, refit=refit, family_column=family)
    if options.contrast is not None:
        from connharm.analyses.contrast import check_contrast

        check_contrast(scans, model, **_contrast(options))
    if options.clinical:
        from connharm.analyses.clinical import check_clinical

        check_clinical(scans, model, **_clinical(options))
    if options.contrast or options.clinical:
        from connharm.analyses.edges.tables import questions_of

        questions_of(scans, model, **_asked(options))
    if options.sweep:
        from connharm.workflows.sweep import check_sweep

        check_sweep(loaded)


def _evaluate(loaded: Loaded, models: Mapping[str, Harmonizer]) -> dict[str, Table]:
    """All the result tables, by name."""
    options, cohort = loaded.plan.options, loaded.cohort
    shared: dict[str, Any] = {
        "consistency": threshold_of(mask_settings(next(iter(models.values())))),
        "seed": options.seed,
        "refit": options.model is None,
        "family_column": options.family_column,
    }
    on_measures = bool(options.contrast or options.clinical)
    groups = options.contrast[0] if options.contrast else None
    tables = evaluate(
        cohort,
        models,
        level=options.evaluation,
        all_scans=on_measures,
        group_column=groups,
        thresholded=loaded.thresholded,
        **shared,
    )
    bootstraps = options.vae_bootstraps
    if bootstraps is None:
        bootstraps = DEFAULT_BOOTSTRAPS[options.evaluation]
    tables |= evaluate_networks(cohort, models, bootstraps=bootstraps, **shared)
    if options.brain_age is not None:
        from connharm.analyses.brain_age import brain_age

        logger.info("Predicting age")
        tables |= brain_age(cohort.without_failed(), models, site=options.brain_age, **shared)
    if on_measures:
        tables |= _groups_and_scores(loaded, models, tables["graphscans"].rows)
    if options.sweep:
        from connharm.workflows.sweep import sweep

        tables |= sweep(loaded, models, partial(_groups_and_scores, loaded), tables)
    return tables


def _groups_and_scores(
    loaded: Loaded, models: Mapping[str, Harmonizer], graph_scans: pd.DataFrame
) -> dict[str, Table]:
    """The tables of --contrast and --clinical."""
    from connharm.analyses.edges.tables import questions_of, where

    # One scan in other units, or with a third of its connections, can make or hide a difference.
    options, cohort = loaded.plan.options, loaded.cohort.without_failed()
    measures, tables = dict(iter(graph_scans.groupby("method"))), dict[str, Table]()
    if options.contrast is not None:
        from connharm.analyses.contrast import contrast

        tables |= contrast(cohort, models, measures, **_contrast(options))
    if options.clinical:
        from connharm.analyses.clinical import clinical

        tables |= clinical(cohort, models, measures, **_clinical(options))
    questions = questions_of(cohort.scans, next(iter(models.values())), **_asked(options))
    permutations = options.permutations or DEFAULT_PERMUTATIONS
    return tables | where(cohort, models, questions, permutations=permutations, seed=options.seed)


def _asked(options: Options) -> dict[str, Any]:
    names = ("contrast", "clinical", "subset", "family_column")
    return {name: getattr(options, name) for name in names}


def _clinical(options: Options) -> dict[str, Any]:
    chosen = {"columns": options.clinical, "subset": options.subset}
    return chosen | {"family_column": options.family_column}


def _contrast(options: Options) -> dict[str, Any]:
    assert options.contrast is not None
    column, case, control = options.contrast
    groups = {"column": column, "case": case, "control": control}
    return groups | {"subset": options.subset, "family_column": options.family_column}
