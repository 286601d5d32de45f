"""Who trains the age predictor, who calibrates the harmonizer, and who is tested."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from connharm.analyses.covariates import preserved_columns, rows_meeting, rows_with
from connharm.cohort import PERSON
from connharm.design import people_of
from connharm.design.columns import level_text, levels_of, numbers_of
from connharm.design.demographics import AGE, PER_YEAR, column_of, unit_of
from connharm.design.sites import FEWEST_PEOPLE, require_site_column
from connharm.errors import DataError, UsageError, choices
from connharm.methods import Harmonizer

FEWEST_TRAINING_PEOPLE = 10
MOST_TRAINING_PEOPLE = 500


@dataclass(frozen=True)
class Fold:
    """The scans that a mask and a harmonizer may learn from, and the test scans of other people."""

    masked: np.ndarray
    fitted: np.ndarray
    tested: np.ndarray


@dataclass(frozen=True)
class AgeSplit:
    """A split by person. Scans are given by their positions in the cohort.

    Attributes
    ----------
    site, site_people
        The training site, and how many of its people could be used.
    sites, ages
        Of every scan in the cohort; the age is in years, and NaN where the scan is not used.
    training
        One scan of each person who trains the predictor.
    folds
        Two, which between them test each test person once at each of their sites.
    """

    site: str
    site_people: int
    sites: np.ndarray
    ages: np.ndarray
    training: np.ndarray
    folds: tuple[Fold, ...]

    @property
    def tested(self) -> np.ndarray:
        return np.sort(np.concatenate([fold.tested for fold in self.folds]))


def split_people(
    scans: pd.DataFrame, estimator: Harmonizer, site: str, seed: int, refit: bool
) -> AgeSplit:
    """Halve the training site, and stop if the scans cannot support the analysis."""
    require_site_column(scans, estimator.site)
    codes, names = levels_of(scans, estimator.site)
    if (site := level_text(site)) not in names:
        raise UsageError(f"--brain-age: there is no site {site!r}. {choices(site, names)}")
    age = column_of(scans, AGE, preserved_columns(estimator)) or AGE
    used = rows_with(scans, [age, estimator.site])
    used &= rows_meeting(scans, estimator.fit_on if refit else None)
    ages = np.full(len(scans), np.nan)
    ages[used] = numbers_of(scans[used], age) / PER_YEAR[unit_of(age)]

    person = people_of(scans)
    visits = np.zeros((person.max() + 1, len(names)), bool)
    visits[person[used], codes[used]] = True
    home = names.index(site)
    trains, fits = _assign(visits, home, np.random.default_rng(seed))
    if refit:
        fits |= _indispensable(visits, fits, estimator)

    first = used.copy()
    first[used] = ~pd.DataFrame({"person": person, "site": codes})[used].duplicated().to_numpy()
    training = np.flatnonzero(first & trains[person] & (codes == home))
    tests = [~fits[0], fits[0] & ~fits[1]]
    # People who take no part, such as patients under fit_on, still count towards the mask.
    apart = ~visits.any(axis=1)
    folds = tuple(
        Fold(
            np.flatnonzero((fitted | apart)[person]),
            np.flatnonzero(used & fitted[person]),
            np.flatnonzero(first & tested[person]),
        )
        for fitted, tested in zip(fits, tests, strict=True)
    )
    people = int(visits[:, home].sum())
    split = AgeSplit(site, people, np.array(names)[codes], ages, training, folds)
    _require_feasible(split, estimator.fit_on if refit else None)
    return split


def _assign(
    visits: np.ndarray, home: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Mark the people who train the predictor, and for each fold those who fit the harmonizer."""
    stratum = np.where(visits[:, home], home, visits.argmax(1))
    trains, fits = np.zeros(len(visits), bool), np.zeros((2, len(visits)), bool)
    for site in range(visits.shape[1]):
        people = random.permutation(np.flatnonzero(visits[:, site] & (stratum == site)))
        half = len(people) // 2
        if site == home:
            trains[people[: min(half, MOST_TRAINING_PEOPLE)]] = True
        else:
            fits[0, people[:half]] = fits[1, people[half:]] = True
    return trains, fits | trains


def _indispensable(visits: np.ndarray, fits: np.ndarray, estimator: Harmonizer) -> np.ndarray:
    """Mark the people whom no fit can spare, and who therefore are never tested."""
    if PERSON in (estimator.preserve or ()):
        return visits.sum(1) > 1
    too_small = (fits.astype(int) @ visits).min(0) < FEWEST_PEOPLE
    return visits @ too_small


def _require_feasible(split: AgeSplit, fit_on: str | None) -> None:
    option = f"--brain-age {split.site!r}"
    if len(split.training) < FEWEST_TRAINING_PEOPLE:
        raise DataError(
            f"{option} needs {2 * FEWEST_TRAINING_PEOPLE} people with an age"
            f"{f' and {fit_on}' if fit_on else ''} at that site, and finds {split.site_people}. "
            "Name a larger site."
        )
    if np.ptp(split.ages[split.training]) == 0:
        raise DataError(f"{option}: the training people are all of one age. Name another site.")
    if not set(split.sites[split.tested]) - {split.site}:
        raise DataError(
            f"{option} has nobody to test at another site, which takes {2 * FEWEST_PEOPLE} people "
            "there whom the harmonizer can spare in turn. Leave out --brain-age."
        )
