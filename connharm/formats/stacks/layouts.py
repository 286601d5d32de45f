"""Which cell of a matrix each value of a flat row belongs in.

NumPy lists a triangle row by row, and MATLAB and R column by column. Nothing in the values tells
which, so the order comes from the columns' names or from the user.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from math import isqrt
from pathlib import Path
from typing import NamedTuple

import numpy as np

from connharm.catalogue import EDGE_ORDERS
from connharm.cohort import is_triangle, node_count
from connharm.errors import DataError, UsageError, choices, itemized
from connharm.formats.access import check_nodes

# Legal in the names of R's and MATLAB's columns, and rare in a region's.
EDGE_JOINER = "__"
FEWEST_NODES = 4
OTHER_FEATURES = (
    "Features that are no connectome, such as regional FA, are harmonized in Python, where a "
    "DataFrame comes back as one: connharm.ComBat(kind='property').fit_transform(features, "
    "covariates=scans). That is for positive measures, such as FA and volumes, where 0 means "
    "missing. Only values that can be negative take kind='signed'. See docs/python.md."
)

_FEWEST_EDGES = FEWEST_NODES * (FEWEST_NODES - 1) // 2
_JOINER = re.compile(r"[\W_]+(?:(?:to|x|vs)[\W_]+)?")
_PREFIX_END = re.compile(r"(?<=[\W_])(?=[^\W_])|(?<=\D)(?=\d)")
_SUFFIX_START = re.compile(r"(?<=[^\W_])(?=[\W_])|(?<=\d)(?=[^\W\d_])")
_MOST_WORDS_OF_MEASURE = 4
# So many columns that name every pair of some nodes are no covariates, so the search can end.
_SURELY_EDGES = 1000
_Pairs = dict[int, tuple[str, str]]


class _Form(NamedTuple):
    """What stands before, between and after the two nodes in a column's name."""

    prefix: str
    joiner: str
    suffix: str


@dataclass(frozen=True)
class Layout:
    """The position in a row of each cell, (nodes, nodes), and the nodes' names if it has any."""

    positions: np.ndarray
    labels: tuple[str, ...] | None = None

    @classmethod
    def of_cells(
        cls, nodes: int, rows: np.ndarray, columns: np.ndarray, labels: Sequence[str] | None = None
    ) -> Layout:
        """A cell that has no value of its own takes its mirror's. The diagonal is never used."""
        positions = np.zeros((nodes, nodes), np.intp)
        positions[columns, rows] = np.arange(len(rows))
        positions[rows, columns] = np.arange(len(rows))
        return cls(positions, None if labels is None else tuple(labels))

    def matrix(self, values: np.ndarray) -> np.ndarray:
        return values.take(self.positions)


class EdgeColumns(NamedTuple):
    """A table's columns of one measure, and what their names say besides the edge."""

    name: str
    columns: list[int]
    layout: Layout


def node_counts(values: int) -> dict[str, int]:
    """How many nodes this many values would be of, in each order that they can have."""
    nodes = node_count(values) if is_triangle(values) else 0
    counts = {order: nodes - order.endswith("diagonal") for order in EDGE_ORDERS}
    counts["full"] = isqrt(values) if isqrt(values) ** 2 == values else 0
    return {order: count for order, count in counts.items() if count >= FEWEST_NODES}


def ordered_layout(path: Path, values: int, order: str | None) -> Layout:
    """The layout of values that do not name their nodes."""
    possible = node_counts(values)
    if order is not None and order not in EDGE_ORDERS:
        raise UsageError(f"There is no `edge_order={order!r}`. {choices(order, EDGE_ORDERS)}")
    if not possible:
        raise DataError(
            f"{path} has {values:,} values per scan, which fill no matrix or triangle of one. "
            f"Give a row per scan with every edge, absent ones too. {OTHER_FEATURES}"
        )
    if order is None or order not in possible:
        lines = [
            f"`edge_order={name!r}`, {nodes} nodes: {EDGE_ORDERS[name]}"
            for name, nodes in possible.items()
        ]
        headline = f"{path} has {values:,} values per scan. Say which edges they are:"
        raise UsageError(itemized(headline, lines, OTHER_FEATURES))
    nodes, skipped = possible[order], 0 if order.endswith("diagonal") else 1
    check_nodes(path, nodes)
    if order == "full":
        return Layout(np.arange(values).reshape(nodes, nodes))
    if order.startswith("rows"):
        return Layout.of_cells(nodes, *np.triu_indices(nodes, skipped))
    return Layout.of_cells(nodes, *np.tril_indices(nodes, -skipped))


def named_edges(path: Path, names: Sequence[str]) -> list[EdgeColumns]:
    """The columns that are named after two nodes, such as ``A__B`` or ``FA_1_2``, by measure."""
    free = dict(enumerate(names))
    if (best := _best_reading(free)) is None:
        return []
    form, pairs = best
    found = [_edge_columns(path, form, pairs)]
    free = {at: name for at, name in free.items() if at not in pairs}
    # Any other measure has a column for one of these edges too.
    ends = list(pairs.values())
    edges = [form.joiner.join(pair) for pair in (ends[0], ends[0][::-1], ends[1], ends[-1])]
    others = [(at, edge) for edge in edges for at, name in free.items() if edge in name]
    for at, edge in sorted(others, key=lambda other: len(names[other[0]]) - len(other[1])):
        prefix, _, suffix = names[at].partition(edge)
        form = form._replace(prefix=prefix, suffix=suffix)
        if at in free and len(pairs := _pairs(free, form)) >= _FEWEST_EDGES:
            found.append(_edge_columns(path, form, pairs))
            free = {at: name for at, name in free.items() if at not in pairs}
    return found


