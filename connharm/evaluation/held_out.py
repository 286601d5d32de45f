"""Refitting each method on half the people and scoring the rest, with true and shuffled sites."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product, repeat
from typing import NamedTuple

import numpy as np
import pandas as pd

from connharm.cohort import edge_nodes
from connharm.errors import ConnharmError, quoted
from connharm.evaluation import repeats
from connharm.evaluation.forest import site_votes
from connharm.evaluation.graph_tests import measure_scans
from connharm.evaluation.splits import (
    Fold,
    Sample,
    always_fitted,
    family_of_people,
    first_places,
    halves,
    places_by_turns,
    site_visits,
    spread_over_sites,
    with_relatives,
    with_shuffled_sites,
)
from connharm.evaluation.study import (
    MORE_PEOPLE,
    Harmonized,
    Rows,
    Study,
    gathered,
    labelled,
    note,
    skipped,
    without_gaps,
)
from connharm.graph import measures_of
from connharm.methods import fit_masked
from connharm.results.headline import FIGURES
from connharm.results.table import HELD_OUT, SAVED_MODEL, UNHARMONIZED
from connharm.runtime.blocks import joined
from connharm.stats import (
    CHANCE,
    NEGLIGIBLE,
    anova,
    auc,
    basis,
    correlations,
    count_dropped,
    indicators,
    mean_known,
    ranks,
    ratio,
    residuals,
    standardised,
    within_groups,
)

CHECK = "held-out figures"
RIDGE_PER_EDGE = 3
FEWEST_TO_PREDICT = 10

# A figure, the site or measure that it is for ("" if there is just one), and its value.
Score = tuple[str, str, float]


class Halving(NamedTuple):
    """One division of the people, with each half held out in turn.

    Attributes
    ----------
    sample
        Every scan, with its true or its shuffled site.
    never_held
        The number of people whom every fit needs.
    folds
        Two, less any in which too few people could be scored.
    """

    sample: Sample
    shuffled: bool
    never_held: int
    folds: list[Fold]


class _Features(NamedTuple):
    """Some scans, and a row of values for each."""

    sample: Sample
    values: np.ndarray

    def where(self, marked: np.ndarray) -> _Features:
        return self if marked.all() else _Features(self.sample[marked], self.values[marked])


def check_held_out(study: Study) -> Rows:
    halvings = halve_people(study)
    if not halvings or halvings[0].shuffled:
        text = "They need two sites with six people each, so that both halves have three."
        text += " Relatives stay in one half." * bool(study.family_column)
        return skipped(CHECK, text, MORE_PEOPLE)
    tasks = [
        (method, halving, fold)
        for method in reversed(study.methods)
        for halving in halvings
        for fold in halving.folds
    ]
    found = gathered(study.run(_score_fold, tasks, "Scoring held-out people"))
    results = [("notes", found["notes"])] if "notes" in found else []
    if "scores" in found:
        results += _tables(found["scores"], study) + _notes(study, halvings[0], found["scores"])
    return labelled(results, sample=HELD_OUT if study.refit else SAVED_MODEL)


def halve_people(study: Study) -> list[Halving]:
    """The halvings that have a fold to score, first those with the true sites."""
    kinds = [False] * study.budget.halvings + [True] * study.budget.shuffles
    halvings = (_halving(study, number, shuffled) for number, shuffled in enumerate(kinds))
    return [halving for halving in halvings if halving.folds]


def _halving(study: Study, number: int, shuffled: bool) -> Halving:
    random, budget = study.random("folds", number), study.budget
    sample = with_shuffled_sites(study.sample, random) if shuffled else study.sample
    half = halves(sample, random)
    sides, drawn = np.array([~half, half]), partial(_drawn, _places(sample, random))
    needed = always_fitted(site_visits(sample.person, sample.site, _learnt_from(study)), sides)
    needed = with_relatives(needed, family_of_people(sample.person, sample.family))
    most_fitted, folds = budget.fitted_scans(len(study.mask)), []
    for side, people in enumerate(sides):
        is_held = (people & ~needed)[sample.person]
        if sample[is_held & sample.eligible].comparable().any():
            fold = Fold(
                2 * number + side,
                masked=drawn(~is_held & study.mask_scans(), most_fitted),
                fitted=drawn(~is_held & sample.eligible, most_fitted),
                train=drawn(~is_held, min(most_fitted, budget.scored_scans)),
                held=drawn(is_held, budget.scored_scans),
            )
            folds.append(fold)
    return Halving(sample, shuffled, int(needed.sum()), folds)


def _learnt_from(study: Study) -> np.ndarray:
    """Mark the scans that a refit could learn site effects from."""
    marked = study.sample.eligible & study.refit
    if marked.any() and study.first_model.absorbs_people:
        marked[marked] = study.sample[marked].travels
    return marked


def _places(sample: Sample, random: np.random.Generator) -> np.ndarray:
    """The place of each scan's person in an order that takes turns among sites and travellers."""
    stratum = 2 * np.where(sample.travels, -1, sample.site) + sample.eligible
    of_people = pd.Series(stratum).groupby(sample.person).max().to_numpy()
    return places_by_turns(of_people, random)[sample.person]


