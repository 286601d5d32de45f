"""What a section of the group report is made of: figures, tables and remarks."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from connharm.graph import TITLES
from connharm.report.plots.canvas import Canvas
from connharm.results.finished_run import Results
from connharm.results.table import EVERYONE, MATCHED
from connharm.results.where import group_name
from connharm.wording import MISSING, fixed, method_name, number

_MOST_ROWS = 200
_MOST_OPEN_ROWS = 16
_LONG_WORD = re.compile(r"[^ -]{16}")

Format = Callable[[Any], str]


@dataclass(frozen=True)
class Chart:
    """A figure: the stem of its file's name, what it shows, and what good looks like, if any.

    Its saved copy gets the title, unless the drawing has a fuller one of its own.
    """

    name: str
    title: str
    caption: str
    good: str
    draw: Callable[[Canvas], None]
    sample: str = ""
    needs_title: bool = True
    folded: bool = False
    kind = "chart"


@dataclass(frozen=True)
class ScanMatrix:
    """What is wrong with a scan, its images by caption, and the ends of their colour scale."""

    name: str
    fault: str
    images: Mapping[str, bytes]
    low: float
    high: float


@dataclass(frozen=True)
class ScanMatrices:
    """Pictures of scans. Their names in any table, and the findings on ``topics``, lead here."""

    title: str
    caption: str
    scans: Sequence[ScanMatrix]
    regions: Sequence[str]
    ramp: Sequence[tuple[int, int, int]]
    topics: Sequence[str]
    kind = "scans"

    @property
    def anchors(self) -> dict[str, str]:
        return {scan.name: f"scan-{number}" for number, scan in enumerate(self.scans, 1)}


@dataclass(frozen=True)
class Column:
    """Its ``look`` is number, long if print may have to break its words, or empty."""

    heading: str
    meaning: str
    look: str


@dataclass(frozen=True)
class Listing:
    """A table of formatted cells, from a table of ``length`` rows named ``source``."""

    title: str
    caption: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]
    length: int
    source: str
    folded: bool
    sample: str = ""
    kind = "listing"


@dataclass(frozen=True)
class Remark:
    text: str
    is_answer: bool = False
    kind = "remark"


@dataclass(frozen=True)
class Attachment:
    """Files by name, which are written beside the figures and named on the page."""

    purpose: str
    files: Mapping[str, bytes]
    kind = "attachment"


Item = Chart | Listing | Remark | Attachment | ScanMatrices
Part = Callable[[Results, pd.DataFrame], Iterable[Item]]


@dataclass(frozen=True)
class Section:
    """A heading over parts, each of which is given the table of its name, if that has rows.

    ``in_sample`` labels what its tables do not, and the findings on ``topics`` link to it.
    The introduction of a section that ``answers`` a question is that answer.
    """

    anchor: str
    title: str
    introduction: str | Callable[[Results], str]
    parts: Sequence[tuple[str, Part]]
    in_sample: bool = False
    topics: Sequence[str] = ()
    answers: bool = False

    def introduced(self, results: Results) -> str:
        text = self.introduction
        return text if isinstance(text, str) else text(results)

    def fill(self, results: Results) -> list[Item]:
        return [
            item
            for cohort in (EVERYONE, MATCHED)
            for table, part in self.parts
            if results.has(table)
            for item in self._items(results, results.by_method(table), part, cohort)
        ]

    def _items(
        self, results: Results, rows: pd.DataFrame, part: Part, cohort: str
    ) -> Iterator[Item]:
        if "cohort" in rows:
            rows = rows[rows["cohort"] == cohort]
        if rows.empty or ("cohort" not in rows and cohort != EVERYONE):
            return
        usual = results.fitted_sample if self.in_sample else ""
        sample = rows["sample"].iloc[0] if "sample" in rows else usual
        for item in part(results, rows):
            if isinstance(item, Remark | Attachment | ScanMatrices):
                yield item
            else:
                item = replace(item, sample=item.sample or sample)
                yield item if cohort == EVERYONE else _of_matched_people(item)


def _of_matched_people(item: Chart | Listing) -> Chart | Listing:
    item = replace(item, title=f"{item.title}, in people matched on age and sex")
    return replace(item, name=item.name + MATCHED) if isinstance(item, Chart) else item


def listing(
    results: Results,
    source: str,
    rows: pd.DataFrame,
    title: str,
    caption: str,
    columns: Mapping[str, str | tuple[str, Format]],
    folded: bool = False,
) -> Listing:
    """Format the columns that have values, each given with its heading and perhaps its format."""
    meanings, described, cells = results.dictionaries.get(source, {}), [], []
    for name, look in columns.items():
        if rows[name].isna().all():
            continue
        values = rows[name].head(_MOST_ROWS)
        is_number = pd.api.types.is_any_real_numeric_dtype(values)
        heading, write = (look, _usual_format(values, is_number)) if isinstance(look, str) else look
        cells.append([MISSING if pd.isna(value) else write(value) for value in values])
        is_long = _LONG_WORD.search(" ".join([heading, *cells[-1]]))
        style = "number" if is_number else "long" if is_long else ""
        described.append(Column(heading, meanings.get(name, ""), style))
    folded = folded or len(rows) > _MOST_OPEN_ROWS
    lines = list(zip(*cells, strict=True))
    return Listing(title, caption, described, lines, len(rows), source, folded)


def interval(rows: pd.DataFrame, name: str) -> pd.Series:
    """A column and its ``_low`` and ``_high`` companions as one column of text."""
    value, low, high = (rows[name + end].map(fixed) for end in ("", "_low", "_high"))
    return (value + " (" + low + " to " + high + ")").where(rows[name].notna())


def _usual_format(values: pd.Series, is_number: bool) -> Format:
    if pd.api.types.is_bool_dtype(values):
        return lambda value: "yes" if value else "no"
    if values.name == "method":
        return method_name
    return number if is_number else str


def measure_title(measure: str) -> str:
    return TITLES.get(measure, measure)


def groups_compared(row: pd.Series) -> str:
    """Which group is taken from which: ``patient minus control``."""
    return " minus ".join(group_name(row["column"], row[name]) for name in ("case", "control"))


def region_names(results: Results) -> list[str]:
    return list(results.tables["nodes"]["node"])


def pair_names(rows: pd.DataFrame) -> pd.Series:
    return rows["site_a"] + " – " + rows["site_b"]
