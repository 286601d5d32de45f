"""The VAE's own results: what its heads predict, and how it fares on matched people."""

from functools import partial

import numpy as np
import pandas as pd

from connharm.cohort import Cohort
from connharm.errors import ConnharmError
from connharm.evaluation.budget import BUDGETS
from connharm.evaluation.matching import FEWEST_PAIRS
from connharm.evaluation.roster import Roster, first_places, turns
from connharm.evaluation.statistics import SIGNIFICANCE
from connharm.evaluation.study import Version
from connharm.evaluation.vae_matched import (
    PEOPLE_PER_PAIR,
    Split,
    head_figures,
    matched_split,
    measured,
    roster_of,
    site_differences,
)
from connharm.evaluation.vae_tables import described
from connharm.methods import ConsistencyThreshold, Harmonizer, fit_cohort
from connharm.methods.vae import SiteVAE
from connharm.parallel import map_tasks
from connharm.tables import Table

Run = tuple[pd.DataFrame, pd.DataFrame]

NOT_ASKED = "The VAE was not tested on matched people. Ask for that with --vae-bootstraps."
NO_MATCHED_COHORT = (
    f"The VAE was not tested on matched people. That takes two sites of at least "
    f"{PEOPLE_PER_PAIR * FEWEST_PAIRS} people, with {FEWEST_PAIRS} pairs of one sex within a year "
    "of age, from the columns age and sex."
)
SAVED_MODEL = "A saved VAE was applied, so there are no bootstraps, and it may know these people."


def evaluate_vae(
    cohort: Cohort,
    model: Harmonizer,
    *,
    consistency: float | ConsistencyThreshold,
    seed: int,
    bootstraps: int,
    refit: bool = True,
) -> dict[str, Table]:
    """Make the tables that ``connharm.evaluation.vae_tables`` describes.

    Parameters
    ----------
    cohort, model
        The unharmonized cohort, and a fitted `SiteVAE` that knows its sites.
    consistency
        The share of edges to keep, or the threshold that chose them. Each run chooses its own.
    seed
        Decides the matched people and the subsamples.
    bootstraps
        How often to train on 80% of the unmatched people. With 0, no one is matched.
    refit
        False for a saved model, which is then tested once, as it is.
    """
    assert isinstance(model, SiteVAE)
    random, notes = np.random.default_rng(seed), []
    # A saved model may be applied to scans without the column that chose its fitted ones.
    fit_on = model.fit_on if refit else None
    everyone = roster_of(cohort.scans, model.site, fit_on, model.coding_.columns)
    most = BUDGETS["full"].local_efficiency_scans(len(cohort.nodes))
    affordable = first_places(turns(everyone.site, np.random.default_rng(seed)), most)
    rows = {"vaescans": _per_scan(cohort, everyone, np.flatnonzero(affordable), model, seed)}
    if not affordable.all():
        notes.append(f"Measures were recomputed for {most} scans, drawn evenly from the sites.")
    if not bootstraps:
        notes.append(NOT_ASKED)
    elif (split := matched_split(everyone, random)) is None:
        notes.append(NO_MATCHED_COHORT)
    elif not refit:
        notes.append(SAVED_MODEL)
        rows |= _summaries([_test(cohort, split, model, seed)], split, "saved-model")
    else:
        subsamples = [split.subsample(random) for _ in range(bootstraps)]
        train = partial(_train_and_test, cohort, split, model, consistency, seed)
        results = list(map_tasks(train, subsamples, label="Bootstrapping the VAE"))
        notes += dict.fromkeys(result for result in results if isinstance(result, str))
        if runs := [result for result in results if not isinstance(result, str)]:
            rows |= _summaries(runs, split, "held-out")
    rows["vaenotes"] = pd.DataFrame({"note": pd.array(notes, dtype=str)})
    return {name: described(name, table) for name, table in rows.items()}


def _per_scan(
    cohort: Cohort, everyone: Roster, recomputed_for: np.ndarray, model: SiteVAE, seed: int
) -> pd.DataFrame:
    names, scans = model.measures_, cohort.scans
    predicted = model.predict_heads(cohort.edges, covariates=scans)[names]
    harmonized = Version(cohort.select(recomputed_for), model.mask_, model)
    recomputed = measured(harmonized, names, seed).set_axis(recomputed_for).reindex(everyone.row)
    return pd.DataFrame(
        {
            "scan_id": everyone.scan.repeat(len(names)),
            "site": everyone.site_names.repeat(len(names)),
            "measure": names * len(scans),
            "predicted": predicted.to_numpy().ravel(),
            "recomputed": recomputed.to_numpy().ravel(),
        }
    )


def _train_and_test(
    cohort: Cohort,
    split: Split,
    model: SiteVAE,
    consistency: float | ConsistencyThreshold,
    seed: int,
    rows: np.ndarray,
) -> Run | str:
    """One bootstrap's results, or a note on why these scans cannot support a fit."""
    try:
        return _test(cohort, split, fit_cohort(model, cohort.select(rows), consistency), seed)
    except ConnharmError as error:
        return f"A bootstrap of the VAE was left out. {' '.join(str(error).split())}"


def _test(cohort: Cohort, split: Split, model: SiteVAE, seed: int) -> Run:
    test = cohort.select(split.matched.row)
    return site_differences(test, model, seed), head_figures(test, split.matched, model)


def _summaries(runs: list[Run], split: Split, sample: str) -> dict[str, pd.DataFrame]:
    each = pd.concat(run[0].assign(bootstrap=number) for number, run in enumerate(runs, 1))
    site_a, site_b = split.matched.site_names[[0, -1]]
    shared = {"site_a": site_a, "site_b": site_b, "pairs": split.pairs, "bootstraps": len(runs)}
    significant = (each["p"] < SIGNIFICANCE).astype(float).where(each["p"].notna())
    by_measure = each.assign(abs_d=each["d"].abs(), significant=significant).groupby(
        ["method", "source", "measure"], sort=False, as_index=False
    )
    matched = by_measure.agg(
        **_spread("abs_d"),
        p_median=("p", "median"),
        significant_share=("significant", "mean"),
        agreement=("agreement", "mean"),
    )
    # By chance d is about normal, with a variance of 2 / pairs.
    matched["abs_d_chance"] = np.sqrt(4 / np.pi / split.pairs)
    by_figure = pd.concat(run[1] for run in runs).groupby("figure", sort=False, as_index=False)
    heads = by_figure.agg(**_spread("value"), baseline=("baseline", "first"))
    return {
        "vaebootstraps": each,
        "vaematched": matched.assign(sample=sample, **shared),
        "vaeheads": heads.assign(sample=sample, **shared),
    }


def _spread(column: str) -> dict[str, tuple[str, str]]:
    statistics = {"": "mean", "_sd": "std", "_min": "min", "_max": "max"}
    return {column + suffix: (column, statistic) for suffix, statistic in statistics.items()}
