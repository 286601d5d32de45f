"""The norms that a model keeps: learning them, extending them, storing them and scoring scans."""

from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from connharm.checks.diagnoses import controls_among
from connharm.cohort import is_triangle
from connharm.design import Coding, Design
from connharm.design.disclosure import FEWEST_SUMMARISED
from connharm.design.terms import columns_of
from connharm.errors import ModelError, quoted
from connharm.methods.deviations.controls import (
    Controls,
    chosen,
    diagnoses_in,
    healthy_in,
    slope_errors,
)
from connharm.methods.deviations.distributions import Distributions, Setting
from connharm.methods.deviations.regions import Regions, as_values
from connharm.runtime.blocks import EdgeArray, joined, map_scan_blocks, select, stacked
from connharm.weights import WeightKind

PREFIX = "norm_"
PARTS = ("edges", "regions", "level")
# Scoring makes many passes over a block, which should stay in the processor's cache.
BLOCK_VALUES = 2**17
# The regions' weights suit the people whom they were learnt from. To first order, other people's
# regions vary more by this much, over the degrees of freedom.
TUNED = 4
Arrays = dict[str, np.ndarray]
Features = tuple[EdgeArray, Callable]


class Deviations(NamedTuple):
    """Some scans' z scores, with NaN where there is none.

    Attributes
    ----------
    edges, regions
        (scans, edges) and (scans, nodes). A table that is no matrix has no regions.
    overall
        The z score of each scan's level. Regions are scored relative to it, and so are the edges
        of amounts and correlations.
    """

    edges: Any
    regions: np.ndarray
    overall: np.ndarray


class Fitted(NamedTuple):
    """The ``rows`` of ``edges`` that a model learnt from, with their own table and design.

    ``no_diagnoses`` are the columns that are known not to tell patients from controls.
    """

    edges: EdgeArray
    rows: np.ndarray
    scans: pd.DataFrame
    design: Design
    no_diagnoses: Collection[str]

    @property
    def diagnoses(self) -> list[str]:
        return diagnoses_in(self.scans, self.design.site, self.no_diagnoses)

    def controls(
        self, diagnoses: Collection[str], terms: list[bool], active: np.ndarray
    ) -> tuple[EdgeArray, Design] | None:
        """The edges and the design of those to learn norms from, if there are any."""
        design = replace(self.design, covariates=self.design.covariates[:, terms])
        taken, rows = chosen(design, healthy_in(self.scans, diagnoses)), self.rows.copy()
        rows[self.rows] = taken
        return (select(self.edges, rows, active), design[taken]) if taken.any() else None


