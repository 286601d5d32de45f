"""What is being evaluated, how much of it is looked at, and what a check returns."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from connharm.cohort import Cohort, edge_nodes
from connharm.design import Design, rows_where
from connharm.errors import ConnharmError
from connharm.evaluation.splits import Sample, places_by_turns
from connharm.results.schema import SCHEMAS
from connharm.results.table import UNHARMONIZED
from connharm.runtime.blocks import map_scan_blocks, select
from connharm.runtime.diskarray import DiskArray
from connharm.runtime.parallel import map_tasks, resources, tracked
from connharm.weights import WeightKind

if TYPE_CHECKING:
    from connharm.methods import ConsistencyThreshold, Harmonizer

MORE_PEOPLE = "Add people to the smallest sites."

# What a check returns: parts of tables, each with its table's name.
Rows = list[tuple[str, pd.DataFrame]]


@dataclass(frozen=True)
class Study:
    """A cohort, its fitted models, and the settings of their evaluation."""

    cohort: Cohort
    models: Mapping[str, Harmonizer]
    sample: Sample
    budget: Budget
    threshold: ConsistencyThreshold
    seed: int
    refit: bool
    family_column: str | None = None

    @property
    def methods(self) -> list[str]:
        return [UNHARMONIZED, *self.models]

    @property
    def first_model(self) -> Harmonizer:
        """A model to ask for what all have in common: the mask, the coding and the settings."""
        return next(iter(self.models.values()))

    @property
    def mask(self) -> np.ndarray:
        return self.first_model.mask_

    @property
    def design(self) -> Design:
        """Each scan's site and person, and no covariate."""
        sample = self.sample
        return Design(tuple(sample.sites), sample.site, sample.person, sample.covariates[:, :0])

    def mask_scans(self) -> np.ndarray:
        """Mark the scans that a mask is learnt from: all, if the table cannot tell which."""
        try:
            return rows_where(self.cohort.scans, self.threshold.fit_on)
        except ConnharmError:
            # A saved model brings its mask, so the scans need not have that column.
            if self.refit:
                raise
            return np.ones(len(self.sample), dtype=bool)

    def harmonized(self, method: str) -> Harmonized:
        return Harmonized(self.cohort, self.mask, self.models.get(method))

    def run(self, check: Callable[[Study, Any], Rows], tasks: Sequence[Any], label: str) -> Rows:
        """Join ``check(study, task)`` over the tasks, side by side where the memory allows."""
        work = partial(check, self)
        if isinstance(self.cohort.edges, DiskArray) and resources().client is None:
            # Each task takes hundreds of megabytes here, so the workers share its blocks instead.
            done = tracked(map(work, tasks), label, len(tasks))
        else:
            done = map_tasks(work, tasks, label=label)
        return [part for results in done for part in results]

    def random(self, purpose: str, *numbers: int) -> np.random.Generator:
        """Each purpose has its own stream, so no result depends on which other checks ran."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode()), *numbers])

    def sampled_edges(self, mask: np.ndarray) -> np.ndarray:
        """The positions of the marked edges, or of as many at random as the budget allows."""
        order = self.random("edges").permutation(len(mask))
        return np.sort(order[mask[order]][: self.budget.edges])

    def tested_scans(self) -> tuple[np.ndarray, np.ndarray]:
        """Mark one eligible scan of each family, and give all scans places, those scans first.

        Sites take turns, so the first places are a sample spread evenly over them.
        """
        tested = self.sample.one_scan_each(self.sample.eligible)
        place = places_by_turns(2 * self.sample.site + tested, self.random("people"))
        return tested, place + len(place) * ~tested

    @property
    def tested_edges(self) -> np.ndarray:
        """The positions of the kept edges that the in-sample checks use."""
        return self.sampled_edges(self.mask)

    def edge_labels(self, columns: np.ndarray) -> pd.DataFrame:
        labels = self.cohort.nodes["label"].to_numpy(object)
        first, second = edge_nodes(len(labels))
        return pd.DataFrame({"node_a": labels[first[columns]], "node_b": labels[second[columns]]})


def sample_for(
    cohort: Cohort, model: Harmonizer, family_column: str | None = None
) -> tuple[Sample, Rows]:
    """Code the scans as the model does, as far as they allow: a saved model needs less."""
    scans, notes = cohort.scans, []
    try:
        eligible = rows_where(scans, model.fit_on)
    except ConnharmError:
        eligible = np.ones(len(scans), dtype=bool)
        text = f"Site effects are judged on all scans: it is not known which have {model.fit_on}."
        notes += note("covariates", "restricted", text, "Give that column for every scan.")
    if not eligible.all():
        text = (
            f"Site effects are judged on the {eligible.sum()} scans with {model.fit_on}, since "
            "sites may truly differ in their other people."
        )
        notes += note("site effects", "restricted", text)
    if cohort.failed is not None and cohort.failed.any():
        eligible = eligible & ~cohort.failed
        notes += note("site effects", "restricted", "Site effects are not judged on failed scans.")
    try:
        coded = model.coding_.encode(scans[eligible])
    except ConnharmError:
        coded = np.empty((eligible.sum(), 0))
        text = "Site effects are not adjusted for the preserved terms, which some scans lack."
        notes += note("covariates", "restricted", text, "Give their columns for every scan.")
    covariates = np.zeros((len(scans), coded.shape[1]))
    covariates[eligible] = coded
    sample = Sample.of(
        scans, model.site_column, eligible, covariates, model.coding_.columns, family_column
    )
    if not cohort.weight_kind.is_amount:
        text = (
            "In tests and predictions, a missing value is taken from a random other scan, the "
            "same for every method. That makes site effects look a little smaller."
        )
        notes += note("missing values", "restricted", text)
    return replace(sample, kind=cohort.weight_kind), notes


@dataclass(frozen=True)
class Budget:
    """The most that an evaluation uses.

    Attributes
    ----------
    people, edges
        The size of the array that edgewise checks work on.
    scored_scans
        Scans of each half that a fold scores.
    halvings, shuffles
        How often the people are halved into two folds: with true and with shuffled sites.
    effort
        Multiplies the limits that depend on the number of nodes.
    remedy
        How to look at more, if there is a way.
    """

    people: int
    edges: int
    scored_scans: int
    halvings: int
    shuffles: int
    effort: int
    remedy: str | None = None

    def fitted_scans(self, edges: int) -> int:
        """Scans that a fold is fitted on."""
        return self.effort * min(2_500, max(500, 150_000_000 // edges))

    def fold_graph_scans(self, nodes: int) -> int:
        """Scans whose graph measures a fold computes."""
        return self.effort * min(500, max(100, 42_000_000 // nodes**2))

    def graph_scans(self, nodes: int) -> int:
        """Scans with global graph measures."""
        return self.effort * max(200, 150_000_000 // nodes**2)

    def local_efficiency_scans(self, nodes: int) -> int:
        """Scans with local efficiency, which costs several times as much as all the rest."""
        return min(self.graph_scans(nodes), self.effort * max(60, 19_000_000_000 // nodes**3))

    def nodal_scans(self, nodes: int) -> int:
        """Scans whose nodal measures are tabled."""
        return min(self.local_efficiency_scans(nodes), self.effort * 200_000 // nodes)

    def mean_matrices(self, edges: int) -> int:
        """Sites whose mean matrix is tabled."""
        return max(2, self.effort * 100_000 // edges)


BUDGETS = {
    "standard": Budget(
        2_000, 2_500, 1_000, halvings=1, shuffles=1, effort=1, remedy="`level='full'` uses more."
    ),
    "full": Budget(4_000, 5_000, 2_000, halvings=3, shuffles=2, effort=4),
}


@dataclass(frozen=True)
class Harmonized:
    """A cohort as a fitted model leaves it or, without one, as the mask alone does."""

    cohort: Cohort
    mask: np.ndarray
    model: Harmonizer | None = None

    def blocks[Result](
        self, function: Callable[..., Result], rows: np.ndarray, *per_scan: Any, **options: Any
    ) -> Iterator[Result]:
        """Yield ``function(raw, harmonized, *parts)`` for blocks of the scans at ``rows``.

        Both arrays hold every edge, and ``raw`` is not masked. The other arguments are those of
        ``map_scan_blocks``.
        """
        scans, edges = self.cohort.scans.iloc[rows], self.cohort.edges
        design = rows if self.model is None else self.model.design_of(scans)
        is_whole = np.array_equal(rows, np.arange(len(edges)))
        work = partial(_on_harmonized, function, self.mask, self.model)
        return map_scan_blocks(
            work, edges if is_whole else edges[rows], design, *per_scan, **options
        )

    def weights(
        self, rows: np.ndarray, columns: np.ndarray, within: np.ndarray | None = None
    ) -> np.ndarray:
        """The harmonized weights at these positions, (rows, columns), and `without_gaps`."""
        return without_gaps(self.as_written(rows, columns), self.cohort.weight_kind, within)

    def as_written(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return np.concatenate(list(self.blocks(partial(_columns, columns), rows)))


def without_gaps(
    weights: np.ndarray, kind: WeightKind, within: np.ndarray | None = None
) -> np.ndarray:
    """Fill each missing value with that edge's value in a random scan that has it.

    Which values are missing can give a site away, and no method may change that. A constant would
    mark them, and a donor from the same site would repeat its values. An amount's zero is a value.
    A check that stays inside each site takes its donors from there: ``within`` gives them.
    """
    present = kind.present(weights)
    if kind.is_amount or present.all():
        return weights
    if within is not None:
        filled = np.empty(weights.shape)
        for site in np.unique(within):
            filled[within == site] = without_gaps(weights[within == site], kind)
        return filled
    having = np.argsort(~present, axis=0, kind="stable")
    picks = np.random.default_rng(0).random(weights.shape) * present.sum(axis=0)
    donors = np.take_along_axis(having, picks.astype(int), axis=0)
    return np.nan_to_num(np.where(present, weights, np.take_along_axis(weights, donors, axis=0)))


def _on_harmonized[Result](
    function: Callable[..., Result],
    mask: np.ndarray,
    model: Harmonizer | None,
    raw: np.ndarray,
    design: Design,
    *parts: Any,
) -> Result:
    return function(
        raw, raw * mask if model is None else model.harmonize_block(raw, design), *parts
    )


def _columns(columns: np.ndarray, raw: np.ndarray, harmonized: np.ndarray) -> np.ndarray:
    return harmonized.take(columns, axis=1)


def inside(mask: np.ndarray, block: np.ndarray) -> np.ndarray:
    """The columns of a block that the mask keeps."""
    return np.asarray(select(block, None, mask))


def note(check: str, kind: str, text: str, remedy: str | None = None) -> Rows:
    """A row of ``notes``, on a check that was skipped, sampled or restricted."""
    row = {"check": check, "kind": kind, "text": text, "remedy": remedy}
    return [("notes", pd.DataFrame([row], dtype=str))]


def skipped(check: str, text: str, remedy: str | None = None) -> Rows:
    return note(check, "skipped", text, remedy)


def labelled(results: Rows, **labels: str) -> Rows:
    """Fill in columns, such as the method, in those of the tables that have them."""
    return [
        (name, rows.assign(**{k: v for k, v in labels.items() if k in SCHEMAS[name].columns}))
        for name, rows in results
    ]


def gathered(results: Iterable[tuple[str, pd.DataFrame]]) -> dict[str, pd.DataFrame]:
    """Join the parts of each table, and leave out tables without rows."""
    parts = defaultdict(list)
    for name, rows in results:
        if len(rows):
            parts[name].append(rows)
    return {name: pd.concat(frames, ignore_index=True) for name, frames in parts.items()}
