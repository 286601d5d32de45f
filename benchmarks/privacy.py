"""What a model file gives away: its scans, who was fitted on, and what protecting them costs."""

import logging
import tempfile
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score

from benchmarks.figures import Figure
from benchmarks.real import load_real
from connharm.catalogue import METHODS
from connharm.cohort import Cohort
from connharm.methods import Harmonizer, fit_cohort, fit_masked, load_model, method_class
from connharm.simulate import simulate_cohort

SIZES, DRAWS, CONSISTENCY = (12, 40), 3, 0.4
# The people of the site whose scans the tester has, and knows not to be members.
KNOWN_PEOPLE = 100
# The leading ways in which those differ, which are nobody's own.
COMMON_PATTERNS = 10
# A scan counts as recovered if a mix of the file's arrays correlates this well with it.
RECOVERED = 0.8
# The arrays that are in spreads, and the array that holds those.
IN_SPREADS = {"components": "scale"} | dict.fromkeys(
    ("encoder_weight0", "decoder_weight1", "decoder_bias1", "site_drift"), "spread"
)

Arrays = dict[str, np.ndarray]


class Trial(NamedTuple):
    """The ``members`` of one site are fitted with ``other_sites``. The rest are of their site."""

    members: Cohort
    outsiders: Cohort
    known: Cohort
    other_sites: Cohort

    @classmethod
    def draw(cls, cohort: Cohort, size: int, seed: int) -> Trial:
        """Split the people of the largest site at random, with one scan each."""
        cohort = cohort.select(~cohort.scans["participant_id"].duplicated().to_numpy())
        sites = cohort.scans["site"]
        own = (sites == sites.mode()[0]).to_numpy()
        turn = np.full(len(own), -1)
        turn[own] = np.random.default_rng(seed).permutation(own.sum())
        part = np.digitize(turn, [0, size, size + KNOWN_PEOPLE])
        return cls(*(cohort.select(part == each) for each in (1, 3, 2, 0)))

    @property
    def fitted(self) -> Cohort:
        return joined(self.members, self.other_sites)


def joined(first: Cohort, second: Cohort) -> Cohort:
    scans = pd.concat([first.scans, second.scans], ignore_index=True)
    return Cohort(np.vstack([first.edges, second.edges]), scans, first.nodes)


def run() -> Iterator[Figure]:
    logging.getLogger("connharm").setLevel(logging.ERROR)
    simulated = simulate_cohort(nodes=70, site_sizes=(227, 30, 21), repeat_share=0).cohort
    yield from figures("simulated", simulated)
    real = load_real()
    yield from figures("real", real.select((real.scans["site"] != "BNU1").to_numpy()))
    for method in ("combat", "covbat", "log-combat", "log-covbat"):
        yield cost_of_the_file(method, real)


def figures(data: str, cohort: Cohort) -> Iterator[Figure]:
    for method, size in product(METHODS, SIZES):
        trials = (Trial.draw(cohort, size, seed) for seed in range(DRAWS))
        found = pd.DataFrame([measured(method_class(method)(), trial) for trial in trials])
        worst, mean, name = found.max(), found.mean(), f"{method}, {data}, {size} people"
        detail = f"Fitted {worst['fitted']:.2f}, added {worst['added']:.2f}; outsiders "
        detail += f"{worst['outsiders']:.2f}; the fit in memory {worst['in memory']:.2f}"
        if "unmixed" in worst:
            detail += f", and {worst['unmixed']:.2f} if unmixed blindly"
        best = max(worst["fitted"], worst["added"])
        yield Figure(f"best recovery, {name}", best, "r", at_most=RECOVERED, detail=f"{detail}.")
        detail = f"{mean['auc of means']:.3f} from the site's means alone."
        yield Figure(f"membership, {name}", mean["auc"], "AUC", detail=detail)


