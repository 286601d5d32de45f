"""Planting a weak effect of each covariate in the user's own scans, and seeing how much comes back.

Each term gets its own edges, so one refit per method serves them all. The effect is then looked for
with no site in the model, since a site term would hide what harmonizing took away with the site.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from connharm.cohort import Cohort
from connharm.design import Coding
from connharm.design.demographics import DEMOGRAPHICS, column_if_clear
from connharm.design.terms import parse_condition
from connharm.design.visits import TIME
from connharm.errors import ConnharmError
from connharm.evaluation.splits import first_places, places_by_turns
from connharm.evaluation.study import MORE_PEOPLE, Harmonized, Rows, Study, note, skipped
from connharm.methods import Harmonizer, fit_masked
from connharm.results.table import UNHARMONIZED
from connharm.runtime.blocks import map_scan_blocks, stacked
from connharm.stats import ratio, squares, standardised, within_groups
from connharm.weights import WeightKind

CHECK = "planted effects"
# Standard deviations of an edge per standard deviation of the term: too weak to see on one edge.
SIZE = 0.2
FARTHEST = 3
# Each term's share of the tested edges is at most this.
MOST_OF_EDGES = 0.2
MOST_TERMS = 10


class _Term(NamedTuple):
    """A value per scan, NaN where it is unknown, and whether the harmonizer was told to keep it."""

    name: str
    values: np.ndarray
    is_protected: bool = True


class _Planting(NamedTuple):
    """Some scans without and with the effects. ``owner`` is the term of each of the ``columns``."""

    plain: Cohort
    planted: Cohort
    rows: np.ndarray
    columns: np.ndarray
    owner: np.ndarray
    terms: list[_Term]


def check_planted(study: Study, group_column: str | None) -> Rows:
    if not study.refit:
        text = "A saved model is not fitted again, so what its fit kept cannot be tried here."
        return skipped(CHECK, text, "Read the report of the run that fitted it.")
    sample, random = study.sample, study.random("planted")
    first_sites = pd.Series(sample.site).groupby(sample.person).first().to_numpy()
    places = places_by_turns(first_sites, random)[sample.person]
    rows = np.flatnonzero(first_places(places, study.budget.fitted_scans(len(study.mask))))
    terms = [term._replace(values=term.values[rows]) for term in _terms(study, group_column)]
    terms = [term for term in terms if pd.Series(term.values).nunique() > 1][:MOST_TERMS]
    columns = random.permutation(study.sampled_edges(study.first_model.active_))
    each = int(len(columns) * min(MOST_OF_EDGES, 1 / max(len(terms), 1)))
    if not terms or not each:
        text = "No covariate varies, or there are too few edges to plant an effect in."
        return skipped(CHECK, text, "Give age and sex, or name other columns with `preserve`.")
    owner = np.repeat(np.arange(len(terms)), each)
    planting = _plant(study, rows, columns[: len(owner)], owner, terms)
    results = study.run(
        _recover, [(method, planting) for method in study.models], "Planting effects"
    )
    if len(rows) < len(sample):
        text = f"They use {len(rows)} of the {len(sample)} scans, drawn evenly from the sites."
        results += note(CHECK, "sampled", text, study.budget.remedy)
    return results


def _terms(study: Study, group_column: str | None) -> Iterator[_Term]:
    """The preserved terms, and what else a reader would take to be kept."""
    model, sample, scans = study.first_model, study.sample, study.cohort.scans
    if sample.unit is not None and sample.travels.any():
        yield _Term(TIME, sample.time, TIME in model.preserved)
    if model.fit_on and not sample.eligible.all():
        yield _Term(parse_condition(model.fit_on)[0], ~sample.eligible * 1.0)
    coding, is_fitted_on = model.coding_, parse_condition(model.fit_on)[:1] if model.fit_on else ()
    if sample.covariates.size:
        coded = np.where(sample.eligible[:, None], sample.covariates, np.nan)
        for name in coding.terms:
            own = coded[:, np.array(coding.owners) == name]
            yield _Term(name, _most_like_site(own, sample.site))
    others = [
        *(column_if_clear(scans, kind, coding.columns) for kind in DEMOGRAPHICS),
        group_column,
    ]
    for column in dict.fromkeys(others):
        if column is not None and column not in (*coding.columns, *is_fitted_on):
            coded = _coded(scans, column)
            yield _Term(column, _most_like_site(coded, sample.site), model.absorbs_people)


def _coded(scans: pd.DataFrame, column: str) -> np.ndarray:
    known = scans[column].notna().to_numpy()
    try:
        values = Coding.learn(scans[known], [column], np.zeros(known.sum(), int)).encode(
            scans[known]
        )
    except ConnharmError:
        return np.full((len(scans), 1), np.nan)
    coded = np.full((len(scans), values.shape[1]), np.nan)
    coded[known] = values
    return coded


def _most_like_site(columns: np.ndarray, site: np.ndarray) -> np.ndarray:
    """Of a term's columns, the one that is hardest to keep."""
    known = ~np.isnan(columns[:, 0])
    left = squares(within_groups(standardised(columns[known]), site[known])) if known.any() else [0]
    return columns[:, np.argmin(left)]


