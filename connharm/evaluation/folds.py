"""Halving people into those who are fitted on and those held out, and shuffling their sites."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from connharm.checks.sites import FEWEST_PEOPLE
from connharm.evaluation.splits import Sample, first_places, turns
from connharm.evaluation.study import Study


@dataclass(frozen=True)
class Fold:
    """All scans, and those of them that each step sees.

    Attributes
    ----------
    masked, fitted, train
        Those that the mask, the model and the predictors learn from.
    held
        Those that are scored, of other people.
    """

    number: int
    shuffled: bool
    sample: Sample
    masked: Sample
    fitted: Sample
    train: Sample
    held: Sample

    @property
    def sampled(self) -> bool:
        return len(self.train) + len(self.held) < len(self.sample)


def make_folds(study: Study) -> list[Fold]:
    """Two folds per halving, first with the true sites; none where too few could be scored."""
    budget, folds = study.budget, []
    most_fitted, for_mask = budget.fitted_scans(len(study.mask)), study.mask_scans()
    for split, shuffled in enumerate([False] * budget.splits + [True] * budget.shuffles):
        random = study.random("folds", split)
        sample = with_shuffled_sites(study.sample, random) if shuffled else study.sample
        half, place = halves(sample, random), _places(sample, random)
        indispensable = always_fitted(study, sample)
        for side in (False, True):
            is_held = (half == side) & ~indispensable
            if not sample[is_held & sample.eligible].comparable().any():
                continue
            masked = _drawn(sample, ~is_held & for_mask, place, most_fitted)
            fitted = _drawn(sample, ~is_held & sample.eligible, place, most_fitted)
            train = _drawn(sample, ~is_held, place, min(most_fitted, budget.scored_scans))
            held = _drawn(sample, is_held, place, budget.scored_scans)
            folds.append(Fold(2 * split + side, shuffled, sample, masked, fitted, train, held))
    return folds


def always_fitted(study: Study, sample: Sample) -> np.ndarray:
    """Mark the scans of the people without whom a site would be too small to fit."""
    if not study.refit:
        return np.zeros(len(sample), dtype=bool)
    learnt_from = sample.eligible.copy()
    if study.first_model.absorbs_people:
        learnt_from[learnt_from] = sample[learnt_from].travels
    too_small = sample[learnt_from].people_per_site < 2 * FEWEST_PEOPLE
    return np.isin(sample.person, sample.person[learnt_from & too_small[sample.site]])


def halves(sample: Sample, random: np.random.Generator) -> np.ndarray:
    """Mark the scans of half the people, evenly among those alike in sites and eligibility."""
    _, person = np.unique(sample.person, return_inverse=True)
    visits = np.zeros((2 * len(sample.sites), person.max() + 1), dtype=bool)
    visits[2 * sample.site + sample.eligible, person] = True
    order = np.lexsort([random.random(visits.shape[1]), *visits])
    return (np.argsort(order) % 2 == 1)[person]


def with_shuffled_sites(sample: Sample, random: np.random.Generator) -> Sample:
    """Deal the sites out anew, so that every site keeps its numbers of people.

    People of one site swap with others who are as eligible, and take their scans along. A
    traveller's sites swap among their own visits.
    """
    firsts = np.unique(sample.person_at_site, return_index=True)[1]
    eligible = np.bincount(sample.person_at_site, sample.eligible) > 0
    group = 2 * np.where(sample.travels[firsts], sample.person[firsts], -1) + eligible
    sites = np.empty(len(firsts), dtype=sample.site.dtype)
    dealt = np.lexsort([random.random(len(firsts)), group])
    sites[np.argsort(group, kind="stable")] = sample.site[firsts][dealt]
    return replace(sample, site=sites[sample.person_at_site])


def _places(sample: Sample, random: np.random.Generator) -> np.ndarray:
    """The place of each scan's person in an order that takes turns among sites and travellers."""
    stratum = 2 * np.where(sample.travels, -1, sample.site) + sample.eligible
    return turns(pd.Series(stratum).groupby(sample.person).max().to_numpy(), random)[sample.person]


def _drawn(sample: Sample, among: np.ndarray, place: np.ndarray, most: int) -> Sample:
    return sample[among][first_places(place[among], most) if among.any() else slice(None)]
