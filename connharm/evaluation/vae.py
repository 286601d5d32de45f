"""The VAE's own results: what its heads predict, and Newlin et al.'s test on matched people."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from connharm.cohort import Cohort
from connharm.design import rows_where
from connharm.errors import ConnharmError
from connharm.evaluation.graph_tests import compare_matched
from connharm.evaluation.splits import (
    FEWEST_PAIRS,
    MOST_MATCHED_SITES,
    Sample,
    matches,
    spread_over_sites,
)
from connharm.evaluation.study import BUDGETS, Harmonized
from connharm.graph import NEWLIN_MEASURES_RELATIVE, graph_measures
from connharm.methods import ConsistencyThreshold, Harmonizer, fit_cohort
from connharm.methods.vae import SiteVAE
from connharm.results.schema import described
from connharm.results.table import HELD_OUT, SAVED_MODEL, UNHARMONIZED, Table
from connharm.runtime.parallel import map_tasks
from connharm.stats import SIGNIFICANCE, complete_parts, correlations

# Training keeps at least two thirds of each site's people.
PEOPLE_PER_PAIR = 3
BOOTSTRAP_SHARE = 0.8

NOT_ASKED = "The VAE was not tested on matched people. Ask for that with `bootstraps`."
NO_MATCHED_COHORT = (
    f"The VAE was not tested on matched people. That takes two sites of at least "
    f"{PEOPLE_PER_PAIR * FEWEST_PAIRS} people, with {FEWEST_PAIRS} pairs of one sex within a year "
    "of age, from the columns age and sex."
)
NOT_REFITTED = "A saved VAE was applied, so there are no bootstraps, and it may know these people."

# One test's site differences, and the figures of its heads.
Run = tuple[pd.DataFrame, pd.DataFrame]


@dataclass(frozen=True)
class MatchedSplit:
    """The matched scans, those of the first site before those of the second, and everyone else."""

    matched: Sample
    others: Sample

    @property
    def pairs(self) -> int:
        return len(self.matched) // 2

    def subsample(self, random: np.random.Generator) -> np.ndarray:
        """The positions in the cohort of the scans of 80% of each site's other families."""
        others = self.others
        strata = pd.Series(others.family).groupby([others.site, others.eligible]).unique()
        chosen = [
            random.permutation(people)[: int(np.ceil(BOOTSTRAP_SHARE * len(people)))]
            for people in strata
        ]
        return others.row[np.isin(others.family, np.concatenate(chosen))]


def evaluate_vae(
    cohort: Cohort,
    model: Harmonizer,
    *,
    consistency: float | ConsistencyThreshold,
    seed: int,
    bootstraps: int,
    refit: bool = True,
    family_column: str | None = None,
) -> dict[str, Table]:
    """Make the VAE's tables, whose names in ``connharm.results.schema`` start with ``vae``.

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
    family_column
        The column that relatives share. No run trains on a matched person's relatives.
    """
    assert isinstance(model, SiteVAE)
    random, notes = np.random.default_rng(seed), []
    # A saved model may be applied to scans without the column that chose its fitted ones.
    fit_on = model.fit_on if refit else None
    everyone = sample_of(
        cohort.scans, model.site_column, fit_on, model.coding_.columns, family_column
    )
    most = BUDGETS["full"].local_efficiency_scans(len(cohort.nodes))
    affordable = spread_over_sites(everyone, most, np.random.default_rng(seed))
    rows = {"vaescans": _per_scan(cohort, everyone, affordable.row, model, seed)}
    if len(affordable) < len(everyone):
        notes.append(f"Measures were recomputed for {most} scans, drawn evenly from the sites.")
    if not bootstraps:
        notes.append(NOT_ASKED)
    elif (split := matched_split(everyone, random)) is None:
        notes.append(NO_MATCHED_COHORT)
    elif not refit:
        notes.append(NOT_REFITTED)
        rows |= _summaries([_test(cohort, split, model, seed)], split, SAVED_MODEL)
    else:
        subsamples = [split.subsample(random) for _ in range(bootstraps)]
        train = partial(_train_and_test, cohort, split, model, consistency, seed)
        results = list(map_tasks(train, subsamples, label="Bootstrapping the VAE"))
        notes += dict.fromkeys(result for result in results if isinstance(result, str))
        if runs := [result for result in results if not isinstance(result, str)]:
            rows |= _summaries(runs, split, HELD_OUT)
    rows["vaenotes"] = pd.DataFrame({"note": pd.array(notes, dtype=str)})
    return described(rows)


def sample_of(
    scans: pd.DataFrame,
    site: str,
    fit_on: str | None,
    preserved: Collection[str] = (),
    family_column: str | None = None,
) -> Sample:
    eligible, covariates = rows_where(scans, fit_on), np.empty((len(scans), 0))
    return Sample.of(scans, site, eligible, covariates, preserved, family_column)


