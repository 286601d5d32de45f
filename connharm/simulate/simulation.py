"""Drawing the people and the scans of a simulated cohort, all at once or a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np
import pandas as pd

from connharm.cohort import PERSON, SCAN, SESSION, Cohort
from connharm.runtime.blocks import spans
from connharm.runtime.diskarray import DiskArray
from connharm.runtime.parallel import map_tasks
from connharm.simulate.settings import Settings
from connharm.simulate.truth import draw_anatomy, draw_biology, draw_site_effects, site_scores

MEAN_AGE, AGE_SPREAD, YOUNGEST, OLDEST = 42.0, 11.0, 18.0, 85.0
VOXEL_MM = 4.0
TYPICAL_INTERFACE_VOXELS = 3000
COLUMNS = [PERSON, SESSION, SCAN, "site", "age", "sex", "group", "score"]
LENGTH_NOISE = 0.12
BLOCK_VALUES = 2**20

# Each part has its own stream of random numbers, so that changing one leaves the others alone.
ANATOMY, PEOPLE, BIOLOGY, SITES, EACH_PERSON, EACH_SCAN, EACH_FAMILY, CHANGE = range(8)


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
        table = _draw_scan_table(settings, self._random(PEOPLE), self._random(CHANGE))
        self._families, self._losses = table["first_relative"].to_numpy(), table["loss"].to_numpy()
        self._people, self._site_indices = table[["person", "site_index"]].to_numpy().T
        scans_per_site = np.bincount(self._site_indices)
        self.anatomy = draw_anatomy(settings.nodes, self._random(ANATOMY))
        self.biology = draw_biology(self.anatomy, settings, self._random(BIOLOGY))
        self.site_effects = draw_site_effects(
            self.anatomy, settings, scans_per_site, self._random(SITES)
        )
        columns = COLUMNS + ["family"] * (settings.family_size > 1)
        self.scans, self.nodes = table[columns], self.anatomy.nodes
        self.sites = [_site_name(index) for index in range(len(scans_per_site))]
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
        session, own = (
            self._random(EACH_SCAN, scan),
            self.settings.reliability * self.anatomy.shapes,
        )
        patterns, fingerprint = self._draw_person(scan, own)
        site, effects, shapes = self._site_indices[scan], self.site_effects, self.anatomy.shapes
        size = self.interface_volumes[scan] / (TYPICAL_INTERFACE_VOXELS * VOXEL_MM**3)
        logs = np.dot([*self._covariates[scan], *patterns], self._effects) - self._losses[scan]
        means = size * self.anatomy.weights * np.exp(logs)

        # Gamma variables of one scale add up to another, so a fingerprint keeps the noise gamma.
        noise = (fingerprint + session.standard_gamma(shapes - own)) / shapes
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

    def _draw_person(self, scan: int, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The person's scores on the patterns, and their own part of the gamma noise."""
        person, count = self._random(EACH_PERSON, self._people[scan]), len(self.biology.patterns)
        if self.settings.family_size == 1:
            return person.standard_normal(count), person.standard_gamma(shapes)
        kinship = self.settings.kinship
        parts = (person, 1 - kinship), (self._random(EACH_FAMILY, self._families[scan]), kinship)
        scores = [np.sqrt(share) * random.standard_normal(count) for random, share in parts]
        return np.add(*scores), np.add(*(r.standard_gamma(share * shapes) for r, share in parts))

    def _random(self, stream: int, index: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, stream, index])


@dataclass(frozen=True)
class ScanBlock:
    """The weights, lengths (mm) and site-free weights of the scans ``rows``, (scans, edges)."""

    rows: slice
    edges: np.ndarray
    lengths: np.ndarray
    site_free: np.ndarray


