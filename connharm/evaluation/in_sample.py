"""The papers' checks, on the scans and the models that the user gets."""

from collections.abc import Callable
from functools import partial

import numpy as np

from connharm.checks.sites import FEWEST_PEOPLE
from connharm.errors import quoted
from connharm.evaluation.distributions import check_consistency_levels, check_distributions
from connharm.evaluation.edge_tests import check_age, check_edges, project_scans, site_means
from connharm.evaluation.graph_tests import check_graphs
from connharm.evaluation.repeats import check_repeats
from connharm.evaluation.splits import NO_MATCHES, Sample, first_places, matches
from connharm.evaluation.study import MORE_PEOPLE, Rows, Study, gathered, labelled, note, skipped
from connharm.results.table import EVERYONE, MATCHED

# A check that lacks only the study, and the columns to fill in on its rows.
Task = tuple[Callable[[Study], Rows], dict[str, str]]


def check_in_sample(study: Study, graphs: Rows, full: bool) -> Rows:
    """Run the checks, given the tables of graph measures."""
    people, results = _tested_people(study)
    cohorts = {EVERYONE: people}
    tasks: list[Task] = [(partial(check_distributions, people=people), {})]
    if full:
        tasks.append((partial(check_consistency_levels, people=people), {}))
        if pairs := matches(people):
            a, b = max(pairs, key=lambda pair: len(pair[0]))
            cohorts[MATCHED] = study.sample[np.sort(np.concatenate([a.row, b.row]))]
        else:
            results += skipped("matched cohort", *NO_MATCHES)
    else:
        text = "The fit across consistency levels and the matched cohort are not standard."
        results += skipped("full evaluation", text, "Use --evaluation full.")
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
    results += study.run(_run, tasks, "Testing edges")
    measures = gathered(graphs)
    return results + check_graphs(study, measures["graphscans"], measures["graphnodes"], cohorts)


def _run(study: Study, task: Task) -> Rows:
    check, labels = task
    return labelled(check(study), **labels)


def _tested_people(study: Study) -> tuple[Sample, Rows]:
    """One scan of each eligible person, as far as the budget goes, and notes on the rest."""
    sample, budget, results = study.sample, study.budget, []
    tested, place = study.tested_first()
    everyone, people = sample[tested], sample[tested & first_places(place, budget.people)]
    if len(everyone) < sample.eligible.sum():
        text = "Tests use one scan of each person, since repeated scans are not independent."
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
