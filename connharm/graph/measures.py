"""Graph measures of a whole cohort, computed in blocks of scans."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from connharm.errors import DataError, UsageError, itemized
from connharm.graph import inputs
from connharm.graph.catalogue import NODAL_MEASURES
from connharm.graph.networks import RECIPES, Networks
from connharm.runtime.blocks import joined, map_scan_blocks
from connharm.runtime.diskarray import DiskArray

# Small enough that a block's matrices stay in the CPU's cache and many workers have work.
BLOCK_CELLS = 2**17
# Less work than this is over in seconds, and is not worth a line in the log.
LONG_RUN_CELLS = 10**8


@dataclass(frozen=True)
class GraphMeasures:
    """The measures of each scan, in the order of the input.

    Attributes
    ----------
    per_scan
        A row per scan and a column per global measure.
    per_node
        A (scans, nodes) array per nodal measure.
    """

    per_scan: pd.DataFrame
    per_node: dict[str, np.ndarray]


def graph_measures(
    matrices: ArrayLike | DiskArray,
    *,
    lengths: ArrayLike | DiskArray | None = None,
    hemispheres: Iterable[Any] | None = None,
    seed: int = 0,
    measures: Iterable[str] | None = None,
) -> GraphMeasures:
    """Compute the graph measures of Shen et al. and Newlin et al., as bctpy defines them.

    A scan's result depends on that scan and the seed alone. The weights are used as they are, but
    for the ``*_relative`` measures, which divide each scan by its largest weight.

    Parameters
    ----------
    matrices
        Non-negative weights, (scans, nodes, nodes) or their upper triangles, (scans, edges).
        A lone triangle is mirrored, two are averaged, and the diagonal is ignored.
    lengths
        Mean streamline lengths in millimetres, in either shape. They add the ``*_mm`` measures,
        and count only where the weight is not zero.
    hemispheres
        ``"L"``, ``"R"`` or None per node. Unless both sides occur, intra- and inter-hemispheric
        strength are left out, even if ``measures`` names them.
    seed
        Sets the order in which Louvain's method visits the nodes.
    measures
        The names to compute, from ``connharm.graph.DESCRIPTIONS``. The default is all that the
        input allows.

    Returns
    -------
    GraphMeasures
        A measure that a scan does not define, such as the path length without edges, is NaN.
    """
    weights, nodes = inputs.as_scans(matrices, "matrices")
    per_scan: list[Any] = [np.arange(len(weights))]
    if lengths is not None:
        millimetres, their_nodes = inputs.as_scans(lengths, "lengths")
        if (len(millimetres), their_nodes) != (len(weights), nodes):
            raise DataError(
                f"`lengths` has {len(millimetres)} scans of {their_nodes} nodes, and `matrices` "
                f"{len(weights)} of {nodes}. Give one length matrix for each scan."
            )
        per_scan.append(millimetres)
    if not isinstance(seed, Integral) or seed < 0:
        raise UsageError(f"`seed` must be a whole number from 0 up, not {seed!r}.")
    sides = inputs.as_sides(hemispheres, nodes)
    names = inputs.chosen_measures(measures, lengths is not None, sides)

    work = partial(_measure_block, names, sides, seed)
    block_values = max(1, BLOCK_CELLS // nodes**2) * weights.shape[1]
    label = "Computing graph measures" if len(weights) * nodes**2 > LONG_RUN_CELLS else None
    blocks = list(map_scan_blocks(work, weights, *per_scan, block_values=block_values, label=label))
    if problems := [problem for _, found in blocks for problem in found]:
        raise DataError(
            itemized(
                "Graph measures cannot be computed from these scans (counted from 0):",
                problems,
                "Write an absent edge as 0. With `lengths`, every other edge needs one.",
            )
        )
    columns = dict(zip(names, joined((values for values, _ in blocks), axis=0), strict=True))
    per_node = {name: columns.pop(name) for name in names if name in NODAL_MEASURES}
    return GraphMeasures(pd.DataFrame(columns, pd.RangeIndex(len(weights))), per_node)


def _measure_block(
    names: list[str],
    sides: np.ndarray,
    seed: int,
    weights: np.ndarray,
    scans: np.ndarray,
    lengths: np.ndarray | None = None,
) -> tuple[tuple[np.ndarray, ...], list[str]]:
    # An absent edge is infinitely long, and a mean over nothing is NaN.
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        edges, lengths, problems = inputs.read_block(scans, weights, lengths)
        if problems:
            return (), problems
        networks = Networks(edges, lengths, sides, seed)
        return tuple(RECIPES[name](networks) for name in names), []
