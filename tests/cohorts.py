"""Where the packed cohorts are, and how to load them."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from connharm.cohort import Cohort, to_edges

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
REAL = Path(os.environ.get("CONNHARM_COHORT") or SHARED / "data" / "ndmg4")
REFERENCE = ROOT / "tests" / "data" / "reference"


def load_packed(folder):
    packed = np.load(folder / "cohort.npz")
    scans = pd.read_csv(folder / "scans.tsv", sep="\t")
    scans["scan_id"] = scans.participant_id + "_" + scans.session_id
    nodes = pd.DataFrame({"label": packed["labels"].astype(str), "hemisphere": None})
    return Cohort(to_edges(packed["matrices"].astype(float)), scans, nodes)
