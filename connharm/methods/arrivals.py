"""The scans that come with new sites, and which of them each site is learnt from.

A site is *linked* if its people also have scans from sites that the model knows. Any other is
compared with the model's own people. A hospital that comes with two scanners may need both ways.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from connharm.checks import sites
from connharm.design import Design, pairing
from connharm.design.pairing import FEWEST_PEOPLE
from connharm.design.visits import FollowUp
from connharm.errors import DataError, quoted
from connharm.runtime.blocks import EdgeArray

KNOWN = "the model's sites"


@dataclass(frozen=True)
class Arrivals:
    """All the scans that were given. Those that ``rows`` mark may be learnt from."""

    edges: EdgeArray
    scans: pd.DataFrame
    design: Design
    rows: np.ndarray
    times: FollowUp | None
    fit_on: str | None
    lengths: EdgeArray | None

    def linked_to(self, known: Sequence[str], needs_links: bool) -> list[str]:
        """The new sites to learn from pairs: where most people have one, or nothing else will do.

        Stops if the model ``needs_links``, and no site has them.
        """
        design, is_known = self.design, np.isin(self.design.sites, known)
        anchored = np.isin(design.person, design.person[self.rows & is_known[design.site]])
        people, links = (self._people(self.rows & rows) for rows in (True, anchored))
        is_needed = needs_links | (self._people(self._first_visits) < FEWEST_PEOPLE)
        is_linked = ~is_known & (links >= FEWEST_PEOPLE) & (is_needed | (2 * links >= people))
        if needs_links and not is_linked.any():
            new = np.array(design.sites)[~is_known]
            raise DataError(
                "This model was learnt from travelling subjects, so a site is added through "
                f"{FEWEST_PEOPLE} or more people who were also scanned at a site that it knows "
                f"({quoted(known)}). These have fewer: {quoted(new)}. "
                "Give their scans from both sites, under the same participant_id."
            )
        return np.array(design.sites)[is_linked].tolist()

    def pairs(self, known: Sequence[str], linked: Sequence[str]) -> tuple[np.ndarray, Design]:
        """The scans that link these sites, and their design, in which the known sites are one."""
        places = dict.fromkeys(known, 0) | {name: place for place, name in enumerate(linked, 1)}
        everyone = replace(self._among((KNOWN, *linked), places), reference=0, absorbs_people=True)
        rows = sites.own_controls(
            everyone, self.rows & (everyone.site >= 0), self.times, self.fit_on
        )
        times = self.times and self.times.of(rows)
        return rows, pairing.paired(everyone[rows].renumbered(), self.scans[rows], times, ())[0]

    def first_visits(self, known: Sequence[str]) -> tuple[np.ndarray, Design]:
        """The scans of the new sites that can be compared with the model's, and their design."""
        enough = self._people(self._first_visits) >= FEWEST_PEOPLE
        new = [name for name in self.design.sites if name not in known]
        ready = [name for name in new if enough[self.design.sites.index(name)]] or new
        everyone = self._among(ready, {name: place for place, name in enumerate(ready)})
        rows = self._first_visits & (everyone.site >= 0)
        sites.require_enough_people(everyone[rows], self.fit_on)
        return rows, everyone[rows].renumbered()

    @property
    def _first_visits(self) -> np.ndarray:
        """Later ones would add their change to the site's effect."""
        if self.times is None or not self.times.is_longitudinal:
            return self.rows
        return self.rows & (self.times.time == 0)

    def _people(self, rows: np.ndarray) -> np.ndarray:
        return self.design[rows].people_per_site

    def _among(self, names: Sequence[str], places: dict[str, int]) -> Design:
        """The design with these sites, in which the others' scans have the code -1."""
        codes = np.array([places.get(name, -1) for name in self.design.sites])
        return replace(self.design, sites=tuple(names), site=codes[self.design.site])
