"""Designs that compare people with themselves: across sites, over time, or both.

What changes within people must not be taken for a site effect. It is allowed for in the fit as the
design's *changes*, which no model stores, so applying one needs none of a person's other scans.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from connharm.cohort import PERSON
from connharm.design.coding import RANK_TOLERANCE, Coding
from connharm.design.demographics import demographic_of
from connharm.design.matrix import Design
from connharm.design.terms import columns_of, parse_terms, term_name
from connharm.design.visits import TIME, FollowUp
from connharm.stats import within_groups

# The fewest people who can show an effect, of a site or of time.
FEWEST_PEOPLE = 3
# All others take their change from those who stayed on one scanner: this many, or this share.
ENOUGH_STAYED, LEAST_STAYED = 10, 0.1
# Travellers under this share of each site's people would add next to nothing to the others.
LEAST_TRAVELLED = 0.05

type Columns = Iterator[tuple[str, np.ndarray]]


def travellers(design: Design) -> np.ndarray:
    """Mark the scans of people who were scanned at more than one site."""
    return np.bincount(design.person, design.person_share).round()[design.person] > 1


def own_controls(design: Design, times: FollowUp | None) -> np.ndarray:
    """Mark the travellers' scans and, where time matters, those of all who came back later."""
    if times is None or not time_matters(design, times):
        return travellers(design)
    return travellers(design) | (_spans(times.time, design.person) > 0)[design.person]


def time_matters(design: Design, times: FollowUp) -> bool:
    """Whether time could pass for a site effect, and the scans can tell the two apart.

    Repeats within weeks count only where some people changed scanner, and others did not.
    """
    if not times.is_longitudinal:
        stayed = np.count_nonzero(_spans(times.time, design.person_at_site))
        if stayed < FEWEST_PEOPLE or not _has_enough_travellers(design):
            return False
    return not confounded_visits(design, times)


def confounded_visits(design: Design, times: FollowUp) -> list[int]:
    """The visits at which the change of scanner leaves next to nobody to show that of time."""
    confounded, within = [], replace(design, absorbs_people=True)
    sites, needed = _site_columns(design), _enough(within, ENOUGH_STAYED - 1)
    for visit in np.unique(times.visit)[1:]:
        is_later = (times.visit >= visit) * 1.0
        # Newcomers on the new scanner do not help: people differ far more than they change.
        seen, shown = _shown(is_later, sites[:, :0], within), _shown(is_later, sites, within)
        # One or two people who came back decide nothing.
        if seen >= _enough(within) and shown < min(needed, LEAST_STAYED * seen):
            confounded.append(int(visit))
    return confounded


def paired(
    design: Design, scans: pd.DataFrame, times: FollowUp | None, terms: Sequence[str]
) -> tuple[Design, list[str]]:
    """The design with its changes, and their names. It stays as it is if it has no use for pairs.

    ``terms`` are the preserved ones, whose groups may each change in their own way.
    """
    candidates = list(_of_time(design, scans, times, terms)) if times else []
    if design.absorbs_people:
        # A slope within travellers says nothing of other people, so none is applied.
        candidates += [("", column) for column in design.covariates.T]
        design = replace(design, covariates=design.covariates[:, :0])
    names, known = [], _site_columns(design)
    for name, column in candidates:
        spans = _spans(column, design.person)
        column = column / np.median(spans[spans > 0]) if spans.any() else 0 * column
        # That time can be told from site was settled by `time_matters`.
        if _shown(column, known, design) >= _enough(design) * (LEAST_STAYED if name == TIME else 1):
            names.append(name)
            known = np.column_stack([known, column])
    if not (names or design.absorbs_people or _has_enough_travellers(design)):
        return design, []
    changes = known[:, len(design.sites) :]
    if design.absorbs_people:
        changes = within_groups(changes, design.person)
    elif times and names:
        changes = _beyond(changes, design.covariates, times.time == times.time.min())
    return replace(design, changes=changes), [name for name in dict.fromkeys(names) if name]


def travelled_share(design: Design) -> np.ndarray:
    """The share of each site's people who were also scanned at another, (sites,)."""
    return design[travellers(design)].people_per_site / np.maximum(design.people_per_site, 1)


def _has_enough_travellers(design: Design) -> bool:
    people = np.unique(design.person[travellers(design)])
    return len(people) >= FEWEST_PEOPLE and travelled_share(design).max() >= LEAST_TRAVELLED


def _of_time(design: Design, scans: pd.DataFrame, times: FollowUp, terms: Sequence[str]) -> Columns:
    if not time_matters(design, times):
        return
    yield TIME, times.time
    visits = np.unique(np.column_stack([design.person, times.time]), axis=0)[:, 0].astype(int)
    if times.is_longitudinal and np.count_nonzero(np.bincount(visits) > 2) >= FEWEST_PEOPLE:
        yield f"{TIME}^2", times.time**2
    for name in map(term_name, parse_terms(terms)):
        if all(_tells_people_apart(scans, column, design) for column in columns_of([name])):
            for column in Coding.learn(scans, [name], 0 * design.site).encode(scans).T:
                yield f"{name}:{TIME}", column * times.time


def _tells_people_apart(scans: pd.DataFrame, column: str, design: Design) -> bool:
    if column == PERSON or demographic_of(column):
        return False
    codes = pd.factorize(scans[column])[0]
    return bool(codes.any()) and not _spans(codes, design.person).any()


def _beyond(changes: np.ndarray, covariates: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """What the covariates leave of the changes, with a mean of 0 at first visits.

    Age then carries all that it can, so its slope suits a scan that comes without its time.
    """
    known = np.column_stack([np.ones(len(changes)), covariates])
    rest = changes - known @ np.linalg.lstsq(known, changes)[0]
    vectors, sizes, _ = np.linalg.svd(rest, full_matrices=False)
    rest = vectors[:, sizes > RANK_TOLERANCE * np.sqrt(len(rest))] * np.sqrt(len(rest))
    return rest - rest[is_first].mean(axis=0)


def _site_columns(design: Design) -> np.ndarray:
    return np.eye(len(design.sites))[design.site]


def _shown(column: np.ndarray, known: np.ndarray, design: Design) -> float:
    """The sum of squares that ``known`` columns, and people who are their own controls, leave."""
    if design.absorbs_people:
        column, known = (within_groups(each, design.person) for each in (column, known))
    return float(((column - known @ np.linalg.lstsq(known, column, rcond=1e-10)[0]) ** 2).sum())


def _enough(design: Design, people: int = FEWEST_PEOPLE) -> float:
    """Just under what so many show who change by 1: each a half, against themselves."""
    return (people - 0.5) * (0.5 if design.absorbs_people else 1)


def _spans(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each group's largest value less its least."""
    least, largest = np.full((2, groups.max() + 1), [[np.inf], [-np.inf]])
    np.minimum.at(least, groups, values)
    np.maximum.at(largest, groups, values)
    return np.maximum(largest - least, 0)
