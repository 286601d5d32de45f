"""Plant a known truth in real connectomes, run connharm's command line, and see what comes back.

The scorecard asks whether site effects are gone. These trials ask whether the result is still
true. Each prints its figures beside their limits, and the exit status is 1 if one falls short.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.designs import decline_kept, with_second_visit
from benchmarks.figures import Figure, show
from benchmarks.real import RefusedError, load_real, parser_of, run_group
from benchmarks.scorecard import consistent_edges
from connharm.catalogue import DEFAULT_METHOD, METHODS
from connharm.cohort import PERSON, SCAN, SESSION, Cohort
from tests.commands import read_edges
from tests.producers import write_bids

ALL_EDGES = ("--consistency", "1")
SEEDS = (0, 1, 2)


@dataclass
class Bench:
    """A real cohort with one scan per person, and a way to run connharm on changed copies.

    Without a ``command``, connharm runs in this process, and so sees whatever was patched in it.
    """

    cohort: Cohort
    rng: np.random.Generator
    method: str
    command: str | None
    scratch: Path

    def __post_init__(self) -> None:
        table = self.cohort.scans
        complete = table[["age", "sex"]].notna().all(axis=1)
        self.cohort = self.cohort.select((complete & ~table[PERSON].duplicated()).to_numpy())
        self.scans = self.cohort.scans[[PERSON, SESSION, SCAN, "site", "age", "sex"]]
        self.whole = np.asarray(self.cohort.edges)
        self.kept = consistent_edges(self.whole)
        self.edges = self.whole * self.kept

    def dataset(self, edges: np.ndarray, scans: pd.DataFrame) -> Path:
        root = Path(tempfile.mkdtemp(dir=self.scratch))
        return write_bids(Cohort(edges, scans, self.cohort.nodes), root)

    def run(self, source: Path, *options: object, method: str | None = None) -> Path:
        out = Path(tempfile.mkdtemp(dir=self.scratch))
        chosen = () if "--model" in options else ("--method", method or self.method)
        run_group(source, out, *chosen, *options, command=self.command)
        return out

    def read(self, out: Path, scans: pd.DataFrame, method: str | None = None) -> np.ndarray:
        return read_edges(out, replace(self.cohort, scans=scans), method or self.method)

    def harmonized(self, edges: np.ndarray, scans: pd.DataFrame, *options: object) -> np.ndarray:
        return self.read(self.run(self.dataset(edges, scans), *options), scans)

    def some_edges(self, share: float) -> np.ndarray:
        return self.kept & (self.rng.random(len(self.kept)) < share)

    def largest_site(self) -> np.ndarray:
        return np.flatnonzero(self.scans.site == self.scans.site.mode()[0])

    def site_factors(self, spread: float = 0.3) -> np.ndarray:
        return np.exp(self.rng.normal(0.2, spread, len(self.kept)))

    def patients(self, share: float | np.ndarray, count: int) -> np.ndarray:
        return np.where(self.rng.random(count) < share, "patient", "control")


def slope(values: np.ndarray, term: np.ndarray, sites: pd.Series | None = None) -> float:
    others = np.ones(len(term)) if sites is None else pd.get_dummies(sites, dtype=float)
    return float(np.linalg.lstsq(np.c_[term, others], values, rcond=None)[0][0])


def recovered(
    bench: Bench,
    edges: np.ndarray,
    scans: pd.DataFrame,
    effect: np.ndarray,
    share: float,
    *options: object,
) -> float:
    """The share of a planted log effect per scan that comes back, with no site in the model."""
    chosen = bench.some_edges(share)
    planted = edges * np.exp(np.outer(effect, chosen))
    with_it, without = (
        bench.harmonized(weights, scans, *ALL_EDGES, *options)[:, chosen]
        for weights in (planted, edges)
    )
    unit = without.mean(axis=0) + 1e-12
    return slope(np.log((with_it / unit).sum(axis=1) / (without / unit).sum(axis=1)), effect)


def density_gap(edges: np.ndarray, scans: pd.DataFrame) -> float:
    """Cohen's d of patients against controls in the number of connections, given site."""
    density = pd.Series((edges > 0).sum(axis=1))
    spread = (density - density.groupby(scans.site.to_numpy()).transform("mean")).std()
    return (
        slope(density.to_numpy(), (scans.group == "patient").to_numpy(float), scans.site) / spread
    )


