"""A finished group run, as read back: its record, and whichever tables it wrote."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from connharm.graph import RELATIVE
from connharm.results.table import IN_FIT, MISSING_DATA, SAVED_MODEL, UNHARMONIZED, Frames, records
from connharm.results.vocabulary import VOCABULARY, Vocabulary
from connharm.weights import AMOUNT, WeightKind


@dataclass(frozen=True)
class Results:
    """The record of what ran, the tables' rows by name, and the meaning of each column."""

    run: Mapping[str, Any]
    tables: Frames
    dictionaries: Mapping[str, Mapping[str, str]]

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.run["settings"]

    @property
    def kind(self) -> WeightKind:
        """What the weights are. connharm 0.1.0 fitted and tabled every weight as an amount."""
        return WeightKind.named(self.run.get("weight_kind", AMOUNT))

    @property
    def fitted_kind(self) -> WeightKind:
        """What the models take the weights for. One of format 1 knows only amounts."""
        settings: Mapping[str, Any] = next(iter(self.run["method_settings"].values()), {})
        return WeightKind.named(settings.get("kind", AMOUNT))

    @property
    def words(self) -> Vocabulary:
        return VOCABULARY[self.kind]

    @property
    def has_mask(self) -> bool:
        return self.run["edges"]["kept"] < self.run["edges"]["possible"]

    @property
    def has_thresholds(self) -> bool:
        """Whether a scan's weakest edges could be removed, which takes an amount to go by."""
        return self.kind.is_amount or self.has_counts

    @property
    def has_counts(self) -> bool:
        """Whether streamline counts beside the weights decided the thresholds and the mask."""
        return self.run.get("has_counts", self.run.get("is_property", False))

    @property
    def methods(self) -> list[str]:
        return self.run["methods"]

    def excluded(self, kind: str) -> list[dict[str, Any]]:
        """The scans left out for this kind of reason. Older tables hold only missing data."""
        return [row for row in self.records("excluded") if row.get("kind", MISSING_DATA) == kind]

    @property
    def accepted(self) -> list[Mapping[str, str]]:
        """The checks that failed and were passed over, each with what it saw."""
        return self.settings.get("accepted", [])

    @property
    def failed_scans(self) -> list[dict[str, Any]]:
        return [row for row in self.records("scans", method=UNHARMONIZED) if row.get("failed")]

    @property
    def fitted_sample(self) -> str:
        """What to call the figures for which nobody was held out."""
        return SAVED_MODEL if self.settings["model"] else IN_FIT

    @property
    def not_found(self) -> list[str]:
        """Age or sex, if the default terms had no column for them. Older records do not say.

        Where everyone was scanned at every site, neither can go with site, and none is missed.
        """
        lacking, sizes = self.settings.get("not_found", []), self.records("sites")
        is_crossed = lacking and {row["people"] for row in sizes} == {self.run["people"]}
        return [] if is_crossed else lacking

    @cached_property
    def sites(self) -> list[str]:
        """All sites, largest first."""
        return [row["site"] for row in self.records("sites")]

    @property
    def only_relative(self) -> bool:
        """Whether the graph tables lack the versions on the weights themselves."""
        columns = set(self.tables.get("graphscans", ()))
        return RELATIVE["global_efficiency"] in columns and "global_efficiency" not in columns

    def has(self, table: str) -> bool:
        return table in self.tables and len(self.tables[table]) > 0

    def records(self, table: str, **wanted: object) -> list[dict[str, Any]]:
        return records(self.tables, table, **wanted)

    def by_method(self, table: str) -> pd.DataFrame:
        """A table with the unharmonized data first, and then the methods as they were named."""
        rows = self.tables[table]
        if "method" not in rows:
            return rows
        place = pd.Index([UNHARMONIZED, *self.methods]).get_indexer(rows["method"])
        return rows.iloc[place.argsort(kind="stable")]

    def by_site(self, rows: pd.DataFrame, within_methods: bool = True) -> pd.DataFrame:
        """Put the sites in the report's order, and pooled rows last."""
        place = pd.Index(self.sites).get_indexer(rows["site"]) % (len(self.sites) + 1)
        methods = [pd.factorize(rows["method"])[0]] if within_methods and "method" in rows else []
        return rows.iloc[np.lexsort([place, *methods])]

    def on_matrix(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Add each edge's place in the matrix, as ``a`` and ``b``."""
        nodes = pd.Index(self.tables["nodes"]["node"])
        return rows.assign(a=nodes.get_indexer(rows["node_a"]), b=nodes.get_indexer(rows["node_b"]))


def with_relative_names(tables: Frames) -> dict[str, pd.DataFrame]:
    """Name the relative measures as such where a folder holds them under the plain names.

    connharm 0.1.0 wrote its folders so. They are known by having no relative column. In a folder
    without ``graphscans``, only the VAE's tables have measures, and its heads learn no others.
    """
    if RELATIVE["global_efficiency"] in tables.get("graphscans", ()):
        return dict(tables)
    return {
        name: rows.rename(columns=RELATIVE).replace({"measure": RELATIVE})
        for name, rows in tables.items()
    }
