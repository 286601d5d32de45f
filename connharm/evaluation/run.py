"""The evaluation's entry point, and which checks it runs."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from connharm.checks.screening import with_failed_scans
from connharm.cohort import Cohort
from connharm.design.pairing import FEWEST_PEOPLE
from connharm.errors import UsageError, choices, quoted
from connharm.evaluation.descriptive import describe_cohort, describe_scans
from connharm.evaluation.distributions import check_consistency_bands, check_distributions
from connharm.evaluation.families import check_families, describe_families
from connharm.evaluation.flagged_scans import picture_flagged_scans
from connharm.evaluation.motion import check_motion
from connharm.evaluation.repeats import check_repeats
from connharm.evaluation.splits import NO_MATCHES, Sample, first_places, matches
from connharm.evaluation.study import (
    BUDGETS,
    MORE_PEOPLE,
    Rows,
    Study,
    gathered,
    labelled,
    note,
    sample_for,
    skipped,
)
from connharm.evaluation.trajectories import check_trajectories, has_presumed_travellers
from connharm.results.findings import find
from connharm.results.schema import described
from connharm.results.summary import summarise
from connharm.results.table import EVERYONE, MATCHED, Table
from connharm.stats import Dropped

if TYPE_CHECKING:
    from connharm.methods import ConsistencyThreshold, Harmonizer

LEVELS = ("none", *BUDGETS)

# A check that lacks only the study, and the columns to fill in on its rows.
Task = tuple[Callable[[Study], Rows], dict[str, str]]


def evaluate(
    cohort: Cohort,
    models: Mapping[str, Harmonizer],
    *,
    level: str,
    consistency: float | ConsistencyThreshold,
    seed: int,
    refit: bool = True,
    all_scans: bool = False,
    family_column: str | None = None,
    group_column: str | None = None,
    thresholded: Dropped | None = None,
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
    family_column
        The column that relatives share. They stay in one fold, and one of them is in each test.
    group_column
        The column of the groups whose trajectories are shown apart, and whose effect is planted.
    thresholded
        What the thresholds took from each scan. Without it, ``steps`` starts at the cohort.

    Returns
    -------
    dict
        Tables by name, as ``connharm.results.schema`` lists them. A check that the data
        cannot support has no table, and a row in ``notes``.
    """
    if level not in LEVELS:
        raise UsageError(f"There is no evaluation level {level!r}. {choices(level, LEVELS)}")
    if not models:
        raise UsageError("There is nothing to evaluate. Give at least one fitted model.")
    first = next(iter(models.values()))
    check_families(cohort.scans, family_column, first.site_column)
    if cohort.failed is None:
        cohort = with_failed_scans(cohort, first.site_column, first.accept)
    study, results = study_of(cohort, models, level, consistency, seed, refit, family_column)
    results += (
        describe_cohort(study) + describe_families(study) + describe_scans(study, thresholded)
    )
    results += picture_flagged_scans(study, gathered(results)["scans"])
    results += _checks(study, level, all_scans, group_column)
    results += check_trajectories(study, gathered(results), group_column)
    tables = gathered(results + check_motion(study, with_weights=level != "none"))
    tables["notes"] = tables.get("notes", pd.DataFrame()).drop_duplicates(ignore_index=True)
    tables["summary"] = summarise(tables, refit, may_drop=first.weight_kind.is_amount)
    presumed = has_presumed_travellers(study)
    tables["findings"] = find(tables, models, cohort.scans, cohort.weight_kind, presumed)
    return described(tables)


def study_of(
    cohort: Cohort,
    models: Mapping[str, Harmonizer],
    level: str,
    consistency: float | ConsistencyThreshold,
    seed: int,
    refit: bool,
    family_column: str | None,
) -> tuple[Study, Rows]:
    """What `evaluate` works on, and the notes on its sample."""
    # Imported late, so that importing this package loads neither numba nor scikit-learn.
    from connharm.methods import ConsistencyThreshold

    sample, notes = sample_for(cohort, next(iter(models.values())), family_column)
    budget = BUDGETS.get(level, BUDGETS["standard"])
    threshold = ConsistencyThreshold.of(consistency)
    return Study(cohort, dict(models), sample, budget, threshold, seed, refit, family_column), notes


