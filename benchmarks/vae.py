"""The VAE: site differences between matched people whom it never saw, and its training time."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.figures import Figure, best_time
from benchmarks.real import load_real
from connharm.cohort import PERSON, Cohort
from connharm.methods import fit_cohort
from connharm.methods.vae import SiteVAE, require_backend
from connharm.methods.vae.network import PRESETS
from connharm.runtime.parallel import map_tasks
from tests.evaluation.vae_experiments import CONSISTENCY, matched_d, simulated_d

TRAINING_SCANS, PAIRS, NODES = (347, 324), 77, 84
SIMULATIONS, SPLITS = 12, 24
TIMED_EPOCHS = 3


def run() -> Iterator[Figure]:
    require_backend("cpu")
    yield from _at_the_papers_size()
    real = load_real()
    yield _beside_the_floor(real)
    yield from _training_time(real)


def _at_the_papers_size() -> Iterator[Figure]:
    simulate = partial(simulated_d, TRAINING_SCANS, PAIRS, NODES)
    d = pd.DataFrame(map_tasks(simulate, range(SIMULATIONS), python_bound=True))
    for source in ("recomputed", "predicted"):
        detail = (
            f"± {d[source].sem():.3f} over {SIMULATIONS} simulations of {sum(TRAINING_SCANS)} "
            f"training scans and {PAIRS} pairs; unharmonized {d['unharmonized'].mean():.2f}."
        )
        yield Figure(f"VAE, simulated, {source}", d[source].mean(), "mean |d|", None, 0.2, detail)


def _beside_the_floor(real: Cohort) -> Figure:
    true, floor = (
        pd.DataFrame(map_tasks(partial(experiment, real), range(SPLITS), python_bound=True))
        for experiment in (matched_d, _shuffled_d)
    )
    after, least = true["recomputed"], floor["recomputed"]
    detail = (
        f"{after.mean():.3f} ± {after.sem():.3f} against {least.mean():.3f} ± {least.sem():.3f} "
        f"on shuffled sites, over {SPLITS} splits; unharmonized {true['unharmonized'].mean():.3f}, "
        f"predicted {true['predicted'].mean():.3f}."
    )
    excess = after.mean() - least.mean()
    return Figure("VAE, real cohort, above the floor", excess, "mean |d|", None, 0.05, detail)


def _shuffled_d(cohort: Cohort, seed: int) -> pd.Series:
    homes = cohort.scans.groupby(PERSON)["site"].first()
    homes[:] = np.random.default_rng([1, seed]).permutation(homes)
    scans = cohort.scans.assign(site=cohort.scans[PERSON].map(homes))
    return matched_d(replace(cohort, scans=scans), seed)


def _training_time(real: Cohort) -> Iterator[Figure]:
    def seconds(repeats: int, **settings: object) -> float:
        model = SiteVAE(device="cpu", **settings)
        return best_time(lambda: fit_cohort(model, real, CONSISTENCY), repeats)

    default = seconds(2)
    yield Figure("VAE, fit of the real cohort", default, "s", at_most=60, detail="910 scans.")
    one, more = (seconds(1, preset="published", epochs=n) for n in (1, 1 + TIMED_EPOCHS))
    each, epochs = (more - one) / TIMED_EPOCHS, PRESETS["published"].epochs
    published = one + (epochs - 1) * each
    detail = f"{published:.0f} s for {epochs} epochs, from {TIMED_EPOCHS} timed at {each:.2f} s."
    yield Figure("VAE, against the published preset", published / default, "×", 30, None, detail)
