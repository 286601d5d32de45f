"""What is being evaluated, and reading its scans as each method leaves them."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from connharm.blocks import map_scan_blocks, select
from connharm.cohort import Cohort, edge_nodes
from connharm.design import Design, rows_where
from connharm.diskarray import DiskArray
from connharm.errors import ConnharmError
from connharm.evaluation.budget import Budget
from connharm.evaluation.dictionary.terms import UNHARMONIZED
from connharm.evaluation.results import Rows, note
from connharm.evaluation.roster import Roster, turns
from connharm.parallel import map_tasks, resources
from connharm.progress import tracked

if TYPE_CHECKING:
    from connharm.methods import ConsistencyThreshold, Harmonizer

Result = TypeVar("Result")


@dataclass(frozen=True)
class Version:
    """A cohort as a fitted model leaves it or, without one, as the mask alone does."""

    cohort: Cohort
    mask: np.ndarray
    model: Harmonizer | None = None

    def blocks(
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

    def weights(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The harmonized weights at these positions, (rows, columns)."""
        return np.concatenate(list(self.blocks(partial(_columns, columns), rows)))


def _on_harmonized(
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


@dataclass(frozen=True)
class Study:
    """A cohort, its fitted models, and the settings of their evaluation."""

    cohort: Cohort
    models: Mapping[str, Harmonizer]
    roster: Roster
    budget: Budget
    threshold: ConsistencyThreshold
    seed: int
    refit: bool

    @property
    def methods(self) -> list[str]:
        return [UNHARMONIZED, *self.models]

    @property
    def shared(self) -> Harmonizer:
        """A model to ask for what all have in common: the mask, the coding and the settings."""
        return next(iter(self.models.values()))

    def mask_scans(self) -> np.ndarray:
        """Mark the scans that a mask is learnt from: all, if the table cannot tell which."""
        try:
            return rows_where(self.cohort.scans, self.threshold.fit_on)
        except ConnharmError:
            # A saved model brings its mask, so the scans need not have that column.
            if self.refit:
                raise
            return np.ones(len(self.roster), dtype=bool)

    def version(self, method: str) -> Version:
        return Version(self.cohort, self.shared.mask_, self.models.get(method))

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

    def tested_first(self) -> tuple[np.ndarray, np.ndarray]:
        """Mark one scan of each eligible person, and give all scans places, those scans first.

        Sites take turns, so the first places are a sample spread evenly over them.
        """
        tested = self.roster.one_scan_each(self.roster.eligible)
        place = turns(2 * self.roster.site + tested, self.random("people"))
        return tested, place + len(place) * ~tested

    def edge_labels(self, columns: np.ndarray) -> dict[str, np.ndarray]:
        labels = self.cohort.nodes["label"].to_numpy(object)
        first, second = edge_nodes(len(labels))
        return {"node_a": labels[first[columns]], "node_b": labels[second[columns]]}


def roster_for(cohort: Cohort, model: Harmonizer) -> tuple[Roster, Rows]:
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
    try:
        coded = model.coding_.encode(scans[eligible])
    except ConnharmError:
        coded = np.empty((eligible.sum(), 0))
        text = "Site effects are not adjusted for the preserved terms, which some scans lack."
        notes += note("covariates", "restricted", text, "Give their columns for every scan.")
    covariates = np.zeros((len(scans), coded.shape[1]))
    covariates[eligible] = coded
    return Roster.of(scans, model.site, eligible, covariates, model.coding_.columns), notes


def inside(mask: np.ndarray, block: np.ndarray) -> np.ndarray:
    """The columns of a block that the mask keeps."""
    return np.asarray(select(block, None, mask))
