"""Whether an age predictor from one site works at the others (Shen et al., 2.8.1)."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold
from sklearn.svm import SVR

from connharm.analyses.inference import interval, preserved_columns, rows_meeting, rows_with
from connharm.checks.sites import FEWEST_PEOPLE, require_site_column
from connharm.cohort import PERSON, SCAN, Cohort
from connharm.design import Design, people_of
from connharm.design.columns import level_text, levels_of, numbers_of
from connharm.design.demographics import AGE, PER_YEAR, column_of, unit_of
from connharm.errors import ConnharmError, DataError, UsageError, choices, quoted
from connharm.evaluation import UNHARMONIZED
from connharm.methods import ConsistencyThreshold, Harmonizer, fit_masked
from connharm.results.schema import described
from connharm.results.table import Table
from connharm.runtime.blocks import map_scan_blocks
from connharm.runtime.parallel import map_tasks

FOLDS = 5
COMPONENTS = (5, 20, 80)
KERNELS = ("linear", "rbf")
PENALTIES = (0.3, 3.0, 30.0)
NEGLIGIBLE = 1e-9

Choice = tuple[int, str, float]


@dataclass(frozen=True)
class AgePredictor:
    """A fitted predictor, and the choices that cross-validation made for it."""

    columns: np.ndarray
    centre: np.ndarray
    axes: np.ndarray
    regression: SVR
    age_mean: float
    age_spread: float
    cv_mae: float

    def predict(self, edges: np.ndarray) -> np.ndarray:
        """The age of each row of (scans, edges)."""
        scores = (np.cbrt(edges[:, self.columns]) - self.centre) @ self.axes
        return self.age_mean + self.age_spread * self.regression.predict(scores)


def train_age_predictor(
    weights: np.ndarray, columns: np.ndarray, ages: np.ndarray, seed: int
) -> AgePredictor:
    """Tune and fit a predictor on one scan per person.

    Parameters
    ----------
    weights
        (people, kept edges).
    columns
        The positions of the kept edges among all edges.
    ages
        (people,).
    """
    # The cube root makes gamma weights nearly normal, whatever their unit, and keeps zeros.
    features = np.cbrt(weights)
    centre = features.mean(0)
    features -= centre
    spread = np.sqrt(np.einsum("pe,pe->e", features, features) / len(features))
    varies = spread > NEGLIGIBLE * centre
    gains = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
    features *= gains
    gram = features @ features.T
    targets = (ages - ages.mean()) / ages.std()

    choices = list(product(COMPONENTS, KERNELS, PENALTIES))
    folds = list(KFold(FOLDS, shuffle=True, random_state=seed).split(ages))
    errors = sum(map_tasks(partial(_fold_errors, gram, targets, choices), folds)) / len(ages)
    components, kernel, penalty = choices[np.argmin(errors)]

    mixes = _component_mixes(*np.linalg.eigh(gram), components)
    return AgePredictor(
        columns=columns[varies],
        centre=centre[varies],
        axes=(gains[:, None] * (features.T @ mixes))[varies],
        regression=SVR(kernel=kernel, C=penalty).fit(gram @ mixes, targets),
        age_mean=ages.mean(),
        age_spread=ages.std(),
        cv_mae=np.min(errors) * ages.std(),
    )


def _fold_errors(
    gram: np.ndarray,
    targets: np.ndarray,
    choices: list[Choice],
    fold: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    """The summed absolute error of each choice on the fold's left-out people."""
    train, test = fold
    products = gram[:, train] - gram[:, train].mean(1, keepdims=True)
    products -= products[train].mean(0)
    spectrum = np.linalg.eigh(products[train])
    scores = {count: products @ _component_mixes(*spectrum, count) for count in COMPONENTS}
    errors = []
    for components, kernel, penalty in choices:
        regression = SVR(kernel=kernel, C=penalty).fit(scores[components][train], targets[train])
        errors.append(np.abs(regression.predict(scores[components][test]) - targets[test]).sum())
    return np.array(errors)


def _component_mixes(variances: np.ndarray, vectors: np.ndarray, count: int) -> np.ndarray:
    """Each leading principal axis as a mix of the people, giving scores of unit total variance.

    Working from the people's inner products keeps the cost of tuning independent of the edges.
    """
    leading = np.flatnonzero(variances > NEGLIGIBLE * variances[-1])[::-1][:count]
    total = variances[leading].sum() / len(variances)
    return vectors[:, leading] / np.sqrt(variances[leading] * total)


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


logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Trial:
    """One harmonizer, what it is told about the scans, and the scans to test after it."""

    protocol: str
    method: str
    fold: int
    model: Harmonizer
    told: pd.DataFrame
    tested: np.ndarray


def check_brain_age(
    scans: pd.DataFrame, estimator: Harmonizer, *, site: str, seed: int = 0, refit: bool = True
) -> None:
    """Stop if `brain_age` could not run on these scans. The estimator need not be fitted."""
    split_people(scans, estimator, site, seed, refit)


def brain_age(
    cohort: Cohort,
    models: Mapping[str, Harmonizer],
    *,
    site: str,
    consistency: float | ConsistencyThreshold,
    seed: int,
    refit: bool = True,
) -> dict[str, Table]:
    """Train an age predictor on half of one site, and test it before and after each method.

    Parameters
    ----------
    models
        The harmonizers by method, fitted on the whole cohort with the same covariates and mask.
        Where they have ``fit_on``, only those scans take part.
    site
        The training site.
    consistency
        The share of edges to keep, or the threshold, for masks learnt without the test people.
    refit
        False for a saved model, which cannot be fitted again. The protocol ``saved-model`` then
        replaces ``leak-free``.

    Returns
    -------
    dict
        The tables ``brainage``, ``brainagepredictions`` and ``brainagemodels``.
    """
    split = split_people(cohort.scans, next(iter(models.values())), site, seed, refit)
    if untested := sorted(set(split.sites) - set(split.sites[split.tested])):
        logger.warning("Brain age is not tested at %s: too few people.", quoted(untested))
    predictions, predictors = [], []
    for trial in _trials(cohort, models, split, ConsistencyThreshold.of(consistency), refit):
        run = {"protocol": trial.protocol, "method": trial.method, "fold": trial.fold}
        predictor = _train(cohort, split, trial, seed)
        predictors.append(run | _choices(predictor, split))
        people = cohort.scans[[PERSON, SCAN]].iloc[trial.tested]
        predictions.append(
            people.assign(
                **run,
                site=split.sites[trial.tested],
                age=split.ages[trial.tested],
                predicted_age=_harmonized(predictor.predict, cohort, trial, trial.tested),
            )
        )
    rows = pd.concat(predictions, ignore_index=True)
    return described(
        {
            "brainage": age_errors(rows, split.site, split.ages[split.training].mean()),
            "brainagepredictions": rows.drop(columns="fold"),
            "brainagemodels": pd.DataFrame(predictors),
        }
    )


def _trials(
    cohort: Cohort,
    models: Mapping[str, Harmonizer],
    split: AgeSplit,
    threshold: ConsistencyThreshold,
    refit: bool,
) -> Iterator[_Trial]:
    """Each protocol's trials, the leading one first. Refitted models are held one at a time."""
    scans = cohort.scans
    if refit:
        for number, fold in enumerate(split.folds, start=1):
            with _refitting("the edge mask"):
                mask = threshold.mask_of(cohort, fold.masked)
            fitted = cohort.select(fold.fitted)
            refitted = ((name, _refit(name, m, fitted, mask)) for name, m in models.items())
            for method, model in _after_baseline(refitted):
                told = _sites_only(scans, model, fitted.scans)
                yield _Trial("leak-free", method, number, model, told, fold.tested)
    else:
        for method, model in _after_baseline(iter(models.items())):
            told = _sites_only(scans, model, scans)
            yield _Trial("saved-model", method, 1, model, told, split.tested)
    for method, model in _after_baseline(iter(models.items())):
        yield _Trial("published", method, 1, model, scans, split.tested)


def _after_baseline(models: Iterator[tuple[str, Harmonizer]]) -> Iterator[tuple[str, Harmonizer]]:
    """Put the unharmonized data first, with the first model for its mask."""
    first = next(models)
    yield from [(UNHARMONIZED, first[1]), first]
    yield from models


def _refit(method: str, model: Harmonizer, cohort: Cohort, mask: np.ndarray) -> Harmonizer:
    with _refitting(method):
        return fit_masked(model, cohort, mask)