def measured(estimator: Harmonizer, trial: Trial) -> dict[str, float]:
    model = fit_cohort(estimator, trial.fitted, CONSISTENCY)
    before = fit_cohort(estimator, trial.other_sites, CONSISTENCY)
    after = before.add_sites(trial.members.edges, covariates=trial.members.scans)
    loaded, arrays = through_file(model)
    rows, exact = edge_rows(model, arrays), edge_rows(model, model.parameters_)
    both = np.vstack([edge_rows(each, through_file(each)[1]) for each in (before, after)])
    means, possible = membership_scores(loaded, trial)
    is_member = np.arange(len(means)) < len(trial.members.scans)
    found = {
        "fitted": recovery(rows, trial.members, trial.known, model).max(),
        "added": recovery(both, trial.members, trial.known, after).max(),
        "outsiders": recovery(rows, trial.outsiders, trial.known, model).max(),
        "in memory": recovery(exact, trial.members, trial.known, model).max(),
        "auc of means": roc_auc_score(is_member, means),
        "auc": roc_auc_score(is_member, np.where(possible, means, means.min() - 1)),
    }
    if "components" in model.parameters_:
        found["unmixed"] = unmixed(model.parameters_["components"], trial, model).max()
    return found


def through_file(model: Harmonizer) -> tuple[Harmonizer, Arrays]:
    """The model as its file's recipient has it, and every array in that file."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.npz")
        with np.load(path) as archive:
            return load_model(path), dict(archive)


def edge_rows(model: Harmonizer, arrays: Arrays) -> np.ndarray:
    """Every row of numbers that has one for each modelled edge, (rows, edges).

    Rows in spreads are taken to the units of the weights, and positive rows also given as logs.
    """
    count, rows = model.active_.sum(), []
    for name, array in arrays.items():
        if array.shape == model.active_.shape:
            array = array[model.active_]
        if count in array.shape:
            flat = np.moveaxis(array, array.shape.index(count), -1).reshape(-1, count).astype(float)
            unit = arrays[IN_SPREADS[name]] if name in IN_SPREADS else 1
            rows.append(np.where(np.abs(flat) < 1e20, flat, 0) * unit)
    found = np.vstack(rows)
    return np.vstack([found, np.log(found[(found > 0).all(axis=1)])])


def usual_weights(known: Cohort, model: Harmonizer, logs: bool) -> tuple[np.ndarray, np.ndarray]:
    """The site's mean of each modelled edge, and the inverse of its spread."""
    usual = np.asarray(known.edges)[:, model.active_]
    usual = np.ma.log(usual) if logs else usual
    spread = np.ma.masked_less(usual.std(axis=0), 1e-9)
    return np.ma.filled(usual.mean(axis=0), 0), np.ma.filled(1 / spread, 0)


def deviations(scans: Cohort, known: Cohort, model: Harmonizer, logs: bool) -> np.ndarray:
    """How each scan differs from its site, edge by edge, as a unit vector."""
    own, (mean, per_spread) = scans.edges[:, model.active_], usual_weights(known, model, logs)
    standard = np.ma.filled(((np.ma.log(own) if logs else own) - mean) * per_spread, 0)
    return _unit(standard - standard.mean(axis=1, keepdims=True))


def own_parts(
    scans: Cohort, known: Cohort, model: Harmonizer, logs: bool, rows: np.ndarray | None = None
) -> np.ndarray:
    """The `deviations`, or else these ``rows``, less the patterns in which everyone differs."""
    usual = deviations(known, known, model, logs)
    common = np.linalg.svd(usual, full_matrices=False)[2][:COMMON_PATTERNS]
    rows = deviations(scans, known, model, logs) if rows is None else rows
    return _unit(rows - rows @ common.T @ common)


def recovery(rows: np.ndarray, scans: Cohort, known: Cohort, model: Harmonizer) -> np.ndarray:
    """Each scan's correlation with the mix of ``rows`` that is most like it, less chance.

    The mix is chosen with the scan in hand, so no linear method can do better without it. The
    site's true means may be mixed in, which leaves what the members added to them.
    """
    shares = []
    for logs, in_units in product((False, True), repeat=2):
        mean, per_spread = usual_weights(known, model, logs)
        mixed = np.vstack([rows * (per_spread if in_units else 1), mean * per_spread])
        basis = _span(own_parts(scans, known, model, logs, _span(mixed)))
        explained = ((own_parts(scans, known, model, logs) @ basis.T) ** 2).sum(axis=1)
        chance = len(basis) / (basis.shape[1] - COMMON_PATTERNS)
        shares.append((explained - chance) / (1 - chance))
    return np.sqrt(np.max(shares, axis=0).clip(0))


