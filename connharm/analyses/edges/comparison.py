"""Testing every connection, every region's measures and the subnetworks for one term."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.utils.validation import check_is_fitted

from connharm.analyses.edges.permutations import Columns, permutation_tests
from connharm.analyses.edges.question import Question, Term, blinded
from connharm.analyses.edges.regression import Fit, Regression
from connharm.analyses.inference import preserved_columns, term_effect
from connharm.catalogue import DEFAULT_PERMUTATIONS, FEWEST_PERMUTATIONS
from connharm.checks.scans import refuse_bad_weights
from connharm.cohort import PERSON, PERSON_COLUMNS, edge_nodes, node_count
from connharm.design.demographics import letters_of
from connharm.errors import DataError, UsageError, quoted
from connharm.evaluation.families import check_families
from connharm.graph import counted_once, graph_measures, is_nodal, measures_of
from connharm.graph.measures import BLOCK_CELLS
from connharm.methods import Harmonizer
from connharm.methods.transformer import EdgeTransformer
from connharm.runtime.blocks import (
    NARROWEST_TILE,
    EdgeArray,
    map_edge_blocks,
    map_scan_blocks,
    room_beside,
)
from connharm.stats import SIGNIFICANCE, complete_parts, false_discovery_rates
from connharm.weights import PROPERTY, SIGNED, WeightKind

logger = logging.getLogger(__name__)

EFFECT = ["d", "d_low", "d_high"]
GIVEN_MOTION = ["d", "q", "p_fwe"]
HUBS = 3
FIT_BLOCK_VALUES = 2**19
_SITE_NAME = re.compile(
    "(scan|scanning|imaging|mri|study|acquisition)?(site|scanner|cent(er|re)|batch)"
    "(id|name|code|label|number)?"
)


@dataclass(frozen=True)
class EdgeComparison:
    """What `compare_edges` found. A value is NaN where nothing could be tested.

    Attributes
    ----------
    edges
        A row per position in the upper triangle. ``d`` is the effect, from ``d_low`` to
        ``d_high``. ``p`` is uncorrected, ``q`` its false discovery rate, and ``p_fwe`` is
        corrected for all edges. ``p_network`` is too, but credits an edge with its neighbours'
        evidence: it shows that the subnetwork differs, and not that this edge does.
        Where a column holds head motion, those that end in ``_motion`` compare groups given that.
    nodes
        A row per region and measure. ``q`` and ``p_fwe`` are corrected for all rows.
    networks
        A row per connected set of edges that have ``p_network`` below 0.05 and one direction.
    adjusted_for
        The covariates in the model.
    """

    edges: pd.DataFrame
    nodes: pd.DataFrame
    networks: pd.DataFrame
    adjusted_for: list[str]


def compare_edges(
    edges: Any,
    *,
    covariates: pd.DataFrame | None = None,
    term: str,
    permutations: int = DEFAULT_PERMUTATIONS,
    seed: int = 0,
    model: Harmonizer | None = None,
    kind: str = "amount",
    site: str | Sequence[str] = "site",
    subset: str | None = None,
    family_column: str | None = None,
    labels: Iterable[Any] | None = None,
    measures: Iterable[str] | None = None,
) -> EdgeComparison:
    """Find the connections, regions and subnetworks that differ by group, or go with a score.

    The tests adjust for site, age, its square, sex and task, where those columns exist. They
    permute within sites, and keep each person's scans and each family together.

    Parameters
    ----------
    edges
        Weights, as (scans, edges) or (scans, nodes, nodes), or ``Cohort.to_frame()``.
    covariates
        A row per scan, with ``participant_id`` where people were scanned repeatedly. Scans that
        lack the term or a covariate are left out.
    term
        ``COLUMN=CASE,CONTROL``, or a column of numbers.
    permutations, seed
        How many random permutations to make, and which.
    model
        A fitted harmonizer for ``edges``, which also settles ``kind`` and ``site``. It is applied
        without knowing the term, since one that knows it can make a difference by itself.
    kind
        What the weights are: ``amount``, ``property``, ``correlation`` or ``signed``.
    site, family_column
        The columns that name each scan's site, and that relatives share.
    subset
        ``COLUMN=VALUE``: analyse these scans only.
    labels
        The regions' names. The default is their positions, from 0.
    measures
        The regions' measures to test, such as ``["strength"]``. The default is all that suit
        the kind of weight.
    """
    for name, number, least in (
        ("permutations", permutations, FEWEST_PERMUTATIONS),
        ("seed", seed, 0),
    ):
        if not isinstance(number, Integral) or number < least:
            raise UsageError(f"`{name}` must be a whole number from {least} up, not {number!r}.")
    preserved: list[str] = []
    if model is not None:
        check_is_fitted(model, "parameters_")
        kind, site, preserved = model.kind, model.site_column, preserved_columns(model)
    weight_kind = WeightKind.named(kind)
    reader = _Input(weight_kind.name, site)
    (edges, scans), site = reader.read(edges, covariates), reader.site_column
    nodes = node_count(edges.shape[1])
    names = np.arange(nodes) if labels is None else np.array(list(labels), object)
    if len(names) != nodes:
        raise DataError(f"`labels` has {len(names)} entries for {nodes} nodes. Give one each.")
    is_one_site = site == "site" and site not in scans
    _refuse_overlooked(scans, is_one_site)
    if is_one_site:
        logger.warning("There is no column 'site', so all scans are taken to be from one site.")
    question = Question.of(
        Term.parse(term), scans, None if is_one_site else site, preserved, subset, family_column
    )
    check_families(scans.assign(**{site: ""} if is_one_site else {}), family_column, site)
    if not question.is_answerable:
        raise DataError(
            f"The effect of {term!r} cannot be told from that of {quoted(question.adjusted_for)} "
            f"in these {question.sizes()['people']} people. Widen the selection, or name another."
        )
    if not all(map_scan_blocks(weight_kind.allows, edges)):
        refuse_bad_weights(edges, scans, weight_kind)
    if model is not None:
        edges = model.transform(edges, covariates=blinded(scans, question.hidden_from(model)))
    regions = measure_regions(edges, weight_kind, seed, measures)
    return compare(question, edges, regions, weight_kind, names, permutations, seed)


class _Input(EdgeTransformer):
    """Takes weights in the forms that the harmonizers take."""

    def __init__(self, kind: str, site: str | Sequence[str]) -> None:
        self.kind, self.site, self.accept = kind, site, ()

    def read(self, edges: Any, covariates: Any) -> tuple[EdgeArray, pd.DataFrame]:
        return self._unpack(edges, covariates, fitting=True)


def _refuse_overlooked(scans: pd.DataFrame, is_one_site: bool) -> None:
    """Stop if the sites or the people go by another name. Ignoring either gives false findings."""
    for name, values in scans.items():
        if is_one_site and _SITE_NAME.fullmatch(letters_of(name)) and values.nunique() > 1:
            raise UsageError(
                f"There is no column 'site', but {name!r} seems to name the sites. Give "
                f"`site={name!r}`, or leave that column out."
            )
        is_person = PERSON not in scans and str(name).casefold() in PERSON_COLUMNS
        if is_person and values.dropna().duplicated().any():
            raise UsageError(
                f"There is no column {PERSON!r}, but {name!r} seems to name people who have "
                f"several scans. Rename it to {PERSON!r}, or leave it out."
            )


@dataclass(frozen=True)
class Regions:
    """The regions' measures, (scans, nodes × measures), a region at a time."""

    values: EdgeArray
    measures: list[str]