@contextmanager
def _refitting(what: str) -> Iterator[None]:
    try:
        yield
    except ConnharmError as error:
        raise DataError(
            f"--brain-age fits {what} again on half of each site, and that failed. Leave out "
            f"--brain-age, or deal with the cause: {error}"
        ) from None


def _sites_only(scans: pd.DataFrame, model: Harmonizer, fitted: pd.DataFrame) -> pd.DataFrame:
    """Give every scan the median covariates, since columns other than age may betray it too."""
    known = {
        column: fitted[column].dropna().sort_values()
        for column in model.coding_.columns
        if column in scans
    }
    medians = {name: values.iloc[len(values) // 2] for name, values in known.items() if len(values)}
    return pd.DataFrame({model.site: scans[model.site], **medians})


def _train(cohort: Cohort, split: AgeSplit, trial: _Trial, seed: int) -> AgePredictor:
    columns = np.flatnonzero(trial.model.mask_)
    weights = _harmonized(partial(np.take, indices=columns, axis=1), cohort, trial, split.training)
    return train_age_predictor(weights, columns, split.ages[split.training], seed)


def _harmonized(
    reduce: Callable[[np.ndarray], np.ndarray], cohort: Cohort, trial: _Trial, rows: np.ndarray
) -> np.ndarray:
    """``reduce`` of these scans' harmonized edges, which are never held all at once."""
    if trial.method == UNHARMONIZED:
        blocks = map_scan_blocks(reduce, cohort.edges[rows])
    else:
        design = trial.model.design_of(trial.told.iloc[rows])
        work = partial(_reduce_harmonized, reduce, trial.model)
        blocks = map_scan_blocks(work, cohort.edges[rows], design)
    return np.concatenate(list(blocks))


def _reduce_harmonized(
    reduce: Callable[[np.ndarray], np.ndarray], model: Harmonizer, block: np.ndarray, design: Design
) -> np.ndarray:
    return reduce(model.harmonize_block(block, design))


def _choices(predictor: AgePredictor, split: AgeSplit) -> dict:
    return {
        "site_people": split.site_people,
        "training_people": len(split.training),
        "edges": len(predictor.columns),
        "components": predictor.axes.shape[1],
        "kernel": predictor.regression.kernel,
        "penalty": predictor.regression.C,
        "cv_mae": predictor.cv_mae,
    }


RUN = ["protocol", "method"]


def age_errors(predictions: pd.DataFrame, training_site: str, training_mean: float) -> pd.DataFrame:
    """A row per protocol, method and group of test people, from a row per prediction."""
    rows = predictions.assign(error=predictions["predicted_age"] - predictions["age"])
    raw = rows[rows["method"] == UNHARMONIZED].set_index(["protocol", SCAN])["error"]
    rows = rows.join(raw.rename("raw_error"), on=["protocol", SCAN])
    return pd.DataFrame(
        dict(zip(RUN, run, strict=True), training_site=training_site, tested_on=kind, site=site)
        | _summary(people, training_mean)
        for run, tested in rows.groupby(RUN, sort=False)
        for kind, site, people in _test_groups(tested, training_site)
    )


def _test_groups(
    tested: pd.DataFrame, training_site: str
) -> Iterator[tuple[str, str | None, pd.DataFrame]]:
    at_home = tested["site"] == training_site
    if at_home.any():
        yield "training site", training_site, tested[at_home]
    yield "all other sites", None, tested[~at_home].drop_duplicates(PERSON)
    for site, people in tested[~at_home].groupby("site"):
        yield "other site", site, people


def _summary(people: pd.DataFrame, training_mean: float) -> dict:
    error, ages = people["error"], people[["age", "predicted_age"]]
    # Across sites, r would reward telling the sites apart.
    within = ages - ages.groupby(people["site"]).transform("mean")
    varies = (ages.groupby(people["site"]).nunique() > 1).any().all()
    change = error.abs() - people["raw_error"].abs()
    return {
        "people": len(people),
        **interval("mae", error.abs().mean(), error.abs().sem(), len(people) - 1),
        **interval("mae_change", change.mean(), change.sem(), len(people) - 1),
        "rmse": np.sqrt((error**2).mean()),
        "bias": error.mean(),
        "r": within["age"].corr(within["predicted_age"]) if varies else np.nan,
        "mean_mae": (people["age"] - training_mean).abs().mean(),
        "site_mean_mae": within["age"].abs().mean(),
    }
