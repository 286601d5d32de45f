"""A run stays within its memory, or says at once how much it needs."""

import re
import tracemalloc

import numpy as np
import pytest

from connharm.catalogue import CHECKS
from connharm.errors import LimitError
from connharm.methods import method_class
from connharm.methods.footprints import Size, footprint
from connharm.runtime import parallel
from connharm.runtime.diskarray import DiskArray
from connharm.runtime.workspace import Need, Workspace
from tests.commands import QUICK, STATISTICAL, run, small_cohort, stops

MB = 2**20


@pytest.mark.parametrize("level", ["participant", "group"])
def test_too_little_is_refused_with_an_amount_that_then_suffices(study, out, level):
    message = stops(68, study, out, level, *QUICK, "--mem-mb", "50")
    assert "--mem-mb" in message and not out.exists()
    needed = re.search(r"needs about ([\d,]+) MB", message)[1].replace(",", "")
    run(study, out, level, *QUICK, "--mem-mb", needed)


def test_the_work_comes_first_and_then_arrays_and_workers(tmp_path):
    with parallel.using(nprocs=16), Workspace(tmp_path, 2000) as workspace:
        workspace.expect(lambda scans, edges: Need(500 * MB, 400 * MB, each_worker=300 * MB))
        assert isinstance(workspace.array((100, 1000)), np.ndarray)
        assert parallel.resources().nprocs == 3
        assert isinstance(workspace.array((1000, 20_000)), DiskArray)


@pytest.fixture(scope="module")
def many_sites():
    return small_cohort([5] * 20, nodes=100, patient_share=0)


@pytest.mark.parametrize("method", STATISTICAL)
def test_a_fit_stays_within_its_footprint(many_sites, method, monkeypatch, tmp_path):
    """With small blocks and the cohort on disk, nearly all that is allocated is the method's."""
    monkeypatch.setattr("connharm.runtime.blocks.BLOCK_VALUES", 2**14)
    monkeypatch.setattr("connharm.methods.hurdle.site_effects.SAMPLE_VALUES", 2**10)
    monkeypatch.setattr("connharm.methods.hurdle.site_effects.FEWEST_SAMPLED", 16)
    edges = DiskArray.create(tmp_path, many_sites.edges.shape)
    edges[:] = many_sites.edges
    model = method_class(method)(accept=list(CHECKS))
    with parallel.using(nprocs=1):
        model.fit(edges[:, :190], covariates=many_sites.scans)  # Loads the compiled code.
        tracemalloc.start()
        try:
            model.fit(edges, covariates=many_sites.scans)
            kept, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    need = footprint(model, Size(100, 100, 4950, 20, 3), model.learns_norms)
    assert model.learns_norms != isinstance(model.norms_, str)
    foreseen = need.kept + need.passing + need.each_worker
    assert kept <= need.kept and foreseen / 3 < peak <= foreseen


def test_in_python_covbat_refuses_what_it_cannot_hold(many_sites):
    with parallel.using(mem_mb=1), pytest.raises(LimitError, match="needs about 8 MB"):
        method_class("covbat")().fit(many_sites.edges, covariates=many_sites.scans)