@dataclass(frozen=True)
class Norms:
    """What the controls of a model's sites are like. It is the same whatever the method.

    Attributes
    ----------
    sites
        For each site that has norms: its name, ``people``, mean ``covariates`` and ``fit``, which
        is 0 or the number of the addition that brought it.
    diagnoses
        For each column by which the controls were chosen, a control's value.
    terms
        Marks the model's coded covariates that the norms use: all but those of a diagnosis.
    precisions
        Of each fit's slopes, (fits, covariates, covariates).
    """

    sites: list[dict[str, Any]]
    diagnoses: dict[str, Any]
    terms: list[bool]
    precisions: np.ndarray
    regions: Regions
    parts: dict[str, Distributions]

    @classmethod
    def learn(
        cls, fitted: Fitted, coding: Coding, kind: WeightKind, active: np.ndarray
    ) -> Norms | str:
        """Learn from the controls among a model's fitted scans, or say why that cannot be done."""
        diagnoses, scans = {}, fitted.scans
        for column in fitted.diagnoses:
            values = scans[column][controls_among(scans[column])]
            if len(values):
                diagnoses[column] = values.dropna().tolist()[0] if column in coding.columns else ""
            elif column in coding.columns:
                return (
                    f"It preserves {column!r}, and no value of that says who the controls are. "
                    f"Fit it on the controls alone (`fit_on={column + '=VALUE'!r}`)."
                )
        terms = [not set(columns_of([owner])) & set(diagnoses) for owner in coding.owners]
        if (found := fitted.controls(diagnoses, terms, active)) is None:
            return f"None of its sites has enough controls. {_HOW_MANY}"
        edges, controls = found[0], Controls.of(found[1], None)
        regions = Regions.learn(kind, active, edges, controls.design)
        features = _features(regions, edges)
        parts = {name: Distributions.learn(*each, controls) for name, each in features.items()}
        return cls(_sites(controls, 0), diagnoses, terms, controls.precision[None], regions, parts)

    def with_sites(self, fitted: Fitted) -> Norms:
        """Add the sites of these scans, as far as they have enough controls."""
        scans = fitted.scans
        columns = [c for c in fitted.diagnoses if controls_among(scans[c]).any()]
        columns += [c for c, control in self.diagnoses.items() if control != ""]
        if (found := fitted.controls(columns, self.terms, self.regions.active)) is None:
            return self
        controls = Controls.of(found[1], self.precisions[0])
        features = _features(self.regions, found[0])
        return replace(
            self,
            sites=self.sites + _sites(controls, len(self.precisions)),
            precisions=np.concatenate([self.precisions, [controls.precision]]),
            parts={n: part.with_sites(*features[n], controls) for n, part in self.parts.items()},
        )

    def as_controls(self, scans: pd.DataFrame) -> pd.DataFrame:
        """The scans, with a control's value in each preserved diagnosis."""
        return scans.assign(**{c: value for c, value in self.diagnoses.items() if value != ""})

    def of_own_sites(self, design: Design) -> Design:
        """Code scans by the sites that have norms, and stop at a site that has none."""
        names, site_names = [s["site"] for s in self.sites], np.array(design.sites)[design.site]
        if lacking := sorted(set(site_names.tolist()) - set(names)):
            raise ModelError(
                f"The model has no norms for the site {quoted(lacking)}, which had too few "
                f"controls. {_HOW_MANY} Fit with more of them, or ask for the other sites' scans "
                "alone."
            )
        site = pd.Index(names).get_indexer(pd.Index(site_names))
        return Design(tuple(names), site, design.person, design.covariates[:, self.terms])

    def deviations(self, edges: EdgeArray, design: Design) -> Deviations:
        """Score (scans, edges), each scan independently."""
        rest = []

        def edge_scores() -> Any:
            for first, *others in map_scan_blocks(
                self._score_block, edges, design, block_values=BLOCK_VALUES
            ):
                rest.append(others)
                yield first

        scores = stacked(edge_scores(), like=edges)
        regions, overall = map(np.concatenate, zip(*rest, strict=True))
        kept = slice(None if is_triangle(edges.shape[1]) else 0)
        return Deviations(scores, regions[:, kept], overall[:, 0])

    @staticmethod
    def stored(norms: Norms | str) -> tuple[dict[str, Any] | str, Arrays]:
        """What a model's file holds of its norms, in its header and as arrays."""
        return (norms, {}) if isinstance(norms, str) else norms._stored()

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        arrays = {"precisions": self.precisions}
        arrays |= {"weights": self.regions.weights, "means": self.regions.means}
        for name, part in self.parts.items():
            arrays |= {f"{name}_{key}": array for key, array in asdict(part).items()}
        header = {"sites": self.sites, "diagnoses": self.diagnoses, "terms": self.terms}
        return header, {PREFIX + name: array for name, array in arrays.items()}

    @classmethod
    def restore(
        cls, header: dict[str, Any] | str, arrays: Arrays, kind: WeightKind, active: np.ndarray
    ) -> Norms | str:
        """Rebuild what `stored` gave, and take its arrays out of ``arrays``."""
        if isinstance(header, str):
            return header

        def taken(prefix: str) -> Arrays:
            names = [name for name in arrays if name.startswith(prefix)]
            return {name.removeprefix(prefix): arrays.pop(name) for name in names}

        parts = {name: Distributions(**taken(f"{PREFIX}{name}_")) for name in PARTS}
        own = taken(PREFIX)
        regions = Regions(kind, active, own["weights"], own["means"])
        return cls(**header, precisions=own["precisions"], regions=regions, parts=parts)

    def _score_block(self, block: np.ndarray, design: Design) -> list[np.ndarray]:
        active, sites = self.regions.active, np.unique(design.site)
        groups = [np.flatnonzero(design.site == site) for site in sites]
        results = [
            self._score(block[rows][:, active], self._setting(site, design.covariates[rows]))
            for site, rows in zip(sites, groups, strict=True)
        ]
        back = np.argsort(np.concatenate(groups))
        scores, *rest = (np.concatenate(parts)[back] for parts in zip(*results, strict=True))
        edges = np.full(block.shape, np.nan)
        edges[:, active] = scores
        return [edges, *rest]

    def _score(self, block: np.ndarray, at: Setting) -> tuple[np.ndarray, ...]:
        kind, features = self.regions.kind, _features(self.regions, block)
        values = {name: values_of(source) for name, (source, values_of) in features.items()}
        member = self.parts["edges"].membership(values["edges"], at)
        edges = self.parts["edges"].scores(values["edges"], at, member, kind.is_amount)
        level = self.parts["level"].scores(values["level"], at, member)
        regions = self.parts["regions"].scores(values["regions"], at, member, tuned=TUNED)
        return edges, regions, level

    def _setting(self, index: int, covariates: np.ndarray) -> Setting:
        site = self.sites[index]
        centre = np.array(site["covariates"])
        errors = slope_errors(covariates - centre, self.precisions[site["fit"]])
        fitted = sum(each["people"] for each in self.sites if each["fit"] == 0)
        return Setting(index, site["fit"], covariates, centre, errors, site["people"], fitted)


_HOW_MANY = (
    f"A site needs {FEWEST_SUMMARISED}, and {2 * FEWEST_SUMMARISED} people in all if its patients "
    "are fitted too."
)


def _sites(controls: Controls, fit: int) -> list[dict[str, Any]]:
    design = controls.design
    rows = zip(design.sites, design.people_per_site, controls.site_covariates, strict=True)
    return [
        {"site": site, "people": int(people), "covariates": covariates.tolist(), "fit": fit}
        for site, people, covariates in rows
    ]


def _features(regions: Regions, edges: EdgeArray) -> dict[str, Features]:
    """For each of `PARTS`: an array, and what takes any of its columns to their values."""
    kind, (level, effects) = regions.kind, joined(map_scan_blocks(regions.values, edges), 0)
    # How many streamlines were tracked, or how much a head moved, is nothing of one region's.
    shared = np.nan_to_num(level) * (kind.is_amount or kind.is_correlation)
    return {
        "edges": (edges, partial(_relative, kind, shared)),
        "regions": (effects, np.asarray),
        "level": (level, np.asarray),
    }


def _relative(kind: WeightKind, level: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return as_values(kind, weights) - level