def age_effect(bench: Bench) -> Iterator[Figure]:
    """A weak effect of the real ages, which differ between the sites, under default options."""
    effect = -0.01 * (bench.scans.age - bench.scans.age.mean()).to_numpy()
    yield Figure(
        "age effect kept",
        recovered(bench, bench.edges, bench.scans, effect, 0.2),
        at_least=0.95,
        at_most=1.05,
    )
    renamed = bench.scans.rename(columns={"age": "age_at_scan", "sex": "gender"})
    yield Figure(
        "kept as age_at_scan",
        recovered(bench, bench.edges, renamed, effect, 0.2),
        at_least=0.95,
        at_most=1.05,
    )


def _two_sites(bench: Bench, people: int) -> tuple[np.ndarray, pd.DataFrame]:
    rows = bench.rng.permutation(bench.largest_site())[:people]
    second = np.arange(len(rows)) % 2 == 1
    scans = bench.scans.iloc[rows].assign(site=np.where(second, "B", "A")).reset_index(drop=True)
    return bench.edges[rows] * np.where(second[:, None], bench.site_factors(), 1), scans


def group_effect(bench: Bench) -> Iterator[Figure]:
    """A weak deficit, with a quarter of patients at one site and three quarters at the other."""
    ways = {
        "preserved": ("--preserve", "group"),
        "fitted on controls": ("--fit-on", "group=control"),
    }
    edges, scans = _two_sites(bench, 120)
    scans["group"] = bench.patients(np.where(scans.site == "A", 0.27, 0.73), len(scans))
    effect = -0.08 * (scans.group == "patient").to_numpy()
    for name, options in ways.items():
        yield Figure(
            f"deficit, {name}",
            recovered(bench, edges, scans, effect, 0.05, *options),
            at_least=0.92,
            at_most=1.08,
        )


def renamed_level(bench: Bench) -> Iterator[Figure]:
    """The names of a category's levels must not matter."""
    edges, scans = _two_sites(bench, 200)
    level = np.where(
        bench.rng.random(len(scans)) < 0.4,
        2 * (scans.site == "B"),
        bench.rng.integers(3, size=len(scans)),
    )
    edges = edges * np.where(np.outer(level == 2, bench.some_edges(0.3)), 0.6, 1)
    one, other = (
        bench.harmonized(
            edges, scans.assign(group=np.array(names)[level]), *ALL_EDGES, "--preserve", "group"
        )
        for names in (["control", "mci", "patient"], ["control", "mci", "ad"])
    )
    yield Figure("largest change", (abs(one - other) / (one + other + 1e-12)).max(), at_most=1e-5)


def random_labels(bench: Bench) -> Iterator[Figure]:
    """Sparse scans with meaningless labels: fitting on 'controls' must make no group difference."""
    rows, gaps = bench.rng.permutation(bench.largest_site())[:90], []
    whole = bench.whole[rows]
    noisy = whole * bench.rng.lognormal(0, 1.5, whole.shape)
    sparse = whole * (noisy > np.quantile(noisy, 0.9, axis=1, keepdims=True))
    scans = (
        bench.scans.iloc[rows].assign(site=np.resize(["A", "B"], len(rows))).reset_index(drop=True)
    )
    for _ in range(4):
        scans["group"] = bench.patients(0.5, len(scans))
        output = bench.harmonized(sparse, scans, "--fit-on", "group=control", "--consistency", 0.15)
        gaps.append(density_gap(output, scans))
    yield Figure("false d of density", np.mean(gaps), at_least=-0.3, at_most=0.3)


def weaker_not_sparser(bench: Bench) -> Iterator[Figure]:
    """Patients whose weights are all lower have lost no connection."""
    scans = bench.scans.assign(group=bench.patients(0.4, len(bench.scans)))
    weaker = bench.edges * np.where(scans.group == "patient", 0.8, 1)[:, None]
    gaps = [
        density_gap(bench.harmonized(edges, scans, *ALL_EDGES, "--fit-on", "group=control"), scans)
        for edges in (weaker, bench.edges)
    ]
    yield Figure("false d of density", gaps[0] - gaps[1], at_least=-0.05, at_most=0.05)


