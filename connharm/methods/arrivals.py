"""The scans that come with new sites, and which of them each site is learnt from.

A site is *linked* if its people also have scans from sites that the model knows. Any other is
compared with the model's own people. A hospital that comes with two scanners may need both ways.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from connharm.checks import sites
from connharm.design import Design, Ranges, pairing, rows_where
from connharm.design.leverage import with_shared_covariates
from connharm.design.pairing import FEWEST_PEOPLE
from connharm.design.visits import FollowUp, follow_up
from connharm.errors import DataError, quoted
from connharm.methods.training_set import EdgeSummary, TrainingSet
from connharm.runtime.blocks import EdgeArray, map_scan_blocks, select, stacked

if TYPE_CHECKING:
    from connharm.methods.base import Harmonizer

KNOWN = "the model's sites"


class Addition(NamedTuple):
    """What some sites are learnt from, those scans' whole raw edges, and the extended ranges."""

    data: TrainingSet
    edges: EdgeArray
    ranges: Ranges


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

    @classmethod
    def of(
        cls,
        model: Harmonizer,
        edges: EdgeArray,
        lengths: EdgeArray | None,
        scans: pd.DataFrame,
        design: Design,
        usable: np.ndarray,
        fit_on: str | None,
    ) -> Arrivals:
        person, is_new = design.person, ~np.isin(design.sites, model.sites_)[design.site]
        # The known sites' scans are needed only as links, so otherwise they may lack columns.
        rows = usable & (is_new | np.isin(person[~is_new], person[is_new]).any())
        rows[rows] = rows_where(scans[rows], fit_on)
        times = follow_up(scans, model.coding_.columns)
        return cls(edges, scans, design, rows, times, fit_on, lengths)

    def next_for(self, model: Harmonizer) -> Addition:
        """The sites that this model can learn now. Linked ones go first."""
        if linked := self._linked_to(model.sites_, model.absorbs_people):
            return self._through_pairs(model, linked)
        return self._through_own_people(model)

    def _through_own_people(self, model: Harmonizer) -> Addition:
        """Sites whose people are taken for the same population as the model's."""
        rows, design = self._newcomers(model.sites_)
        edges, scans, fitted = self.edges, self.scans, self.scans[rows]
        design = replace(design, covariates=model.coding_.encode(fitted))
        ranges, own = model.ranges_.with_sites(fitted, design), np.array(design.sites)[design.site]
        design = replace(design, covariates=ranges.encoded(model.coding_, fitted, own))
        summary = EdgeSummary.of(edges, scans, rows, design, model.weight_kind)
        # An added site's slopes, less the model's own, would show its oldest or youngest person.
        design = with_shared_covariates(design, may_lose_terms=True)
        data = TrainingSet.of(edges, scans, rows, design, summary, model.active_, self.lengths)
        return Addition(data, select(edges, rows, None), ranges)

    def _through_pairs(self, model: Harmonizer, linked: Sequence[str]) -> Addition:
        """Sites that are mapped onto the same people's harmonized scans."""
        rows, design = self._pairs(model.sites_, linked)
        scans, raw, is_known = self.scans[rows], select(self.edges, rows, None), design.site == 0
        # The new sites' scans pass under a known name, and their results are not used.
        names = scans[model.site_column].astype(object).where(is_known, model.sites_[0])
        known = model.design_of(scans.assign(**{model.site_column: names}))
        edges = stacked(map_scan_blocks(partial(_harmonized, model), raw, known, is_known), raw)
        lengths, everyone = self.lengths, np.ones(len(design), bool)
        lengths = None if lengths is None else select(lengths, rows, None)
        summary = EdgeSummary.of(edges, scans, everyone, design, model.weight_kind)
        data = TrainingSet.of(edges, scans, everyone, design, summary, model.active_, lengths)
        return Addition(data, raw, model.ranges_)

    def _linked_to(self, known: Sequence[str], needs_links: bool) -> list[str]:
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

    def _pairs(self, known: Sequence[str], linked: Sequence[str]) -> tuple[np.ndarray, Design]:
        """The scans that link these sites, and their design, in which the known sites are one."""
        places = dict.fromkeys(known, 0) | {name: place for place, name in enumerate(linked, 1)}
        everyone = replace(self._among((KNOWN, *linked), places), reference=0, absorbs_people=True)
        rows = sites.own_controls(
            everyone, self.rows & (everyone.site >= 0), self.times, self.fit_on
        )
        times = self.times and self.times.of(rows)
        return rows, pairing.paired(everyone[rows].renumbered(), self.scans[rows], times, ())[0]

    def _newcomers(self, known: Sequence[str]) -> tuple[np.ndarray, Design]:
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


def _harmonized(
    model: Harmonizer, block: np.ndarray, design: Design, rows: np.ndarray
) -> np.ndarray:
    return np.where(rows[:, None], model.harmonize_block(block, design), block)
