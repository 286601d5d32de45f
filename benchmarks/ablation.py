"""Take each part of hurdle out in turn, and measure what gets worse.

Every row sees the same data and the same random numbers. On the scorecard's splits:

held_auc    a forest's AUC for site among people whom the fit did not see, without age (0.5 is best)
eta2        share of an edge's rank variance that site explains in them, without age (low is best)
eta2_age    the same with age preserved
real_kept   share of their connections that are kept, without age
full_kept   the same on the edges that every fitted scan has (1 is best)

On the real people, one scan each:

age_back    share of a planted age effect that comes back (1 is best)
fate        share of connections that change fate when the scans are scaled by 0.8 (0 is best)

On the largest site's people, dealt into sites:

null_kept   15 sites that do not differ: share of connections kept (1 is best)
null_moved  the same: root mean square change of the log weights (0 is best)
presence    3 sites that differ in age, which removes edges: share of that effect kept (1 is best)
poor_50     1 site of 4 lacks its weakest half: share of the others' connections kept
poor_80     the same for its weakest 80%
holes       1 site of 4 lacks 2% of the edges: share of the others' connections kept on those
beside      the same on the other edges, which no site lacks more than another (1 is best)

On simulated people (0 is best):

sim_error   unseen people's absolute error against `site_free`, over the edge's mean weight
sim_bias    standard deviation of the sites' mean log errors against `site_free`
far         sites some 10 SD apart on steady edges: unseen people's log error, in those SD
ages        sites aged 20±1 and 70±1, with no effect of anything: change of the log weights
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from benchmarks import scorecard, trials
from benchmarks.figures import Figure
from benchmarks.real import load_real
from connharm import Hurdle
from connharm.cohort import PERSON, Cohort
from connharm.methods import base
from connharm.methods.hurdle import estimator, mapping, shrinkage, site_effects
from connharm.methods.regression import Regression, RegressionFit
from connharm.runtime.parallel import using
from connharm.simulate import simulate_cohort

Figures = dict[str, float]
WHOLE = "(nothing)"
SEEDS = range(2)


class NoEdgeSlopes(Regression):
    def fit(self, values: np.ndarray, present: Any = None, prior: Any = None) -> RegressionFit:
        # Only the log weights come with a mask of presence.
        if present is None:
            return super().fit(values, present, prior)
        with patch.object(self, "_solve", lambda *given: 0 * Regression._solve(self, *given)):
            return super().fit(values, present, prior)


class NoPresenceSlopes(Regression):
    def fit(self, values: np.ndarray, present: Any = None, prior: Any = None) -> RegressionFit:
        fit = super().fit(values, present, prior)
        # The scale is the other fit without a mask, and has one column.
        is_presence = present is None and values.shape[1] > 1
        return replace(fit, slopes=0 * fit.slopes) if is_presence else fit


def rewritten(module: ModuleType, name: str, old: str, new: str) -> AbstractContextManager:
    """Patch one expression of a function. A copy would drift from the original unnoticed."""
    source = inspect.getsource(getattr(module, name))
    if source.count(old) != 1:
        raise LookupError(f"{name} no longer holds {old!r} once. Update benchmarks/ablation.py.")
    defined: dict[str, Any] = {}
    exec(source.replace(old, new), vars(module), defined)
    return patch.object(module, name, defined[name])


def removals() -> dict[str, AbstractContextManager]:
    """For each part, the patch that takes it out."""
    swap, shrink = patch.object, shrinkage.shrink_shares
    return {
        "(the whole method)": swap(Hurdle, "transform", lambda _, edges, covariates: edges),
        WHOLE: nullcontext(),
        "scan's scale": swap(
            site_effects, "_learn_scale_weights", lambda data: np.zeros(data.edges.shape[1])
        ),
        "steadiness weights": swap(
            site_effects, "_learn_scale_weights", lambda data: np.ones(data.edges.shape[1])
        ),
        "per-edge slopes": swap(site_effects, "Regression", NoEdgeSlopes),
        "presence slopes": swap(site_effects, "Regression", NoPresenceSlopes),
        "random sites": swap(site_effects, "Regression", lambda *given: Regression(*given[:2])),
        "slope_variances": swap(Regression, "slope_variances", lambda *_: 0.0),
        "far_shifts": swap(site_effects, "_far_shifts", lambda gaps, _: 0 * gaps),
        "all shrinkage": swap(shrinkage, "shrink_shares", lambda raw, *_: np.ones(len(raw))),
        "patterns": swap(shrinkage, "MOST_PATTERNS", 0),
        "mixture prior": swap(shrinkage, "EFFECT_SIZES", np.ones(1)),
        "mean over edges": rewritten(
            shrinkage, "_shrunk_deviation", "rest.mean(axis=1, keepdims=True)", "0"
        ),
        "presence kept": swap(shrinkage, "_presence_kept", lambda gaps, _: np.ones(len(gaps))),
        "clip on absent": rewritten(shrinkage, "shrink_shares", "2 * absent", "1"),
        "scale's shrinkage": swap(
            shrinkage, "shrink_shares", lambda *given: np.ones_like(shrink(*given))
        ),
        "cuts": swap(estimator, "_is_gap", lambda _, share: np.zeros(len(share), bool)),
        "LIMITS and HOPELESS": swap(mapping, "LIMITS", np.full(2, np.inf)),
        "HOPELESS alone": swap(mapping, "HOPELESS", np.inf),
        "LEAST_KEPT": swap(mapping, "LEAST_KEPT", 0),
        "one-person gap": rewritten(estimator, "_is_gap", '1 / model["people"]', "0"),
    }


def harmonized(
    edges: np.ndarray,
    scans: pd.DataFrame,
    fitted: np.ndarray | slice = slice(None),
    preserve: list[str] | None = None,
) -> np.ndarray:
    scans = scans.filter([PERSON, "site", "age", "sex"])
    model = Hurdle(preserve=preserve).fit(edges[fitted], covariates=scans[fitted])
    return model.transform(edges, covariates=scans)


class InProcess(trials.Bench):
    """The trials' bench, with the estimator in place of the command line and its files."""

    def harmonized(self, edges: np.ndarray, scans: pd.DataFrame, *options: object) -> np.ndarray:
        return harmonized(edges, scans)

    def dealt(self, sites: int) -> tuple[np.ndarray, pd.DataFrame]:
        """The largest site's people, in sites that do not differ."""
        rows = self.rng.permutation(self.largest_site())
        scans = self.scans.iloc[rows].assign(site=np.arange(len(rows)) % sites)
        return self.edges[rows][:, self.kept], scans.reset_index(drop=True)


