"""A small cohort, and one scan of it in any producer's layout."""

import numpy as np
import pandas as pd

from connharm.bids.scans import Query
from connharm.bids.selection import find_scans
from connharm.cohort import Cohort
from tests.producers import write_connectomes


def small_cohort(people=("01", "02", "03"), sessions=(None,), nodes=8, seed=0):
    """Fractional weights that single precision holds, with a fifth of the edges absent."""
    random = np.random.default_rng(seed)
    rows = [(f"sub-{p}", s and f"ses-{s}") for p in people for s in sessions]
    scans = pd.DataFrame(rows, columns=["participant_id", "session_id"])
    shape = (len(scans), nodes * (nodes - 1) // 2)
    present = random.random(shape) > 0.2
    present[:, -1] = True
    edges, lengths = (random.integers(8, top, shape) / 8 * present for top in (9000, 900))
    labels = [f"{'LR'[node % 2]}H_region{node // 2}" for node in range(nodes)]
    return Cohort(edges, scans, pd.DataFrame({"label": labels, "hemisphere": None}), lengths)


def one_scan(folder, producer):
    """Where the scan's weights are stored, and their matrix."""
    cohort = small_cohort(people=["01"])
    [selection] = find_scans(Query(write_connectomes(cohort, folder, producer)))
    return selection.scans[0].weights, cohort.matrices[0]