def _draw_scan_table(
    settings: Settings, random: np.random.Generator, change: np.random.Generator
) -> pd.DataFrame:
    """One row per scan: the cohort's ``COLUMNS``, and the truth that the cohort hides.

    The hidden columns are ``person``, ``first_relative`` and ``site_index`` (positions),
    ``severity`` (0 in controls, 1 in the average patient), ``loss`` (of log weight since the first
    scan) and ``volume`` (of the grey-white interface, in mm³).
    """
    people = _draw_people(settings, random)
    rates = change.normal(settings.decline, settings.decline_spread, len(people))
    people["loss"] = rates + settings.patient_decline * people["severity"]
    visits = _draw_visits(people["site_index"].to_numpy(), settings, random)
    scans = people.iloc[[person for person, _ in visits]].reset_index(drop=True)
    scans["site_index"] = [site for _, site in visits]
    visit = scans.groupby("person").cumcount()
    scans.loc[_upgraded(scans, settings, change), "site_index"] = len(settings.people_per_site)
    scans["site"] = [_site_name(site) for site in scans["site_index"]]
    scans["loss"] *= visit * settings.session_years
    scans["family"] = "fam-" + _padded(scans["first_relative"] + 1)
    scans[PERSON] = "sub-" + _padded(scans["person"] + 1)
    scans[SESSION] = "ses-" + _padded(visit + 1)
    scans[SCAN] = scans[PERSON] + "_" + scans[SESSION]
    scans["age"] = (scans["age"] + visit * settings.session_years).round(1)
    log_volume = scans.pop("size") + random.normal(0, 0.15, len(scans))
    voxels = TYPICAL_INTERFACE_VOXELS * np.exp(settings.volume_spread * log_volume)
    scans["volume"] = np.ceil(voxels) * VOXEL_MM**3
    return scans


def _upgraded(scans: pd.DataFrame, settings: Settings, random: np.random.Generator) -> pd.Series:
    """Mark the later scans at the first site that are made on its new scanner."""
    later = scans.duplicated(["person", "site_index"]) & (scans["site_index"] == 0)
    people = random.permutation(scans["person"][later].unique())
    return later & scans["person"].isin(people[: round(settings.upgrade_share * len(people))])


def _draw_people(settings: Settings, random: np.random.Generator) -> pd.DataFrame:
    sizes = settings.people_per_site
    site = np.repeat(np.arange(len(sizes)), sizes)
    mean_ages = MEAN_AGE + settings.site_age_gap * site_scores(len(sizes), random)
    person = np.arange(len(site))
    first = person - (person - (sizes.cumsum() - sizes)[site]) % settings.family_size
    ages = random.normal(mean_ages[site], AGE_SPREAD)[first]
    male = _exact_shares(sizes, np.asarray(0.5), random)
    patient = _exact_shares(sizes, np.asarray(settings.patient_share), random)[first]
    severity = random.gamma(4, 1 / 4, len(site))
    score = (20 * severity * random.lognormal(0, 0.15, len(site))).round(1)
    size = random.standard_normal(len(site))
    if settings.family_size > 1:
        shared = random.standard_normal(len(site))[first]
        size = np.sqrt(1 - settings.kinship) * size + np.sqrt(settings.kinship) * shared
    return pd.DataFrame(
        {
            "person": person,
            "first_relative": first,
            "site_index": site,
            "age": np.minimum(YOUNGEST + np.abs(ages - YOUNGEST), OLDEST),
            "sex": np.where(male, "M", "F"),
            "group": np.where(patient, "patient", "control"),
            "score": np.where(patient, score, np.nan),
            "severity": severity * patient,
            "size": size,
        }
    )


def _draw_visits(
    homes: np.ndarray, settings: Settings, random: np.random.Generator
) -> list[tuple[int, int]]:
    """The person and the site of each scan."""
    sizes = settings.people_per_site
    repeats = _exact_shares(sizes, np.asarray(settings.repeat_share), random)
    travels = random.permutation(len(homes)) < settings.travellers
    visits = []
    for person, home in enumerate(homes.tolist()):
        visits += [(person, home)] * (settings.sessions if repeats[person] else 1)
        if travels[person]:
            visits += [(person, site) for site in range(len(sizes)) if site != home]
    return visits


def _exact_shares(sizes: np.ndarray, shares: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Mark a share of each site's people, so that chance confounds nothing with site."""
    counts = np.round(sizes * shares)
    return np.concatenate(
        [random.permutation(size) < count for size, count in zip(sizes, counts, strict=True)]
    )


def _site_name(index: int) -> str:
    """Name sites as spreadsheets name columns: A to Z, then AA."""
    rounds, letter = divmod(index, len(ascii_uppercase))
    return (_site_name(rounds - 1) if rounds else "") + ascii_uppercase[letter]


def _padded(numbers: pd.Series) -> pd.Series:
    """Numbers as text that sorts as they do."""
    return numbers.astype(str).str.zfill(len(str(numbers.max())))
