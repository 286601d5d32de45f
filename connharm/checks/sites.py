"""Whether the sites can support a fit."""

import logging
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from connharm.checks.failure import Failure
from connharm.cohort import PERSON, SCAN, SESSION
from connharm.design import pairing
from connharm.design.leverage import people_to_bound
from connharm.design.matrix import Design
from connharm.design.pairing import ENOUGH_STAYED, FEWEST_PEOPLE, confounded_visits
from connharm.design.visits import FollowUp
from connharm.errors import DataError, UsageError, choices, itemized, quoted

logger = logging.getLogger(__name__)

MOST_SITES = 500


def site_advice(scans: pd.DataFrame, column: str) -> str:
    """Say which other columns could name the sites."""
    others = [
        name
        for name in scans
        if name not in (column, PERSON, SCAN)
        and 2 <= scans[name].nunique() <= max(len(scans) / FEWEST_PEOPLE, 2)
        and (name != SESSION or column in scans)
    ]
    options = choices(column, others) if others else "No other column could be meant."
    return (
        "Name the column that holds each scan's site or scanner with `site`, or pool "
        f"datasets with `derivatives=['NAME=PATH']`. {options}"
    )


def require_site_column(scans: pd.DataFrame, column: str) -> None:
    if scans.columns.empty:
        raise UsageError(
            "No covariates were given, so the scans' sites are unknown. Pass `covariates` or, to "
            "scikit-learn's cross_val_predict and scorers, one table as from cohort.to_frame()."
        )
    if column not in scans:
        raise UsageError(f"The covariates have no column {column!r}. {site_advice(scans, column)}")


def require_several_sites(scans: pd.DataFrame, column: str, sites: list[str]) -> None:
    if len(sites) < 2:
        raise DataError(
            f"All scans come from one site, {quoted(sites)}, so there is nothing to harmonize. "
            + site_advice(scans, column)
        )
    if len(sites) > MOST_SITES:
        raise DataError(
            f"Column {column!r} names {len(sites)} sites, and the limit is {MOST_SITES}. "
            + site_advice(scans, column)
        )


def require_enough_people(design: Design, fit_on: str | None) -> None:
    """Stop if a site has too few people to learn from, however often they were scanned."""
    problems = [
        f"{site!r}: {people} {'person' if people == 1 else 'people'} in {scans} scan(s)"
        for site, people, scans in zip(
            design.sites, design.people_per_site, design.scans_per_site, strict=True
        )
        if people < FEWEST_PEOPLE
    ]
    if problems:
        who = "travelling subjects" if design.absorbs_people else "people"
        among = f" with {fit_on}" if fit_on else ""
        raise DataError(
            itemized(
                f"A site needs at least {FEWEST_PEOPLE} {who}{among}, and these have fewer:",
                problems,
                "Failed scans do not count. Check the spelling of the site, add people to it, or "
                "leave its scans out (`exclude`).",
            )
        )


def check_disclosure(design: Design) -> Iterator[Failure]:
    """Fail if the slopes, which a model's file must hold, are little but single scans."""
    if people_to_bound(design) is None:
        yield Failure(
            "few-people",
            "One or two people decide a preserved term's slope, so the model's file would give "
            "their scans away.",
            "Add people, or preserve fewer terms or fewer rare levels (`preserve`).",
            condition="the file will be kept as private as the scans",
        )


def check_time(design: Design, times: FollowUp | None) -> Iterator[Failure]:
    """Fail if people changed scanner at one visit, and next to nobody shows the change without."""
    stayed = np.count_nonzero(np.bincount(design.person_at_site) > 1)
    if times is None and stayed >= FEWEST_PEOPLE:
        logger.warning(
            "People were scanned again, some on another scanner, and no column tells their visits "
            "apart, so any change between the visits may be removed. Give each scan its session_id."
        )
    if times is None:
        return
    if times.is_longitudinal and (visits := confounded_visits(design, times)):
        yield Failure(
            "time",
            f"Everyone, or all but a few, changed scanner at visit {visits[0] + 1} (by "
            f"{times.source!r}), so time and scanner cannot be told apart. Any method would "
            "remove the true change along with the scanner's effect.",
            f"Add people who stayed on one scanner at that visit ({ENOUGH_STAYED}, or a tenth), "
            "or fit on people who were scanned on both within weeks, and apply that (`model`).",
            condition="these are travelling subjects whose brains have not changed",
        )
    elif are_taken_for_travellers(design, times):
        logger.warning(
            "Everyone changed scanner at the same visit, and no column shows that months passed. "
            "They are taken for travelling subjects, so any true change between the visits is "
            "removed. If time did pass, give each session its age or its acq_time."
        )


def are_taken_for_travellers(design: Design, times: FollowUp) -> bool:
    """Whether all changed scanner at one visit, and nothing says if time passed."""
    if times.is_longitudinal or design.absorbs_people:
        return False
    return bool(pairing.travellers(design).any() and confounded_visits(design, times))


def own_controls(
    everyone: Design, rows: np.ndarray, times: FollowUp | None, fit_on: str | None
) -> np.ndarray:
    """Those of the marked scans to compare within people. Stops unless they link all sites."""
    design, chosen = everyone[rows], rows.copy()
    travellers = design[pairing.travellers(design)]
    require_enough_people(travellers, fit_on)
    _require_linked_sites(travellers)
    chosen[rows] = pairing.own_controls(design, times and times.of(rows))
    return chosen


def _require_linked_sites(design: Design) -> None:
    """Stop unless travelling subjects link every site to every other, directly or not."""
    visits = np.zeros((design.person.max() + 1, len(design.sites)))
    visits[design.person, design.site] = 1
    count, island = connected_components(visits.T @ visits)
    if count > 1:
        raise DataError(
            itemized(
                "No travelling subject links these groups of sites:",
                [quoted(np.array(design.sites)[island == i]) for i in range(count)],
                f"Leave {PERSON} out of `preserve`, or harmonize each group on its own.",
            )
        )
