"""Whether an age predictor from one site works at the others (Shen et al., 2.8.1)."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from connharm.analyses.age_errors import age_errors
from connharm.analyses.age_predictor import AgePredictor, train_age_predictor
from connharm.analyses.age_split import AgeSplit, split_people
from connharm.analyses.dictionaries import described
from connharm.blocks import map_scan_blocks
from connharm.cohort import PERSON, SCAN, Cohort
from connharm.design import Design
from connharm.errors import ConnharmError, DataError, quoted
from connharm.evaluation import UNHARMONIZED
from connharm.methods import ConsistencyThreshold, Harmonizer, fit_masked
from connharm.tables import Table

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
    return {
        **described("brainage", age_errors(rows, split.site, split.ages[split.training].mean())),
        **described("brainagepredictions", rows),
        **described("brainagemodels", predictors),
    }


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