def _edge_columns(path: Path, form: _Form, pairs: _Pairs) -> EdgeColumns:
    labels = _in_matrix_order(list(pairs.values()))
    measure = re.sub(r"^[\W_]+|[\W_]+$", "", form.prefix + form.suffix)
    if not _whole(pairs):
        first, second = next(_lacking(pairs))
        of = f" of {measure!r}" if measure else ""
        raise DataError(
            f"{path} has no column{of} for the edge from {first!r} to {second!r}. Give every edge, "
            f"absent ones too, once or in both directions. {OTHER_FEATURES}"
        )
    check_nodes(path, len(labels))
    place = {label: number for number, label in enumerate(labels)}
    rows, columns = np.array([[place[a], place[b]] for a, b in pairs.values()]).T
    numbers = [int(label) for label in labels if label.isdecimal()]
    are_positions = numbers in (list(range(len(labels))), list(range(1, len(labels) + 1)))
    layout = Layout.of_cells(len(labels), rows, columns, None if are_positions else labels)
    return EdgeColumns(measure, list(pairs), layout)


def _best_reading(names: dict[int, str]) -> tuple[_Form, _Pairs] | None:
    """A form that gives every edge, or else the one that fits most columns, if it fits half."""
    readings = []
    for form in dict.fromkeys(_forms(list(names.values()))):
        pairs = _pairs(names, form)
        if len(pairs) > min(len(names) / 2, _SURELY_EDGES) and _whole(pairs):
            return form, pairs
        if 2 * len(pairs) > len(names) or _whole(pairs):
            readings.append((form, pairs))
    return max(readings, key=lambda each: (_whole(each[1]), len(each[1])), default=None)


def _forms(names: list[str]) -> Iterator[_Form]:
    """Each way to cut the names of a few columns that are likely edges'."""
    joined = [name for name in names if EDGE_JOINER in name]
    likely = joined if len(joined) >= _FEWEST_EDGES else names
    for example in (likely[len(likely) * fifth // 5] for fifth in (3, 2, 4)):
        starts = [0, *(m.start() for m in _PREFIX_END.finditer(example))]
        stops = [*(m.start() for m in _SUFFIX_START.finditer(example)), len(example)][::-1]
        most = _MOST_WORDS_OF_MEASURE + 1
        for stop, start in product(stops[:most], starts[:most]):
            edge = example[start:stop]
            for joiner in (EDGE_JOINER, *_JOINER.findall(edge)):
                if joiner in edge:
                    yield _Form(example[:start], joiner, example[stop:])


def _pairs(names: dict[int, str], form: _Form) -> _Pairs:
    """Labels may contain the joiner. A true one is told by its being in many columns."""
    prefix, joiner, suffix = form
    within = re.compile(f"(?<=.)(?={re.escape(joiner)}.)", re.DOTALL)
    bare = {
        at: name.removeprefix(prefix).removesuffix(suffix)
        for at, name in names.items()
        if name.startswith(prefix) and name.endswith(suffix)
    }
    cuts = {
        at: [(name[: m.start()], name[m.start() + len(joiner) :]) for m in within.finditer(name)]
        for at, name in bare.items()
    }
    uses = Counter(label for options in cuts.values() for cut in options for label in cut)

    def support(cut: tuple[str, str]) -> int:
        return min(uses[cut[0]], uses[cut[1]])

    best = {at: max(options, key=support) for at, options in cuts.items() if options}
    pairs = {at: cut for at, cut in best.items() if support(cut) >= FEWEST_NODES - 1}
    # Covariates such as lh_volume and rh_volume share no label with the edges.
    degrees = Counter(label for pair in pairs.values() for label in pair)
    hubs = {label for label, _ in degrees.most_common(1)}
    nodes = {label for pair in pairs.values() if hubs.intersection(pair) for label in pair}
    return {at: pair for at, pair in pairs.items() if nodes.intersection(pair)}


def _lacking(pairs: _Pairs) -> Iterator[tuple[str, str]]:
    present = set(pairs.values())
    labels = dict.fromkeys(label for pair in pairs.values() for label in pair)
    return ((a, b) for a, b in combinations(labels, 2) if not {(a, b), (b, a)} & present)


def _whole(pairs: _Pairs) -> bool:
    return len(pairs) >= _FEWEST_EDGES and not any(_lacking(pairs))


def _in_matrix_order(pairs: list[tuple[str, str]]) -> list[str]:
    labels = list(dict.fromkeys(label for pair in pairs for label in pair))
    if all(label.isdecimal() for label in labels):
        return sorted(labels, key=int)
    # A lower triangle begins with its second node, which also comes before the first elsewhere.
    present = set(pairs)
    is_lower = (labels[1], labels[0]) not in present and (labels[-1], labels[0]) in present
    is_lower = is_lower and (labels[0], labels[0]) not in present
    return [labels[1], labels[0], *labels[2:]] if is_lower else labels
