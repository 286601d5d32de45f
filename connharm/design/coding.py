"""How preserved terms become columns of numbers, learnt once and stored with a model."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
import pandas as pd

from connharm.cohort import PERSON
from connharm.design.columns import (
    codes_among,
    holds_numbers,
    levels_of,
    numbers_of,
    people_of,
    require_columns,
    scan_name,
)
from connharm.design.demographics import SEX, default_terms, demographic_of
from connharm.design.matrix import Design
from connharm.design.terms import (
    Factor,
    Term,
    columns_of,
    is_diagnosis_like,
    parse_terms,
    term_name,
)
from connharm.errors import DataError, itemized, quoted
from connharm.stats import within_groups

logger = logging.getLogger(__name__)

# A standardised column with less than this left of it, given the others, is determined by them.
RANK_TOLERANCE = 1e-7
MOST_CODES = 6
# Standard deviations. An old site beside young ones reaches 15, and age in months over 40.
FARTHEST = 25


@dataclass
class Coding:
    """The preserved terms in use, with the levels, knots and scaling of the fitted scans.

    ``owners``, ``centre`` and ``scale`` have an entry per coded column: its term, and its scaling.
    """

    terms: list[str] = field(default_factory=list)
    levels: dict[str, list[str]] = field(default_factory=dict)
    knots: dict[str, list[float]] = field(default_factory=dict)
    owners: list[str] = field(default_factory=list)
    centre: list[float] = field(default_factory=list)
    scale: list[float] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        """The columns of the scans table that the terms read."""
        return columns_of(self.terms)

    @property
    def quantities(self) -> list[str]:
        """Those of `columns` that are read as numbers, and never as categories."""
        categories = columns_of(self.levels)
        return [column for column in self.columns if column not in categories]

    def encode(self, scans: pd.DataFrame) -> np.ndarray:
        """The covariates, (scans, p), with mean 0 and variance 1 over the fitted scans."""
        require_columns(scans, self.columns)
        terms = [term for term in parse_terms(self.terms) if term_name(term) in self.terms]
        return self._standardised(scans, {term: self._term(scans, term) for term in terms})

    @classmethod
    def learn(cls, scans: pd.DataFrame, preserve: Sequence[str] | None, site: np.ndarray) -> Coding:
        """The coding of `learn_and_encode`, given only each scan's site as a code from 0."""
        names = tuple(map(str, range(site.max() + 1)))
        design = Design(names, site, np.arange(len(site)), np.empty((len(site), 0)))
        return cls.learn_and_encode(scans, preserve, design)[0]

    @classmethod
    def learn_and_encode(
        cls,
        scans: pd.DataFrame,
        preserve: Sequence[str] | None,
        design: Design,
        may_be_constant: Collection[str] = (),
    ) -> tuple[Coding, np.ndarray]:
        """Learn the coding and code these scans. Stop if site or other terms determine a term.

        Parameters
        ----------
        preserve
            The terms, or None for the defaults, which are dropped where they add nothing.
        design
            The scans' sites and people, with no covariates yet.
        may_be_constant
            Columns whose terms are dropped if they are constant, as the fitted group's is.
        """
        terms = parse_terms(default_terms(scans) if preserve is None else preserve)
        terms = [term for term in terms if term != (Factor(PERSON),)]
        require_columns(scans, (factor.column for term in terms for factor in term))
        coding, blocks, problems = cls(), {}, []
        strata = design.person if design.absorbs_people else design.site
        sites = np.eye(len(design.sites))[design.site, 1 : None if design.absorbs_people else 1]
        kept = {"site": within_groups(sites, strata)}
        for term in terms:
            name = term_name(term)
            constant = {f.column for f in term if not _varies(scans[f.column])}
            is_optional = preserve is None or design.absorbs_people
            if constant and (is_optional or constant <= set(may_be_constant)):
                logger.info("Not preserving %r: it is the same in all fitted scans.", name)
                continue
            if constant:
                problems.append(f"{name!r} is the same in all fitted scans")
                continue
            for factor in term:
                coding._learn_factor(scans, factor)
            raw = coding._term(scans, term)
            centre, scale = raw.mean(axis=0), raw.std(axis=0)
            scale[scale == 0] = 1
            block = within_groups((raw - centre) / scale, strata)
            causes = _determined_by(block, kept)
            if causes is None:
                kept[name], blocks[term] = block, raw
                coding.terms.append(name)
                coding.owners += [name] * len(centre)
                coding.centre += centre.tolist()
                coding.scale += scale.tolist()
            elif (preserve is None and (causes or name.endswith("^2"))) or (
                design.absorbs_people and not causes
            ):
                logger.info("Not preserving %r apart: the other terms cover it.", name)
            else:
                problems.append(f"{name!r} is determined by {quoted(causes) if causes else 'site'}")
        if problems:
            raise DataError(
                itemized(
                    "The effects of these preserved terms cannot be told apart:",
                    problems,
                    "Name the terms to keep with `preserve`, without these. A term that site "
                    "determines is removed along with the site effect, by any method.",
                )
            )
        return coding, coding._standardised(scans, blocks)

    def _standardised(self, scans: pd.DataFrame, blocks: dict[Term, np.ndarray]) -> np.ndarray:
        coded = (
            np.hstack([np.empty((len(scans), 0)), *blocks.values()]) - self.centre
        ) / self.scale
        for factor, *others in blocks:
            if not others and factor.kind in ("plain", "spline") and str(factor) not in self.levels:
                _refuse_far_values(scans, factor.column, coded[:, self.owners.index(str(factor))])
        return coded

    def _learn_factor(self, scans: pd.DataFrame, factor: Factor) -> None:
        column = factor.column
        if factor.kind == "category" or (factor.kind == "plain" and _is_category(scans, column)):
            self.levels[str(factor)] = levels = levels_of(scans, column)[1]
            people = people_of(scans).max() + 1
            if len(levels) > max(people / 2, 2):
                raise DataError(
                    f"Column {column!r} has {len(levels)} values for {people} people, too "
                    "many for a category. Correct it, or leave it out of `preserve`. To use "
                    f"travelling subjects as their own controls, preserve {PERSON}."
                )
        elif factor.kind == "spline":
            self.knots[str(factor)] = _knots(numbers_of(scans, column), factor)

    def _term(self, scans: pd.DataFrame, term: Term) -> np.ndarray:
        return reduce(
            lambda left, right: (left[:, :, None] * right[:, None, :]).reshape(len(scans), -1),
            (self._factor(scans, factor) for factor in term),
        )

    def _factor(self, scans: pd.DataFrame, factor: Factor) -> np.ndarray:
        if known := self.levels.get(str(factor)):
            remedy = "Correct the value, or fit the model on scans that include it."
            return np.eye(len(known))[codes_among(scans, factor.column, known, remedy), 1:]
        numbers = numbers_of(scans, factor.column)[:, None]
        if factor.kind == "spline":
            return _natural_spline(numbers, np.array(self.knots[str(factor)]))
        if factor.kind != "log":
            return numbers**factor.degree
        if (numbers <= 0).any():
            raise DataError(f"{str(factor)!r} needs values above 0. Preserve the plain column.")
        return np.log(numbers)


