"""Sampling, halving, shuffling and matching people, so that each family counts once."""

from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from connharm.cohort import SCAN, SESSION
from connharm.design import Design, people_of
from connharm.design.columns import levels_of
from connharm.design.demographics import ages_of, sexes_of
from connharm.design.families import families_of
from connharm.design.pairing import FEWEST_PEOPLE, travellers
from connharm.design.visits import FollowUp, follow_up
from connharm.stats import group_sums, indicators
from connharm.weights import AMOUNT, WeightKind

LARGEST_AGE_GAP = 1 + 1e-9
FEWEST_PAIRS = 8
# Later visits count as this one, and are told apart by their time alone.
LAST_VISIT = 3
TIME_DIGITS = 9
MOST_MATCHED_SITES = 10
NO_MATCHES = (
    f"No two sites have {FEWEST_PAIRS} pairs of people of one sex, within a year of age.",
    "Give the columns age, in years, and sex.",
)

Match = tuple["Sample", "Sample"]


@dataclass(frozen=True, kw_only=True)
class Sample(Design):
    """Some of a cohort's scans: their design, and what else the checks need to know of them.

    The sites are ordered from the largest.

    Attributes
    ----------
    row, scan
        Each scan's position in the cohort, and its name.
    family
        A code that relatives share, and that of the person where none are known.
    session
        A code that a person's scans share only if they are from one session.
    eligible
        Whether the scan meets ``fit_on``. Site effects are judged on these alone, since sites
        may truly differ in their other people. Only they have ``covariates``.
    age, sex
        In years, and as text. NaN and the empty text where unknown.
    time, visit, unit
        The time since the person's first scan, the visit from 0, and the time's unit. Unless the
        study follows people over time they are 0, 0 and None.
    kind
        What the scans' weights are.
    """

    row: np.ndarray
    scan: np.ndarray
    family: np.ndarray
    session: np.ndarray
    eligible: np.ndarray
    age: np.ndarray
    sex: np.ndarray
    time: np.ndarray
    visit: np.ndarray
    unit: str | None = None
    kind: WeightKind = AMOUNT

    @classmethod
    def of(
        cls,
        scans: pd.DataFrame,
        site_column: str,
        eligible: np.ndarray,
        covariates: np.ndarray,
        preserved: Collection[str] = (),
        family_column: str | None = None,
    ) -> Sample:
        """``preserved`` settles which columns are age and sex, where several could be."""
        site, names = levels_of(scans, site_column)
        person = people_of(scans)
        sizes = Design(tuple(names), site, person, covariates).people_per_site
        by_size = np.argsort(-sizes, kind="stable")
        session = pd.factorize(scans[SESSION])[0] if SESSION in scans else np.full(len(scans), -1)
        times, none = followed(scans, site, preserved), np.zeros(len(scans))
        return cls(
            tuple(names[code] for code in by_size),
            np.argsort(by_size)[site],
            person,
            covariates,
            row=np.arange(len(scans)),
            scan=scans[SCAN].to_numpy(object),
            family=families_of(scans, family_column),
            session=np.where(session < 0, -1 - np.arange(len(scans)), session),
            eligible=eligible,
            age=ages_of(scans, preserved),
            sex=sexes_of(scans, preserved).astype(object),
            time=none if times is None else times.time,
            visit=none if times is None else times.visit,
            unit=None if times is None else times.unit,
        )

    def __getitem__(self, rows: Any) -> Sample:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays: dict[str, Any] = {k: v[rows] for k, v in values.items() if type(v) is np.ndarray}
        return replace(self, **arrays)

    @property
    def site_names(self) -> np.ndarray:
        """The name of each scan's site."""
        return np.array(self.sites, dtype=object)[self.site]

    @property
    def sex_column(self) -> pd.api.extensions.ExtensionArray:
        """Sex as tables hold it, missing where unknown."""
        return pd.Series(self.sex, dtype=str).mask(self.sex == "").array

    @property
    def travels(self) -> np.ndarray:
        """Mark the scans of people who were scanned at several sites."""
        return travellers(self)

    @property
    def by_family(self) -> Sample:
        """The same scans, with each family taken for one person."""
        return replace(self, person=self.family)

    @property
    def first_visits(self) -> np.ndarray:
        """Mark each person's first scan at each of their sites."""
        return ~pd.Index(self.person_at_site).duplicated()

    @property
    def staggered_visits(self) -> np.ndarray:
        """As `first_visits`, but people who were followed at a site take its visits in turn.

        With first scans alone, a scanner of later visits could not be told from time itself.
        """
        times = pd.Series(self.time).groupby(self.person_at_site) if len(self) else None
        if times is None or self.unit is None:
            return self.first_visits
        counts = times.nunique().to_numpy()
        turn = ((counts > 1).cumsum() % counts)[self.person_at_site]
        chosen = (times.rank("dense") == 1 + turn).to_numpy(copy=True)
        chosen[chosen] = self[chosen].first_visits
        return chosen

    @property
    def timing(self) -> np.ndarray:
        """Time and visit as covariates, (scans, columns); none unless they vary within a site."""
        if not pd.Series(self.time).groupby(self.site).nunique().gt(1).any():
            return np.empty((len(self), 0))
        return np.column_stack([self.time, indicators(self.visit.clip(max=LAST_VISIT))[:, 1:]])

    @property
    def adjustments(self) -> np.ndarray:
        """What a test of site allows for: the preserved terms, and time."""
        return np.hstack([self.covariates, self.timing])

    def occupied(self) -> list[tuple[str, np.ndarray]]:
        """The name and the scans' positions of each site that has any."""
        return [pair for pair in zip(self.sites, self.site_rows, strict=True) if len(pair[1])]

    def comparable(self, fewest: int = FEWEST_PEOPLE) -> np.ndarray:
        """Mark the scans of sites with this many people, or none unless two sites have them."""
        enough = self.people_per_site >= fewest if len(self) else np.zeros(1, dtype=bool)
        return enough[self.site] & (enough.sum() >= 2)

    def one_scan_each(self, among: np.ndarray) -> np.ndarray:
        """Mark one of these scans per family. Of several sites, it is from that with the fewest."""
        chosen = np.zeros(len(self), dtype=bool)
        rows = np.flatnonzero(among)
        rows = rows[self[rows].staggered_visits]
        rows = rows[self[rows].by_family.first_visits]
        travels = self[rows].by_family.travels
        chosen[rows[~travels]] = True
        sizes = np.bincount(self.site[chosen], minlength=len(self.sites))
        for _, visits in pd.Series(rows[travels]).groupby(self.family[rows[travels]]):
            row = visits.iloc[sizes[self.site[visits]].argmin()]
            chosen[row] = True
            sizes[self.site[row]] += 1
        return chosen


