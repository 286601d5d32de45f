"""How often the check of change over time objects to a scanner upgrade that was handled rightly.

The new scanner detects the same connections as the old, so all that it does can be undone.
"""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.figures import Figure
from connharm.evaluation import evaluate
from connharm.methods import fit_cohort
from connharm.methods.hurdle import Hurdle
from connharm.results.criteria import departures
from connharm.simulate import simulate_cohort

COHORTS, CONSISTENCY = 40, 0.4
SIZES = ((80, 20), (40, 50))
UPGRADE = {
    "repeat_share": 1,
    "session_years": 2,
    "upgrade_share": 0.5,
    "decline": 0.03,
    "decline_spread": 0.01,
    "patient_share": 0,
    "site_detection": 0,
}


def objections(people: int, nodes: int, seed: int) -> tuple[bool, bool]:
    """Whether the check objects to the harmonized scans, and to the unharmonized ones."""
    simulation = simulate_cohort(people, nodes, 2, seed=seed, **UPGRADE)
    cohort = replace(simulation.cohort, lengths=None)
    models = {"hurdle": fit_cohort(Hurdle(), cohort, CONSISTENCY)}
    tables = evaluate(cohort, models, level="none", consistency=CONSISTENCY, seed=0, all_scans=True)
    changes = {"changes": tables["changes"].rows}
    return bool(departures(changes, "hurdle")), bool(departures(changes, "none"))


def run() -> Iterator[Figure]:
    found = [objections(*size, seed) for size in SIZES for seed in range(COHORTS)]
    wrongly, rightly = (sum(column) / len(found) for column in zip(*found, strict=True))
    yield Figure("objects after hurdle", wrongly, at_most=0.1, detail=f"{len(found)} cohorts.")
    yield Figure("objects to the unharmonized data", rightly, at_least=0.9)
