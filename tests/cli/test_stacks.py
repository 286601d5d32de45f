"""A stack gives the results of its scans in BIDS, at both levels and over reruns."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.io import savemat

from connharm.formats.stacks import stack, variables
from connharm.workflows import load
from tests.commands import (
    QUICK,
    matrix_files,
    model_of,
    read_edges,
    run,
    small_cohort,
    stops,
    study_of,
)
from tests.stacks import table_of

COHORT = small_cohort()


def saved(cohort, folder, name="all.mat"):
    """The arguments that name a stack and its table, but for the output and the level."""
    held = {"conn": np.moveaxis(cohort.matrices, 0, -1), "labels": cohort.nodes.label.tolist()}
    savemat(folder / name, held)
    return folder / name, ("--covariates", table_of(cohort, folder / f"{name}.csv"))


def matrices(output, desc):
    return {p.name.split("_atlas")[0]: p.read_bytes() for p in matrix_files(output, desc)}


def test_a_stack_gives_the_matrices_of_its_scans_in_bids(tmp_path, monkeypatch):
    cohort = small_cohort(repeat_share=0.2)
    left_out = ("--exclude", cohort.scans.scan_id[3], "--evaluation", "none")
    run(study_of(cohort, tmp_path), tmp_path / "bids", "group", *left_out)
    order = np.random.default_rng(0).permutation(len(cohort.scans))
    path, table = saved(cohort.select(order), tmp_path)

    reads, slabs = tmp_path / "reads", variables._mat_slabs

    def counted(*arguments):
        with reads.open("a") as file:
            file.write("x")
        return slabs(*arguments)

    monkeypatch.setattr(variables, "_mat_slabs", counted)
    monkeypatch.setattr(stack, "_MOST_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr(load, "READ_BLOCK_VALUES", 200)
    run(path, tmp_path / "out", "group", *table, *left_out, "--nprocs", "2")
    assert reads.read_text() == "x"
    for desc in ("thresholded", "hurdle"):
        assert matrices(tmp_path / "out", desc) == matrices(tmp_path / "bids", desc)
        assert len(matrices(tmp_path / "out", desc)) == len(order) - 1
    first = matrix_files(tmp_path / "out", "thresholded")[0].with_suffix(".json")
    sidecar = json.loads(first.read_text())
    assert sidecar["Sources"] == ["bids:all:all.mat"]
    assert order[sidecar["ScanInSource"] - 1] == 0


def test_a_participant_job_applies_a_model(tmp_path):
    path, table = saved(COHORT, tmp_path)
    run(path, tmp_path / "out", "group", *table, *QUICK, "--atlas", "A", "--measure", "count")
    one = COHORT.select(np.array([5]))
    given = (
        "--participant-label",
        one.scans.participant_id[0],
        "--model",
        model_of(tmp_path / "out"),
    )
    run(path, tmp_path / "one", "participant", *table, *given)
    (written,) = matrix_files(tmp_path / "one", "gamma-glm")
    assert "_atlas-A_meas-count_" in written.name
    np.testing.assert_allclose(
        *(read_edges(tmp_path / o, one, "gamma-glm") for o in ("out", "one"))
    )
    assert "nobody" in stops(18, path, tmp_path / "one", "participant", *table, given[0], "nobody")
    saved(replace(COHORT, edges=-COHORT.edges), tmp_path)
    refusal = stops(65, path, tmp_path / "signed", "participant", *table, *given[2:])
    assert refusal.count("The model was fitted on weights of the kind 'amount'") == 1
    assert "--weight-kind" not in refusal


def test_reruns_know_each_scan_of_a_stack(tmp_path):
    # sub-1 must not pass for sub-911 of the same file under a longer label.
    people = [f"sub-{n}" for n in [1, *range(20, 45), 911]]
    cohort = replace(COHORT, scans=COHORT.scans.assign(participant_id=people, scan_id=people))
    cohort = replace(cohort, scans=cohort.scans.drop(columns="session_id"))
    output, (path, table) = tmp_path / "out", saved(cohort, tmp_path)
    run(path, output, "group", *table, *QUICK)
    before = matrices(output, "gamma-glm")

    saved(cohort.select(np.arange(27)[::-1]), tmp_path)
    assert "Removing" not in run(path, output, "group", *table, *QUICK)
    assert matrices(output, "gamma-glm") == before
    some = ("--participant-label", *people[1:])
    assert "outside this run" in stops(73, path, output, "group", *table, *QUICK, *some)

    saved(cohort.select(np.arange(1, 27)), tmp_path)
    assert "does not have: 'sub-1'" in stops(73, path, output, "group", *table, *QUICK)

    saved(replace(cohort, edges=np.roll(cohort.edges, 1, 0)), tmp_path)
    assert "another study" in stops(73, path, output, "group", *table, *QUICK)
    assert "another study" in stops(73, path, output, "participant", *table, some[0], "1")

    corrected = cohort.edges.copy()
    corrected[0] = corrected[1]
    saved(replace(cohort, edges=corrected), tmp_path)
    assert "whose weights changed" in run(path, output, "participant", *table, some[0], "1")


@pytest.mark.parametrize("output", [".", "study/out", "sub-01/out"])
def test_the_output_may_not_mix_with_the_input(output, tmp_path):
    study_of(COHORT, tmp_path)
    assert "left as it is" in stops(73, tmp_path, tmp_path / output, "group")
    path, table = saved(COHORT, tmp_path)
    assert "holds the input" in stops(73, path, tmp_path, "group", *table)
