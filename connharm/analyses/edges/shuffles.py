"""Rearrangements of a study that keep its sites, people and families together.

Families of the same shape change places, as do people of the same shape within a family, and a
person's observations within a site (Winkler et al. 2015). A shape includes the sites and the
numbers of scans, so nothing ever leaves its site.

No such permutation moves a difference between shapes, as when only the patients were scanned
twice. That part of a regressor has its sign flipped at random instead, a family at a time.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class _Level:
    """Runs of the sorted observations. Those with the same ``pool`` may change places."""

    starts: np.ndarray
    pool: np.ndarray
    run: np.ndarray

    @classmethod
    def of(cls, members: np.ndarray, *pooled_by: np.ndarray) -> _Level:
        is_first = _changes(members)
        starts = np.flatnonzero(is_first)
        return cls(starts, _changes(*pooled_by).cumsum()[starts], is_first.cumsum() - 1)

    @property
    def moves(self) -> bool:
        return self.pool[-1] < len(self.pool)

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        partners = (self.pool + random.random((count, len(self.pool)))).argsort(axis=1)
        return (self.starts[partners] - self.starts).take(self.run, 1) + np.arange(len(self.run))


class Shuffles:
    """The permutations that suit these observations.

    Parameters
    ----------
    kinds
        Per observation. Only those of one kind are alike.
    people, families
        Codes from 0.

    Attributes
    ----------
    orbits
        Codes from 0. A permutation takes an observation to any place in its orbit, and no other.
    """

    def __init__(self, kinds: np.ndarray, people: np.ndarray, families: np.ndarray) -> None:
        person_shape = _shapes(people, kinds)
        family_shape = _shapes(families, person_shape)
        self.families = families
        self.orbits = codes_of(family_shape, person_shape, kinds)
        self._order = order = np.lexsort((kinds, people, person_shape, families, family_shape))
        self._places = order.argsort()
        levels = (
            _Level.of(families[order], family_shape[order]),
            _Level.of(people[order], families[order], person_shape[order]),
            _Level.of(order, people[order], kinds[order]),
        )
        self._levels = [level for level in levels if level.moves]

    def draw(self, random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Permutations of the observations, and a sign for each: both (count, observations)."""
        moved = np.tile(self._order, (count, 1))
        for level in self._levels:
            moved = np.take_along_axis(moved, level.draw(random, count), axis=1)
        signs = 2 * random.integers(2, size=(count, self.families.max() + 1), dtype=np.int8) - 1
        return moved.take(self._places, 1), signs.take(self.families, 1)


def codes_of(*columns: np.ndarray) -> np.ndarray:
    """A code from 0 for each combination, in sorted order."""
    order = np.lexsort(columns[::-1])
    return (_changes(*(column[order] for column in columns)).cumsum() - 1)[order.argsort()]


def _changes(*columns: np.ndarray) -> np.ndarray:
    """Mark the first row, and each that differs from the one before."""
    return np.r_[True, np.any([column[1:] != column[:-1] for column in columns], axis=0)]


def _shapes(owners: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Per row, a code that its owner shares with those who have the same parts."""
    order = np.lexsort((parts, owners))
    owned = np.split(parts[order], np.flatnonzero(_changes(owners[order]))[1:])
    return pd.factorize(np.array([some.tobytes() for some in owned], object))[0][owners]
