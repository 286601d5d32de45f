"""Running the evaluation and the downstream analyses that were asked for."""

import logging
from collections.abc import Mapping
from typing import Any

from connharm.evaluation import evaluate
from connharm.methods import Harmonizer
from connharm.results.table import Table
from connharm.workflows.fitting import threshold_of
from connharm.workflows.loading import Loaded
from connharm.workflows.options import DEFAULT_BOOTSTRAPS, Options
from connharm.workflows.saved_model import mask_settings

logger = logging.getLogger(__name__)


def _contrast(options: Options) -> dict[str, Any]:
    assert options.contrast is not None
    column, case, control = options.contrast
    return {"column": column, "case": case, "control": control, "subset": options.subset}


def check_analyses(loaded: Loaded, model: Harmonizer) -> None:
    """Stop now if an analysis could not run later."""
    options, scans = loaded.inputs.options, loaded.cohort.scans
    if options.brain_age is not None:
        from connharm.analyses.brain_age import check_brain_age

        refit = options.model is None
        check_brain_age(scans, model, site=options.brain_age, seed=options.seed, refit=refit)
    if options.contrast is not None:
        from connharm.analyses.contrast import check_contrast

        check_contrast(scans, model, **_contrast(options))
    if options.clinical:
        from connharm.analyses.clinical import check_clinical

        check_clinical(scans, model, columns=options.clinical, subset=options.subset)


def assess(loaded: Loaded, models: Mapping[str, Harmonizer]) -> dict[str, Table]:
    """All the result tables, by name."""
    options, cohort = loaded.inputs.options, loaded.cohort
    shared: dict[str, Any] = {
        "consistency": threshold_of(mask_settings(next(iter(models.values())))),
        "seed": options.seed,
        "refit": options.model is None,
    }
    on_measures = bool(options.contrast or options.clinical)
    tables = evaluate(cohort, models, level=options.evaluation, all_scans=on_measures, **shared)
    if "vae" in models:
        from connharm.evaluation.vae import evaluate_vae

        bootstraps = options.vae_bootstraps
        if bootstraps is None:
            bootstraps = DEFAULT_BOOTSTRAPS[options.evaluation]
        tables |= evaluate_vae(cohort, models["vae"], bootstraps=bootstraps, **shared)
    if options.brain_age is not None:
        from connharm.analyses.brain_age import brain_age

        logger.info("Predicting age")
        tables |= brain_age(cohort, models, site=options.brain_age, **shared)
    measures = dict(iter(tables["graphscans"].rows.groupby("method"))) if on_measures else {}
    if options.contrast is not None:
        from connharm.analyses.contrast import contrast

        tables |= contrast(cohort, models, measures, **_contrast(options))
    if options.clinical:
        from connharm.analyses.clinical import clinical

        tables |= clinical(
            cohort, models, measures, columns=options.clinical, subset=options.subset
        )
    return tables
