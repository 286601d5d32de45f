"""The BIDS filter file, and the configuration for pybids."""

import json

import pytest

from connharm.bids.filters import PYBIDS_CONFIG
from connharm.errors import DataError, UsageError
from tests.bids.trees import dataset, names, put, selection


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"dwi": {"acquisition": None, "datatype": "dwi"}, "t1w": {"run": 9}}, ["sub-01_run-01"]),
        ({"dwi": {"acquisition": "*", "run": [2, 3]}}, ["sub-01_acq-a_run-02"]),
        ({"run": 1, "acq": ["a", None]}, ["sub-01_acq-a_run-01", "sub-01_run-01"]),
    ],
)
def test_filter_file(tmp_path, filters, expected):
    for entities in ("run-01", "acq-a_run-01", "acq-a_run-02"):
        put(tmp_path / f"sub-01/dwi/sub-01_{entities}_atlas-A_connectome.csv")
    assert names(tmp_path, filter_file=put(tmp_path / "f.json", json.dumps(filters))) == expected


def test_filter_file_settles_versions_and_names_its_mistakes(tmp_path):
    for desc in ("raw", "sift"):
        put(tmp_path / f"sub-01/dwi/sub-01_atlas-A_meas-count_desc-{desc}_relmat.tsv")
    with pytest.raises(UsageError, match="`bids_filter_file`"):
        selection(tmp_path)
    file = put(tmp_path / "f.json", '{"connectome": {"desc": "sift", "meas": "count"}}')
    assert "desc-sift" in selection(tmp_path, filter_file=file).scans[0].weights.path.name
    with pytest.raises(UsageError, match="Did you mean 'session'"):
        selection(tmp_path, filter_file=put(file, '{"dwi": {"sesion": "1"}}'))
    with pytest.raises(DataError, match=r"f\.json is damaged"):
        selection(tmp_path, filter_file=put(file, "{'dwi': 1}"))


def test_the_shipped_config_lets_pybids_query_the_measure(tmp_path):
    from bids import BIDSLayout

    config = ["bids", "derivatives", str(PYBIDS_CONFIG)]
    layout = BIDSLayout(dataset(tmp_path), validate=False, config=config)
    assert len(layout.get(meas="length", atlas="Desikan", suffix="relmat")) == 3