def _drawn(place: np.ndarray, among: np.ndarray, most: int) -> np.ndarray:
    """The positions of the marked scans, as far as the first ``most`` places."""
    rows = np.flatnonzero(among)
    return rows[first_places(place[rows], most)] if len(rows) else rows


def _score_fold(study: Study, task: tuple[str, Halving, Fold]) -> Rows:
    method, halving, fold = task
    try:
        harmonized = _refitted(study, method, halving.sample, fold)
        found = list(_scores(study, harmonized, halving, fold))
    except ConnharmError as error:
        kind = "shuffled sites" if halving.shuffled else "the true sites"
        text = f"A fold of {method} with {kind} is left out. {' '.join(str(error).split())}"
        return skipped(CHECK, text, MORE_PEOPLE)
    rows = pd.DataFrame(found, columns=["figure", "part", "value"]).dropna()
    labels = {"method": method, "fold": fold.number, "shuffled": halving.shuffled}
    return [("scores", rows.assign(**labels, people=len(set(halving.sample.person[fold.held]))))]


def _refitted(study: Study, method: str, sample: Sample, fold: Fold) -> Harmonized:
    """The cohort under a mask and a model that have not seen the fold's held-out people."""
    if not study.refit:
        return study.harmonized(method)
    scans = study.cohort.scans.assign(**{study.first_model.site_column: sample.site_names})
    cohort = replace(study.cohort, scans=scans)
    mask = study.threshold.mask_of(study.cohort, fold.masked)
    if method == UNHARMONIZED:
        return Harmonized(cohort, mask)
    model = fit_masked(study.models[method], cohort.select(fold.fitted), mask)
    return Harmonized(cohort, mask, model)


def _scores(study: Study, harmonized: Harmonized, halving: Halving, fold: Fold) -> Iterator[Score]:
    columns = study.sampled_edges(harmonized.mask)
    train = _Features(halving.sample[fold.train], harmonized.weights(fold.train, columns))
    both = joined(harmonized.blocks(partial(_both, columns), fold.held), axis=0)
    scored = halving.sample[fold.held]
    if not halving.shuffled:
        before, after = (without_gaps(weights, scored.kind, scored.site) for weights in both)
        yield from _preservation(train, _Features(scored, after), before)
    held = _Features(scored, without_gaps(both[1], scored.kind))
    train, held = train.where(train.sample.eligible), held.where(held.sample.eligible)
    held = held.where(held.sample.comparable())
    # Every method meets the same random numbers, so that chance cannot rank them.
    random = study.random("scores", fold.number)
    yield from _graph_effects(study, harmonized, held.sample, random)
    yield from _edge_effects(study, held, columns)
    if halving.shuffled and (harmonized.model is None or not study.refit):
        # No fit has seen these labels, so a forest could only estimate what is known.
        sites = [site for site, _ in held.sample.occupied()]
        yield from product(("site_auc", "held_auc"), sites, [CHANCE])
        return
    yield from _detection(train, held, random)
    if harmonized.model is None and not halving.shuffled and train.sample.covariates.size:
        known, asked = (_Features(s.sample, s.sample.covariates) for s in (train, held))
        yield from _site_auc("covariate_auc", known, asked, random)


def _both(columns: np.ndarray, raw: np.ndarray, harmonized: np.ndarray) -> tuple[np.ndarray, ...]:
    return raw.take(columns, axis=1), harmonized.take(columns, axis=1)


def _graph_effects(
    study: Study, harmonized: Harmonized, held: Sample, random: np.random.Generator
) -> Iterator[Score]:
    most = study.budget.fold_graph_scans(len(study.cohort.nodes))
    held = spread_over_sites(held[held.staggered_visits], most, random)
    names = measures_of(study.cohort.kind, headline=True)
    measures = measure_scans(harmonized, held.row, names, study.seed).per_scan.dropna(axis=1)
    effects = anova(measures.to_numpy(), held.site, held.adjustments).cohens_f
    for measure, effect in zip(measures, effects, strict=True):
        yield "graph_f", measure, effect


