"""A tidy result table with its data dictionary, and the labels that the tables' rows share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

# Values of the columns method, cohort and sample.
MISSING_DATA, QUALITY = "missing data", "quality"
UNHARMONIZED = "none"
EVERYONE, MATCHED = "all", "matched"
HELD_OUT, IN_FIT, SAVED_MODEL = "held-out", "in-sample", "saved-model"
# Those of the column scale.
LOG_RATIO, DIFFERENCE = "log ratio", "difference"
# Those of the column step.
THRESHOLD_STEP, MASK_STEP, METHOD_STEP = "thresholds", "mask", "method"

# The columns that hold sentences of ours, in whichever table.
_PROSE = ("text", "remedy", "reason", "note")

# The rows of several tables, by name.
Frames = Mapping[str, pd.DataFrame]


@dataclass(frozen=True)
class Table:
    """Rows of results, what they are, and a sentence on each column."""

    rows: pd.DataFrame
    description: str
    columns: Mapping[str, str]

    def __post_init__(self) -> None:
        undescribed = [name for name in self.rows.columns if name not in self.columns]
        if undescribed:
            raise KeyError(f"Describe the columns {undescribed} in connharm/results/schema.py.")

    def reworded(self, reword: Callable[[str], str]) -> Table:
        """The table with each of its sentences, in rows and dictionary, put in other words."""
        rows = self.rows
        prose = {name: rows[name].map(reword, "ignore") for name in _PROSE if name in rows}
        columns = {name: reword(text) for name, text in self.columns.items()}
        return Table(rows.assign(**prose), reword(self.description), columns)


@dataclass(frozen=True)
class Schema:
    """What a table holds, and a sentence on each column, in order.

    A table has all of ``columns``, empty where its rows do not fill them, and then those of
    ``optional`` that its rows have.
    """

    description: str
    columns: Mapping[str, str]
    optional: Mapping[str, str] = field(default_factory=dict)

    def table(self, rows: pd.DataFrame) -> Table:
        present = {name: text for name, text in self.optional.items() if name in rows}
        columns = {**self.columns, **present}
        undescribed = [name for name in rows if name not in columns]
        rows = rows.reindex(columns=[*columns, *undescribed]).reset_index(drop=True)
        return Table(rows, self.description, columns)


def records(tables: Frames, name: str, **wanted: object) -> list[dict[str, Any]]:
    """The rows of a small table that have the wanted values; none if it is absent."""
    rows = tables[name].to_dict("records") if name in tables else []
    return [row for row in rows if all(row[column] == value for column, value in wanted.items())]
