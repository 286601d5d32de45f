"""Node tables and lookup files."""

import openpyxl
import pytest

from connharm.errors import DataError
from connharm.formats.nodes import read_nodes
from connharm.workflows.node_order import NodeOrder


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


@pytest.mark.parametrize(
    "header",
    [
        "name\tx\ty\tz",
        "ROI Name\tR\tA\tS",
        "name\tx.mni\ty.mni\tz.mni",
        "name\tMNI X\tMNI Y\tMNI Z",
        "name\tx-cog\ty-cog\tz-cog",
        "name\tX (mm)\tY (mm)\tZ (mm)",
    ],
)
def test_coordinates_follow_their_nodes(tmp_path, header):
    rows = "\tindex\nb\t4,125\t−5\t6\t2\nnone\tn/a\t\tNaN\t0\na\t-1.500\t2\t3\t1\n"
    nodes = read_nodes(written(tmp_path, header + rows))
    assert nodes[["x", "y", "z"]].to_numpy().tolist() == [[-1.5, 2, 3], [4.125, -5, 6]]


def test_mni_coordinates_go_before_others(tmp_path):
    nodes = read_nodes(written(tmp_path, "name,x,y,z,x.mni,y.mni,z.mni\na,0,0,0,1,2,3\n"))
    assert nodes.loc[0, ["x", "y", "z"]].tolist() == [1, 2, 3]


def test_unreadable_coordinates_cost_only_the_brain_view(tmp_path, caplog):
    nodes = read_nodes(written(tmp_path, "name,x,y,z\na,1,2,3\nb,left,2,3\n"))
    assert list(nodes) == ["label", "hemisphere"]
    assert "'left' is no coordinate" in caplog.text


def test_a_node_file_of_brainnet_viewer(tmp_path):
    path = tmp_path / "atlas.node"
    path.write_text("# AAL\n-38.65\t-5.68\t50.94\t1\t2\tPreCG.L\n41.37 -8.21 52.09 1 2 -\n")
    nodes = read_nodes(path)
    assert (nodes.label.tolist(), nodes.x.tolist()) == (["PreCG.L", "2"], [-38.65, 41.37])
    path.write_text("1 2 3 a\n")
    with pytest.raises(DataError, match="no node file of BrainNet Viewer"):
        read_nodes(path)


def test_coordinates_join_by_label_unless_they_are_mirrored(tmp_path, caplog):
    known = read_nodes(written(tmp_path, "name,x,y,z\nrh-a,9,1,1\nlh-a,-9,2,2\nstem,0,n/a,3\n"))
    order = NodeOrder(("lh-a", "stem", "rh-a"), "a scan")
    assert order.table(known)["x"].fillna(99).tolist() == [-9, 99, 9]
    assert "x" not in order.table(known.assign(x=-known["x"]))
    assert "mirrored" in caplog.text
