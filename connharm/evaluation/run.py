"""The evaluation's entry point, and which checks it runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from connharm.cohort import Cohort
from connharm.errors import UsageError, choices
from connharm.evaluation.descriptive import describe_cohort, describe_scans
from connharm.evaluation.study import BUDGETS, Rows, Study, coded_sample, gathered, skipped
from connharm.results.findings import find
from connharm.results.schema import described
from connharm.results.summary import summarise
from connharm.results.table import Table

if TYPE_CHECKING:
    from connharm.methods import ConsistencyThreshold, Harmonizer

LEVELS = ("none", *BUDGETS)


def evaluate(
    cohort: Cohort,
    models: Mapping[str, Harmonizer],
    *,
    level: str,
    consistency: float | ConsistencyThreshold,
    seed: int,
    refit: bool = True,
    all_scans: bool = False,
) -> dict[str, Table]:
    """Check what each model does to the cohort's site effects and to its biology.

    Parameters
    ----------
    cohort
        Thresholded, but not masked. Its arrays may be on disk.
    models
        Fitted models by the name to show, which share their site column, preserved terms,
        ``fit_on`` and mask.
    level
        ``none`` only describes the cohort and counts what changed. ``standard`` adds the held-out
        figures and the papers' checks. ``full`` adds the rest, with more folds and larger samples.
    consistency
        The share of edges in the mask, or the threshold that made it. Each fold learns it anew.
    seed
        Decides every sample, fold and shuffle.
    refit
        False if the models were fitted elsewhere, and must be used as they are.
    all_scans
        Give every scan its global graph measures, at any level and whatever that costs.

    Returns
    -------
    dict
        Tables by name, as ``connharm.results.schema`` lists them. A check that the data
        cannot support has no table, and a row in ``notes``.
    """
    # Imported late, since the report reads this package without scikit-learn.
    from connharm.methods import ConsistencyThreshold

    if level not in LEVELS:
        raise UsageError(f"There is no evaluation level {level!r}. {choices(level, LEVELS)}")
    if not models:
        raise UsageError("There is nothing to evaluate. Give at least one fitted model.")
    sample, results = coded_sample(cohort, next(iter(models.values())))
    budget = BUDGETS.get(level, BUDGETS["standard"])
    threshold = ConsistencyThreshold.of(consistency)
    study = Study(cohort, dict(models), sample, budget, threshold, seed, refit)
    results += describe_cohort(study) + describe_scans(study) + _checks(study, level, all_scans)
    tables = gathered(results)
    tables["notes"] = tables.get("notes", pd.DataFrame()).drop_duplicates(ignore_index=True)
    tables["summary"] = summarise(tables, refit)
    tables["findings"] = find(tables, models, cohort.scans)
    return described(tables)


def _checks(study: Study, level: str, all_scans: bool) -> Rows:
    # Imported late: the report and level none need neither compiled code nor scikit-learn.
    graphs: Rows = []
    if level != "none" or all_scans:
        from connharm.evaluation.graph_tests import tabulate_graphs

        graphs = tabulate_graphs(study, all_scans)
    if level == "none":
        text = "Nothing was tested: the tables only describe the cohort and what was zeroed."
        return graphs + skipped("evaluation", text, "Use --evaluation standard.")
    from connharm.evaluation.held_out import check_held_out
    from connharm.evaluation.in_sample import check_in_sample

    return check_held_out(study) + graphs + check_in_sample(study, graphs, level == "full")
