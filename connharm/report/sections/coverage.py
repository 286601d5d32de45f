"""What the evaluation did not look at."""

from collections.abc import Iterator

import pandas as pd

from connharm.report.sections.items import Item, Section, listing
from connharm.results.record import Results


def _notes(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    columns = {"check": "Check", "kind": "Was", "text": "Why", "remedy": "To get more"}
    rows = rows.fillna({"remedy": ""})
    yield listing(results, "notes", rows, "Checks that were skipped or narrowed", "", columns)


SECTION = Section(
    "coverage",
    "Sampled or skipped",
    "Sampling concerns the evaluation alone: every scan was harmonized.",
    [("notes", _notes)],
)
