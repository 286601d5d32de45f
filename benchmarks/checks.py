"""How often the checks stop a clean cohort, and how often they catch a planted mistake."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.figures import Figure
from benchmarks.real import load_real
from connharm import ComBat, simulate_cohort
from connharm.catalogue import CHECKS
from connharm.checks.screening import Screened
from connharm.cohort import Cohort
from connharm.methods import fit_masked
from tests import mistakes

COHORTS, PLANTED = 200, 50
# So that every check is run, and none stops.
STOPS = [check for check in CHECKS if check != "failed-scans"]

Draw = Callable[[np.random.Generator], Cohort]


def run() -> Iterator[Figure]:
    logging.getLogger("connharm").setLevel(logging.ERROR)
    yield from measure("simulated cohorts", simulated)
    real = load_real()
    yield from measure("subsets of the real cohort", lambda random: subset(real, random))


def simulated(random: np.random.Generator) -> Cohort:
    """From tiny to large, with site effects of up to twice the demo's."""
    severity = random.uniform(0.5, 2)
    sizes = np.exp(random.uniform(np.log(3), np.log(100), random.integers(2, 9)))
    return simulate_cohort(
        site_sizes=sizes.astype(int),
        nodes=int(random.choice([16, 32, 68, 86, 120])),
        sparsity=random.uniform(0, 0.7),
        site_mean=0.3 * severity,
        site_spread=0.2 * severity,
        site_covariance=0.15 * severity,
        site_detection=0.5 * severity,
        site_age_gap=5 * severity,
        seed=int(random.integers(2**31)),
    ).cohort


def subset(cohort: Cohort, random: np.random.Generator) -> Cohort:
    """From 3 people to all, of two or more sites."""
    by_site = cohort.scans.groupby("site")["participant_id"].unique()
    chosen = random.choice(by_site, random.integers(2, len(by_site) + 1), replace=False)
    sizes = [int(np.exp(random.uniform(np.log(3), np.log(len(each) + 1)))) for each in chosen]
    people = [random.choice(each, n, replace=False) for each, n in zip(chosen, sizes, strict=True)]
    return cohort.select(cohort.scans["participant_id"].isin(np.concatenate(people)).to_numpy())


def screened(cohort: Cohort) -> Screened:
    return ComBat(accept=STOPS).screening(cohort.scans, "fit").run(cohort)


def measure(name: str, draw: Draw) -> Iterator[Figure]:
    random = np.random.default_rng(1)
    cohorts = [draw(random) for _ in range(COHORTS)]
    joint = [screened(cohort) for cohort in cohorts]
    yield _false_alarms(f"joint fits of {name}", joint)
    yield _false_alarms(
        f"one scan under a model of {name}", [_one_scan(c, random) for c in cohorts]
    )
    added = [_added_site(cohort) for cohort in cohorts if cohort.scans["site"].nunique() > 2]
    yield _false_alarms(f"a site added to a model of {name}", added)
    usable = np.concatenate([each.usable for each in joint])
    detail = f"{(~usable).sum()} of {len(usable):,} scans."
    yield Figure(f"scans taken for failures in {name}", 100 * (~usable).mean(), "%", detail=detail)
    yield from _planted(name, cohorts[:PLANTED], random)


def _false_alarms(name: str, runs: list[Screened]) -> Figure:
    stopped = sum(bool(each.accepted) for each in runs)
    checks = Counter(failure.check for each in runs for failure in each.accepted)
    detail = f"{stopped} of {len(runs)} stopped. {dict(checks) or ''}"
    return Figure(f"false alarms, {name}", 100 * stopped / len(runs), "%", at_most=1, detail=detail)


def _model_of(cohort: Cohort) -> ComBat:
    unchecked = ComBat(accept=list(CHECKS))
    model = fit_masked(unchecked, cohort, np.ones(cohort.edges.shape[1], bool))
    return model.set_params(accept=STOPS)


def _one_scan(cohort: Cohort, random: np.random.Generator) -> Screened:
    """As in a participant job."""
    scan = cohort.select(random.integers(len(cohort.scans), size=1))
    return _model_of(cohort).screening(scan.scans, "apply").run(scan)


def _added_site(cohort: Cohort) -> Screened:
    is_new = mistakes.at(cohort, cohort.scans["site"].iloc[-1])
    new = cohort.select(is_new)
    return _model_of(cohort.select(~is_new)).screening(new.scans, "add").run(new)


def _planted(name: str, cohorts: list[Cohort], random: np.random.Generator) -> Iterator[Figure]:
    orders = mistakes.ORDERS | {"shuffled": mistakes.shuffled, "swapped": mistakes.swapped}
    of_sites = {
        "node-order": {text: mistakes.in_order(order) for text, order in orders.items()},
        "units": mistakes.UNITS,
    }
    for check, changes in of_sites.items():
        for text, change in changes.items():
            wrong = (
                mistakes.changed(c, mistakes.at(c, random.choice(c.scans["site"].unique())), change)
                for c in cohorts
            )
            caught = [any(f.check == check for f in screened(each).accepted) for each in wrong]
            yield Figure(f"{check} caught in {name}: {text}", 100 * np.mean(caught), "%")
    for text, change in (mistakes.FAILURES | mistakes.NO_FAILURES).items():
        rows = [random.integers(len(cohort.scans)) for cohort in cohorts]
        failed = [
            not screened(mistakes.changed(cohort, [row], change)).usable[row]
            for cohort, row in zip(cohorts, rows, strict=True)
        ]
        yield Figure(f"taken for a failure in {name}: {text}", 100 * np.mean(failed), "%")
