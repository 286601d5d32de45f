"""Every table of the evaluation: its name, what it holds, and its columns in order.

A table is absent where its level did not run or the data cannot support it; ``notes`` says which.
``emptyregions`` is absent if there are none. ``summary``, ``findings`` and ``notes`` are always
there, if need be without rows.
"""

import pandas as pd

from connharm.results.dictionary import descriptive, graphs, held_out, papers, verdicts
from connharm.results.figures import FIGURES
from connharm.results.table import Table

__all__ = ["DICTIONARIES", "FIGURES", "described"]

DICTIONARIES: dict[str, tuple[str, dict[str, str]]] = {
    **verdicts.TABLES,
    **descriptive.TABLES,
    **held_out.TABLES,
    **papers.TABLES,
    **graphs.TABLES,
}
# Tables with a column per graph measure, of which the input decides which exist.
WIDE = ("graphscans", "graphnodes")


def described(name: str, rows: pd.DataFrame) -> Table:
    """The table of this name, with its columns in the dictionary's order."""
    description, columns = DICTIONARIES[name]
    if name in WIDE:
        columns = {column: text for column, text in columns.items() if column in rows}
    unknown = [column for column in rows if column not in columns]
    return Table(rows.reindex(columns=[*columns, *unknown]), description, columns)
