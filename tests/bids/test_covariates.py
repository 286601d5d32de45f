"""Tables as people save them give the clean table's result, or a message with the cause."""

import json
import logging

import numpy as np
import openpyxl
import pandas as pd
import pytest

from connharm.bids.covariates import read_covariates
from connharm.bids.scans import Query
from connharm.bids.selection import find_scans
from connharm.errors import DataError, MissingInputError
from tests.bids.trees import dataset, put

CLEAN = "participant_id,site,age,sex\nsub-01,Boston,23.5,F\nsub-02,NA,89,M\nsub-03,01,n/a,O\n"
EXPECTED = pd.DataFrame(
    {
        "participant_id": ["sub-01", "sub-02", "sub-03"],
        "session_id": pd.array([None] * 3, dtype="str"),
        "scan_id": ["sub-01", "sub-02", "sub-03"],
        "site": ["Boston", "NA", "01"],
        "age": [23.5, 89, np.nan],
        "sex": ["F", "M", "O"],
    }
)


def covariates(bids_dir, used=("age", "sex"), site="site", **options):
    query = Query(bids_dir, **options)
    return read_covariates(query, find_scans(query)[0].scans, site, used)


def tsv(path, text):
    return put(path, text.replace(",", "\t"))


@pytest.fixture
def study(tmp_path):
    dataset(tmp_path / "derivatives/w", "m2g")
    return tmp_path


@pytest.fixture
def repeated(tmp_path):
    dataset(tmp_path / "derivatives/w", "m2g", people=["01", "02"], sessions=["01", "02"])
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace("23.5", "23,5"),
        CLEAN.replace("23.5", '"23,5"'),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        "Cohort of 2024, final\n\n" + CLEAN + "Exported on Monday\n",
        CLEAN.replace("participant_id,site,age,sex", " Participant ID , SITE,Age , Sex"),
        CLEAN.replace("participant_id", "Subject"),
        CLEAN.replace("sub-", ""),
        CLEAN.replace("sub-0", ""),
        CLEAN.replace("sub-01", "1.0").replace("sub-02", "SUB-002"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",F", ",female").replace(",M", ",MALE").replace(",O", ",Other"),
        CLEAN.replace("89", "89+"),
        CLEAN.replace("23.5", "\uff12\uff13.5").replace("Boston", "Boston\u00a0"),
        CLEAN.replace("n/a", "NA"),
        CLEAN.replace("n/a", ""),
        CLEAN + "sub-01,Boston,23.50,f\nsub-99,Paris,unknown,M\n",
    ],
)
def test_spellings_of_one_table(study, text):
    found = covariates(study, covariates=put(study / "table.csv", text))
    pd.testing.assert_frame_equal(found, EXPECTED)


def test_a_workbook(study):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me"])
    sheet = workbook.create_sheet("People")
    rows = [[1, "Boston", 23.5, "f"], [], [2, "NA", "89+", "m"], [3, "01", None, "o"]]
    for row in [["Our cohort"], [], ["ID", "Site", "Age", "Sex"], *rows]:
        sheet.append(row)
    sheet["ZZ900"].number_format = "0.0"
    workbook.save(study / "t.xlsx")
    pd.testing.assert_frame_equal(covariates(study, covariates=study / "t.xlsx"), EXPECTED)
    workbook.copy_worksheet(sheet)
    workbook.save(study / "t.xlsx")
    with pytest.raises(DataError, match="several sheets"):
        covariates(study, covariates=study / "t.xlsx")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("participant_id", "who"), "no column 'participant_id'"),
        (CLEAN.replace("23.5,F", "23,5,"), "'sub-01' has 5 cells under 4"),
        (CLEAN.replace("Boston,", ""), "'sub-01' has 3 cells under 4"),
        (CLEAN.replace("sex", "AGE"), "several columns named 'age'"),
        (CLEAN.replace("Boston", '"Boston'), "never closed"),
        (CLEAN.replace("23.5", '"23,500"'), "'23,500' could have a decimal mark"),
        (CLEAN + "sub-01,Boston,24,F\n", "sub-01 has '23.5' in .* and '24' in another row"),
        (CLEAN.replace("sub-01", "1") + "001,x,1,F\n", "'1', '001', and any could be sub-01"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(study, text, message):
    with pytest.raises(DataError, match=message):
        covariates(study, covariates=put(study / "table.csv", text))


def test_unreadable_tables(study):
    (study / "t.csv").write_bytes(CLEAN.replace("Boston", "Zürich").encode("cp1252"))
    with pytest.raises(DataError, match="Save it as UTF-8"):
        covariates(study, covariates=study / "t.csv")
    (study / "participants.tsv").symlink_to(".git/annex/objects/x")
    with pytest.raises(MissingInputError, match="datalad get"):
        covariates(study)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234", "2,5", "3"], [1.234, 2.5, 3]),
        (["1,234", "2.5", "3"], [1234, 2.5, 3]),
        (["1,234", "2", "3", "4,5"], [1.234, 2, 3]),
        (["1.234", "2.345", "3"], [1.234, 2.345, 3]),
        (["1.450.000", "1.234", "1 200"], [1450000, 1234, 1200]),
        (["1e3", "−2", ".5"], [1000, -2, 0.5]),
        (["23,50", "twenty", "1.0"], ["23.5", "twenty", "1"]),
        (["None", "+", "NaN"], ["None", "+", -1]),
        (["1_000", "inf", "2"], ["1_000", "inf", "2"]),
    ],
)
def test_numbers_and_text(study, cells, expected):
    rows = "".join(f"0{n}\t{cell}\n" for n, cell in enumerate(cells, 1))
    put(study / "participants.tsv", f"participant_id\tx\n{rows}")
    assert [-1 if pd.isna(v) else v for v in covariates(study, used=["x"]).x] == expected


