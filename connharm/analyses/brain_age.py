"""Whether an age predictor from one site works at the others (Shen et al., 2.8.1)."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, KFold
from sklearn.svm import SVR

from connharm.analyses.inference import preserved_columns, rows_meeting, rows_with
from connharm.checks.sites import require_site_column
from connharm.cohort import PERSON, SCAN, Cohort
from connharm.design import people_of
from connharm.design.columns import level_text, levels_of, numbers_of
from connharm.design.demographics import AGE, PER_YEAR, column_of, unit_of
from connharm.design.families import families_of
from connharm.design.pairing import FEWEST_PEOPLE
from connharm.errors import ConnharmError, DataError, UsageError, choices, quoted
from connharm.evaluation.clustered import mean_interval
from connharm.evaluation.splits import (
    Fold,
    always_fitted,
    family_of_people,
    halve_families,
    site_visits,
    with_relatives,
)
from connharm.evaluation.study import Harmonized
from connharm.methods import ConsistencyThreshold, Harmonizer, fit_masked
from connharm.results.schema import described
from connharm.results.table import SAVED_MODEL, UNHARMONIZED, Table
from connharm.runtime.parallel import map_tasks
from connharm.stats import NEGLIGIBLE, group_sums, ratio, squares
from connharm.weights import AMOUNT, WeightKind

logger = logging.getLogger(__name__)

FEWEST_TRAINING_PEOPLE = 10
MOST_TRAINING_PEOPLE = 500
# The predictor is tuned over this grid, by cross-validation among its training people.
TUNING_FOLDS = 5
COMPONENTS = (5, 20, 80)
KERNELS = ("linear", "rbf")
PENALTIES = (0.3, 3.0, 30.0)
RUN = ["protocol", "method"]

Choice = tuple[int, str, float]


@dataclass(frozen=True)
class AgeSplit:
    """A split by family. Scans are given by their positions in the cohort.

    Attributes
    ----------
    site, site_people
        The training site, and how many of its people could be used.
    sites, ages, families
        Of every scan in the cohort; the age is in years, and NaN where the scan is not used.
    folds
        Two, which between them test each test person once at each of their sites. Both train the
        predictor on the same scans, one per person.
    """

    site: str
    site_people: int
    sites: np.ndarray
    ages: np.ndarray
    families: np.ndarray
    folds: tuple[Fold, ...]

    @property
    def training(self) -> np.ndarray:
        return self.folds[0].train

    @property
    def tested(self) -> np.ndarray:
        return np.sort(np.concatenate([fold.held for fold in self.folds]))


@dataclass(frozen=True)
class AgePredictor:
    """A fitted predictor, and the choices that cross-validation made for it."""

    kind: WeightKind
    columns: np.ndarray
    centre: np.ndarray
    axes: np.ndarray
    regression: SVR
    age_mean: float
    age_spread: float
    cv_mae: float

    def predict(self, edges: np.ndarray) -> np.ndarray:
        """The age of each row of (scans, edges)."""
        scores = (
            np.nan_to_num(_features(self.kind, edges[:, self.columns]) - self.centre) @ self.axes
        )
        return self.age_mean + self.age_spread * self.regression.predict(scores)


@dataclass(frozen=True)
class _Trial:
    """The cohort after one harmonizer, with the covariates it was told, and the scans to test."""

    protocol: str
    method: str
    fold: int
    harmonized: Harmonized
    tested: np.ndarray


def brain_age(
    cohort: Cohort,
    models: Mapping[str, Harmonizer],
    *,
    site: str,
    consistency: float | ConsistencyThreshold,
    seed: int,
    refit: bool = True,
    family_column: str | None = None,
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
    family_column
        The column that relatives share. They stay on one side of every split, and the intervals
        are clustered by it.

    Returns
    -------
    dict
        The tables ``brainage``, ``brainagepredictions`` and ``brainagemodels``.
    """
    estimator = next(iter(models.values()))
    split = split_people(cohort.scans, estimator, site, seed, refit, family_column)
    if untested := sorted(set(split.sites) - set(split.sites[split.tested])):
        logger.warning("Brain age is not tested at %s: too few people.", quoted(untested))
    predictions, predictors, families_tested = [], [], []
    for trial in _trials(cohort, models, split, ConsistencyThreshold.of(consistency), refit):
        run = {"protocol": trial.protocol, "method": trial.method}
        predictor = _train(trial.harmonized, split, seed)
        predictors.append(run | {"fold": trial.fold} | _choices(predictor, split))
        predicted = trial.harmonized.blocks(partial(_predict, predictor), trial.tested)
        families_tested.append(split.families[trial.tested])
        people = cohort.scans[[PERSON, SCAN]].iloc[trial.tested]
        predictions.append(
            people.assign(
                **run,
                site=split.sites[trial.tested],
                age=split.ages[trial.tested],
                predicted_age=np.concatenate(list(predicted)),
            )
        )
    rows = pd.concat(predictions, ignore_index=True)
    families = np.concatenate(families_tested)
    errors = _age_errors(
        rows.assign(family=families), split.site, split.ages[split.training].mean()
    )
    return described(
        {
            "brainage": errors,
            "brainagepredictions": rows,
            "brainagemodels": pd.DataFrame(predictors),
        }
    )


