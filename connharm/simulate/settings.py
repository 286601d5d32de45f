"""Who is simulated, and how large each effect is."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from connharm.errors import UsageError, itemized

FEWEST_NODES = 4
SMALLEST_TO_LARGEST_SITE = 0.3
SHARES = ("patient_share", "repeat_share", "upgrade_share", "kinship", "sparsity", "reliability")

NO_SITE_EFFECTS = {"site_mean": 0, "site_spread": 0, "site_covariance": 0, "site_detection": 0}


@dataclass(frozen=True)
class Settings:
    """The options of a simulation. Effects act on log weights, and 0 switches one off.

    Attributes
    ----------
    people, nodes, sites, seed
        The cohort's size and its random seed.
    site_sizes
        People per site. If given, it replaces ``people`` and ``sites``.
    patient_share
        The share of patients, for all sites or for each.
    repeat_share, sessions, session_years
        The share of people who are scanned repeatedly, how often, and how many years apart.
    upgrade_share
        The share of the first site's returning people who return on a new scanner, a further site.
    decline, patient_decline, decline_spread
        The loss of every edge per year after a person's first scan, the average patient's further
        loss, and the standard deviation of the loss between people.
    family_size, kinship
        People per family, who share their site, age and group, and the share of the differences
        between people that lies between families. With relatives there is a column ``family``.
    travellers
        How many of the people are also scanned once at every other site.
    site_age_gap
        The standard deviation of the sites' mean ages, in years.
    site_mean
        The standard deviation of the log site factors.
    site_spread
        The standard deviation of the log of the power to which a site raises an edge's noise.
    site_covariance
        The standard deviation of each site's own patterns of noise, which span many edges.
    site_detection
        The standard deviation of the log weight at which a site detects half of the edges.
    age_effect
        The typical change of an edge per decade.
    sex_effect
        The typical difference of an edge between men and women.
    patient_deficit
        The loss, in an average patient, on the edges of a fifth of the nodes.
    person_spread
        The standard deviation of the patterns, spanning many edges, in which people differ.
    volume_spread
        The standard deviation of the log interface volume, to which all weights are proportional.
    reliability
        The share of the gamma noise's variance that belongs to the person and not to the session.
    sparsity
        The share of edges that most scans lack. With 0, no scan lacks any edge.
    """

    people: int = 240
    nodes: int = 86
    sites: int = 6
    seed: int = 0
    site_sizes: Sequence[int] | None = None
    patient_share: float | Sequence[float] = 0.3
    repeat_share: float = 0.2
    sessions: int = 2
    session_years: float = 0
    travellers: int = 0
    site_age_gap: float = 5
    site_mean: float = 0.3
    site_spread: float = 0.2
    site_covariance: float = 0.15
    site_detection: float = 0.5
    age_effect: float = 0.07
    sex_effect: float = 0.08
    patient_deficit: float = 0.2
    person_spread: float = 0.15
    volume_spread: float = 0.08
    reliability: float = 0.7
    sparsity: float = 0.35
    upgrade_share: float = 0
    decline: float = 0
    patient_decline: float = 0
    decline_spread: float = 0
    family_size: int = 1
    kinship: float = 0.6

    def __post_init__(self) -> None:
        if problems := self._problems():
            raise UsageError(itemized("The cohort cannot be simulated:", problems))

    @property
    def people_per_site(self) -> np.ndarray:
        """The given sizes, or sizes that fall geometrically from the first site to the last."""
        if self.site_sizes is not None:
            return np.asarray(self.site_sizes)
        weights = np.geomspace(1, SMALLEST_TO_LARGEST_SITE, self.sites)
        sizes = 1 + (weights / weights.sum() * (self.people - self.sites)).astype(int)
        sizes[: self.people - sizes.sum()] += 1
        return sizes

    def _problems(self) -> list[str]:
        least = {
            "nodes": FEWEST_NODES,
            "sites": 1,
            "sessions": 1,
            "site_sizes": 1,
            "family_size": 1,
        }
        problems = []
        for name in (field.name for field in fields(self)):
            if (value := getattr(self, name)) is None:
                continue
            if not np.all(np.asarray(value) >= least.get(name, 0)):
                problems.append(f"{name} is {value}, but must be at least {least.get(name, 0)}")
            if name in SHARES and np.any(np.asarray(value) > 1):
                problems.append(f"{name} is {value}, but must be at most 1")
        sites, people = self.sites, self.people
        if self.site_sizes is not None:
            sites, people = len(self.site_sizes), sum(self.site_sizes)
        elif people < sites:
            problems.append(f"{people} people cannot fill {sites} sites")
        if np.size(self.patient_share) not in (1, sites):
            problems.append(f"patient_share must be one number, or one for each of {sites} sites")
        if self.travellers > max(people, 0):
            problems.append(f"{self.travellers} travellers are more than the {people} people")
        return problems