def kept(before: np.ndarray, after: np.ndarray) -> float:
    return np.count_nonzero(after) / np.count_nonzero(before)


def log_ratios(after: np.ndarray, truth: np.ndarray) -> pd.DataFrame:
    """NaN where either lacks the edge."""
    return np.log(pd.DataFrame(after).where((after > 0) & (truth > 0)) / truth)


def moved(before: np.ndarray, after: np.ndarray) -> float:
    return float(np.sqrt(np.nanmean(log_ratios(after, before) ** 2)))


def on_split(cohort: Cohort, fitted: np.ndarray) -> Figures:
    edges, held = cohort.edges[:, scorecard.consistent_edges(cohort.edges[fitted])], ~fitted
    # As on the scorecard, the method is never told sex.
    told, scans = cohort.scans.drop(columns="sex"), cohort.scans[held]
    plain, aged = (harmonized(edges, told, fitted, terms)[held] for terms in ([], None))
    full = edges[fitted].all(axis=0)
    sites, halves = scans.site.to_numpy(str), scorecard.fitted_halves(scans, 1)
    return {
        "held_auc": np.mean([scorecard.site_auc(np.sqrt(plain), sites, q, ~q) for q in halves]),
        "eta2": scorecard.site_share(rankdata(plain, axis=0), scans).mean(),
        "eta2_age": scorecard.site_share(rankdata(aged, axis=0), scans).mean(),
        "real_kept": kept(edges[held], plain),
        "full_kept": kept(edges[held][:, full], plain[:, full]),
    }


def planted(bench: InProcess) -> Figures:
    edges, scans = bench.edges[:, bench.kept], bench.scans
    model = Hurdle().fit(edges, covariates=scans)
    same, weaker = (model.transform(edges * factor, covariates=scans) > 0 for factor in (1, 0.8))
    return {"age_back": next(trials.age_effect(bench)).value, "fate": kept(edges, same != weaker)}


def equal_sites(bench: InProcess) -> Figures:
    edges, scans = bench.dealt(15)
    after = harmonized(edges, scans)
    return {"null_kept": kept(edges, after), "null_moved": moved(edges, after)}


