"""Drawing the scans of a simulated cohort, all at once or a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from connharm.cohort import Cohort
from connharm.runtime.blocks import spans
from connharm.runtime.diskarray import DiskArray
from connharm.runtime.parallel import map_tasks
from connharm.simulate.anatomy import draw_anatomy
from connharm.simulate.effects import draw_biology, draw_site_effects
from connharm.simulate.people import (
    COLUMNS,
    MEAN_AGE,
    TYPICAL_INTERFACE_VOXELS,
    VOXEL_MM,
    draw_scans,
    site_name,
)
from connharm.simulate.settings import Settings

BLOCK_VALUES = 2**20
LENGTH_NOISE = 0.12

# Each part has its own stream of random numbers, so that changing one leaves the others alone.
ANATOMY, PEOPLE, BIOLOGY, SITES, EACH_PERSON, EACH_SCAN = range(6)


@dataclass(frozen=True)
class ScanBlock:
    """The weights, lengths (mm) and site-free weights of the scans ``rows``, (scans, edges)."""

    rows: slice
    edges: np.ndarray
    lengths: np.ndarray
    site_free: np.ndarray


class Simulation:
    """A simulated cohort and the truth behind it. Weights are drawn only when asked for.

    Attributes
    ----------
    scans, nodes
        The cohort's tables.
    sites
        The sites' names, in the order of the rows of the site effects.
    anatomy, biology, site_effects
        The typical brain, and the planted effects on each edge.
    interface_volumes
        Of each scan's grey-white interface, in mm³.
    severity
        The multiple of ``biology.patient`` in each scan, which the column ``score`` measures.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        table = draw_scans(settings, self._random(PEOPLE))
        self._people, self._site_indices = table[["person", "site_index"]].to_numpy().T
        scans_per_site = np.bincount(self._site_indices)
        self.anatomy = draw_anatomy(settings.nodes, self._random(ANATOMY))
        self.biology = draw_biology(self.anatomy, settings, self._random(BIOLOGY))
        self.site_effects = draw_site_effects(
            self.anatomy, settings, scans_per_site, self._random(SITES)
        )
        self.scans, self.nodes = table[COLUMNS], self.anatomy.nodes
        self.sites = [site_name(index) for index in range(len(scans_per_site))]
        self.interface_volumes = table["volume"].to_numpy()
        self.severity = table["severity"].to_numpy()

        decades = (table["age"] - MEAN_AGE) / 10
        self._covariates = np.column_stack(
            [decades, decades**2, table["sex"] == "M", self.severity]
        )
        biology = self.biology
        self._effects = np.vstack(
            [biology.age, biology.age_squared, biology.sex, biology.patient, biology.patterns]
        )
        sparsity = settings.sparsity
        self._half_detected = np.quantile(self.anatomy.weights, sparsity) if sparsity else 0.0

    @cached_property
    def cohort(self) -> Cohort:
        """The whole cohort, in memory."""
        return Cohort(self._whole.edges, self.scans, self.nodes, self._whole.lengths)

    @property
    def site_free(self) -> np.ndarray:
        """The weights that the same scans would have without any site effect, (scans, edges)."""
        return self._whole.site_free

    @property
    def site_factors(self) -> np.ndarray:
        """What each site multiplies the mean weight of each edge by, (sites, edges)."""
        return self.site_effects.factors

    def spans(self) -> list[slice]:
        """The scans, cut into blocks of a few megabytes."""
        return spans(len(self.scans), len(self.anatomy.weights), BLOCK_VALUES)

    def blocks(self) -> Iterator[ScanBlock]:
        """Yield all scans in order, holding only a few blocks in memory."""
        return map_tasks(self.draw, self.spans())

    def cohort_on_disk(self, folder: Path) -> Cohort:
        """The cohort without lengths, its weights in a temporary file in ``folder``."""
        edges = DiskArray.create(folder, (len(self.scans), len(self.anatomy.weights)))
        for block in self.blocks():
            edges[block.rows] = block.edges
        return Cohort(edges, self.scans, self.nodes)

    def draw(self, rows: slice) -> ScanBlock:
        """Draw some of the scans. A scan is the same in whichever block it is drawn."""
        scans = range(len(self.scans))[rows]
        values = np.empty((3, len(scans), len(self.anatomy.weights)))
        for position, scan in enumerate(scans):
            values[:, position] = self._draw_scan(scan)
        return ScanBlock(rows, *values)

    @cached_property
    def _whole(self) -> ScanBlock:
        return self.draw(slice(None))

    def _draw_scan(self, scan: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        person, session = (
            self._random(EACH_PERSON, self._people[scan]),
            self._random(EACH_SCAN, scan),
        )
        site, effects, shapes = self._site_indices[scan], self.site_effects, self.anatomy.shapes
        size = self.interface_volumes[scan] / (TYPICAL_INTERFACE_VOXELS * VOXEL_MM**3)
        scores = [*self._covariates[scan], *person.standard_normal(len(self.biology.patterns))]
        means = size * self.anatomy.weights * np.exp(np.dot(scores, self._effects))

        # Gamma variables of one scale add up to another, so a fingerprint keeps the noise gamma.
        own = self.settings.reliability * shapes
        noise = (person.standard_gamma(own) + session.standard_gamma(shapes - own)) / shapes
        weights = means * noise
        shared = session.standard_normal(effects.patterns.shape[1]) @ effects.patterns[site]
        log_change = effects.log_gains[site] + (effects.powers[site] - 1) * np.log(noise) + shared

        # The odds of detecting an edge rise with the square of its weight.
        luck = session.random(len(weights))
        reach = weights * np.sqrt(luck / (1 - luck))
        detected = reach >= self._half_detected * effects.detection[site]
        stretch = np.cbrt(size) * session.uniform(1 - LENGTH_NOISE, 1 + LENGTH_NOISE, len(weights))
        return (
            weights * np.exp(log_change) * detected,
            self.anatomy.lengths * stretch * detected,
            weights * (reach >= self._half_detected),
        )

    def _random(self, stream: int, index: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, stream, index])


def simulate_cohort(
    people: int = 240, nodes: int = 86, sites: int = 6, seed: int = 0, **settings: Any
) -> Simulation:
    """Simulate streamline counts from several sites, with known site effects and biology.

    Parameters
    ----------
    people, nodes, sites
        The cohort's size. Sites are named ``A``, ``B``, ... from the largest to the smallest.
        There are more scans than people unless ``repeat_share=0``.
    seed
        With the same seed, changing the size of one effect changes nothing else.
    **settings
        Any other attribute of :class:`Settings`, such as ``site_mean=0`` or ``travellers=5``.
    """
    return Simulation(Settings(people, nodes, sites, seed, **settings))