def _plant(
    study: Study, rows: np.ndarray, columns: np.ndarray, owner: np.ndarray, terms: list[_Term]
) -> _Planting:
    plain = study.cohort if len(rows) == len(study.sample) else study.cohort.select(rows)
    kind, weights = plain.weight_kind, study.harmonized(UNHARMONIZED).as_written(rows, columns)
    values = _modelled(weights, kind)
    spread = np.nan_to_num(_spread(values, study.sample.site[rows]))
    effects = pd.DataFrame(np.column_stack([term.values for term in terms]))
    effects -= effects.mean()
    # It must stay weak in the one old person among students too.
    effects /= np.maximum(effects.std(), effects.abs().max() / FARTHEST)
    effects = -SIZE * effects.fillna(0).to_numpy()[:, owner]
    if kind.is_signed:
        changed = kind.restored(values.to_numpy() + effects * spread)
        changed = np.where(values.isna(), weights, changed)
    else:
        changed = weights * np.exp(effects * np.median(spread))
        changed = changed.clip(max=1) if study.first_model.is_fraction_ else changed
    blocks = map_scan_blocks(partial(_with_columns, columns), plain.edges, changed)
    planted = replace(plain, edges=stacked(blocks, like=plain.edges))
    return _Planting(plain, planted, rows, columns, owner, terms)


def _modelled(weights: np.ndarray, kind: WeightKind) -> pd.DataFrame:
    """The scale on which an effect adds: that of logs, unless the weights are signed."""
    present = np.where(kind.present(weights), kind.modelled(weights), np.nan)
    return pd.DataFrame(present if kind.is_signed else np.log(present))


def _spread(values: pd.DataFrame, site: np.ndarray) -> np.ndarray:
    """Each edge's standard deviation within sites, or NaN if it has none."""
    spread = (values - values.groupby(site).transform("mean")).std()
    return spread.where(spread > 0).to_numpy()


def _with_columns(columns: np.ndarray, block: np.ndarray, values: np.ndarray) -> np.ndarray:
    block = block.astype(float)
    block[:, columns] = values
    return block


def _recover(study: Study, task: tuple[str, _Planting]) -> Rows:
    method, planting = task
    model = study.models[method]
    try:
        models = [
            model if cohort is study.cohort else fit_masked(model, cohort, study.mask)
            for cohort in (planting.plain, planting.planted)
        ]
    except ConnharmError as error:
        text = f"{method} could not be refitted. {' '.join(str(error).split())}"
        return skipped(CHECK, text, MORE_PEOPLE)
    planted, found = (_slopes(study, planting, *used) for used in ([None, None], models))
    terms = pd.DataFrame(planting.terms)
    table = {"method": method, "term": terms["name"], "protected": terms["is_protected"]}
    table |= {"edges": np.bincount(planting.owner), "recovered": ratio(-found, -planted)}
    return [("planted", pd.DataFrame(table).dropna())]


def _slopes(study: Study, planting: _Planting, *models: Harmonizer | None) -> np.ndarray:
    """Per term, the slope on it of what the planting changed, under the two cohorts' models."""
    plain, planted = (
        Harmonized(cohort, study.mask, model).as_written(
            np.arange(len(planting.rows)), planting.columns
        )
        for cohort, model in zip((planting.plain, planting.planted), models, strict=True)
    )
    kind, sample, slopes = planting.plain.weight_kind, study.sample[planting.rows], []
    for number, term in enumerate(planting.terms):
        before, after = (weights[:, planting.owner == number] for weights in (plain, planted))
        if kind.is_signed:
            before, after = _modelled(before, kind), _modelled(after, kind)
            change = ((after - before) / _spread(before, sample.site)).mean(axis=1).to_numpy()
        else:
            # Sums, so that a connection which one of the two lost counts as it should.
            unit = np.nan_to_num(ratio(1, before.mean(axis=0)))
            factors = ratio(after @ unit, before @ unit)
            change = np.log(np.where(factors > 0, factors, np.nan))
        known = np.isfinite(change + term.values)
        # Time is judged in those who changed scanner, against themselves.
        known &= sample.travels | (term.name != TIME)
        groups = sample.person[known] * (term.name == TIME)
        values = within_groups(term.values[known], groups)
        slopes.append(ratio(values @ change[known], values @ values))
    return np.array(slopes)