def matched_split(
    everyone: Sample, random: np.random.Generator, most_pairs: float = np.inf
) -> MatchedSplit | None:
    """Set aside matched people of the two sites that can spare the most, or return None."""
    first_scans = everyone.one_scan_each(everyone.eligible)
    people = everyone[first_scans & (everyone.site < MOST_MATCHED_SITES)]
    spare = people.people_per_site // PEOPLE_PER_PAIR
    found = matches(people[random.permutation(len(people))])
    counts = [min(len(a), spare[a.site[0]], spare[b.site[0]]) for a, b in found]
    if max(counts, default=0) < FEWEST_PAIRS:
        return None
    a, b = found[np.argmax(counts)]
    chosen = random.permutation(len(a))[: int(min(max(counts), most_pairs))]
    matched = everyone[np.concatenate([a.row[chosen], b.row[chosen]])]
    return MatchedSplit(matched, everyone[~np.isin(everyone.family, matched.family)])


def _per_scan(
    cohort: Cohort, everyone: Sample, recomputed_for: np.ndarray, model: SiteVAE, seed: int
) -> pd.DataFrame:
    names, scans = model.measures_, cohort.scans
    predicted = model.predict_heads(cohort.edges, covariates=scans)[names]
    harmonized = Harmonized(cohort.select(recomputed_for), model.mask_, model)
    recomputed = _measured(harmonized, names, seed).set_axis(recomputed_for).reindex(everyone.row)
    return pd.DataFrame(
        {
            "scan_id": everyone.scan.repeat(len(names)),
            "site": everyone.site_names.repeat(len(names)),
            "measure": names * len(scans),
            "predicted": predicted.to_numpy().ravel(),
            "recomputed": recomputed.to_numpy().ravel(),
        }
    )


def _measured(harmonized: Harmonized, names: list[str], seed: int) -> pd.DataFrame:
    """These measures of every scan. Those in millimetres are NaN without usable lengths."""
    rows, lengths = np.arange(len(harmonized.cohort.scans)), harmonized.cohort.lengths
    per_scan = [] if lengths is None else [lengths]
    blocks = harmonized.blocks(partial(_measure_block, names, seed), rows, *per_scan)
    return pd.concat(blocks, ignore_index=True).reindex(columns=names)


def _measure_block(
    names: list[str], seed: int, raw: np.ndarray, harmonized: np.ndarray, *lengths: np.ndarray
) -> pd.DataFrame:
    for known in lengths:
        if ((known > 0) & (known < np.inf))[harmonized > 0].all():
            return graph_measures(harmonized, lengths=known, seed=seed, measures=names).per_scan
    by_weight = [name for name in names if name in NEWLIN_MEASURES_RELATIVE]
    return graph_measures(harmonized, seed=seed, measures=by_weight).per_scan


def _train_and_test(
    cohort: Cohort,
    split: MatchedSplit,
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


def _test(cohort: Cohort, split: MatchedSplit, model: SiteVAE, seed: int) -> Run:
    test = cohort.select(split.matched.row)
    return site_differences(test, model, seed), _head_figures(test, split.matched, model)


def site_differences(test: Cohort, model: SiteVAE, seed: int) -> pd.DataFrame:
    """Compare the first half of the scans with the second: a row per source and measure."""
    names = model.measures_
    before = _measured(Harmonized(test, model.mask_), names, seed)
    sources = {
        "unharmonized": before,
        "recomputed": _measured(Harmonized(test, model.mask_, model), names, seed),
        "predicted": model.predict_heads(test.edges, covariates=test.scans)[names],
    }
    return pd.concat(
        _differences(values, before).assign(
            method=UNHARMONIZED if values is before else model.name, source=source
        )
        for source, values in sources.items()
    )


def _differences(values: pd.DataFrame, before: pd.DataFrame) -> pd.DataFrame:
    """Per measure, over the pairs in which both people define it."""
    result = pd.DataFrame(
        {"measure": values.columns, "d": np.nan, "p": np.nan, "agreement": np.nan}
    )
    now, then = (table.to_numpy().reshape(2, len(table) // 2, -1) for table in (values, before))
    for rows, columns in complete_parts(now.sum(axis=0)):
        if rows.sum() > 1:
            own, raw = now[:, rows][..., columns], then[:, rows][..., columns]
            result.loc[columns, ["d", "p"]] = compare_matched(*own)[["d", "p"]].to_numpy()
            within = (np.vstack(side - side.mean(axis=1, keepdims=True)) for side in (own, raw))
            result.loc[columns, "agreement"] = correlations(*within)
    return result


def _head_figures(test: Cohort, matched: Sample, model: SiteVAE) -> pd.DataFrame:
    """Sex accuracy and age errors in years, beside those of always guessing the same."""
    predicted = model.predict_heads(test.edges, covariates=test.scans)
    figures: list[tuple] = []
    if "sex" in predicted and (matched.sex != "").all():
        commoner = pd.Series(matched.sex).value_counts(normalize=True).max()
        figures.append(("sex_accuracy", np.mean(predicted["sex"] == matched.sex), commoner))
    if "age" in predicted:
        errors = (
            np.array([predicted["age"], np.full(len(matched), matched.age.mean())]) - matched.age
        )
        figures.append(("age_mae", *np.abs(errors).mean(axis=1)))
        figures.append(("age_rmse", *np.sqrt((errors**2).mean(axis=1))))
    return pd.DataFrame(figures, columns=["figure", "value", "baseline"])


def _summaries(runs: list[Run], split: MatchedSplit, sample: str) -> dict[str, pd.DataFrame]:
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
