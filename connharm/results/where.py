"""The answer to one question of where: its tests, ranked, and what they say in words."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import lsmr

from connharm.results.finished_run import Results
from connharm.stats import SIGNIFICANCE
from connharm.wording import counted, covariates_in_words, listed

# A central region's own part of the effect is at least this many times that of its partners.
CENTRAL_RATIO = 2
MOST_NAMED_IN_WORDS = 20


def group_name(column: str, level: str) -> str:
    """A code such as 1 or F means nothing without its column."""
    return level if len(level) > 1 and level[0].isalpha() else f"{column} {level}"


@dataclass(frozen=True)
class Answer:
    """One row of the table ``where``, with its rows in the tables of regions and connections."""

    results: Results
    asked: Mapping[str, Any]

    @classmethod
    def each(cls, results: Results) -> list[Answer]:
        """Those of the first method. To show the one that finds most would bias the answer."""
        return [cls(results, row) for row in results.records("where", method=results.methods[0])]

    @property
    def has_groups(self) -> bool:
        return pd.notna(self.asked["case"])

    @property
    def groups(self) -> tuple[str, str]:
        case, control = (self.asked[name] for name in ("case", "control"))
        return group_name(self.asked["column"], case), group_name(self.asked["column"], control)

    @property
    def subject(self) -> str:
        """What an effect is, with its sign."""
        if self.has_groups:
            return "{} minus {}".format(*self.groups)
        return f"change as {self.asked['column']} rises"

    def meaning(self, direction: str) -> str:
        """``lower`` or ``higher``, and in whom."""
        if self.has_groups:
            return "{} in {} than in {}".format(direction, *self.groups)
        return f"{direction} as {self.asked['column']} rises"

    def rows(self, table: str) -> pd.DataFrame:
        rows = self.results.tables[table]
        return rows[(rows["method"] == self.asked["method"]) & (rows["term"] == self.asked["term"])]

    @cached_property
    def connections(self) -> pd.DataFrame:
        """Every tested one: those found ``alone``, then those ``in_network``, strongest first."""
        rows = self.results.on_matrix(self.rows("whereedges"))
        alone, in_network = (rows[name] < SIGNIFICANCE for name in ("p_fwe", "p_network"))
        rows = rows.assign(alone=alone, in_network=in_network, found=alone | in_network)
        return rows.iloc[np.lexsort([-rows["z"].abs(), ~rows["found"], ~alone])]

    @cached_property
    def regions(self) -> pd.DataFrame:
        """Each tested one with its clearest measure: the ``central`` ones, then strongest first."""
        rows = self.rows("wherenodes")
        rows = rows.iloc[np.argsort(-rows["z"].abs(), kind="stable")].drop_duplicates("node")
        nodes = pd.Index(self.results.tables["nodes"]["node"])
        place, found = nodes.get_indexer(rows["node"]), rows["p_fwe"] < SIGNIFICANCE
        own, partners = own_and_partners(self.connections, len(nodes))
        central = found & (np.abs(own) > CENTRAL_RATIO * np.abs(partners))[place]
        ends = self.connections.loc[self.connections["found"], ["a", "b"]].to_numpy(int).ravel()
        connections = np.bincount(ends, minlength=len(nodes))[place]
        rows = rows.assign(place=place, found=found, central=central, connections=connections)
        return rows.sort_values("central", ascending=False, kind="stable")

    @property
    def has_motion(self) -> bool:
        """Whether the tests were made again with head motion in the model."""
        return "p_fwe_motion" in self.regions and self.regions["p_fwe_motion"].notna().any()

    @property
    def is_nowhere(self) -> bool:
        return not (self.regions["found"].any() or self.connections["found"].any())

    @cached_property
    def named(self) -> pd.DataFrame:
        """The regions that the answer is about: the central ones, or else all that were found."""
        regions = self.regions
        if regions["found"].any():
            return regions[regions["central" if regions["central"].any() else "found"]]
        reached = regions[regions["connections"] > 0]
        return reached.sort_values("connections", ascending=False, kind="stable")

    @property
    def text(self) -> str:
        """A first sentence that answers, and a few that say how far it holds."""
        if not (self.asked["edges"] or self.asked["nodes"]):
            return (
                f"Nothing could be tested for {self.asked['column']}: its effect cannot be told "
                f"from that of {covariates_in_words(self.asked['covariates'])} in "
                f"{self.asked['people']:,} people."
            )
        return " ".join(
            [*(self._nowhere() if self.is_nowhere else self._somewhere()), *self._motion()]
        )

    def _motion(self) -> Iterator[str]:
        if not self.has_motion:
            return
        nodes, edges = (self.rows(table) for table in ("wherenodes", "whereedges"))
        regions = nodes["node"][nodes["p_fwe_motion"] < SIGNIFICANCE].nunique()
        alone, joined = (
            (edges[f"{p}_motion"] < SIGNIFICANCE).sum() for p in ("p_fwe", "p_network")
        )
        found = (
            f"{counted(regions, 'region')}, {counted(alone, 'connection')} alone and {joined:,} in "
            "subnetworks"
        )
        found = found if regions + alone + joined else "nothing"
        yield f"Allowing for head motion, the tests find {found}."

    def _nowhere(self) -> Iterator[str]:
        asked = self.asked
        what = (
            "differs clearly between {} and {}".format(*self.groups)
            if self.has_groups
            else f"clearly goes with {asked['column']}"
        )
        yield (
            f"Nowhere: no region, connection or subnetwork {what}, once the number of tests is "
            "allowed for."
        )
        if count := asked["edges_fdr"]:
            passed = counted(count, "connection")
            yield f"A milder correction, the false discovery rate, passes {passed}."
        yield f"A study of {asked['people']:,} people can miss a small effect."

    def _somewhere(self) -> Iterator[str]:
        asked, regions, connections = self.asked, self.regions, self.connections
        found, central = regions["found"].sum(), regions["central"].sum()
        effect = (
            "The difference between {} and {}".format(*self.groups)
            if self.has_groups
            else f"The link with {asked['column']}"
        )
        names = listed(self.named["node"], MOST_NAMED_IN_WORDS if central else 5)
        if central:
            yield f"{effect} centres on {central:,} of {asked['nodes']:,} regions: {names}."
        elif found:
            share = f"{found:,} of {asked['nodes']:,} regions"
            yield f"{effect} shows in {share}{', most clearly in' if found > 5 else ':'} {names}."
        else:
            names = listed(self.named["node"][:3])
            others = ", among others" * (len(self.named) > 3)
            yield f"{effect} shows in connections of {names}{others}, but in no region as a whole."
        if central and found > central:
            yield (
                f"It also shows in {counted(found - central, 'other region')}, where it may only "
                "come from connections to affected regions."
            )
        alone = f"{asked['edges_fwe']:,}" if asked["edges_fwe"] else "none"
        verb = "shows" if asked["edges_fwe"] < 2 else "show"
        network = f"{asked['edges_network']:,} lie{'s' * (asked['edges_network'] == 1)} in "
        network += f"{counted(asked['networks'], 'subnetwork')} with an effect"
        yield (
            f"Of {asked['edges']:,} connections, {alone} {verb} it when tested alone, and "
            f"{network if asked['networks'] else 'no subnetwork does'}."
        )
        signs = np.sign(connections["z"][connections["found"]])
        lower, higher = (signs < 0).sum(), (signs > 0).sum()
        if lower and higher:
            yield f"Of those found, {lower:,} are {self.meaning('lower')}, and {higher:,} higher."
        elif lower or higher:
            yield f"Every connection found is {self.meaning('lower' if lower else 'higher')}."


def own_and_partners(connections: pd.DataFrame, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Split each connection's z into a part from either end, by least squares.

    Returns each region's own part, and the mean part of the regions that it is connected to. A
    region beside an affected one differs too, since they share a connection, but its own part is
    near 0.
    """
    if connections.empty:
        return np.zeros(nodes), np.zeros(nodes)
    ends = connections[["a", "b"]].to_numpy(int)
    cells = np.arange(len(ends)).repeat(2), ends.ravel()
    incidence = sparse.csr_array((np.ones(ends.size), cells), (len(ends), nodes))
    own = lsmr(incidence, connections["z"].to_numpy(float))[0]
    partners = np.bincount(ends.ravel(), own[ends[:, ::-1]].ravel(), nodes)
    return own, partners / np.bincount(ends.ravel(), minlength=nodes).clip(1)
