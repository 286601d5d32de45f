"""The values of each covariate that a model has seen, beyond which it holds their effects.

A curve that was fitted to children says nothing of adults. Carried on to their ages, its error
alone multiplies weights a thousandfold.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from connharm.design.coding import Coding
from connharm.design.columns import numbers_of, scan_name
from connharm.design.disclosure import FEWEST_SUMMARISED
from connharm.design.leverage import inner_range, people_to_bound
from connharm.design.matrix import Design
from connharm.errors import quoted

# The lowest and the highest value, by column.
Bounds = dict[str, list[float]]


class Outside(NamedTuple):
    """A sentence on scans outside a range, and how far the farthest is, in widths of the range."""

    text: str
    distance: float


@dataclass(frozen=True)
class Ranges:
    """The ranges of the fitted scans, and of the sites that have their own.

    Attributes
    ----------
    sites
        An added site's own scans show the effects over their range. Between that and ``fitted``
        nobody was seen, so the effects are flat there.
    estimated
        The model's file did not record ``fitted``, which is judged from the mean and the spread.
    """

    fitted: Bounds = field(default_factory=dict)
    sites: dict[str, Bounds] = field(default_factory=dict)
    estimated: bool = False

    @classmethod
    def learn(cls, scans: pd.DataFrame, columns: Sequence[str]) -> Ranges:
        numbers = {column: numbers_of(scans, column) for column in columns}
        return cls({column: _around(values, np.ptp(values)) for column, values in numbers.items()})

    def with_sites(self, scans: pd.DataFrame, design: Design) -> Ranges:
        """Add the ranges of these scans' sites.

        A range stops short of people who would decide the site's slopes alone. A site of very few
        people gets none, since it would be their own values.
        """
        beyond, added = people_to_bound(design, may_lose_terms=True) or 0, {}
        for site in np.flatnonzero(design.people_per_site >= FEWEST_SUMMARISED):
            rows = design.site == site
            own = partial(inner_range, person_share=design.person_share[rows], beyond=beyond)
            added[design.sites[site]] = {
                column: _around(own(numbers_of(scans[rows], column)), high - low)
                for column, (low, high) in self.fitted.items()
            }
        return replace(self, sites=self.sites | added)

    def held(self, scans: pd.DataFrame, sites: np.ndarray) -> pd.DataFrame:
        """The scans, with the values at which the covariates' effects are to be taken.

        That is ``scans`` itself if every value is in range.
        """
        columns = {}
        for column, (low, high) in self.fitted.items():
            values = numbers_of(scans, column)
            held = values.clip(low, high)
            for site, bounds in self.sites.items():
                rows = sites == site
                above, below = np.maximum(bounds[column], high), np.minimum(bounds[column], low)
                held[rows] += values[rows].clip(*above) - above[0]
                held[rows] += values[rows].clip(*below) - below[1]
            if (held != values).any():
                columns[column] = held
        return scans.assign(**columns) if columns else scans

    def encoded(self, coding: Coding, scans: pd.DataFrame, sites: np.ndarray) -> np.ndarray:
        """The covariates, (scans, p), of the `held` scans."""
        # The values as given go first, since holding them would hide a wrong unit.
        covariates, held = coding.encode(scans), self.held(scans, sites)
        return covariates if held is scans else coding.encode(held)

    def outside(self, scans: pd.DataFrame, sites: np.ndarray) -> Iterator[Outside]:
        """Describe the scans whose values are known, and lie outside the fitted range."""
        for column, (low, high) in self.fitted.items():
            if column not in scans:
                continue
            values = np.asarray(pd.to_numeric(scans[column], errors="coerce"), dtype=float)
            distance = np.maximum(low - values, values - high) / (high - low)
            added = np.zeros(len(scans), bool)
            for site, bounds in () if self.estimated else self.sites.items():
                least, most = bounds[column]
                added |= (sites == site) & (least <= values) & (values <= most)
            for are_added in (False, True):
                rows = np.flatnonzero((distance > 0) & (added == are_added))
                if len(rows):
                    farthest = rows[np.argsort(-distance[rows], kind="stable")]
                    names = quoted((scan_name(scans, row) for row in farthest), most=3)
                    text = (
                        f"{column!r} is outside the model's range of {low:.4g} to {high:.4g} in "
                        f"{len(rows):,} of the scans, as far as {values[farthest[0]]:.4g} "
                        f"({names}). {self._consequence(are_added)}"
                    )
                    yield Outside(text, distance[farthest[0]])

    def _consequence(self, are_added: bool) -> str:
        if self.estimated:
            return (
                "That range is an estimate, since the model's file records none. Its effects may "
                "be carried beyond the people that it saw: fit it again with this release."
            )
        if are_added:
            return (
                "Their site's own scans give the effect there, and none is assumed where nobody "
                "was scanned. A true change across such a gap is removed with the site effect."
            )
        return (
            "Its effect is held at the end of the range, and the site's correction is assumed to "
            "suit these people too. To be sure, fit on scans that cover them."
        )


def _around(values: np.ndarray, width: float) -> list[float]:
    """The range, rounded outwards so that it gives away less of the two people at its ends."""
    digits, least = 1 - int(np.floor(np.log10(width))), values.min()
    ends = np.floor(least * 10.0**digits), np.ceil(values.max() * 10.0**digits)
    low, high = (round(float(end) / 10.0**digits, digits) for end in ends)
    # A logarithm must stay defined.
    return [float(10 ** np.floor(np.log10(least))) if low <= 0 < least else low, high]