def _edge_effects(study: Study, held: _Features, columns: np.ndarray) -> Iterator[Score]:
    """The mean over all these edges, and over those of each region."""
    sample, weights = held.where(held.sample.staggered_visits)
    shares = anova(ranks(weights), sample.site, sample.adjustments).share
    yield "edge_eta2", "", mean_known(shares)
    labels = study.cohort.nodes["label"].to_numpy(object)
    ends = np.concatenate([end[columns] for end in edge_nodes(len(labels))])
    means = pd.Series(np.tile(shares, 2)).groupby(ends).mean()
    yield from zip(repeat("eta2"), labels[means.index], means)


def _detection(train: _Features, held: _Features, random: np.random.Generator) -> Iterator[Score]:
    """How well site is told in the held-out scans: from the training scans, and from each other."""
    yield from _site_auc("site_auc", train, held, random)
    half = halves(held.sample, random)[held.sample.person]
    for side in (half, ~half):
        yield from _site_auc("held_auc", held.where(side), held.where(~side), random)


def _site_auc(
    figure: str, train: _Features, test: _Features, random: np.random.Generator
) -> Iterator[Score]:
    """Each site's AUC against all others, for the sites that both sets of scans have."""
    sites = np.intersect1d(train.sample.site, test.sample.site)
    if len(sites) < 2:
        return
    train, test = (scans.where(np.isin(scans.sample.site, sites)) for scans in (train, test))
    known = np.searchsorted(sites, train.sample.site)
    votes = site_votes(train.values, known, train.sample.person_share, test.values, random)
    if (timing := test.sample.timing).size:
        # A forest knows a scanner of later visits by the brains' true change, which is no fault.
        slopes = np.linalg.lstsq(within_groups(timing, test.sample.site), votes, NEGLIGIBLE)[0]
        votes = votes - timing @ slopes
    for site, own in zip(sites, votes.T, strict=True):
        area = auc(own, test.sample.site == site, test.sample.person_share)
        yield figure, test.sample.sites[site], area


def _preservation(train: _Features, held: _Features, before: np.ndarray) -> Iterator[Score]:
    """How much of the people is left in the held-out weights, which were ``before``."""
    sample, after = held
    if sample.kind.is_amount:
        lost, share = count_dropped(before, after > 0), sample.person_share
        yield "weight_kept", "", float(1 - ratio(share @ lost.dropped_weight, share @ lost.weight))
        yield "edges_kept", "", float(1 - ratio(share @ lost.dropped_edges, share @ lost.edges))
    yield "order_kept", "", _order_kept(before, after, sample)
    yield "retest_id", "", _over_people(repeats.retest(after, sample), "identified")
    if sample.travels.any():
        pairs = repeats.travellers(after[sample.travels], sample[sample.travels])
        yield "traveller_difference", "", _over_people(pairs, "difference")
    yield from _predictions(train, held)


def _over_people(rows: pd.DataFrame, column: str) -> float:
    return np.average(rows[column], weights=rows["people"]) if len(rows) else np.nan


def _order_kept(before: np.ndarray, after: np.ndarray, sample: Sample) -> float:
    means = []
    for _, rows in sample.occupied():
        rows = rows[sample.first_visits[rows]]
        old, new = ranks(before[rows]), ranks(after[rows])
        # An edge that was made constant has lost its order, and counts as 0.
        means.append(mean_known(np.nan_to_num(correlations(old, new))[np.ptp(old, axis=0) > 0]))
    return mean_known(means)


def _predictions(train: _Features, held: _Features) -> Iterator[Score]:
    """Predict sex and age, and score within sites, so that no site effect can help."""
    train = train.where(train.sample.first_visits)
    evened, unseen = (train.sample.kind.evened(scans.values) for scans in (train, held))
    known = standardised(evened)
    kernel, reach = known @ known.T, standardised(unseen, evened) @ known.T
    kernel += RIDGE_PER_EDGE * known.shape[1] * np.eye(len(known))
    for figure, (taught, asked) in _targets(train.sample, held.sample).items():
        rows, scored = ~np.isnan(taught), ~np.isnan(asked) & held.sample.first_visits
        if min(rows.sum(), scored.sum()) < FEWEST_TO_PREDICT:
            continue
        target = _within(taught[rows], train.sample.site[rows])
        guess = reach[scored][:, rows] @ np.linalg.solve(kernel[rows][:, rows], target)[:, 0]
        truth, site = asked[scored], held.sample.site[scored]
        if figure == "sex_auc":
            yield figure, "", auc(guess, truth == 1, np.ones(len(truth)), site)
        else:
            yield figure, "", correlations(_within(guess, site), _within(truth, site))[0]