def followed(scans: pd.DataFrame, site: np.ndarray, preserved: Collection[str]) -> FollowUp | None:
    """The scans' times, unless they are only retests or travels, over which no brain changes."""
    times = follow_up(scans, preserved)
    if times is None:
        return None
    # Differences of ages carry rounding errors, which would part scans of one time.
    times = times._replace(time=times.time.round(TIME_DIGITS))
    if times.is_longitudinal:
        return times
    # A scanner that only later scans use, while others stay where they were, is an upgrade.
    is_later = times.time > 0
    returns = pd.Series(times.time).groupby([people_of(scans), site]).nunique().gt(1).sum()
    return times if returns >= FEWEST_PEOPLE and set(site) - set(site[~is_later]) else None


class Fold(NamedTuple):
    """The scans that each step of a validation sees, by their positions in the cohort.

    Attributes
    ----------
    masked, fitted, train
        Those that the mask, the harmonizer and a predictor learn from.
    held
        Those that are scored, of other people.
    """

    number: int
    masked: np.ndarray
    fitted: np.ndarray
    train: np.ndarray
    held: np.ndarray


def places_by_turns(strata: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Each item's place when the strata take turns to draw one at random.

    The first n places are a sample as evenly spread over the strata as their sizes allow.
    """
    shuffled = random.permutation(len(strata))
    turn = pd.Series(shuffled).groupby(strata[shuffled]).cumcount().to_numpy()
    return np.argsort(shuffled[np.argsort(turn, kind="stable")])


def first_places(place: np.ndarray, most: int) -> np.ndarray:
    """Mark the ``most`` lowest places, and all that tie with the last: a person's other scans."""
    return place <= np.sort(place)[min(most, len(place)) - 1]


def spread_over_sites(sample: Sample, most: int, random: np.random.Generator) -> Sample:
    """At most so many of the scans, drawn evenly from the sites."""
    return sample[first_places(places_by_turns(sample.site, random), most)]


def halves(sample: Sample, random: np.random.Generator) -> np.ndarray:
    """Mark half the people, by their codes, evenly among those alike in sites and eligibility.

    Relatives are on one side.
    """
    everyone, people = np.ones(len(sample), dtype=bool), np.unique(sample.person)
    visits = site_visits(sample.person, 2 * sample.site + sample.eligible, everyone)
    half = np.zeros(len(visits), dtype=bool)
    family = family_of_people(sample.person, sample.family)
    if len(set(sample.family)) < len(people):
        half[people] = halve_families(group_sums(1.0 * visits, family), random)[family[people]]
    else:
        half[people[np.lexsort([random.random(len(people)), *visits[people].T])[1::2]]] = True
    return half


def family_of_people(person: np.ndarray, family: np.ndarray) -> np.ndarray:
    """From each scan's two codes, the family by the person's code."""
    of_people = np.zeros(person.max() + 1, dtype=family.dtype)
    of_people[person] = family
    return of_people


def halve_families(members: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Mark families that hold about half of each stratum's ``members``, (families, strata).

    The largest go first, each to the side that has fewer of its strata, so the small even it out.
    """
    half, lead = np.zeros(len(members), dtype=bool), np.zeros(members.shape[1])
    order = random.permutation(np.flatnonzero(members.any(axis=1)))
    order = order[np.argsort(-members[order].sum(axis=1), kind="stable")]
    for family, toss in zip(order, random.random(len(order)) - 0.5, strict=True):
        half[family] = lead @ members[family] < toss
        lead += members[family] if half[family] else -members[family]
    return half


def with_relatives(people: np.ndarray, family: np.ndarray) -> np.ndarray:
    """Mark the marked people's relatives too."""
    return np.isin(family, family[people])


def site_visits(person: np.ndarray, site: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Mark the sites at which each person has one of the marked scans, (people, sites)."""
    visits = np.zeros((person.max() + 1, site.max() + 1), dtype=bool)
    visits[person[among], site[among]] = True
    return visits


def always_fitted(visits: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Mark the people of the sites that some fold would leave too small to fit.

    ``fitted`` marks each fold's people, (folds, people). They are counted, since travellers can
    make the halves of a site unequal.
    """
    return visits @ ((fitted.astype(int) @ visits).min(axis=0) < FEWEST_PEOPLE)


def with_shuffled_sites(sample: Sample, random: np.random.Generator) -> Sample:
    """Deal the sites out anew, so that every site keeps its numbers of people.

    People of one site swap with others who are as eligible, and take their scans along. A
    traveller's sites swap among their own visits. Families move as people do, so with relatives
    it is their numbers that the sites keep.
    """
    if sample.unit is not None and sample.travels.any():
        return _with_swapped_courses(sample, random)
    people, sample = sample, sample.by_family
    firsts = np.unique(sample.person_at_site, return_index=True)[1]
    eligible = np.bincount(sample.person_at_site, sample.eligible) > 0
    group = 2 * np.where(sample.travels[firsts], sample.person[firsts], -1) + eligible
    sites = np.empty(len(firsts), dtype=sample.site.dtype)
    dealt = np.lexsort([random.random(len(firsts)), group])
    sites[np.argsort(group, kind="stable")] = sample.site[firsts][dealt]
    return replace(people, site=sites[sample.person_at_site])


def _with_swapped_courses(sample: Sample, random: np.random.Generator) -> Sample:
    """Give each person the sites, visit by visit, of another who came as often.

    Swapping within people would leave a new scanner's name to those who moved to it, and so leave
    half of its true effect in the floor.
    """
    visits = np.column_stack([sample.person, sample.time, sample.site])
    visits, visit = np.unique(visits, axis=0, return_inverse=True)
    person, sites = visits[:, 0].astype(int), visits[:, 2].astype(sample.site.dtype)
    counts = np.bincount(person)
    group = (2 * counts + (np.bincount(sample.person, sample.eligible) > 0))[person]
    dealt = np.lexsort([random.random(len(counts))[person], group])
    sites[np.argsort(group, kind="stable")] = sites[dealt]
    return replace(sample, site=sites[visit])


def matches(people: Sample) -> list[Match]:
    """For each pair of sites with enough matches, their matched people in corresponding order.

    ``people`` has one scan per person, and a pair shares its visit. Where nobody's sex is known,
    that is not matched.
    """
    usable = ~np.isnan(people.age) & ((people.sex != "") | (people.sex == "").all())
    people = people[usable]
    sites = [people[rows] for _, rows in people.occupied()]
    found = (_match(a, b) for a, b in combinations(sites, 2))
    return [pair for pair in found if len(pair[0]) >= FEWEST_PAIRS]


def _match(a: Sample, b: Sample) -> Match:
    in_a, in_b = [], []
    for sex, visit in product(np.unique(a.sex), np.unique(a.visit)):
        rows, columns = (np.flatnonzero((s.sex == sex) & (s.visit == visit)) for s in (a, b))
        gaps = np.abs(a.age[rows, None] - b.age[columns])
        allowed = gaps <= LARGEST_AGE_GAP
        # One more pair outweighs any sum of gaps, so the matching is first of all maximal.
        first, second = linear_sum_assignment(np.where(allowed, gaps, 2 * len(rows) + 1))
        in_a.append(rows[first[allowed[first, second]]])
        in_b.append(columns[second[allowed[first, second]]])
    return a[np.concatenate(in_a)], b[np.concatenate(in_b)]
