"""Node tables, interface images and SIFT2's coefficient."""

import nibabel
import numpy as np
import pytest

from connharm.errors import DataError, LimitError
from connharm.formats.binary import interface_volume
from connharm.formats.nodes import read_nodes
from connharm.formats.text import read_mu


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


def saved(tmp_path, data, zooms=(1.25, 2, 2), unit="mm"):
    image = nibabel.Nifti1Image(data, np.diag([-zooms[0], *zooms[1:], 1]))
    image.header.set_xyzt_units(unit)
    nibabel.save(image, tmp_path / "gmwmi.nii.gz")
    return tmp_path / "gmwmi.nii.gz"


def test_interface_volume_counts_positive_voxels(tmp_path):
    data = np.zeros((4, 4, 4, 1), np.float32)
    data[0, 0, :, 0] = [0.01, 1, np.nan, -1]
    assert interface_volume(saved(tmp_path, data)) == 2 * 5
    in_microns = saved(tmp_path, data, (1250, 2000, 2000), "micron")
    assert interface_volume(in_microns) == pytest.approx(10)


def test_bad_interface_images(tmp_path):
    with pytest.raises(DataError, match="marks no interface"):
        interface_volume(saved(tmp_path, np.zeros((4, 4, 4))))
    with pytest.raises(DataError, match="three dimensions"):
        interface_volume(saved(tmp_path, np.ones((4, 4, 4, 5))))
    path = saved(tmp_path, np.random.default_rng(0).random((9, 9, 9)))
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(DataError, match="damaged"):
        interface_volume(path)
    header = nibabel.Nifti1Header()
    header.set_data_shape((9000, 9000, 9000))
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(LimitError):
        interface_volume(tmp_path / "huge.nii")


def test_mu(tmp_path):
    assert read_mu(written(tmp_path, "4.01075")) == 4.01075  # As tcksift2 3.0.3 wrote it.
    assert read_mu(written(tmp_path, "# command_history: tcksift2\n1.2e-03\n")) == 0.0012
    for text in ("", "0", "-1", "nan", "1 2"):
        with pytest.raises(DataError, match="one positive number"):
            read_mu(written(tmp_path, text))
