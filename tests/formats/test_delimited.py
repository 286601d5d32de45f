"""A matrix, a table and a node table that were saved in the same way are read in the same way."""

import csv

import pytest

from connharm.errors import DataError
from connharm.formats.connectome import MatrixSource
from connharm.formats.nodes import read_nodes
from connharm.formats.registry import read_connectome
from connharm.formats.sheets import read_sheet

LABELS = ["Zürich", "b, left", 'the "c"', "d"]
MATRIX = [[0, 1.5, 0, 2], [1.5, 0, 30, 0], [0, 30, 0, 4], [2, 0, 4, 0]]
ROWS = [
    ["Node", *LABELS],
    *([label, *map(str, row)] for label, row in zip(LABELS, MATRIX, strict=True)),
]
READERS = [
    lambda path: read_connectome(MatrixSource(path, "text")),
    lambda path: read_sheet(path, ["node"], "'node'"),
    read_nodes,
]


def saved(folder, encoding="utf-8", above=(), **dialect):
    path = folder / "saved.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows([*above, *ROWS])
    return path


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    "options",
    [
        {"lineterminator": "\n"},
        {"lineterminator": "\r"},
        {"encoding": "utf-8-sig"},
        {"quoting": csv.QUOTE_ALL},
        {"above": [["Node counts"], []]},
    ],
)
def test_one_file_reads_as_all_three(tmp_path, delimiter, options):
    path = saved(tmp_path, delimiter=delimiter, **options)
    connectome, sheet, nodes = (read(path) for read in READERS)
    assert connectome.matrix.tolist() == MATRIX
    assert [sheet.header, *sheet.rows] == ROWS
    assert list(connectome.labels) == nodes.label.tolist() == LABELS


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_with_the_remedy(tmp_path, read, encoding):
    with pytest.raises(DataError, match="Save it as UTF-8"):
        read(saved(tmp_path, encoding))
