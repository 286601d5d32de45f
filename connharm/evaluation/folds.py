"""Halving people into those who are fitted on and those held out, and shuffling their sites."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from connharm.checks.sites import FEWEST_PEOPLE
from connharm.evaluation.splits import Roster, first_places, turns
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
    roster: Roster
    masked: Roster
    fitted: Roster
    train: Roster
    held: Roster

    @property
    def sampled(self) -> bool:
        return len(self.train) + len(self.held) < len(self.roster)


def make_folds(study: Study) -> list[Fold]:
    """Two folds per halving, first with the true sites; none where too few could be scored."""
    budget, folds = study.budget, []
    most_fitted, for_mask = budget.fitted_scans(len(study.shared.mask_)), study.mask_scans()
    for split, shuffled in enumerate([False] * budget.splits + [True] * budget.shuffles):
        random = study.random("folds", split)
        roster = with_shuffled_sites(study.roster, random) if shuffled else study.roster
        half, place = halves(roster, random), _places(roster, random)
        indispensable = always_fitted(study, roster)
        for side in (False, True):
            is_held = (half == side) & ~indispensable
            if not roster[is_held & roster.eligible].comparable().any():
                continue
            masked = _sample(roster, ~is_held & for_mask, place, most_fitted)
            fitted = _sample(roster, ~is_held & roster.eligible, place, most_fitted)
            train = _sample(roster, ~is_held, place, min(most_fitted, budget.scored_scans))
            held = _sample(roster, is_held, place, budget.scored_scans)
            folds.append(Fold(2 * split + side, shuffled, roster, masked, fitted, train, held))
    return folds


def always_fitted(study: Study, roster: Roster) -> np.ndarray:
    """Mark the scans of the people without whom a site would be too small to fit."""
    if not study.refit:
        return np.zeros(len(roster), dtype=bool)
    learnt_from = roster.eligible.copy()
    if study.shared.absorbs_people:
        learnt_from[learnt_from] = roster[learnt_from].travels
    too_small = roster[learnt_from].people_per_site < 2 * FEWEST_PEOPLE
    return np.isin(roster.person, roster.person[learnt_from & too_small[roster.site]])


def halves(roster: Roster, random: np.random.Generator) -> np.ndarray:
    """Mark the scans of half the people, evenly among those alike in sites and eligibility."""
    _, person = np.unique(roster.person, return_inverse=True)
    visits = np.zeros((2 * len(roster.sites), person.max() + 1), dtype=bool)
    visits[2 * roster.site + roster.eligible, person] = True
    order = np.lexsort([random.random(visits.shape[1]), *visits])
    return (np.argsort(order) % 2 == 1)[person]


def with_shuffled_sites(roster: Roster, random: np.random.Generator) -> Roster:
    """Deal the sites out anew, so that every site keeps its numbers of people.

    People of one site swap with others who are as eligible, and take their scans along. A
    traveller's sites swap among their own visits.
    """
    firsts = np.unique(roster.visitor, return_index=True)[1]
    eligible = np.bincount(roster.visitor, roster.eligible) > 0
    group = 2 * np.where(roster.travels[firsts], roster.person[firsts], -1) + eligible
    sites = np.empty(len(firsts), dtype=roster.site.dtype)
    dealt = np.lexsort([random.random(len(firsts)), group])
    sites[np.argsort(group, kind="stable")] = roster.site[firsts][dealt]
    return replace(roster, site=sites[roster.visitor])


def _places(roster: Roster, random: np.random.Generator) -> np.ndarray:
    """The place of each scan's person in an order that takes turns among sites and travellers."""
    stratum = 2 * np.where(roster.travels, -1, roster.site) + roster.eligible
    return turns(pd.Series(stratum).groupby(roster.person).max().to_numpy(), random)[roster.person]


def _sample(roster: Roster, among: np.ndarray, place: np.ndarray, most: int) -> Roster:
    return roster[among][first_places(place[among], most) if among.any() else slice(None)]
