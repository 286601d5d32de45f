"""BrainNet Viewer's files: ASCII without a header, split at any white space."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np


def encode_node(
    coordinates: np.ndarray, colours: np.ndarray, sizes: np.ndarray, labels: Iterable[str]
) -> bytes:
    """A row per node: x, y, z, colour, size and label. An empty label is not shown."""
    numbers = np.column_stack([coordinates, colours, sizes])
    rows = zip(numbers, labels, strict=True)
    return "".join(f"{_row(row)}\t{_word(label)}\n" for row, label in rows).encode()


def encode_edge(matrix: np.ndarray) -> bytes:
    """A square matrix in the order of the nodes, with 0 where there is no edge."""
    return "".join(f"{_row(row)}\n" for row in matrix).encode()


def _row(numbers: np.ndarray) -> str:
    return "\t".join(f"{number:.6g}" if number else "0" for number in numbers.tolist())


def _word(label: str) -> str:
    """A space would start the next row, and # a comment. A hyphen stands for no label."""
    letters = (c for c in unicodedata.normalize("NFKD", label) if not unicodedata.combining(c))
    return re.sub(r'[^!"$-~]+', ".", "".join(letters)) or "-"