def evaluate_networks(
    cohort: Cohort, models: Mapping[str, Harmonizer], **settings: Any
) -> dict[str, Table]:
    """The tables that only a VAE has, if one is among the models. See `vae.evaluate_vae`."""
    if "vae" not in models:
        return {}
    from connharm.evaluation.vae import evaluate_vae

    return evaluate_vae(cohort, models["vae"], **settings)


def _checks(study: Study, level: str, all_scans: bool, group_column: str | None) -> Rows:
    # Imported late: level none needs neither compiled code nor scikit-learn.
    graphs: Rows = []
    if level != "none" or all_scans:
        from connharm.evaluation.graph_tests import tabulate_graphs

        graphs = tabulate_graphs(study, all_scans)
    if level == "none":
        text = "Nothing was tested: the tables only describe the cohort and its scans."
        return graphs + skipped("evaluation", text, "Use `level='standard'`.")
    from connharm.evaluation.held_out import check_held_out
    from connharm.evaluation.planted import check_planted

    refitted = check_held_out(study) + check_planted(study, group_column)
    return refitted + graphs + _check_in_sample(study, graphs, level == "full")


def _check_in_sample(study: Study, graphs: Rows, full: bool) -> Rows:
    """The papers' checks, on the scans and the models that the user gets."""
    from connharm.evaluation.edge_tests import check_age, check_edges, project_scans, site_means
    from connharm.evaluation.graph_tests import check_graphs

    people, results = _tested_people(study)
    cohorts = {EVERYONE: people}
    tasks: list[Task] = [(partial(check_distributions, people=people), {})]
    if full:
        tasks.append((partial(check_consistency_bands, people=people), {}))
        if pairs := matches(people):
            a, b = max(pairs, key=lambda pair: len(pair[0]))
            cohorts[MATCHED] = study.sample[np.sort(np.concatenate([a.row, b.row]))]
        else:
            results += skipped("matched cohort", *NO_MATCHES)
    else:
        text = "By default, the checks are not repeated on people matched in age and sex"
        text += "." if people.kind.is_signed else ", nor the distributions by consistency level."
        results += skipped("full evaluation", text, "Use `level='full'`.")
    for cohort, sample in cohorts.items():
        tasks.append((partial(check_age, people=sample), {"cohort": cohort}))
        tasks += [
            (partial(check, method=method, people=sample), {"method": method, "cohort": cohort})
            for method in study.methods
            for check in (check_edges, site_means)
        ]
    tasks += [
        (partial(check, method=method), {"method": method})
        for method in study.methods
        for check in (project_scans, check_repeats)
    ]
    results += study.run(_run_task, tasks, "Testing edges")
    measures = gathered(graphs)
    return results + check_graphs(study, measures["graphscans"], measures["graphnodes"], cohorts)


def _run_task(study: Study, task: Task) -> Rows:
    check, labels = task
    return labelled(check(study), **labels)


def _tested_people(study: Study) -> tuple[Sample, Rows]:
    """One scan of each eligible person, as far as the budget goes, and notes on the rest."""
    sample, budget, results = study.sample, study.budget, []
    tested, place = study.tested_scans()
    everyone, people = sample[tested], sample[tested & first_places(place, budget.people)]
    if len(everyone) < sample.eligible.sum():
        text = "Tests of site use one scan of each person, since repeats are not independent."
        if study.family_column:
            text = "Tests of site use one scan of each family, since relatives are not independent."
        results += note("tests", "restricted", text)
    small = [site for site, rows in people.occupied() if len(rows) < FEWEST_PEOPLE]
    if small and people.comparable().any():
        text = f"Sites with fewer than {FEWEST_PEOPLE} people are left out: {quoted(small)}."
        results += note("tests", "restricted", text, MORE_PEOPLE)
    if len(people) < len(everyone):
        text = f"They use {len(people)} of the {len(everyone)} people, drawn evenly from the sites."
        results += note("edgewise checks", "sampled", text, budget.remedy)
    if (kept := study.mask.sum()) > budget.edges:
        text = f"They use {budget.edges} of the {kept} kept edges, drawn at random, held out too."
        results += note("edgewise checks", "sampled", text, budget.remedy)
    return people, results
