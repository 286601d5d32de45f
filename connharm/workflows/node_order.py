"""Putting every scan's nodes in one order, and refusing scans whose nodes differ."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from connharm.cohort import COORDINATES
from connharm.errors import ConnharmError, ModelError, quoted
from connharm.formats.connectome import Connectome, IncompleteConnectomeError
from connharm.graph.hemispheres import hemispheres_of
from connharm.weights import WeightKind

MODEL = "the model"

logger = logging.getLogger(__name__)


class OtherNodesError(IncompleteConnectomeError):
    """A scan has other nodes than the cohort."""


class OtherNodesThanModelError(OtherNodesError):
    exit_code = ModelError.exit_code


def numbered(size: int) -> tuple[str, ...]:
    return tuple(str(node) for node in range(1, size + 1))


@dataclass(frozen=True)
class NodeOrder:
    """The cohort's nodes, and whose they are.

    Attributes
    ----------
    fixed
        False while only edge lists have been seen, so that a later one may have more nodes.
    unlabelled
        The nodes of a matrix that names none, where a node table gives them in another order.
    allows_unassigned
        A node table vouches for their number, so that an unlabelled matrix with one more has the
        first row and column that tck2connectome's -keep_unassigned adds.
    """

    labels: tuple[str, ...]
    origin: str
    fixed: bool = True
    unlabelled: tuple[str, ...] | None = None
    allows_unassigned: bool = False

    @property
    def named(self) -> bool:
        return self.labels != numbered(len(self.labels))

    def has_unassigned(self, connectome: Connectome) -> bool:
        is_plain = self.allows_unassigned and connectome.sized and connectome.labels is None
        if not is_plain or len(connectome.matrix) != len(self.labels) + 1:
            return False
        # Every region loses streamlines, so that node reaches the most. Otherwise it is a region.
        present = connectome.matrix > 0
        reached = np.count_nonzero(present | present.T, axis=1) - present.diagonal()
        return bool(reached[0] == reached.max())

    def arrange(self, connectome: Connectome, where: str) -> np.ndarray:
        """The matrix in this order."""
        matrix, labels, size = connectome.matrix, connectome.labels, len(self.labels)
        if self.has_unassigned(connectome):
            matrix = matrix[1:, 1:]
        if len(matrix) < size and not connectome.sized:
            matrix = np.pad(matrix, (0, size - len(matrix)))
        if labels is None or (labels == numbered(len(labels)) and set(labels) != set(self.labels)):
            labels = self.unlabelled or self.labels
        if labels != self.labels and (self.named or all(map(str.isdecimal, labels))):
            self.require_same(labels, where)
        if len(matrix) != size:
            raise self._mismatch(where, f"it has {len(matrix)} nodes, not {size}")
        if labels == self.labels or set(labels) != set(self.labels):
            return matrix
        position = {label: index for index, label in enumerate(labels)}
        order = [position[label] for label in self.labels]
        return matrix[np.ix_(order, order)]

    def require_same(self, labels: Sequence[str], where: str) -> None:
        if set(labels) != set(self.labels):
            raise self._mismatch(where, _difference(labels, self.labels))

    def _mismatch(self, where: str, difference: str) -> ConnharmError:
        return (OtherNodesThanModelError if self.origin == MODEL else OtherNodesError)(
            f"{where} has other nodes than {self.origin}: {difference}. All scans must be made "
            "with the same atlas and the same version of it."
        )

    def table(self, known: pd.DataFrame | None) -> pd.DataFrame:
        """Labels and hemispheres: from a node table where it gives them, else from the labels.

        A node table's coordinates follow.
        """
        sides = dict(zip(self.labels, hemispheres_of(self.labels), strict=True))
        if known is not None:
            given = known[known["hemisphere"].notna() & known["label"].isin(self.labels)]
            sides.update(zip(given["label"], given["hemisphere"], strict=True))
        nodes = pd.DataFrame({"label": list(sides), "hemisphere": list(sides.values())})
        return nodes if known is None or "x" not in known else _with_coordinates(nodes, known)


def _with_coordinates(nodes: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    placed = nodes.join(known.set_index("label")[COORDINATES].dropna(), on="label")
    left, right = (placed["x"][placed["hemisphere"] == side].mean() for side in "LR")
    if left > right:
        logger.warning(
            "The node table's x is larger in the left hemisphere than in the right, so a brain "
            "view would be mirrored, and none is drawn. Give MNI coordinates in `nodes`."
        )
        return nodes
    return placed if placed["x"].notna().any() else nodes


def _difference(labels: Sequence[str], expected: Sequence[str]) -> str:
    lacks, adds = sorted(set(expected) - set(labels)), sorted(set(labels) - set(expected))
    return f"it lacks {quoted(lacks, 6)} and adds {quoted(adds, 6)}"


def order_of_table(nodes: pd.DataFrame, kind: WeightKind) -> NodeOrder:
    """Where the indices skip one, a matrix's extra row is that gap's, and not the first."""
    skips_one = nodes.attrs.get("last_index") == len(nodes) + 1
    allowed = not kind.is_signed and not skips_one
    return NodeOrder(tuple(nodes["label"]), "the node table", allows_unassigned=allowed)


def choose_order(
    samples: dict[str, Connectome], table: NodeOrder | None, model: NodeOrder | None, given: bool
) -> NodeOrder:
    """Prefer the model's nodes, then the scans' own labels, then a node table, then 1…N.

    ``samples`` holds one scan of each dataset, by its file. The table was ``given`` by the user,
    or else found beside the scans, whose own labels it then need not match.
    """
    orders = [
        NodeOrder(found.labels or numbered(len(found.matrix)), where, found.sized)
        for where, found in samples.items()
    ]
    named = [order for order in orders if order.named]
    unknown = NodeOrder(numbered(2), "", fixed=False)
    chosen = model or (named[0] if named else table)
    if chosen is None:
        return max(orders, key=lambda order: order.fixed, default=unknown)
    if table is not None and len(table.labels) == len(chosen.labels):
        chosen = replace(chosen, allows_unassigned=table.allows_unassigned)
    if table is None or not chosen.named:
        return chosen
    if given or not named:
        chosen.require_same(table.labels, "The node table")
    return (
        replace(chosen, unlabelled=table.labels) if {*table.labels} == {*chosen.labels} else chosen
    )