def _targets(train: Sample, held: Sample) -> dict[str, list[np.ndarray]]:
    targets = {"age_r": [train.age, held.age]}
    sexes = pd.Series(train.sex[train.sex != ""]).value_counts().index[:2]
    if len(sexes) == 2:
        targets["sex_auc"] = [
            np.select([sample.sex == sex for sex in sexes], [0, 1], np.nan)
            for sample in (train, held)
        ]
    return targets


def _within(values: np.ndarray, site: np.ndarray) -> np.ndarray:
    return residuals(values[:, None], basis(indicators(site)))


def _tables(found: pd.DataFrame, study: Study) -> Rows:
    found = found.astype({"method": pd.CategoricalDtype(study.methods)})
    parts = found.groupby(["method", "figure", "part", "shuffled", "fold"], observed=True).mean()
    by_part = parts["value"].groupby(level=[0, 1, 2, 3], observed=True).mean().reset_index()
    by_part["figure"] += np.where(by_part["shuffled"], "_floor", "")
    wide = partial(_wide, by_part)
    sites = wide(["site_auc", "held_auc", "covariate_auc"], "site", list(study.sample.sites))
    if "covariate_auc" in sites:
        sites["covariate_auc"] = sites.groupby("site")["covariate_auc"].transform("first")
    graph = wide(["graph_f"], "measure", list(measures_of(study.cohort.kind, headline=True)))
    return [
        ("heldout", _overall(parts)),
        ("heldoutsites", sites),
        ("heldoutnodes", wide(["eta2"], "node", list(study.cohort.nodes["label"]))),
        ("heldoutgraph", graph.rename(columns={"graph_f": "f", "graph_f_floor": "f_floor"})),
    ]


def _overall(parts: pd.DataFrame) -> pd.DataFrame:
    folds = parts.groupby(["method", "figure", "shuffled", "fold"], observed=True).mean()
    folds = folds.reset_index().query("figure in @FIGURES")
    folds = folds.astype({"figure": pd.CategoricalDtype(list(FIGURES))})
    true, shuffled = (
        folds[folds["shuffled"] == kind].groupby(["method", "figure"], observed=True)
        for kind in (False, True)
    )
    rows = true["value"].agg(value="mean", low="min", high="max", folds="size")
    rows = rows.assign(floor=shuffled["value"].mean(), people=true["people"].mean())
    rows["shuffles"] = shuffled.size().reindex(rows.index, fill_value=0)
    return rows.reset_index().astype({"method": str, "figure": str})


def _wide(by_part: pd.DataFrame, figures: list[str], name: str, order: list[str]) -> pd.DataFrame:
    """A row per method and part, and a column per figure and floor."""
    rows = by_part[by_part["figure"].str.removesuffix("_floor").isin(figures)]
    rows = rows.assign(**{name: pd.Categorical(rows["part"], order)})
    rows = rows.pivot(index=["method", name], columns="figure", values="value").sort_index()
    return rows.reset_index().rename_axis(columns=None).astype({"method": str, name: str})


def _notes(study: Study, halving: Halving, found: pd.DataFrame) -> Rows:
    results, fold, remedy = [], halving.folds[0], study.budget.remedy
    if not study.refit:
        text = (
            "A saved model cannot be refitted. The figures are for the scans that it was applied "
            "to, which are held out only if it was fitted on others, and floors lack its noise."
        )
        results += note(CHECK, "restricted", text, "Fit to these scans, without a saved `model`.")
    scored = set(found["part"][found["figure"] == "site_auc"])
    if unscored := [site for site in study.sample.sites if site not in scored]:
        text = f"Too few people to halve, so not scored: {quoted(unscored)}."
        results += note(CHECK, "restricted", text, MORE_PEOPLE)
    if people := halving.never_held:
        text = f"{people} people are never held out, since their sites cannot be fitted otherwise."
        results += note(CHECK, "restricted", text, MORE_PEOPLE)
    if len(fold.train) + len(fold.held) < len(study.sample):
        text = (
            f"Each fold is fitted on {len(fold.fitted)} scans, trains its predictors on "
            f"{len(fold.train)} and scores {len(fold.held)}, drawn evenly from the sites."
        )
        results += note(CHECK, "sampled", text, remedy)
    most = study.budget.fold_graph_scans(len(study.cohort.nodes))
    held = study.sample[fold.held]
    if (held.first_visits & held.eligible).sum() > most:
        text = f"Each fold takes the graph measures of {most} of its people."
        results += note(CHECK, "sampled", text, remedy)
    for figure, column in (("sex_auc", "sex"), ("age_r", "age")):
        if figure not in set(found["figure"]):
            text = f"It needs ten people in each half whose {column} is known, and differs."
            results += skipped(f"held-out {column} prediction", text, f"Give a column {column!r}.")
    return results
