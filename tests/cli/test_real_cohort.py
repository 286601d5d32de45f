"""Both levels on sparse scans, simulated and real, in each producer's layout."""

import numpy as np
import pytest

from tests.cohorts import simulate_sparse_cohort
from tests.commands import read_edges, read_table, run, study_of
from tests.producers import PRODUCERS


@pytest.fixture(scope="module")
def sample():
    """Six people of each site, with two sessions each. tests/formats reads the real ones alike."""
    sparse_cohort = simulate_sparse_cohort()
    scans = sparse_cohort.scans
    people = scans.drop_duplicates("participant_id").groupby("site").head(6)["participant_id"]
    early = scans.groupby("participant_id").cumcount() < 2
    return sparse_cohort.select((scans["participant_id"].isin(people) & early).to_numpy())


@pytest.fixture(scope="module")
def expected(sample, tmp_path_factory):
    folder = tmp_path_factory.mktemp("expected")
    run(study_of(sample, folder), folder / "out", "group", "--evaluation", "none")
    return read_edges(folder / "out", sample, "hurdle")


@pytest.mark.parametrize("producer", PRODUCERS)
def test_every_format_gives_the_same_harmonized_weights(sample, expected, producer, tmp_path):
    study, out = study_of(sample, tmp_path, producer), tmp_path / "out"
    run(study, out, "participant")
    run(study, out, "group", "--evaluation", "none")
    np.testing.assert_allclose(read_edges(out, sample, "hurdle"), expected, rtol=1e-8)


def test_the_default_run_reports_on_the_whole_cohort(sparse_cohort, tmp_path):
    study, out = study_of(sparse_cohort, tmp_path, "qsirecon"), tmp_path / "out"
    run(study, out, "group", "--nprocs", "2")
    assert np.array_equal(read_edges(out, sparse_cohort, "thresholded"), sparse_cohort.edges)
    harmonized = read_edges(out, sparse_cohort, "hurdle")
    assert harmonized.any(axis=0).sum() == round(0.4 * sparse_cohort.edges.shape[1])
    assert not harmonized[sparse_cohort.edges == 0].any()
    people = sparse_cohort.scans.groupby("site")["participant_id"].nunique()
    assert read_table(out, "modelhurdle")["people"].tolist() == people.tolist()
    assert people.idxmin() in next(out.glob("group_*.html")).read_text()
