"""The packed cohorts, and a simulated one that is as awkward as real data."""

import os
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd

from connharm.cohort import Cohort, edge_nodes, to_edges
from connharm.simulate import simulate_cohort

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
REAL = Path(os.environ.get("CONNHARM_COHORT") or SHARED / "data" / "ndmg4")
REFERENCE = ROOT / "tests" / "data" / "reference"
ISOLATED_NODE = 4
# At each site. Tractography finds such edges now and then, at any weight.
SCANS_WITH_SPURIOUS_EDGE = (1, 2, 3, 4, 6, 10, 11, 12, 16, 24)


def load_packed(folder):
    packed = np.load(folder / "cohort.npz")
    scans = pd.read_csv(folder / "scans.tsv", sep="\t")
    scans["scan_id"] = scans.participant_id + "_" + scans.session_id
    nodes = pd.DataFrame({"label": packed["labels"].astype(str), "hemisphere": None})
    return Cohort(to_edges(packed["matrices"].astype(float)), scans, nodes)


def simulate_sparse_cohort():
    """Streamline counts from four unequal sites, with the traits that test_cohorts.py lists."""
    study = simulate_cohort(
        nodes=32,
        site_sizes=(36, 24, 20, 84),
        repeat_share=0.6,
        patient_share=0,
        site_age_gap=0,
        site_mean=0.25,
        sparsity=0.3,
    ).cohort
    scans = study.scans[["participant_id", "session_id", "site", "age", "sex", "scan_id"]]
    # Three sites scan students, so the smallest site's older people steer every slope of age.
    ages = scans["age"].where(scans["site"] == "C", 12 + scans["age"] // 4)
    scans = scans.assign(site="Clinic" + scans["site"], age=ages)

    counts, random = np.ceil(study.edges), np.random.default_rng(0)
    spurious = np.arange(0, counts.shape[1], 4)
    counts[:, spurious] = 0
    for rows in scans.groupby("site").indices.values():
        by_age = rows[np.argsort(ages.to_numpy()[rows], kind="stable")]
        for edge, seen in zip(spurious, cycle(SCANS_WITH_SPURIOUS_EDGE), strict=False):
            # Ten or more span the site's ages, so that these edges can be fitted; fewer need not.
            spanning = by_age[np.linspace(0, len(rows) - 1, seen).astype(int)]
            found = spanning if seen >= 10 else random.choice(rows, seen, replace=False)
            counts[found, edge] = np.ceil(random.lognormal(2, 1.5, seen))
    counts[:, spurious[-2:]] = 0
    counts[0, spurious[-2:]] = counts[-1, spurious[-1]] = 1
    counts[:, (np.array(edge_nodes(len(study.nodes))) == ISOLATED_NODE).any(axis=0)] = 0
    return Cohort(counts, scans, study.nodes.assign(hemisphere=None))