def age_on_presence(bench: InProcess) -> Figures:
    edges, scans = bench.dealt(3)
    age = 30 + 15 * scans.site.to_numpy() + bench.rng.normal(0, 8, len(scans))
    edges = edges * (bench.rng.random(edges.shape) > (age[:, None] - 15) / 200)
    after = harmonized(edges, scans.assign(age=age))
    before, left = (trials.slope((each > 0).mean(axis=1), age) for each in (edges, after))
    return {"presence": left / before}


def poor_site(bench: InProcess) -> Figures:
    edges, scans = bench.dealt(4)
    others, figures = (scans.site > 0).to_numpy(), {}
    for percent in (50, 80):
        strong = edges > np.percentile(edges[edges > 0], percent)
        after = harmonized(edges * (others[:, None] | strong), scans)
        figures[f"poor_{percent}"] = kept(edges[others], after[others])
    # Few enough that the site still limits the others, and so only LEAST_KEPT protects them.
    holes = bench.rng.random(edges.shape[1]) < 0.02
    after = harmonized(edges * (others[:, None] | ~holes), scans)
    for name, chosen in {"holes": holes, "beside": ~holes}.items():
        figures[name] = kept(edges[others][:, chosen], after[others][:, chosen])
    return figures


def simulator(bench: InProcess) -> Figures:
    simulation = simulate_cohort(nodes=50, seed=int(bench.rng.integers(1000)))
    edges, scans = simulation.cohort.edges, simulation.scans
    fitted = next(scorecard.fitted_halves(scans, 1))
    mask = scorecard.consistent_edges(edges[fitted])
    after = harmonized(edges[:, mask], scans, fitted)[~fitted]
    truth, sites = simulation.site_free[~fitted][:, mask], scans.site[~fitted].to_numpy()
    return {
        "sim_error": (abs(after - truth) / truth.mean(axis=0)).mean(),
        "sim_bias": log_ratios(after, truth).groupby(sites).mean().std().mean(),
    }


def far_sites(bench: InProcess) -> Figures:
    spread, site = 0.05, np.arange(300) % 3
    truth = bench.rng.lognormal(0, spread, (len(site), 200)) * np.geomspace(10, 1000, 200)
    # Each edge has its own factors, since the scale would take up one that all share.
    edges = truth * bench.rng.lognormal(0, 10 * spread, (3, 200))[site]
    fitted = np.arange(len(site)) < 150
    after = harmonized(edges, pd.DataFrame({"site": site}), fitted)
    return {"far": log_ratios(after, truth)[~fitted].std().mean() / spread}


def distant_ages(bench: InProcess) -> Figures:
    site = np.arange(80) % 2
    edges = bench.rng.gamma(2, size=(len(site), 300)) * np.geomspace(10, 1000, 300)
    scans = pd.DataFrame({"site": site, "age": bench.rng.normal(20 + 50 * site, 1)})
    return {"ages": moved(edges, harmonized(edges, scans))}


STRESSES: tuple[Callable[[InProcess], Figures], ...] = (
    planted,
    equal_sites,
    age_on_presence,
    poor_site,
    simulator,
    far_sites,
    distant_ages,
)


def measured(cohort: Cohort) -> pd.Series:
    """Every column, as a mean over the splits or the seeds."""
    halves = scorecard.fitted_halves(cohort.scans, scorecard.SEEDS)
    rows = [on_split(cohort, fitted) for fitted in halves]
    for seed in SEEDS:
        bench = InProcess(cohort, np.random.default_rng(seed), Hurdle.name, None, Path())
        rows += [stress(bench) for stress in STRESSES]
    return pd.DataFrame(rows).mean()


def ablation(cohort: Cohort) -> pd.DataFrame:
    """A row for each part that is taken out."""
    cohort = cohort.select(cohort.scans[["age", "sex"]].notna().all(axis=1).to_numpy())
    rows = {}
    for part, removal in removals().items():
        # One worker sees the patch. Warnings of ages out of range would recur on every row.
        with using(nprocs=1), patch.object(base.logger, "disabled", True), removal:
            rows[part] = measured(cohort)
    return pd.DataFrame(rows).T.rename_axis(columns="without")


def run() -> Iterator[Figure]:
    table = ablation(load_real())
    print(table.to_string(float_format="{:.4f}".format), flush=True)
    # A patch that the code no longer reaches would pass for a part that does not pay.
    idle = table.index[(table == table.loc[WHOLE]).all(axis=1)].drop(WHOLE)
    yield Figure("parts that change no figure", len(idle), at_most=0, detail=", ".join(idle))
