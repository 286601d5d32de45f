"""What is asked of the connections: a term, the scans that can answer, and the covariates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from connharm.analyses.contrast import FEWEST_PER_GROUP, groups_of
from connharm.analyses.inference import (
    adjusted_rows,
    rows_meeting,
    rows_with,
)
from connharm.design import Coding, people_of
from connharm.design.columns import holds_numbers, levels_of, numbers_of
from connharm.design.families import families_of
from connharm.design.terms import columns_of
from connharm.errors import DataError, UsageError, quoted
from connharm.evaluation.clustered import FEWEST_DEGREES_OF_FREEDOM
from connharm.methods import Harmonizer
from connharm.stats import basis, residuals

_ONE_SITE = "all scans"


@dataclass(frozen=True)
class Term:
    """A column of scores, or one of groups with the two levels to compare."""

    column: str
    case: str | None = None
    control: str | None = None

    @classmethod
    def parse(cls, text: str) -> Term:
        column, equals, rest = str(text).partition("=")
        levels = [level.strip() for level in rest.split(",")] if equals else []
        if not column.strip() or (equals and (len(levels) != 2 or not all(levels))):
            raise UsageError(
                f"Cannot read the term {text!r}. Write COLUMN=CASE,CONTROL, such as "
                "group=patient,control, or name a column of numbers."
            )
        return cls(column.strip(), *levels)

    def __str__(self) -> str:
        return self.column if self.case is None else f"{self.column}={self.case},{self.control}"


@dataclass(frozen=True)
class Question:
    """A term with its design. ``rows`` marks the scans used, and the other arrays are of those.

    Attributes
    ----------
    values
        1 for a case and 0 for a control, or the score, standardised.
    covariates, terms
        (scans, p), without the sites, and what they are.
    sites, people, families
        Codes from 0.
    motion
        Head motion, where groups are compared and a column holds it.
    """

    term: Term
    subset: str | None
    rows: np.ndarray
    values: np.ndarray
    covariates: np.ndarray
    terms: list[str]
    site: str | None
    sites: np.ndarray
    people: np.ndarray
    families: np.ndarray
    motion: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        term: Term,
        scans: pd.DataFrame,
        site: str | None,
        preserved: Sequence[str] = (),
        subset: str | None = None,
        family_column: str | None = None,
    ) -> Question:
        """Groups are chosen and coded as in `contrast`. A score has the same covariates."""
        scans, place = scans.reset_index(drop=True), site or _ONE_SITE
        scans = scans if site else scans.assign(**{_ONE_SITE: ""})
        if term.case is not None and term.control is not None:
            levels = term.column, term.case, term.control
            groups = groups_of(scans, place, preserved, *levels, subset, family_column)
            rows, values = scans.index.isin(groups.scans.index), groups.is_case.astype(float)
            covariates, terms, motion = groups.covariates, groups.terms, groups.motion
        else:
            rows = rows_with(scans, [term.column, place]) & rows_meeting(scans, subset)
            rows, others = adjusted_rows(scans, rows, term.column, preserved)
            values = _standard_scores(scans[rows], term.column)
            coding = Coding.learn(others[rows], None, np.zeros(len(values), int))
            covariates, terms, motion = coding.encode(scans[rows]), coding.terms, None
        families = np.unique(families_of(scans, family_column)[rows], return_inverse=True)[1]
        units = levels_of(scans[rows], place)[0], people_of(scans[rows]), families
        return cls(term, subset, rows, values, covariates, terms, site, *units, motion)

    def given_motion(self) -> Question | None:
        """The question with motion as a covariate, in the scans that have a value for it."""
        if self.motion is None or not self.has_enough(known := ~np.isnan(self.motion)):
            return None
        rows = self.rows.copy()
        rows[rows] = known
        codes = self.sites, self.people, self.families
        sites, people, families = (np.unique(c[known], return_inverse=True)[1] for c in codes)
        covariates = np.column_stack([self.covariates, self.motion])[known]
        design = covariates, self.terms, self.site, sites, people, families
        return Question(self.term, self.subset, rows, self.values[known], *design)

    @property
    def adjusted_for(self) -> list[str]:
        return self.terms + ([self.site] if self.site else [])

    @property
    def has_groups(self) -> bool:
        return self.term.case is not None

    @cached_property
    def nuisance(self) -> np.ndarray:
        """The covariates and a column for each site."""
        return np.hstack([self.covariates, np.eye(self.sites.max() + 1)[self.sites]])

    @property
    def is_answerable(self) -> bool:
        """Whether the term can be told from the covariates, with people to spare."""
        axes = basis(self.nuisance)
        has_spare = self.people.max() - axes.shape[1] >= FEWEST_DEGREES_OF_FREEDOM
        return bool(has_spare and residuals(self.values[:, None], axes).any())

    def hidden_from(self, model: Harmonizer | None) -> list[str]:
        """The columns that a model preserves and this test does not adjust for.

        A method that knows the groups maps them differently. Its errors then make them differ,
        which no permutation of its output can show.
        """
        adjusted = columns_of(self.terms)
        return [] if model is None else [c for c in model.coding_.columns if c not in adjusted]

    def sizes(self, rows: np.ndarray | slice = slice(None)) -> dict[str, int]:
        """The number of people among these scans, and of those in each group."""
        people, is_case = self.people[rows], self.values[rows] > 0
        groups = {"cases": people[is_case], "controls": people[~is_case]} if self.has_groups else {}
        return {name: len(np.unique(some)) for name, some in {"people": people, **groups}.items()}

    def has_enough(self, rows: np.ndarray) -> bool:
        return min(self.sizes(rows).values()) >= FEWEST_PER_GROUP


def blinded(scans: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """The scans, all with the middle value of each of these columns."""
    known = {name: scans[name].dropna() for name in columns if name in scans}
    return scans.assign(**{name: _middle(values) for name, values in known.items() if len(values)})


def _middle(values: pd.Series) -> object:
    # Unlike `sort_values`, this also orders a column that mixes numbers and words.
    codes, levels = pd.factorize(values, sort=True)
    return levels[np.sort(codes)[len(codes) // 2]]


def _standard_scores(scans: pd.DataFrame, column: str) -> np.ndarray:
    if len(scans) and not holds_numbers(scans, column):
        levels = levels_of(scans, column)[1]
        if pd.to_numeric(pd.Series(levels), errors="coerce").isna().any():
            raise UsageError(
                f"Column {column!r} holds the groups {quoted(levels, most=5)}, and no scores. "
                f"Name the two to compare: {column}=CASE,CONTROL."
            )
    scores = numbers_of(scans, column)
    if len(np.unique(scores)) < 2:
        raise DataError(f"Column {column!r} does not vary among these scans. Name another.")
    # Centred, since they are ranked in single precision, where a large offset would tie them.
    return (scores - scores.mean()) / scores.std(ddof=1)
