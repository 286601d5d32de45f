"""Newlin et al.'s test of the VAE: matched people of two sites, whom training never saw."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from connharm.cohort import Cohort
from connharm.design import rows_where
from connharm.evaluation.dictionary.terms import UNHARMONIZED
from connharm.evaluation.graph_effects import MOST_MATCHED_SITES, compare
from connharm.evaluation.matching import FEWEST_PAIRS, matches
from connharm.evaluation.roster import Roster
from connharm.evaluation.statistics import complete_parts, correlations
from connharm.evaluation.study import Version
from connharm.graph import NEWLIN_MEASURES_RELATIVE, graph_measures
from connharm.methods.vae import SiteVAE

# Training keeps at least two thirds of each site's people.
PEOPLE_PER_PAIR = 3
BOOTSTRAP_SHARE = 0.8


@dataclass(frozen=True)
class Split:
    """The matched scans, those of the first site before those of the second, and everyone else."""

    matched: Roster
    others: Roster

    @property
    def pairs(self) -> int:
        return len(self.matched) // 2

    def subsample(self, random: np.random.Generator) -> np.ndarray:
        """The positions in the cohort of the scans of 80% of each site's other people."""
        others = self.others
        strata = pd.Series(others.person).groupby([others.site, others.eligible]).unique()
        chosen = [
            random.permutation(people)[: int(np.ceil(BOOTSTRAP_SHARE * len(people)))]
            for people in strata
        ]
        return others.row[np.isin(others.person, np.concatenate(chosen))]


def roster_of(
    scans: pd.DataFrame, site: str, fit_on: str | None, preserved: Collection[str] = ()
) -> Roster:
    return Roster.of(scans, site, rows_where(scans, fit_on), np.empty((len(scans), 0)), preserved)


def matched_split(
    everyone: Roster, random: np.random.Generator, most_pairs: float = np.inf
) -> Split | None:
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
    return Split(matched, everyone[~np.isin(everyone.person, matched.person)])


def measured(version: Version, names: list[str], seed: int) -> pd.DataFrame:
    """These measures of every scan. Those in millimetres are NaN without usable lengths."""
    rows, lengths = np.arange(len(version.cohort.scans)), version.cohort.lengths
    per_scan = [] if lengths is None else [lengths]
    blocks = version.blocks(partial(_measure_block, names, seed), rows, *per_scan)
    return pd.concat(blocks, ignore_index=True).reindex(columns=names)


def site_differences(test: Cohort, model: SiteVAE, seed: int) -> pd.DataFrame:
    """Compare the first half of the scans with the second: a row per source and measure."""
    names = model.measures_
    before = measured(Version(test, model.mask_), names, seed)
    sources = {
        "unharmonized": before,
        "recomputed": measured(Version(test, model.mask_, model), names, seed),
        "predicted": model.predict_heads(test.edges, covariates=test.scans)[names],
    }
    return pd.concat(
        _differences(values, before).assign(
            method=UNHARMONIZED if values is before else model.name, source=source
        )
        for source, values in sources.items()
    )


def head_figures(test: Cohort, matched: Roster, model: SiteVAE) -> pd.DataFrame:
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


def _measure_block(
    names: list[str], seed: int, raw: np.ndarray, harmonized: np.ndarray, *lengths: np.ndarray
) -> pd.DataFrame:
    for known in lengths:
        if ((known > 0) & (known < np.inf))[harmonized > 0].all():
            return graph_measures(harmonized, lengths=known, seed=seed, measures=names).per_scan
    by_weight = [name for name in names if name in NEWLIN_MEASURES_RELATIVE]
    return graph_measures(harmonized, seed=seed, measures=by_weight).per_scan


def _differences(values: pd.DataFrame, before: pd.DataFrame) -> pd.DataFrame:
    """Per measure, over the pairs in which both people define it."""
    result = pd.DataFrame(
        {"measure": values.columns, "d": np.nan, "p": np.nan, "agreement": np.nan}
    )
    now, then = (table.to_numpy().reshape(2, len(table) // 2, -1) for table in (values, before))
    for rows, columns in complete_parts(now.sum(axis=0)):
        if rows.sum() > 1:
            own, raw = now[:, rows][..., columns], then[:, rows][..., columns]
            result.loc[columns, ["d", "p"]] = compare(*own)[["d", "p"]].to_numpy()
            within = (np.vstack(side - side.mean(axis=1, keepdims=True)) for side in (own, raw))
            result.loc[columns, "agreement"] = correlations(*within)
    return result
