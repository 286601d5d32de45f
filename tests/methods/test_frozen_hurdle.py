"""hurdle has no outside reference, so a stored result shows any change to its fit.

After an intended change, store the new one with `python -m tests.methods.test_frozen_hurdle`.
"""

import numpy as np

from connharm import Hurdle
from tests.cohorts import REFERENCE, ROOT, load_packed

FROZEN = ROOT / "tests" / "data" / "hurdle.npz"


def results():
    """The reference cohort, with the weakest detections of each edge hidden from two sites."""
    cohort = load_packed(REFERENCE)
    scans = cohort.scans
    hidden = scans["site"].map({"A": 0, "B": 0.03, "C": 0.08}).to_numpy()
    edges = cohort.edges * (cohort.edges >= np.quantile(cohort.edges, hidden, axis=0))
    known = (scans["site"] != "B").to_numpy()
    model = Hurdle(fit_on="group=control").fit(edges[known], covariates=scans[known])
    model = model.add_sites(edges[~known], covariates=scans[~known])
    return edges, {
        "joint": Hurdle().fit_transform(edges, covariates=scans),
        "added": model.transform(edges, covariates=scans),
    }


def test_the_fit_gives_the_stored_result():
    edges, found = results()
    with np.load(FROZEN) as frozen:
        for name, weights in found.items():
            assert np.count_nonzero(weights) < 0.99 * np.count_nonzero(edges)
            np.testing.assert_allclose(weights, frozen[name], rtol=1e-5)


if __name__ == "__main__":
    np.savez_compressed(FROZEN, **{k: v.astype(np.float32) for k, v in results()[1].items()})
