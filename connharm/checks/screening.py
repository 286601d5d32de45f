"""Running every check that applies, so that users hear of all their mistakes at once."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from connharm.catalogue import CHECKS
from connharm.checks.covariates import check_covariates
from connharm.checks.diagnoses import Totals, check_balance, people_by_site, with_fitted_people
from connharm.checks.failure import Failure, enforce
from connharm.checks.profiles import Baseline, check_node_order, check_units, profiles_of
from connharm.checks.scans import (
    Traits,
    check_amounts,
    check_batches,
    check_duplicates,
    check_zeros,
    failed_scans,
    lone_failures,
    require_weights,
)
from connharm.checks.sites import check_time
from connharm.cohort import PERSON, Cohort, is_triangle
from connharm.design import Design, people_of, rows_where
from connharm.design.columns import levels_of, scan_name
from connharm.design.pairing import travellers
from connharm.design.ranges import Bounds
from connharm.design.terms import columns_of
from connharm.design.visits import follow_up
from connharm.errors import itemized
from connharm.weights import SIGNED

logger = logging.getLogger(__name__)

FAILED_SCANS = "failed-scans"
# A density under this share of its site's marks a lone scan as failed, and not as mistaken.
SPARSE = 0.5

# What the scans are for: a new model, a model's new sites, or only its correction.
type Purpose = Literal["fit", "add", "apply"]


class Screened(NamedTuple):
    """A cohort with its failed scans marked, and the failed checks that the user accepted."""

    cohort: Cohort
    accepted: list[Failure]

    @property
    def usable(self) -> np.ndarray:
        """Marks the scans that may be learnt from."""
        assert self.cohort.failed is not None
        return ~self.cohort.failed


@dataclass(frozen=True)
class Screening:
    """A model's settings, and what it knows if it is fitted, as far as the checks need them.

    Attributes
    ----------
    terms
        Those that the model preserves.
    protected
        The columns that may differ between sites, or None if diagnoses do not matter.
    """

    site: str
    accept: Collection[str] = ()
    purpose: Purpose = "fit"
    terms: Sequence[str] = ()
    protected: Collection[str] | None = None
    fit_on: str | None = None
    baseline: Baseline | None = None
    sites: Collection[str] = ()
    sexes: Sequence[str] = ()
    ranges: Bounds = field(default_factory=dict)
    diagnoses: Totals = field(default_factory=dict)
    finds_copies: bool = True

    def run(self, cohort: Cohort, divisors: np.ndarray | None = None) -> Screened:
        """Stop at the mistakes that are not accepted, and find the failed scans.

        ``divisors`` are what each scan was normalised by, which would hide its copies.
        """
        require_weights(cohort.edges, cohort.scans, cohort.weight_kind)
        edges, scans, can_fail = cohort.sizes, cohort.scans, _can_fail(cohort)
        design = _sites_of(scans, self.site)
        site, names = design.site, design.sites
        profiles = profiles_of(cohort.edges, design, cohort.weight_kind)
        usual = (self.baseline or Baseline.of(profiles)).ranks
        traits = Traits.of(edges, usual)
        amounts = traits if cohort.counts is None else Traits.of(cohort.counts, usual)
        divisors = np.ones(len(site)) if divisors is None else divisors
        failed = failed_scans(cohort.amounts, design, amounts, divisors) if can_fail else {}
        if self.baseline is not None and can_fail:
            failed |= (lone := lone_failures(profiles, design, traits, self.baseline))
            known, doubtful = self.baseline.magnitudes, {names[site[row]] for row in lone}
            profiles = [
                p
                for p in profiles
                if p.site not in doubtful or p.magnitude.density > SPARSE * known[p.site].density
            ]
        is_new_amount = cohort.weight_kind.is_amount and self.purpose == "fit"
        failures = [
            *(check_amounts(cohort.edges) if is_new_amount else ()),
            *(check_batches(scans, design, traits) if can_fail else ()),
            *(check_zeros(cohort.edges) if cohort.weight_kind.is_signed else ()),
            *check_node_order(profiles, self.baseline, cohort.nodes["label"].tolist()),
            *check_units(profiles, self.baseline, cohort.weight_kind),
            *(
                check_duplicates(edges, scans, design, traits, divisors)
                if self.finds_copies
                else ()
            ),
            *self._check_table(scans, design),
        ]
        accepted = enforce(failures, self.accept)
        if failed:
            accepted += self._announce(dict(sorted(failed.items())), scans)
        return Screened(_marked(cohort, failed, self.accept), accepted)

    def _check_table(self, scans: pd.DataFrame, design: Design) -> Iterator[Failure]:
        yield from check_covariates(scans, design, columns_of(self.terms), self.ranges, self.sexes)
        if self.purpose != "apply":
            yield from self._check_time(scans, design)
        if self.protected is None:
            return
        rows = ~np.isin(design.sites, list(self.sites))[design.site]
        is_added = self.purpose == "add"
        if rows.any():
            rows[rows] = rows_where(scans[rows], self.fit_on)
            design = replace(design[rows], person=people_of(scans[rows]))
            counts = people_by_site(scans[rows], design, self.protected, is_added)
            if is_added:
                counts = with_fitted_people(counts, self.diagnoses, self.fit_on)
            yield from check_balance(counts, self.terms, is_added)

    def _check_time(self, scans: pd.DataFrame, design: Design) -> Iterator[Failure]:
        design = replace(design, person=people_of(scans))
        if not travellers(design).any():
            return
        rows, times = rows_where(scans, self.fit_on), follow_up(scans, columns_of(self.terms))
        if self.purpose == "add":
            # The known sites' scans are harmonized first, and then count as one site.
            is_known = np.isin(design.sites, list(self.sites))
            design = replace(
                design,
                site=np.where(is_known, is_known.argmax(), range(len(is_known)))[design.site],
            )
        own_controls = self.purpose == "add" or PERSON in self.terms
        design = replace(design[rows], absorbs_people=own_controls)
        yield from check_time(design, times and times.of(rows))

    def _announce(self, failed: dict[int, str], scans: pd.DataFrame) -> list[Failure]:
        names = [scan_name(scans, row) for row in failed]
        lines = [f"{name}: {reason}" for name, reason in zip(names, failed.values(), strict=True)]
        seen = itemized("These scans look like failures:", lines, most=len(lines))
        if FAILED_SCANS in self.accept:
            return enforce([Failure(FAILED_SCANS, seen, "")], self.accept)
        learning = "Nothing is learnt from them, but they" if self.purpose != "apply" else "They"
        logger.warning(
            "%s\n%s are harmonized, which does not repair them. To leave them out, add "
            "`exclude=%s`.",
            *(seen, learning, names),
        )
        return []


def with_failed_scans(cohort: Cohort, site: str, accept: Collection[str]) -> Cohort:
    """Mark the failed scans of a cohort that a model has been fitted to, with no other check."""
    if not _can_fail(cohort):
        return _marked(cohort, (), accept)
    design = _sites_of(cohort.scans, site)
    usual = Baseline.of(profiles_of(cohort.edges, design, cohort.weight_kind)).ranks
    traits = Traits.of(cohort.amounts, usual)
    failed = failed_scans(cohort.amounts, design, traits, np.ones(len(design)))
    return _marked(cohort, failed, accept)


def _can_fail(cohort: Cohort) -> bool:
    """Whether a sound scan has a usual size, which z scores and tables of features have not."""
    kind = cohort.weight_kind
    return kind.is_amount or (kind != SIGNED and is_triangle(cohort.edges.shape[1]))


def _sites_of(scans: pd.DataFrame, column: str) -> Design:
    site, names = levels_of(scans, column)
    return Design(tuple(names), site, np.arange(len(site)), np.empty((len(site), 0)))


def _marked(cohort: Cohort, failed: Collection[int], accept: Collection[str]) -> Cohort:
    is_failed = np.zeros(len(cohort.scans), bool)
    is_failed[list(failed)] = FAILED_SCANS not in accept
    return replace(cohort, failed=is_failed)


def accepts_all(accept: Collection[str]) -> bool:
    """Whether there is nothing to check, as for a cohort that has been screened."""
    return CHECKS.keys() <= set(accept)