def check_brain_age(
    scans: pd.DataFrame,
    estimator: Harmonizer,
    *,
    site: str,
    seed: int = 0,
    refit: bool = True,
    family_column: str | None = None,
) -> None:
    """Stop if `brain_age` could not run on these scans. The estimator need not be fitted."""
    split_people(scans, estimator, site, seed, refit, family_column)


def split_people(
    scans: pd.DataFrame,
    estimator: Harmonizer,
    site: str,
    seed: int,
    refit: bool,
    family_column: str | None = None,
) -> AgeSplit:
    """Halve the training site, and stop if the scans cannot support the analysis."""
    require_site_column(scans, estimator.site_column)
    codes, names = levels_of(scans, estimator.site_column)
    if (site := level_text(site)) not in names:
        raise UsageError(f"`brain_age`: there is no site {site!r}. {choices(site, names)}")
    age = column_of(scans, AGE, preserved_columns(estimator)) or AGE
    used = rows_with(scans, [age, estimator.site_column])
    used &= rows_meeting(scans, estimator.fit_on if refit else None)
    ages = np.full(len(scans), np.nan)
    ages[used] = numbers_of(scans[used], age) / PER_YEAR[unit_of(age)]

    person, home = people_of(scans), names.index(site)
    visits = site_visits(person, codes, used)
    families = families_of(scans, family_column)
    family, random = family_of_people(person, families), np.random.default_rng(seed)
    trains, fits = _assign(visits, family, home, random)
    if refit:
        # Where travellers are all that the fit learns from, it keeps every one of them.
        is_travelling = PERSON in (estimator.preserve or ())
        needed = visits.sum(1) > 1 if is_travelling else always_fitted(visits, fits)
        fits |= with_relatives(needed, family)

    first = used.copy()
    first[used] = ~pd.DataFrame({"person": person, "site": codes})[used].duplicated().to_numpy()
    training = np.flatnonzero(first & trains[person] & (codes == home))
    tests = [~fits[0], fits[0] & ~fits[1]]
    # People who take no part, such as patients under fit_on, still count towards the mask.
    apart = ~with_relatives(visits.any(axis=1), family)
    folds = tuple(
        Fold(
            number,
            masked=np.flatnonzero((fitted | apart)[person]),
            fitted=np.flatnonzero(used & fitted[person]),
            train=training,
            held=np.flatnonzero(first & tested[person]),
        )
        for number, fitted, tested in zip((1, 2), fits, tests, strict=True)
        # Where everyone was also scanned at the training site, the first fold tests them all.
        if number == 1 or (first & tested[person]).any()
    )
    people = int(visits[:, home].sum())
    split = AgeSplit(site, people, np.array(names)[codes], ages, families, folds)
    _require_feasible(split, estimator.fit_on if refit else None)
    return split