def older_site(bench: Bench) -> Iterator[Figure]:
    """A model of growing children meets adults, who are the same as its oldest people."""
    rows = bench.rng.permutation(bench.largest_site())
    adult = np.arange(len(rows)) % 3 == 0
    age = np.where(adult, bench.rng.uniform(45, 75, len(rows)), bench.rng.uniform(8, 22, len(rows)))
    growth = np.outer(np.minimum(age, 22) - 15, bench.rng.normal(0.01, 0.02, len(bench.kept)))
    edges = bench.edges[rows] * np.exp(growth)
    sites = np.resize(["A", "B"], len(rows))
    scans = bench.scans.iloc[rows].assign(age=age.round(1), site=sites).reset_index(drop=True)
    for method in dict.fromkeys([bench.method, "gamma-glm", "log-combat"]):
        fitted = bench.run(bench.dataset(edges[~adult], scans[~adult]), *ALL_EDGES, method=method)
        model = next(fitted.glob("group/*_model.npz"))
        for name, adults, options in [
            ("added", scans[adult].assign(site="C"), ["--add-sites"]),
            ("applied", scans[adult], []),
        ]:
            out = bench.run(bench.dataset(edges[adult], adults), "--model", model, *options)
            before, after = edges[adult].sum(axis=0), bench.read(out, adults, method).sum(axis=0)
            both = (before > 0) & (after > 0)
            change = np.exp(np.quantile(abs(np.log(after[both] / before[both])), 0.95))
            yield Figure(f"{method} {name}, 95th percentile of edges' factors", change, at_most=3.5)


def one_bad_scan(bench: Bench) -> Iterator[Figure]:
    """One scan in other units must not change the others' edges."""
    spoilt = bench.whole.copy()
    spoilt[0] *= 20
    clean, beside = (
        bench.harmonized(e, bench.scans)[1:].any(axis=0) for e in (bench.whole, spoilt)
    )
    yield Figure(
        "share of the mask that stays", (clean & beside).sum() / clean.sum(), at_least=0.98
    )


def scanner_upgrade(bench: Bench) -> Iterator[Figure]:
    """Everyone declines by 12% in two years, and half of them return on a new scanner."""
    rows = bench.largest_site()
    edges, scans = with_second_visit(bench.edges[rows], bench.scans.iloc[rows], bench.rng)
    for method in dict.fromkeys([bench.method, "gamma-glm", "combat"]):
        for name, options in {"default": (), "own controls": ("--preserve", PERSON, "age")}.items():
            out = bench.run(bench.dataset(edges, scans), *ALL_EDGES, *options, method=method)
            kept = decline_kept(bench.read(out, scans, method), scans)["new"]
            yield Figure(f"{method}, {name}, decline kept", kept, at_least=0.9, at_most=1.1)


TRIALS: dict[str, Callable[[Bench], Iterator[Figure]]] = {
    trial.__name__: trial
    for trial in [
        age_effect,
        group_effect,
        renamed_level,
        random_labels,
        weaker_not_sparser,
        older_site,
        one_bad_scan,
        scanner_upgrade,
    ]
}


def run_trials(
    names: Sequence[str],
    cohort: Cohort,
    seeds: Sequence[int] = SEEDS,
    method: str = DEFAULT_METHOD,
    command: str | None = None,
) -> Iterator[Figure]:
    for seed, name in product(seeds, names):
        title = f"{name}, seed {seed}"
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(cohort, np.random.default_rng(seed), method, command, Path(scratch))
            try:
                yield from (replace(f, name=f"{title}, {f.name}") for f in TRIALS[name](bench))
            except RefusedError as refusal:
                yield Figure(title, np.nan, detail=str(refusal))


def run() -> Iterator[Figure]:
    return run_trials(list(TRIALS), load_real())


def main(arguments: Sequence[str] | None = None) -> int:
    parser = parser_of(__doc__)
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help=", ".join(TRIALS))
    parser.add_argument("--seed", type=int, nargs="+", default=SEEDS, metavar="N")
    parser.add_argument("--method", choices=list(METHODS), default=DEFAULT_METHOD)
    given = parser.parse_args(arguments)
    if unknown := [name for name in given.trials if name not in TRIALS]:
        parser.error(f"There is no trial {unknown[0]!r}. Choose from {', '.join(TRIALS)}.")
    names, cohort = given.trials or list(TRIALS), load_real(given.cohort)
    return int(show(run_trials(names, cohort, given.seed, given.method, given.command)) > 0)


if __name__ == "__main__":
    raise SystemExit(main())
