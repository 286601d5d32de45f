"""Text matrices and edge lists as programs, spreadsheets and people write them."""

import numpy as np
import pytest

from connharm.errors import DataError
from connharm.formats.connectome import EmptyConnectomeError, MatrixSource
from connharm.formats.registry import read_connectome

MATRIX = [[0, 1.5, 0, 2], [1.5, 0, 3000, 0], [0, 3000, 0, 4], [2, 0, 4, 0]]
CSV = "0,1.5,0,2\n1.5,0,3000,0\n0,3000,0,4\n2,0,4,0\n"
LABELLED = "Node,a,b,c,d\na,0,1.5,0,2\nb,1.5,0,3000,0\nc,0,3000,0,4\nd,2,0,4,0\n"
EDGES = "1 2 1.5\n1 4 2\n2 3 3000\n3 4 4\n4 4 9\n"


@pytest.fixture
def read(tmp_path):
    def read_text(text, format="text"):
        path = tmp_path / "matrix.txt"
        path.write_bytes(text.encode())
        return read_connectome(MatrixSource(path, format))

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        CSV.rstrip(),
        CSV.replace(",", "\t"),
        CSV.replace(",", ", "),
        CSV.replace(",", "  ").replace("\n", "  \n"),
        CSV.replace("\n", ",\r\n"),
        CSV.replace(",", ";").replace(".", ","),
        CSV.replace(",", " ").replace(".", ","),
        CSV.replace(",", ";").replace(".", ",").replace("3000", "3.000"),
        CSV.replace("3000", '"3,000"'),
        CSV.replace("3000", "+3.0E+03"),
        "\ufeff" + CSV,
        "# command_history: tck2connectome a, b\n" + CSV,
        "Streamline counts,,,\n,,,\n" + CSV + "\n\n",
        "0,1,2,3\n" + CSV,
        "V1,V2,V3,V4\n" + CSV,
        ",0,1,2,3\n" + "".join(f"{n},{row}\n" for n, row in enumerate(CSV.split())),
        "n/a" + CSV[1:],
        "7,1.5,0,2\n0,7,3000,0\n0,0,7,4\n0,0,0,7\n",
        "0,0,0,0\n1.5,0,0,0\n0,3000,0,0\n2,0,4,0\n",
        "0,3,0,1\n0,0,1000,0\n0,5000,0,4\n3,0,4,0\n",
        EDGES,
        EDGES.replace("2 3 3000", "3 2 3000"),
        "source,target,weight\n" + EDGES.replace(" ", ","),
        EDGES + "2 1 1.5\n4 1 2\n3 2 3000\n4 3 4\n",
    ],
)
def test_spellings_of_one_unlabelled_matrix(read, text):
    connectome = read(text)
    assert connectome.matrix.tolist() == MATRIX
    assert connectome.labels is None


@pytest.mark.parametrize(
    "text",
    [
        LABELLED,
        LABELLED.replace("Node", ""),
        LABELLED.replace("Node,", ""),
        LABELLED.partition("\n")[2],
        "a,b,c,d\n" + CSV,
        '"","a","b","c","d"\n' + "".join(f'"{n}",{row}\n' for n, row in enumerate(CSV.split(), 1)),
        "Node,a,b,c,d\nd,2,0,4,0\nc,0,3000,0,4\na,0,1.5,0,2\nb,1.5,0,3000,0\n",
    ],
)
def test_spellings_of_one_labelled_matrix(read, text):
    connectome = read(text)
    assert connectome.matrix.tolist() == MATRIX
    assert connectome.labels == tuple("abcd")


def test_repeated_labels_are_told_apart(read):
    assert read(LABELLED.replace("c", "a")).labels == ("a (1)", "b", "a (3)", "d")


@pytest.mark.parametrize("delimiter", [",", "\t", " "])
def test_a_file_that_tck2connectome_wrote(read, delimiter):
    # MRtrix3 3.0.3, on nine synthetic streamlines weighted 0.25, 0.5 ... 2.25.
    text = "0,1.5,2.25,0,0\n0,0,0,0,1.5\n0,0,0,0,0\n0,0,0,2.25,3.75\n0,0,0,0,0\n"
    expected = np.zeros((5, 5))
    ends = [(1, 2)] * 3 + [(3, 1)] * 2 + [(2, 5), (4, 5), (4, 5)]
    for number, (first, second) in enumerate(ends, 1):
        expected[first - 1, second - 1] += number / 4
    assert np.array_equal(read(text.replace(",", delimiter)).matrix, expected + expected.T)


def test_every_double_is_read_exactly(read):
    upper = np.triu(10 ** np.random.default_rng(0).uniform(-300, 300, (40, 40)), 1)
    for digits in ("{!r}", "{:.18e}"):
        text = "\n".join(",".join(map(digits.format, row)) for row in upper.tolist())
        assert np.array_equal(read(text).matrix, upper + upper.T)


def test_three_by_three_is_a_matrix_only_if_it_cannot_be_edges(read):
    assert read("0,5,2\n5,0,7\n2,7,0\n").matrix[1, 2] == 7
    for text in ("1 2 5\n1 3 2\n2 3 7\n", "0 1 5\n0 2 2\n1 2 7\n", "1.0 2.0 5\n1 3 2\n2 3 7\n"):
        with pytest.raises(DataError, match="three nodes or a list of edges"):
            read(text)
    assert read("1 2 5\n1 3 2\n2 3 7\n", "edges").matrix[1, 2] == 7


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace("3000", "nan", 1), "nan in row 2, column 3"),
        (CSV.replace("3000", "", 1), "nan in row 2, column 3"),
        (CSV.replace("3000", "1e999", 1), "inf in row 2, column 3"),
        (LABELLED.replace("3000", "-1"), r"-1 in row 2, column 3 \('b' to 'c'\), and 1 more"),
        (CSV.replace("3000", "true", 1), "row 2, column 3: 'true' is not a number"),
        (CSV.replace(".", ","), "row 3 has 4 cells, but row 1 has 5"),
        ("0;8.550;0;2\n0;0;3;0\n0;0;0;4\n0;0;0;0\n", "'8.550' could have a decimal mark"),
        ("0\t8.550\t0\t2\n0\t0\t3\t0\n0\t0\t0\t4\n0\t0\t0\t0\n", "'8.550' could have a decimal"),
        (CSV.rpartition("2,0,4")[0], "3 × 4 values"),
        (CSV.rpartition(",0,4")[0], "row 4 has 1 cells"),
        ("x,5,8,9\n5,0,1,1\n8,1,0,1\n9,1,1,0\n", "'x' is not a number"),
        (LABELLED.replace("\nb", "\nx"), "names its rows and columns differently"),
        (LABELLED.replace("\nb", '\n"b'), "quotation mark in the row of 'b,1.5.* is never closed"),
        (EDGES.rstrip(), "may be cut short"),
        (EDGES + "1 2 7\n", "lists the edge 1–2 twice"),
        (EDGES + "0 2 7\n", "row 6: 0 is no node id"),
        (EDGES + "1.5 2 7\n", "row 6: 1.5 is no node id"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(read, text, message):
    with pytest.raises(DataError, match=f"matrix.txt.*{message}") as caught:
        read(text)
    assert not isinstance(caught.value, EmptyConnectomeError)


@pytest.mark.parametrize("text", ["", "\n\n", "source\ttarget\n", "0,0\n0,0\n", "5,0\n0,5\n"])
def test_a_file_without_edges_is_empty(read, text):
    with pytest.raises(EmptyConnectomeError, match=r"matrix\.txt"):
        read(text)