def _assign(
    visits: np.ndarray, family: np.ndarray, home: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Mark the people who train the predictor, and for each fold those who fit the harmonizer.

    The other sites' halves swap between the folds, but the predictor's people are always fitted.
    """
    if family.max() + 1 < len(family):
        return _assign_families(visits, family, home, random)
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


def _assign_families(
    visits: np.ndarray, family: np.ndarray, home: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """As `_assign`. A family with someone at the training site goes where that person goes."""
    members = group_sums(1.0 * visits, family)
    half, at_home = halve_families(members, random), members[:, home] > 0
    order = random.permutation(np.flatnonzero(half & at_home))
    before = members[order, home].cumsum() - members[order, home]
    trains = np.isin(family, order[before < MOST_TRAINING_PEOPLE])
    fits = np.array([half, ~half]) & ~at_home & members.any(axis=1)
    return trains, fits[:, family] | trains


def _require_feasible(split: AgeSplit, fit_on: str | None) -> None:
    option = f"`brain_age` {split.site!r}"
    if len(split.training) < FEWEST_TRAINING_PEOPLE:
        raise DataError(
            f"{option} needs {2 * FEWEST_TRAINING_PEOPLE} people with an age"
            f"{f' and {fit_on}' if fit_on else ''} at that site, and finds {split.site_people}. "
            "Name a larger site."
        )
    if (families := len(set(split.families[split.training]))) < TUNING_FOLDS:
        raise DataError(
            f"{option} needs {TUNING_FOLDS} families in half of that site, to tune the predictor, "
            f"and finds {families}. Name another site."
        )
    if np.ptp(split.ages[split.training]) == 0:
        raise DataError(f"{option}: the training people are all of one age. Name another site.")
    if not set(split.sites[split.tested]) - {split.site}:
        raise DataError(
            f"{option} has nobody to test at another site, which takes {2 * FEWEST_PEOPLE} people "
            "there whom the harmonizer can spare in turn. Leave out `brain_age`."
        )


def _trials(
    cohort: Cohort,
    models: Mapping[str, Harmonizer],
    split: AgeSplit,
    threshold: ConsistencyThreshold,
    refit: bool,
) -> Iterator[_Trial]:
    """Each protocol's trials, the leading one first. Refitted models are held one at a time."""

    def trials(
        protocol: str,
        number: int,
        tested: np.ndarray,
        fitted: Iterable[tuple[str, Harmonizer]],
        medians_of: pd.DataFrame | None,
    ) -> Iterator[_Trial]:
        for index, (method, model) in enumerate(fitted):
            if index == 0:
                yield _Trial(
                    protocol, UNHARMONIZED, number, Harmonized(cohort, model.mask_), tested
                )
            told = cohort if medians_of is None else _sites_only(cohort, model, medians_of)
            yield _Trial(protocol, method, number, Harmonized(told, model.mask_, model), tested)

    if refit:
        for fold in split.folds:
            with _refitting("the edge mask"):
                mask = threshold.mask_of(cohort, fold.masked)
            half = cohort.select(fold.fitted)
            refitted = ((name, _refit(name, model, half, mask)) for name, model in models.items())
            yield from trials("leak-free", fold.number, fold.held, refitted, half.scans)
    else:
        yield from trials(SAVED_MODEL, 1, split.tested, models.items(), cohort.scans)
    yield from trials("published", 1, split.tested, models.items(), None)


def _refit(method: str, model: Harmonizer, cohort: Cohort, mask: np.ndarray) -> Harmonizer:
    with _refitting(method):
        return fit_masked(model, cohort, mask)


@contextmanager
def _refitting(what: str) -> Iterator[None]:
    try:
        yield
    except ConnharmError as error:
        raise DataError(
            f"`brain_age` fits {what} again on half of each site, and that failed. Leave out "
            f"`brain_age`, or deal with the cause: {error}"
        ) from None


def _sites_only(cohort: Cohort, model: Harmonizer, fitted: pd.DataFrame) -> Cohort:
    """Give every scan the median covariates, since columns other than age may betray it too."""
    known = {
        column: fitted[column].dropna().sort_values()
        for column in model.coding_.columns
        if column in cohort.scans
    }
    medians = {name: values.iloc[len(values) // 2] for name, values in known.items() if len(values)}
    return replace(
        cohort, scans=pd.DataFrame({model.site_column: cohort.scans[model.site_column], **medians})
    )


def _train(harmonized: Harmonized, split: AgeSplit, seed: int) -> AgePredictor:
    columns = np.flatnonzero(harmonized.mask)
    weights, kind = harmonized.as_written(split.training, columns), harmonized.cohort.weight_kind
    ages, families = split.ages[split.training], split.families[split.training]
    return train_age_predictor(weights, columns, ages, seed, kind, families)


def _predict(predictor: AgePredictor, raw: np.ndarray, harmonized: np.ndarray) -> np.ndarray:
    return predictor.predict(harmonized)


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


def _features(kind: WeightKind, weights: np.ndarray) -> np.ndarray:
    """The weights on a scale on which they are near normal, and NaN where they are missing."""
    if kind.is_amount:
        # The cube root does that for gamma weights, whatever their unit, and keeps zeros.
        return np.cbrt(weights)
    return np.where(kind.present(weights), kind.evened(weights), np.nan)


def train_age_predictor(
    weights: np.ndarray,
    columns: np.ndarray,
    ages: np.ndarray,
    seed: int,
    kind: WeightKind = AMOUNT,
    families: np.ndarray | None = None,
) -> AgePredictor:
    """Tune and fit a predictor on one scan per person.

    A missing value counts as the training people's mean, here and in every prediction.

    Parameters
    ----------
    weights
        (people, kept edges).
    columns
        The positions of the kept edges among all edges.
    ages, families
        (people,). Relatives stay in one fold of the tuning.
    """
    features = _features(kind, weights)
    centre = ratio(np.nansum(features, 0), (~np.isnan(features)).sum(0))
    features = np.nan_to_num(features - centre, copy=False)
    spread = np.sqrt(squares(features) / len(features))
    varies = spread > NEGLIGIBLE * np.abs(centre)
    gains = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
    features *= gains
    gram = features @ features.T
    targets = (ages - ages.mean()) / ages.std()

    choices = list(product(COMPONENTS, KERNELS, PENALTIES))
    if families is None or len(set(families)) == len(ages):
        folds = list(KFold(TUNING_FOLDS, shuffle=True, random_state=seed).split(ages))
    else:
        folds = list(GroupKFold(TUNING_FOLDS).split(ages, groups=families))
    errors = sum(map_tasks(partial(_fold_errors, gram, targets, choices), folds)) / len(ages)
    components, kernel, penalty = choices[np.argmin(errors)]

    mixes = _component_mixes(*np.linalg.eigh(gram), components)
    return AgePredictor(
        kind=kind,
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


def _age_errors(
    predictions: pd.DataFrame, training_site: str, training_mean: float
) -> pd.DataFrame:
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
        **mean_interval("mae", error.abs().to_numpy(), people["family"].to_numpy()),
        **mean_interval("mae_change", change.to_numpy(), people["family"].to_numpy()),
        "rmse": np.sqrt((error**2).mean()),
        "bias": error.mean(),
        "r": within["age"].corr(within["predicted_age"]) if varies else np.nan,
        "mean_mae": (people["age"] - training_mean).abs().mean(),
        "site_mean_mae": within["age"].abs().mean(),
    }
