"""Node tables and lookup files."""

import openpyxl
import pytest

from connharm.errors import DataError
from connharm.formats.nodes import read_nodes


def written(tmp_path, text):
    (tmp_path / "file.txt").write_text(text)
    return tmp_path / "file.txt"


@pytest.mark.parametrize(
    "text",
    [
        "index\tname\n0\tbackground\n1\tNA\n2\tb\n3\tc\n",
        "index\tlabel\tname\n2001\tNA\tx\n9170\tb\ty\n4001\tc\tz\n",
        "Atlas of 2020\n\nLabel; Name\n1; NA\n2; b\n3; c\n",
        "name,index\nc,3\nNA,1\nb,2\n",
        "# MRtrix3\n0 ??? Unknown 0 0 0 0\n1 L.A NA 9 9 9 255\n2 L.B b 9 9 9 255\n"
        "2 L.B b-Proper 9 9 9 255\n\n3 R.C c 9 9 9 255\n",
        "1   NA   9 9 9 0\n2   b   9 9 9 0\n3   c   9 9 9 0\n",
        '1 9 9 9 1 1 1 "NA"\n2 9 9 9 1 1 1 "b"\n3 9 9 9 1 1 1 "c"\n',
        "FAG NA 2001\nFAD b 2002\nF1G c 2101\n",
        "1 NA\n2 b\n3 c\n",
        "1,NA\n,\n2,b\n3,c\n",
        "NA\nb\nc\n",
    ],
)
def test_node_tables(tmp_path, text):
    nodes = read_nodes(written(tmp_path, text))
    assert nodes.to_dict("list") == {"label": ["NA", "b", "c"], "hemisphere": [None] * 3}


def test_hemispheres_and_labels_that_repeat(tmp_path):
    nodes = read_nodes(written(tmp_path, "label,hemi\ncuneus,Left\ncuneus,rh\nvermis,n/a\n"))
    assert nodes.label.tolist() == ["cuneus (1)", "cuneus (2)", "vermis"]
    assert nodes.hemisphere.tolist() == ["L", "R", None]


@pytest.mark.parametrize("name", ["nodes.xlsx", "nodes.xlsm"])
def test_a_workbook(tmp_path, name):
    workbook = openpyxl.Workbook()
    for row in [["index", "name"], [2, "b"], ["1.0", "a"]]:
        workbook.active.append(row)
    workbook.save(tmp_path / name)
    assert read_nodes(tmp_path / name).label.tolist() == ["a", "b"]


def test_an_old_workbook_is_told_by_name(tmp_path):
    (tmp_path / "nodes.xls").write_bytes(b"\xd0\xcf\x11\xe0")
    with pytest.raises(DataError, match=r"does not read \.xls files"):
        read_nodes(tmp_path / "nodes.xls")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "does not name every node"),
        ("index\tname\n1\ta\n2\t\n", "does not name every node"),
        ("index\tname\n1\ta\nTotal\t1\n", "'Total' is no node index"),
        ("label\themisphere\na\tup\n", "'up' is no hemisphere"),
        ("index\tcolour\n1\tred\n", "no column 'label' or 'name'"),
    ],
)
def test_bad_node_tables(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read_nodes(written(tmp_path, text))
