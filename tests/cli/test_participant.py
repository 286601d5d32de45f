"""The per-scan steps, against their definitions."""

import json
from dataclasses import replace

import nibabel
import numpy as np
import pytest

import connharm
from connharm.workflows.demo_dataset import write_dataset
from tests.commands import QUICK, matrix_files, read_edges, run, stops, study_of, with_scans


def test_writes_a_labelled_matrix_a_sidecar_and_a_page(cohort, study, out):
    run(study, out, "participant", "--participant_label", "sub-01")
    stem = "sub-01/ses-1/dwi/sub-01_ses-1_atlas-Desikan_meas-count_desc-thresholded_relmat"
    written = {path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file()}
    assert {name for name in written if not name.startswith("logs/")} == {
        ".bidsignore",
        "dataset_description.json",
        "descriptions.tsv",
        "sub-01_ses-1.html",
        f"{stem}.tsv",
        f"{stem}.json",
    }
    header, first, *_ = (out / f"{stem}.tsv").read_text().splitlines()
    assert header.split("\t") == ["Node", *cohort.nodes["label"]]
    assert first.startswith(cohort.nodes["label"][0] + "\t")


def test_absolute_and_relative_thresholds(cohort, study, out):
    edges = cohort.edges
    weight, share = np.median(edges), 0.01
    run(study, out, "participant", "--min-weight", weight)
    assert np.array_equal(read_edges(out, cohort, "thresholded"), edges * (edges >= weight))
    run(study, out, "participant", "--min-fraction", share)
    kept = edges >= share * edges.sum(axis=1, keepdims=True)
    assert np.array_equal(read_edges(out, cohort, "thresholded"), edges * kept)


def test_density_keeps_the_strongest_share(cohort, study, out):
    run(study, out, "participant", "--density", "0.25")
    rank = (-cohort.edges).argsort(axis=1).argsort(axis=1)
    expected = cohort.edges * (rank < round(0.25 * cohort.edges.shape[1]))
    assert np.array_equal(read_edges(out, cohort, "thresholded"), expected)


def test_normalises_by_the_total_or_a_column(cohort, tmp_path, out):
    volume = np.linspace(900, 1500, len(cohort.scans))
    study = study_of(with_scans(cohort, icv=volume), tmp_path)
    for by, divisor in (("total", cohort.edges.sum(axis=1)), ("icv", volume)):
        run(study, out, "participant", "--normalize", by, "--min-fraction", "0")
        expected = cohort.edges / divisor[:, None]
        np.testing.assert_allclose(read_edges(out, cohort, "thresholded"), expected, rtol=1e-12)
    assert "'icv'" in stops(64, study, out, "participant", "--normalize", "ivc")


def test_multiplies_by_the_sift2_coefficient(cohort, tmp_path, out):
    study = study_of(cohort, tmp_path, "qsiprep")
    assert "mu" in stops(66, study, out, "participant", "--normalize", "mu")
    mu = np.linspace(1e-4, 2e-4, len(cohort.scans))
    for path, value in zip(sorted(study.rglob("*.mat")), mu, strict=True):
        path.with_name(f"{path.name.partition('_space')[0]}_mu.txt").write_text(f"{value}\n")
    run(study, out, "participant", "--normalize", "mu", "--min-fraction", "0")
    np.testing.assert_allclose(read_edges(out, cohort, "thresholded"), cohort.edges * mu[:, None])


def test_divides_by_the_interface_volume(cohort, study, out):
    voxels = np.arange(10, 10 + len(cohort.scans))
    (study / "masks").mkdir()
    for person, count in zip(cohort.scans["participant_id"], voxels, strict=True):
        image = (np.arange(64) < count).reshape(4, 4, 4) * np.float32(0.3)
        nibabel.save(
            nibabel.Nifti1Image(image, np.diag([2, 2, 3, 1])), study / f"masks/{person}.nii"
        )
    options = ("--normalize", "gmwmi", "--min-fraction", "0")
    assert "--gmwmi-pattern" in stops(66, study, out, "participant", *options)
    run(study, out, "participant", *options, "--gmwmi-pattern", "masks/sub-{subject}.nii")
    expected = cohort.edges / (12 * voxels[:, None])
    np.testing.assert_allclose(read_edges(out, cohort, "thresholded"), expected)


def test_a_property_takes_its_thresholds_and_mask_from_the_counts(tmp_path, out):
    simulation = connharm.simulate_cohort(site_sizes=(9, 8), nodes=12, repeat_share=0)
    cohort, study = simulation.cohort, tmp_path / "study"
    write_dataset(study, simulation, images=False)
    floor = np.quantile(cohort.edges[cohort.edges > 0], 0.1)
    options = ("--measure", "length", "--min-weight", floor)
    assert "property" in stops(64, study, out, "participant", *options, "--normalize", "total")
    run(study, out, "group", *options, *QUICK)
    counts = cohort.edges * (cohort.edges >= floor)
    np.testing.assert_allclose(
        read_edges(out, cohort, "thresholded"), cohort.lengths * (counts > 0)
    )
    mask = connharm.ConsistencyThreshold().fit(counts).mask_
    assert np.array_equal(read_edges(out, cohort, "gamma-glm").any(axis=0), mask)


def test_an_edge_list_grows_to_the_cohorts_largest_node(cohort, tmp_path, out):
    matrices = cohort.matrices
    matrices[0, -1] = matrices[0, :, -1] = 0
    cohort = replace(cohort, edges=connharm.to_edges(matrices))
    study = study_of(cohort, tmp_path, "m2g")
    run(study, out, "participant", "--participant-label", "01")
    run(study, out, "group", "--min-fraction", "0", *QUICK)
    assert np.array_equal(read_edges(out, cohort, "thresholded"), cohort.edges)


def test_group_inherits_the_node_table(cohort, tmp_path, out):
    study, table = study_of(cohort, tmp_path, "mrtrix"), tmp_path / "nodes.tsv"
    cohort.nodes.to_csv(table, sep="\t", index=False)
    run(study, out, "participant", "--nodes", table)
    run(study, out, "group", *QUICK)
    header = matrix_files(out, "gamma-glm")[0].read_text().splitlines()[0]
    assert header.split("\t")[1:] == cohort.nodes["label"].tolist()


@pytest.mark.parametrize("option", [("--density", "40"), ("--min-weight", "1,5"), ("--seed", "-1")])
def test_refuses_values_out_of_range(study, out, option):
    assert option[0] in stops(64, study, out, "participant", *option)


def test_hdf5_holds_the_same_weights_and_is_read_back(cohort, study, out, tmp_path):
    run(study, out, "participant", "--output-format", "h5", "--min-fraction", "0")
    assert not matrix_files(out, "thresholded")
    assert json.loads(matrix_files(out, "thresholded", "json")[0].read_text())["Weighted"]
    again = connharm.load_cohort(study, derivatives=out, min_fraction=0)
    assert np.array_equal(again.edges, cohort.edges)
    assert again.nodes["label"].tolist() == cohort.nodes["label"].tolist()
