"""Finding and reading each scan's own SIFT2 coefficient and interface image."""

import nibabel
import numpy as np
import pytest

from connharm.bids.normalization_files import (
    find_interface_image,
    find_mu,
    interface_volume,
    read_mu,
)
from connharm.errors import DataError, LimitError, MissingInputError, UsageError
from tests.bids.trees import dataset, put, selection


@pytest.fixture
def scans(tmp_path):
    dataset(tmp_path / "derivatives/w", "mrtrix", people=["01"], sessions=["1", "2"])
    return selection(tmp_path).scans


def test_mu_is_the_sessions_own(tmp_path, scans):
    folder = tmp_path / "derivatives/w/sub-01/ses-1"
    path = put(folder / "tractogram/sub-01_ses-1_mu.txt")
    assert find_mu(scans[0]) == path
    with pytest.raises(MissingInputError, match="sub-01_ses-2"):
        find_mu(scans[1])
    put(folder / "dwi/sub-01_ses-1_model-sift2_mu.txt")
    with pytest.raises(UsageError, match="several SIFT2 coefficients"):
        find_mu(scans[0])


def test_mu_is_the_runs_own(tmp_path):
    for run in "12":
        put(tmp_path / f"sub-01/dwi/sub-01_run-{run}_connectome.csv")
    paths = [put(tmp_path / f"sub-01/dwi/sub-01_run-{run}_mu.txt") for run in "12"]
    assert [find_mu(scan) for scan in selection(tmp_path).scans] == paths


def test_mu_of_a_listed_file_must_name_the_person(tmp_path):
    table = put(tmp_path / "t.csv", "id,file\np1,p1.csv\np11,p11.csv\n")
    first, second = selection(tmp_path, covariates=table).scans
    path = put(tmp_path / "p11_mu.txt")
    assert find_mu(second) == path
    with pytest.raises(MissingInputError):
        find_mu(first)


def test_the_nearest_interface_image_is_taken(tmp_path, scans):
    with pytest.raises(MissingInputError, match="`gmwmi_pattern`"):
        find_interface_image(scans[0], tmp_path, None)
    raw = put(tmp_path / "sub-01/anat/sub-01_gmwmi.nii")
    assert find_interface_image(scans[0], tmp_path, None) == raw
    person = put(tmp_path / "derivatives/w/sub-01/anat/sub-01_label-GMWMI_mask.nii.gz")
    session = put(tmp_path / "derivatives/w/sub-01/ses-2/anat/gmwmi.nii.gz")
    assert [find_interface_image(scan, tmp_path, None) for scan in scans] == [person, session]
    put(person.with_name("sub-01_space-MNI_gmwmi.nii.gz"))
    with pytest.raises(UsageError, match="several interface images"):
        find_interface_image(scans[0], tmp_path, None)


def test_patterns(tmp_path, scans):
    paths = [put(tmp_path / f"act/sub-01_ses-{session}_seed.nii") for session in "12"]
    put(tmp_path / "act/sub-010_ses-1_seed.nii")
    for pattern, expected in [
        ("act/sub-{subject}_ses-{session}_seed.nii", paths),
        (f"{tmp_path}/**/sub-{{subject}}*.nii", paths),
        ("act/sub-{subject}_ses-1_seed.nii", paths[:1] * 2),
    ]:
        assert [find_interface_image(scan, tmp_path, pattern) for scan in scans] == expected
    for pattern, message in [("act/{sub}.nii", "knows only"), ("act/*.nii", "lacks {subject}")]:
        with pytest.raises(UsageError, match=message):
            find_interface_image(scans[0], tmp_path, pattern)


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
    assert read_mu(put(tmp_path / "mu.txt", "4.01075")) == 4.01075  # As tcksift2 3.0.3 wrote it.
    assert read_mu(put(tmp_path / "mu.txt", "# command_history: tcksift2\n1.2e-03\n")) == 0.0012
    for text in ("", "0", "-1", "nan", "1 2"):
        with pytest.raises(DataError, match="one positive number"):
            read_mu(put(tmp_path / "mu.txt", text))