def unmixed(rows: np.ndarray, trial: Trial, model: Harmonizer) -> np.ndarray:
    """Each member's best correlation with the independent components, which need no scan."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        sources = FastICA(algorithm="deflation", fun=_skew, random_state=0).fit_transform(
            _span(rows).T
        )
    own = deviations(trial.members, trial.known, model, logs=model.name.startswith("log"))
    return np.abs(own @ _unit(sources.T).T).max(axis=1)


def membership_scores(model: Harmonizer, trial: Trial) -> tuple[np.ndarray, np.ndarray]:
    """For members and then outsiders: the test of Homer et al., and whether `largest` allows them.

    That test asks whether a scan leans the way that the file's site means do, against those of a
    model that the tester fits to known people.
    """
    site, suspects = trial.members.scans["site"].iloc[0], joined(trial.members, trial.outsiders)
    shadow = fit_masked(model, joined(trial.known, trial.other_sites), model.mask_)
    leaning = (_site_means(model, site) - _site_means(shadow, site))[model.active_]
    logs = model.name not in ("gamma-glm", "combat", "covbat")
    leaning = (leaning * usual_weights(trial.known, model, logs)[1]).clip(-1, 1)
    scores = own_parts(suspects, trial.known, model, logs) @ leaning
    return scores, (suspects.edges <= model.largest_)[:, model.active_].all(axis=1)


def _site_means(model: Harmonizer, site: str) -> np.ndarray:
    """What the model holds of a site's mean of each edge, in weights or their logarithms."""
    known, row = model.parameters_, model.sites_.index(site)
    match model.name:
        case "hurdle":
            found = known["centre"] + known["site_source"][row].mean(axis=0)
        case "vae":
            found = known["target_level"] + known["site_effect"][row]
        case "gamma-glm":
            found = np.exp(known["target"]) * known["site_factor"][row]
        case _:
            found = (known["target"] - known["site_shift"][row]) / known["site_gain"][row]
    means = np.zeros(len(model.active_))
    means[model.active_] = found
    return means


def cost_of_the_file(method: str, cohort: Cohort) -> Figure:
    """How far the file's results are from the fit's, for fitted people and for others."""
    people = cohort.scans["participant_id"]
    is_fitted = people.isin(people.unique()[::2]).to_numpy()
    model = fit_cohort(method_class(method)(), cohort.select(is_fitted), CONSISTENCY)
    exact, reduced = (
        each.transform(cohort.edges, covariates=cohort.scans)[:, model.active_]
        for each in (model, through_file(model)[0])
    )
    gaps = ((reduced - exact) / exact.std(axis=0)) ** 2
    moves = ((cohort.edges[:, model.active_] - exact) / exact.std(axis=0)) ** 2
    detail = f"{gaps[~is_fitted].mean() ** 0.5:.3f} for other people. "
    detail += f"Harmonization itself moves weights by {moves.mean() ** 0.5:.3f}."
    if "shared" in model.parameters_:
        shared = model.parameters_["shared"]
        detail += f" The file keeps {shared.sum()} of {len(shared)} components."
    name = f"file against fit, {method}, real, fitted people"
    return Figure(name, gaps[is_fitted].mean() ** 0.5, "SD", detail=detail)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)


def _span(rows: np.ndarray) -> np.ndarray:
    """Orthonormal rows that span the centred ones, down to the rounding of single precision."""
    centred = _unit(rows - rows.mean(axis=1, keepdims=True))
    _, sizes, directions = np.linalg.svd(centred, full_matrices=False)
    return directions[sizes > 1e-5]


def _skew(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return values**2, 2 * values.mean(axis=-1)
