"""A tidy result table together with its data dictionary."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pandas as pd

# The columns that hold sentences of ours, in whichever table.
PROSE = ("text", "remedy", "reason", "note")


@dataclass(frozen=True)
class Table:
    """Rows of results, what they are, and a sentence on each column."""

    rows: pd.DataFrame
    description: str
    columns: Mapping[str, str]

    def __post_init__(self) -> None:
        undescribed = [name for name in self.rows.columns if name not in self.columns]
        if undescribed:
            raise KeyError(f"The dictionary lacks the columns {undescribed}.")

    def reworded(self, reword: Callable[[str], str]) -> "Table":
        """The table with each of its sentences, in rows and dictionary, put in other words."""
        prose = {name: self.rows[name].map(reword, "ignore") for name in PROSE if name in self.rows}
        columns = {name: reword(text) for name, text in self.columns.items()}
        return Table(self.rows.assign(**prose), reword(self.description), columns)