def _refuse_far_values(scans: pd.DataFrame, column: str, standard: np.ndarray) -> None:
    far = np.flatnonzero(np.abs(standard) > FARTHEST).tolist()
    if far:
        raise DataError(
            itemized(
                f"These values of {column!r} are over {FARTHEST} standard deviations from the "
                "fitted scans' mean:",
                [f"{scan_name(scans, row)}: {scans[column].iloc[row]}" for row in far],
                "Check their unit, and write n/a rather than a code for a missing value. If they "
                "are right, fit on scans that cover their range.",
            )
        )


def _is_category(scans: pd.DataFrame, column: str) -> bool:
    """Diagnoses or sexes coded 1, 2, 3 are no scale. With two codes it makes no difference."""
    if not holds_numbers(scans, column):
        return True
    if not is_diagnosis_like(column) and demographic_of(column) != SEX:
        return False
    codes = np.unique(numbers_of(scans, column))
    return 2 < len(codes) <= MOST_CODES and bool((codes % 1 == 0).all())


def _varies(values: pd.Series) -> bool:
    return len(pd.unique(values.array)) > 1


def _determined_by(block: np.ndarray, kept: dict[str, np.ndarray]) -> list[str] | None:
    """None if the block adds all its columns to the rank, or else the kept terms to blame."""
    earlier = np.hstack([np.empty((len(block), 0)), *kept.values()])
    slopes = np.linalg.lstsq(earlier, block)[0]
    _, sizes, directions = np.linalg.svd(block - earlier @ slopes, full_matrices=False)
    if len(sizes) == block.shape[1] and sizes[-1] > RANK_TOLERANCE * np.sqrt(len(block)):
        return None
    owners = [name for name, columns in kept.items() for _ in range(columns.shape[1])]
    involved = np.abs(slopes @ directions[-1]) > np.sqrt(RANK_TOLERANCE)
    return list(dict.fromkeys(name for name, hit in zip(owners, involved, strict=True) if hit))


def _knots(numbers: np.ndarray, factor: Factor) -> list[float]:
    """Knots at even quantiles of the distinct values, rounded so that none is a person's own."""
    quantiles = np.quantile(np.unique(numbers), np.linspace(0.05, 0.95, factor.degree + 1))
    step = 10 ** np.floor(np.log10(np.diff(quantiles).min() / 2))
    return (np.round(quantiles / step) * step).tolist()


def _natural_spline(numbers: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """A cubic spline basis that is a straight line beyond the outer knots, so it cannot run off."""
    width = knots[-1] - knots[0]
    cubes = np.maximum((numbers - knots) / width, 0) ** 3
    ramps = (cubes[:, :-1] - cubes[:, -1:]) * width / (knots[-1] - knots[:-1])
    return np.hstack([numbers, ramps[:, :-1] - ramps[:, -1:]])