def measure_regions(
    edges: EdgeArray, kind: WeightKind, seed: int, measures: Iterable[str] | None = None
) -> Regions:
    known = [name for name in measures_of(kind) if is_nodal(name)]
    measures = counted_once(known) if measures is None else measures
    names = list(dict.fromkeys([measures] if isinstance(measures, str) else measures))
    if others := [name for name in names if name not in known]:
        raise UsageError(f"No measure of a region: {quoted(others)}. Choose from {quoted(known)}.")
    nodes = node_count(edges.shape[1])
    values, start = room_beside(edges, (len(edges), nodes * len(names))), 0
    measure = partial(_measure_block, kind, names, seed)
    for block in map_scan_blocks(measure, edges, block_values=2 * BLOCK_CELLS) if names else ():
        values[start : start + len(block)] = block
        start += len(block)
    return Regions(values, names)


def _measure_block(kind: WeightKind, names: list[str], seed: int, block: np.ndarray) -> np.ndarray:
    found = graph_measures(block, kind=kind, seed=seed, measures=names).per_node
    # Rounding keeps equal values tied, in whatever order they were summed.
    return np.stack([found[name] for name in names], 2).reshape(len(block), -1).astype(np.float32)


def compare(
    question: Question,
    edges: EdgeArray,
    regions: Regions,
    kind: WeightKind,
    labels: np.ndarray,
    permutations: int,
    seed: int,
) -> EdgeComparison:
    """`compare_edges`, on input that has been checked."""
    found = _compare(question, edges, regions, kind, labels, permutations, seed)
    if (still := question.given_motion()) is None:
        return found
    again = _compare(still, edges, regions, kind, labels, permutations, seed)
    return replace(
        found,
        edges=found.edges.join(again.edges[[*GIVEN_MOTION, "p_network"]].add_suffix("_motion")),
        nodes=found.nodes.join(again.nodes[GIVEN_MOTION].add_suffix("_motion")),
    )


