"""Cohorts that tests throughout the suite share."""

import gc
from importlib.util import find_spec

import pytest

from tests.cohorts import REAL, REFERENCE, load_packed, simulate_sparse_cohort


def pytest_collection_finish():
    """As the command does: searching the libraries' objects for cycles is slow, and finds none."""
    gc.freeze()
    gc.set_threshold(200_000)


@pytest.fixture(scope="session", autouse=True)
def skip_training_without_torch():
    """Many tests take every method in turn."""
    with pytest.MonkeyPatch.context() as patch:
        if find_spec("torch") is None:
            patch.setattr(
                "connharm.methods.vae.estimator.require_backend",
                lambda _: pytest.skip("PyTorch is not installed: run make test-all"),
            )
        yield


@pytest.fixture(scope="session")
def real_cohort():
    """910 real scans from four sites, unthresholded."""
    if not REAL.is_dir():
        pytest.skip(f"the real cohort is not at {REAL}: set CONNHARM_COHORT")
    return load_packed(REAL)


@pytest.fixture(scope="session", params=["simulated", "real"])
def sparse_cohort(request):
    """Unthresholded counts from four sites: a small simulated cohort, and then the real one."""
    if request.param == "real":
        return request.getfixturevalue("real_cohort")
    return simulate_sparse_cohort()


@pytest.fixture(scope="session")
def reference_cohort():
    """The synthetic cohort on which the R reference results were computed."""
    return load_packed(REFERENCE)
