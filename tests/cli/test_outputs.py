"""The output is a valid BIDS dataset that says where it came from."""

import csv
import json
import subprocess
import sys
from importlib.resources import files
from pathlib import Path
from urllib.parse import unquote, urlparse

import numpy as np
import pandas as pd
import pytest
from bids import BIDSLayout

import connharm
from tests.cohorts import ROOT
from tests.commands import (
    QUICK,
    STATISTICAL,
    contents,
    matrix_files,
    read_edges,
    read_table,
    run,
    small_cohort,
    stops,
    study_of,
    with_scans,
)
from tests.producers import write_connectomes, write_covariates


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    cohort = small_cohort((14, 12, 12), repeat_share=0.3)
    folder = tmp_path_factory.mktemp("finished")
    study, out = study_of(cohort, folder, "qsirecon"), folder / "out"
    before = contents(study)
    run(study, out, "participant")
    run(study, out, "group", "--method", *STATISTICAL)
    assert contents(study) == before
    return cohort, study, out


def test_passes_the_validator(finished):
    validator = Path(sys.executable).with_name("bids-validator-deno")
    config = ROOT / "bids_validator_cfg" / "config.json"
    call = [validator, finished[2], "--config", config]
    done = subprocess.run(call, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_pybids_queries_it(finished):
    cohort, _, out = finished
    config = ["bids", "derivatives", str(files("connharm.bids") / "pybids.json")]
    layout = BIDSLayout(out, validate=False, is_derivative=True, config=config)
    query = {"atlas": "Desikan", "desc": "hurdle", "suffix": "relmat", "extension": ".tsv"}
    assert len(layout.get(**query)) == len(cohort.scans)
    found = layout.get(subject="01", session="1", meas="radius2count", **query)
    assert [file.get_metadata()["Method"] for file in found] == ["hurdle"]


def test_every_sidecar_has_the_bep017_fields_and_sources_that_exist(finished):
    cohort, _, out = finished
    description = json.loads((out / "dataset_description.json").read_text())
    assert description["GeneratedBy"][0] == {"Name": "connharm", "Version": connharm.__version__}
    roots = {
        name: Path(unquote(urlparse(uri).path)) for name, uri in description["DatasetLinks"].items()
    }
    sidecars = list(out.glob("sub-*/**/*_relmat.json"))
    assert len(sidecars) == len(cohort.scans) * (1 + len(STATISTICAL))
    described = set(pd.read_csv(out / "descriptions.tsv", sep="\t")["desc_id"])
    for path in sidecars:
        sidecar = json.loads(path.read_text())
        flags = [sidecar[name] for name in ("Directed", "Weighted", "ValidDiagonal")]
        assert flags == [False, True, False]
        assert sidecar["RelationshipMeasure"] == "radius2count"
        assert urlparse(sidecar["Software"]).scheme
        assert sidecar["Settings"]["min_fraction"] == 1e-7
        assert path.name.split("_")[-2] in described
        (source,) = sidecar["Sources"]
        _, dataset, relative = source.split(":")
        assert ((roots[dataset] if dataset else out) / relative).is_file()


def test_every_table_describes_each_column(finished):
    tables = list(finished[2].glob("group/*_stats.tsv"))
    assert len(tables) > 10
    for path in tables:
        dictionary = json.loads(path.with_suffix(".json").read_text())
        for column in path.read_text().partition("\n")[0].split("\t"):
            assert dictionary[column]["Description"]


def test_keeps_its_settings_log_and_citations(finished):
    names = [path.name for path in (finished[2] / "logs").iterdir()]
    assert {"CITATION.md", "CITATION.bib"} <= set(names)
    assert sorted(name.split("_")[1] for name in names if name.endswith(".log")) == [
        "group",
        "participant",
    ]


@pytest.mark.parametrize("method", STATISTICAL)
def test_python_equals_the_command_line(finished, method):
    _, study, out = finished
    cohort = connharm.load_cohort(study, atlas="Desikan")
    masked = connharm.ConsistencyThreshold().fit_transform(cohort.edges)
    estimator = connharm.methods.method_class(method)()
    harmonized = estimator.fit_transform(masked, covariates=cohort.scans)
    np.testing.assert_allclose(read_edges(out, cohort, method), harmonized, rtol=1e-9)


def test_reports_only_needs_nothing_but_the_derivatives(finished, tmp_path):
    (report,) = finished[2].glob("group_*.html")
    before = report.read_bytes()
    report.unlink()
    run(tmp_path / "gone", finished[2], "group", "--reports-only")
    assert report.read_bytes() == before
    assert "no finished group run" in stops(66, finished[1], tmp_path, "group", "--reports-only")


def test_output_under_derivatives_is_never_taken_for_input(study):
    out = study / "derivatives" / "connharm"
    run(study, out, "group", *QUICK)
    before = contents(out)
    run(study, out, "group", *QUICK)
    assert contents(out) == before


def test_refuses_a_folder_that_is_not_its_own(study, tmp_path):
    other = tmp_path / "qsiprep"
    other.mkdir()
    (other / "dataset_description.json").write_text('{"GeneratedBy": [{"Name": "qsiprep"}]}')
    derivatives = study / "derivatives"
    for folder in (other, study, study / "results", derivatives, derivatives / "connectomes"):
        assert "another OUTPUT_DIR" in stops(73, study, folder, "participant")
    assert "not a folder" in stops(73, study, other / "dataset_description.json" / "x", "group")


def test_several_atlases_are_harmonized_apart(cohort, study, out):
    for path in list(study.rglob("*_relmat.tsv")):
        lines = path.read_text().splitlines()[:-2]
        smaller = "".join("\t".join(line.split("\t")[:-2]) + "\n" for line in lines)
        path.with_name(path.name.replace("Desikan", "Small")).write_text(smaller)
    assert "'Small'" in stops(64, study, out, "group", *QUICK)
    run(study, out, "group", "--atlas", "all", *QUICK)
    assert len(matrix_files(out, "gamma-glm")) == 2 * len(cohort.scans)
    assert len(list(out.glob("group_atlas-*.html"))) == 2


def test_pooled_people_with_one_label_are_never_merged(cohort, tmp_path, out):
    datasets = []
    for site, producer in zip("ABC", ("qsirecon", "relmat", "mrtrix"), strict=True):
        part = cohort.select((cohort.scans["site"] == site).to_numpy())
        labels = [f"sub-{number:02}" for number in range(len(part.scans))]
        part = with_scans(part, participant_id=labels)
        write_connectomes(part, tmp_path / site, producer)
        write_covariates(part.scans.drop(columns="site"), tmp_path / site)
        datasets.append(f"{site}={tmp_path / site}")
    (tmp_path / "pool").mkdir()
    options = ("group", "-d", *datasets, *QUICK)
    assert "differ in their measure" in stops(64, tmp_path / "pool", out, *options)
    run(tmp_path / "pool", out, *options, "--measure", "count=radius2count=weight")
    people = pd.read_csv(out / "participants.tsv", sep="\t").set_index("participant_id")
    assert len(people) == len(cohort.scans) == len(matrix_files(out, "gamma-glm"))
    assert people.loc["sub-B00", "source_participant_id"] == "sub-00"
    assert read_table(out, "modelgammaglm")["people"].tolist() == [10, 9, 8]


def test_labels_like_formulas_stay_text_and_read_back_unchanged(cohort, tmp_path, out):
    sites = {"A": "=SUM(1,2)", "B": "@site", "C": "-3"}
    labels = ["=1+1", "+a", "-b", "@c", "'=d", "-1.5", *cohort.nodes["label"][6:]]
    cohort = with_scans(cohort, site=cohort.scans["site"].map(sites))
    study = study_of(cohort, tmp_path, "mrtrix")
    (derivative,) = (study / "derivatives").iterdir()
    derivative.rename(derivative.with_name("+pipeline"))
    typed = [f"'{label}" if label == "'=d" else label for label in labels]
    cohort.nodes.assign(label=typed).to_csv(tmp_path / "nodes.csv", index=False)
    run(study, out, "participant", "--nodes", tmp_path / "nodes.csv")
    run(study, out, "group", "--method", "gamma-glm")

    cells = set()
    for path in out.rglob("*.tsv"):
        cells.update(*csv.reader(path.read_text().splitlines(), delimiter="\t"))
    assert {"'=SUM(1,2)", "'@site", "-3", "'=1+1", "''=d", "-1.5", "'+pipeline"} <= cells
    assert all(np.isfinite(float(cell)) for cell in cells if cell.startswith(tuple("=+-@")))

    (report,) = out.glob("group_*.html")
    page = report.read_text()
    # One region's own name starts with an apostrophe.
    assert ">=SUM(1,2)<" in page and page.count(">&#39;") == page.count(">&#39;=d<")
    run(study, out, "group", "--reports-only")
    assert report.read_text() == page
    (tmp_path / "filter.json").write_text('{"connectome": {"desc": "gammaglm"}}')
    again = connharm.load_cohort(study, derivatives=out, bids_filter_file=tmp_path / "filter.json")
    assert again.nodes["label"].tolist() == labels
    assert set(again.scans["source_dataset"]) == {"+pipeline"}


def test_users_text_stays_text(cohort, tmp_path, out):
    names = {"A": "<script>alert(1)</script>", "B": '../"x"\t$y$', "C": "Zürich\x1b[31m"}
    study = study_of(with_scans(cohort, site=cohort.scans["site"].map(names)), tmp_path)
    log = run(study, out, "group", "--method", "gamma-glm", "--reference-site", names["B"])
    assert "\x1b" not in log
    assert set(read_table(out, "modelgammaglm")["site"]) == set(names.values())
    assert names["A"] not in next(out.glob("group_*.html")).read_text()
    assert {path.name for path in tmp_path.iterdir()} == {"study", "out"}