def _compare(
    question: Question,
    edges: EdgeArray,
    regions: Regions,
    kind: WeightKind,
    labels: np.ndarray,
    permutations: int,
    seed: int,
) -> EdgeComparison:
    regression, count = Regression(question), edges.shape[1]

    def fits(values: EdgeArray, kind: WeightKind) -> Iterator[tuple[Fit, pd.DataFrame]]:
        fit = partial(_fit_block, question, regression, kind)
        wide = max(FIT_BLOCK_VALUES, NARROWEST_TILE * len(values))
        if not values.shape[1]:
            return iter(())
        # Each edge of a property is missing in other people, and so has a regression of its own.
        return map_edge_blocks(fit, values, block_values=wide, python_bound=kind == PROPERTY)

    left = room_beside(edges, (count + regions.values.shape[1], regression.size), np.float32)
    z, gain, effects, kept = [], [], [], 0
    for fit, effect in chain(fits(edges, kind), fits(regions.values, SIGNED)):
        left[kept : kept + len(fit.z)] = fit.residuals
        kept += len(fit.z)
        z.append(fit.z)
        gain.append(fit.gain)
        effects.append(effect)
    tests = pd.concat(effects, ignore_index=True)
    tested = np.flatnonzero(tests["d"].notna())
    first, second = edge_nodes(len(labels))
    ends = first[tested[tested < count]], second[tested[tested < count]]
    columns = Columns(np.concatenate(z), left[:kept], np.concatenate(gain), *ends, len(labels))
    tests = tests.join(permutation_tests(regression, columns, permutations, seed).set_axis(tested))

    on_edges, on_nodes = (_with_q(tests.iloc[rows]) for rows in (slice(count), slice(count, None)))
    on_edges["network"], networks = _networks(on_edges, labels)
    places = pd.DataFrame({"node_a": labels[first], "node_b": labels[second]})
    measured = pd.DataFrame(
        {"node": labels.repeat(len(regions.measures)), "measure": regions.measures * len(labels)}
    )
    nodes = measured.join(on_nodes.drop(columns=["score", "p_network"]))
    return EdgeComparison(places.join(on_edges), nodes, networks, question.adjusted_for)


def _fit_block(
    question: Question, regression: Regression, kind: WeightKind, block: np.ndarray
) -> tuple[Fit, pd.DataFrame]:
    """The fit of the columns that can be tested, and the effect of each column."""
    values = block[question.rows]
    if not kind.is_amount:
        values = np.where(kind.present(values), values, np.nan)
    effects = np.full((block.shape[1], 1 + len(EFFECT)), np.nan)
    varied = np.flatnonzero(np.fmin.reduce(values) < np.fmax.reduce(values))
    values = values.take(varied, 1)
    fit = regression.fit(values)
    fit.z[~np.isfinite(fit.gain)] = np.nan
    evened = kind.evened(values)
    for rows, columns in complete_parts(evened):
        columns = columns[np.isfinite(fit.z[columns])]
        if len(columns) and question.has_enough(rows):
            design = (question.values, question.nuisance, question.people, question.families)
            if effect := term_effect(evened[rows].take(columns, 1), *(a[rows] for a in design)):
                effects[varied[columns], 1:] = np.transpose([effect[name] for name in EFFECT])
                effects[varied[columns], 0] = question.sizes(rows)["people"]
    tested = np.isfinite(effects[varied, 1])
    return Fit(*(part[tested] for part in fit)), pd.DataFrame(effects, columns=["people", *EFFECT])


def _with_q(tests: pd.DataFrame) -> pd.DataFrame:
    tests = tests.reset_index(drop=True).astype({"people": "Int64"})
    tests.insert(list(tests).index("p") + 1, "q", false_discovery_rates(tests["p"].to_numpy()))
    return tests


def _networks(edges: pd.DataFrame, labels: np.ndarray) -> tuple[pd.Series, pd.DataFrame]:
    """The number of each edge's subnetwork, from the strongest down, and a row on each."""
    found = edges[edges["p_network"] < SIGNIFICANCE]
    # Each direction has its own copy of the nodes.
    ends = np.array(edge_nodes(len(labels)))[:, found.index]
    first, second = ends + len(labels) * (found["z"].to_numpy() > 0)
    links = sparse.coo_array((np.ones(len(found)), (first, second)), (2 * len(labels),) * 2)
    component = connected_components(links, directed=False)[1][first]
    strongest_first = np.argsort(-found["score"].to_numpy(), kind="stable")
    numbers = pd.Series(pd.NA, edges.index, "Int64")
    numbers[found.index[strongest_first]] = pd.factorize(component[strongest_first])[0] + 1
    rows = []
    for number, own in found.groupby(numbers[found.index]):
        degrees = np.bincount(ends[:, found.index.isin(own.index)].ravel())
        hubs = np.argsort(-degrees, kind="stable")[: min(HUBS, np.count_nonzero(degrees))]
        direction = "higher" if own["z"].iloc[0] > 0 else "lower"
        sizes, named = (len(own), np.count_nonzero(degrees)), ", ".join(map(str, labels[hubs]))
        rows.append((number, direction, *sizes, named, own["d"].mean(), own["p_network"].min()))
    types = {"network": int, "direction": str, "edges": int, "nodes": int, "hubs": str}
    types |= {"d_mean": float, "p_network": float}
    return numbers, pd.DataFrame(rows, columns=list(types)).astype(types)