def test_sidecars_give_levels_and_units(study):
    tsv(study / "participants.tsv", "participant_id,sex,age,arm\n01,1,18,1\n02,2,30,2\n03,2,6,3\n")
    assert covariates(study).sex.tolist() == [1, 2, 2]
    sidecar = {
        "sex": {"Levels": {"1": "Male", "2": {"Description": "A female participant"}}},
        "age": {"Units": "months"},
        "arm": {"Levels": {"1": "placebo", "2": "drug", "3": "both"}},
    }
    put(study / "participants.json", json.dumps(sidecar))
    found = covariates(study)[["sex", "age", "arm"]].to_dict("list")
    assert found == {"sex": ["M", "F", "F"], "age": [1.5, 2.5, 0.5], "arm": ["1", "2", "3"]}


def test_sites_are_text_and_keep_their_case(study):
    tsv(study / "participants.tsv", "participant_id,Centre\n01,1\n02,01\n03,n/a\n")
    assert covariates(study, site="centre").centre.fillna("?").tolist() == ["1", "01", "?"]
    tsv(study / "participants.tsv", "participant_id,site\n01,Boston\n02,boston \n03,Boston \n")
    assert covariates(study).site.tolist() == ["Boston", "boston", "Boston"]


def test_used_columns_take_the_users_spelling(study):
    tsv(study / "participants.tsv", "participant_id,AGE,MMSE total,Hand\n01,1,2,L\n")
    found = covariates(study, used=["mmse_total", "absent"])
    assert list(found)[3:] == ["age", "mmse_total", "Hand"]
    assert found.age.isna().tolist() == [False, True, True]


def test_a_label_is_not_matched_to_another_persons_row(tmp_path):
    dataset(tmp_path, "m2g", people=["1", "01"])
    tsv(tmp_path / "participants.tsv", "participant_id,age\nsub-1,30\n")
    assert covariates(tmp_path).age.fillna(0).tolist() == [0, 30]
    assert covariates(tmp_path, participants=("01",)).age.isna().all()


def test_all_sources_are_joined_by_person_and_session(repeated):
    tsv(repeated / "participants.tsv", "participant_id,sex\nsub-01,F\nsub-02,M\n")
    tsv(repeated / "sub-01/sub-01_sessions.tsv", "session_id,site,age\nses-02,B,21\nses-01,A,20\n")
    tsv(repeated / "sub-02/sub-02_sessions.tsv", "session_id,age\nses-01,40\n")
    tsv(repeated / "phenotype/iq.tsv", "participant_id,session_id,iq\n01,n/a,99\n02,ses-02,101\n")
    extra = put(repeated / "t.csv", "subject,session,site,age\n2,1,A,40.0\n2,2,C,42\n")
    found = covariates(repeated, covariates=extra)
    assert found.session_id.tolist() == ["ses-01", "ses-02"] * 2
    assert found.scan_id[1] == "sub-01_ses-02"
    assert found[["sex", "site", "age"]].to_dict("list") == {
        "sex": list("FFMM"),
        "site": list("ABAC"),
        "age": [20, 21, 40, 42],
    }
    assert found.iq.fillna(0).tolist() == [99, 99, 0, 101]


def test_disagreeing_sources_stop_the_run_only_if_it_matters(study, caplog):
    caplog.set_level(logging.INFO)
    tsv(study / "participants.tsv", "participant_id,age,weight,dx\n01,20,70,AD\n02,30,80,CN\n")
    extra = put(study / "t.csv", "id,weight\n01,71\n")
    assert "weight" not in covariates(study, covariates=extra)
    assert "'weight' is left out" in caplog.text
    put(extra, "id,age,dx\n01,21,AD\n02,n/a,AD\n")
    with pytest.raises(DataError) as caught:
        covariates(study, covariates=extra)
    assert f"'age': sub-01 has '20' in {study}/participants.tsv and '21' in {extra}" in str(
        caught.value
    )
    assert "'dx': sub-02 has 'CN'" in str(caught.value)


