"""Cohorts that tests throughout the suite share."""

import pytest

from tests.cohorts import REAL, REFERENCE, load_packed, simulate_sparse_cohort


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
