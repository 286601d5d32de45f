"""Who each scan is of, and its covariates, for the tables that have a row per scan."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import pandas as pd

from connharm.cohort import PERSON, SCAN, SESSION
from connharm.design.demographics import DEMOGRAPHICS, column_if_clear
from connharm.results.table import Table
from connharm.workflows.load import Loaded

if TYPE_CHECKING:
    from connharm.methods import Harmonizer

SITE = "site"
_IDENTITY = {
    SCAN: "The scan, as the names of its files begin.",
    PERSON: "The person.",
    SESSION: "The session, if the study has any.",
}
# A table's dictionary has this key beside those of the columns.
_RESERVED = ("Description",)


class ScanColumns:
    """A cohort's scans, with their sites and the covariates that a run used."""

    def __init__(self, loaded: Loaded, models: Mapping[str, Harmonizer]) -> None:
        # Imported late, since a participant job has no use for the methods.
        from connharm.workflows.fit import columns_named

        self._scans, plan = loaded.cohort.scans, loaded.plan
        model = next(iter(models.values()))
        used = [
            *(column_if_clear(self._scans, kind, model.coding_.columns) for kind in DEMOGRAPHICS),
            *columns_named(plan.options, model),
            *plan.settings.columns,
        ]
        self._site = model.site_column
        self._used = [
            name
            for name in self._scans
            if name in used and name not in (*_IDENTITY, self._site, *plan.options.ignore_column)
        ]

    def joined_to(self, table: Table) -> tuple[Table, list[str]]:
        """The table with those of these columns that it lacks, and the names that they got."""
        rows, added, texts = table.rows, {}, dict(table.columns)
        places = pd.Index(self._scans[SCAN]).get_indexer(rows[SCAN])
        wanted = {PERSON: PERSON, SESSION: SESSION, SITE: self._site}
        pairs = [(name, column) for name, column in wanted.items() if name not in rows]
        # A table's own age and sex are those of the covariates with just these names.
        pairs += [
            (name, name) for name in self._used if name not in DEMOGRAPHICS or name not in rows
        ]
        for name, column in pairs:
            values = pd.Series(self._scans[column].array.take(places, allow_fill=True), rows.index)
            name = unused_name(name, [*texts, *_RESERVED])
            added[name], texts[name] = values, describe(column)
        after = list(rows).index(SCAN) + 1
        parts = [rows.iloc[:, :after], pd.DataFrame(added, rows.index), rows.iloc[:, after:]]
        return Table(pd.concat(parts, axis=1), table.description, texts), list(added)


def describe(column: str) -> str:
    """The sentence on a column of a cohort's scans."""
    return _IDENTITY.get(column, f"The covariate {column!r} of the input tables.")


def unused_name(name: str, taken: Collection[str]) -> str:
    """A covariate gives way to a result of the same name."""
    while name in taken:
        name = f"covariate_{name}"
    return name