def test_a_derivative_bids_dir_looks_in_the_enclosing_dataset(tmp_path):
    root = dataset(tmp_path / "derivatives/qsirecon/derivatives/qsirecon-W", "qsirecon")
    tsv(tmp_path / "participants.tsv", CLEAN)
    pd.testing.assert_frame_equal(covariates(root), EXPECTED)
    for only_ids in ("participant_id\nsub-01\n", "\ufeffparticipant_id\rsub-01\r"):
        tsv(root / "participants.tsv", only_ids)
        pd.testing.assert_frame_equal(covariates(root), EXPECTED)
    tsv(root / "participants.tsv", "participant_id,age\nsub-01,50\n")
    assert covariates(root).age[0] == 50


@pytest.fixture
def pooled(tmp_path):
    people = {"A": ["01", "02"], "B": ["01", "03"]}
    roots = {s: dataset(tmp_path / s / "derivatives/m2g", "m2g", p) for s, p in people.items()}
    return {"derivatives": tuple(f"{site}={root}" for site, root in roots.items())}


@pytest.mark.parametrize("bids_dir", [".", "A"])
def test_pooled_datasets_bring_their_own_tables(tmp_path, pooled, bids_dir):
    tsv(tmp_path / "A/participants.tsv", "participant_id,age,iq\n01,11,1\n02,12,2\n03,13,3\n")
    tsv(tmp_path / "B/participants.tsv", "participant_id,age,site\n01,21,n/a\n03,23,Annex\n")
    found = covariates(tmp_path / bids_dir, **pooled)
    assert found.participant_id.tolist() == ["sub-02", "sub-03", "sub-A01", "sub-B01"]
    assert found.age.tolist() == [12, 23, 11, 21]
    assert found.iq.fillna(0).tolist() == [2, 0, 1, 0]
    assert found.site.tolist() == ["A", "Annex", "A", "B"]
    assert covariates(tmp_path / bids_dir, participants=("B01",), **pooled).age.tolist() == [21]
    assert "scaner" not in covariates(tmp_path / bids_dir, site="scaner", **pooled)


def test_one_table_for_pooled_datasets_must_say_whose_row_is_whose(tmp_path, pooled):
    table = tmp_path / "t.csv"
    for text in ("id,age\nA01,11\nsub-B01,21\n", "id,site,age\n01,B,21\n01,A,11\n"):
        found = covariates(tmp_path, covariates=put(table, text), **pooled)
        assert found.age.tolist()[2:] == [11, 21]
    with pytest.raises(DataError, match="Write the id as sub-A01"):
        covariates(tmp_path, covariates=put(table, "id,age\n01,11\n"), **pooled)


def test_the_site_can_be_a_field_of_the_dwi_sidecars(repeated):
    def sidecar(name, **fields):
        put(repeated / name, json.dumps(fields))

    sidecar("dwi.json", DeviceSerialNumber="007")
    sidecar("sub-01/ses-01/dwi/sub-01_ses-01_dir-AP_dwi.json", DeviceSerialNumber=45)
    sidecar("sub-01/ses-01/dwi/sub-01_ses-01_dir-PA_dwi.json", DeviceSerialNumber="45")
    sidecar("sub-01/ses-02/dwi/sub-01_ses-02_dwi.json", EchoTime=0.1)
    put(repeated / "sub-02/ses-01/dwi/sub-02_ses-01_dwi.nii.gz")
    found = covariates(repeated, site="DeviceSerialNumber").DeviceSerialNumber
    assert found.fillna("?").tolist() == ["45", "007", "007", "?"]
    sidecar("sub-01/ses-01/dwi/sub-01_ses-01_dir-PA_dwi.json", DeviceSerialNumber="46")
    with pytest.raises(DataError, match=r"sub-01_ses-01: '45' in .*'46' in"):
        covariates(repeated, site="DeviceSerialNumber")


def test_an_id_keeps_its_leading_zeros_whoever_is_selected(study):
    rows = ["sub-01,A,08,007,05,01", "sub-02,A,09,7,12,02", "sub-03,A,10,120,16,01"]
    tsv(study / "participants.tsv", "\n".join(["participant_id,site,age,kit,school,group", *rows]))
    put(study / "participants.json", json.dumps({"school": {"Units": "years"}}))
    found = covariates(study)
    assert found.kit.tolist() == ["007", "7", "120"]
    assert found[["age", "school", "group"]].values.tolist() == [[8, 5, 1], [9, 12, 2], [10, 16, 1]]
    assert covariates(study, participants=("03",)).kit.tolist() == ["120"]
