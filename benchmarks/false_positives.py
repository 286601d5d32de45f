"""How often the analyses find an effect that is not there, with follow-up visits and with twins.

``python -m benchmarks.false_positives [DESIGN ...]`` runs some designs only. Each figure is the
share of tests with p < 0.05, over the cohorts and the six measures of Shen et al. (three for the
real rescans), with site in the model.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.figures import Figure, show
from benchmarks.real import load_real
from connharm.analyses.clinical import clinical
from connharm.analyses.contrast import contrast
from connharm.cohort import PERSON, SCAN, Cohort
from connharm.methods import Harmonizer
from connharm.runtime.parallel import map_tasks
from connharm.simulate import simulate_cohort
from connharm.stats import SIGNIFICANCE
from tests.analyses.experiments import GROUPS, PRESERVE, fitted, measured

COHORTS = 400
METHODS = ("hurdle", "gamma-glm", "combat")
LEAST, MOST = 3.5, 6.5
NO_EFFECT = {"site_sizes": (90, 60), "patient_share": (0.65, 0.35), "patient_deficit": 0}
# The chance that a later visit is missed.
MISSED = {"patient": 0.4, "control": 0.1}


def followed_cohort(seed: int) -> Cohort:
    """Three yearly visits with a common decline, an upgrade, and more dropout among patients."""
    visits = {"repeat_share": 1, "sessions": 3, "session_years": 1, "upgrade_share": 0.5}
    change = {"decline": 0.06, "decline_spread": 0.03}
    cohort = simulate_cohort(nodes=14, seed=seed, **NO_EFFECT, **visits, **change).cohort
    scans, luck = cohort.scans, np.random.default_rng(seed).random(len(cohort.scans))
    came = ~scans[PERSON].duplicated() | (luck > scans["group"].map(MISSED))
    return cohort.select(came.to_numpy())


def twin_cohort(seed: int) -> Cohort:
    """Pairs who share their group and their score, and are as alike as rescans."""
    twins = {"repeat_share": 0, "family_size": 2, "kinship": 1}
    cohort = simulate_cohort(nodes=14, seed=seed, **NO_EFFECT, **twins).cohort
    return _with_shared_score(cohort, np.random.default_rng(seed))


def _with_shared_score(cohort: Cohort, random: np.random.Generator) -> Cohort:
    family = pd.factorize(cohort.scans["family"])[0]
    return replace(cohort, scans=cohort.scans.assign(score=random.normal(size=len(family))[family]))


def simulated_tests(design: str, methods: Sequence[str], seed: int) -> pd.DataFrame:
    """One cohort's tests, before and after each method is fitted to it."""
    cohort = followed_cohort(seed) if design == "follow-up" else twin_cohort(seed)
    models = fitted(cohort, methods, preserve=PRESERVE)
    return _tests(cohort, models, measured(cohort, models))


def rescan_tests() -> Iterator[pd.DataFrame]:
    """Real rescans pose as twins. One fit serves all draws of groups and scores."""
    real = load_real()
    twins = {"family": real.scans[PERSON], PERSON: real.scans[SCAN]}
    cohort = replace(real, scans=real.scans.assign(**twins))
    models = fitted(cohort, METHODS)
    measures = measured(cohort, models, ("global_strength", "global_efficiency", "modularity"))
    return map_tasks(partial(_relabelled, cohort, models, measures), range(COHORTS))


def _relabelled(
    cohort: Cohort, models: Mapping[str, Harmonizer], measures: dict, seed: int
) -> pd.DataFrame:
    random, family = np.random.default_rng(seed), pd.factorize(cohort.scans["family"])[0]
    groups = random.choice(["patient", "control"], len(family))[family]
    cohort = replace(cohort, scans=cohort.scans.assign(group=groups))
    return _tests(_with_shared_score(cohort, random), models, measures)


def _tests(cohort: Cohort, models: Mapping[str, Harmonizer], measures: dict) -> pd.DataFrame:
    has_twins, tables = "family" in cohort.scans, []
    for column in ("family", None) if has_twins else (None,):
        rows = [contrast(cohort, models, measures, **GROUPS, family_column=column)["contrast"].rows]
        if has_twins:
            scores = clinical(cohort, models, measures, columns=["score"], family_column=column)
            rows.append(scores["clinical"].rows.assign(term="score"))
        tables.append(pd.concat(rows).assign(is_clustered=bool(column) or not has_twins))
    tests = pd.concat(tables).query("adjustment == 'site'").dropna(subset="p")
    return tests[["is_clustered", "term", "method", "measure", "p"]]


def run(designs: Sequence[str] = ("follow-up", "twins", "rescans")) -> Iterator[Figure]:
    for design in designs:
        simulate = partial(simulated_tests, design, METHODS)
        found = rescan_tests() if design == "rescans" else map_tasks(simulate, range(COHORTS))
        tests = pd.concat(found).assign(rate=lambda rows: 100.0 * (rows["p"] < SIGNIFICANCE))
        for (is_clustered, term, method), own in tests.groupby(["is_clustered", "term", "method"]):
            rates = own.groupby("measure")["rate"].mean()
            yield Figure(
                f"{design}{' without --family-column' * (not is_clustered)}, {term}, {method}",
                rates.mean(),
                "%",
                *((LEAST, MOST) if is_clustered else ()),
                detail=f"By measure, {rates.min():.1f} to {rates.max():.1f}.",
            )


if __name__ == "__main__":
    raise SystemExit(bool(show(run(sys.argv[1:]) if sys.argv[1:] else run())))
