"""Which scans the labels and files of --exclude name."""

import pytest

from connharm.bids.exclusions import Exclusions
from connharm.errors import DataError, MissingInputError, UsageError

SCANS = ["sub-01_ses-1", "sub-01_ses-2_run-1", "sub-01_ses-2_run-2", "sub-010", "sub-02_ses-1"]


@pytest.mark.parametrize(
    ("label", "named"),
    [
        ("sub-01", SCANS[:3]),
        ("1", SCANS[:3]),
        ("sub-01_ses-2", SCANS[1:3]),
        ("01_ses-2_run-2", SCANS[2:3]),
        ("sub-01/ses-1/", SCANS[:1]),
        ("sub-01_ses-1_atlas-A_desc-hurdle_relmat.tsv", SCANS[:1]),
        ("sub-010,sub-02", SCANS[3:]),
        ("sub-010_ses-1", []),
    ],
)
def test_a_label_names_its_own_scans(label, named):
    assert list(Exclusions([label]).reasons(SCANS)) == named


@pytest.mark.parametrize(
    "text",
    [
        "# Failed\n\nsub-01_ses-1 motion, severe\nsub-010\n",
        "\ufeffsub-01_ses-1\tmotion, severe\r\nsub-010\tn/a\r\n",
        'sub-01_ses-1,"motion, severe"\nsub-010,\n',
        "sub-01_ses-1  # motion, severe\n010",
        "Failed scans\nSubject;Session;Reason\n1;1;motion, severe\n10;;\n",
        "scan_id\treason\nsub-01_ses-1\tmotion, severe\nsub-010\t\n",
    ],
)
def test_a_file_gives_labels_and_reasons(text, tmp_path):
    (path := tmp_path / "qc.csv").write_text(text, newline="")
    assert Exclusions([str(path)]).reasons(SCANS) == {SCANS[0]: "motion, severe", SCANS[3]: ""}


@pytest.mark.parametrize(
    "text",
    [
        "sub-01\tses-1\n",
        "sub-01 sub-02\n",
        "sub-01,2\n",
        "sub-01 fail\nsub-02 pass\n",
        "participant_id,qc_status\nsub-01,fail\nsub-02,pass\n",
        "participant_id,visit\nsub-01,2\n",
    ],
)
def test_a_file_that_could_mean_something_else_is_refused(text, tmp_path):
    (path := tmp_path / "qc.csv").write_text(text)
    with pytest.raises(DataError, match=r"qc\.csv"):
        Exclusions([str(path)])


def test_a_missing_file_and_a_doubtful_label_are_refused():
    with pytest.raises(MissingInputError):
        Exclusions(["qc.txt"])
    assert list(Exclusions(["01"]).reasons(["sub-01", "sub-001"])) == ["sub-01"]
    with pytest.raises(UsageError, match="could mean '001', '01'"):
        Exclusions(["1"]).reasons(["sub-01", "sub-001"])


def test_a_typed_label_must_name_a_scan_and_a_file_some(tmp_path, caplog):
    (path := tmp_path / "qc.txt").write_text("sub-01\nsub-77\n")
    Exclusions([str(path)]).require_known(SCANS, is_whole_study=True)
    assert "'sub-77'" in caplog.text
    for arguments in (["sub-01", "sub-02_ses-2"], [str(path)]):
        with pytest.raises(UsageError, match="names no scan"):
            Exclusions(arguments).require_known(SCANS[3:], is_whole_study=True)


def test_a_list_that_names_nobody_does_not_pass_in_silence(tmp_path, caplog):
    (path := tmp_path / "qc.csv").write_text("participant_id,reason,remarks\n,motion,\n")
    with pytest.raises(DataError, match="'motion' names nobody"):
        Exclusions([str(path)])
    path.write_text("")
    assert not Exclusions([str(path)]).reasons(SCANS)
    assert "lists nobody" in caplog.text
