"""The matrices of failed scans and outliers, small enough for the report to show."""

from functools import partial
from math import ceil

import numpy as np
import pandas as pd
from scipy import sparse

from connharm.cohort import edge_nodes
from connharm.evaluation.study import Rows, Study, note
from connharm.results.table import UNHARMONIZED
from connharm.stats import ratio
from connharm.weights import WeightKind

# Along one side of a picture, and in all pictures together.
MOST_ACROSS, MOST_CELLS = 120, 200_000
MOST_SCANS, MOST_PEERS = 40, 25


def picture_flagged_scans(study: Study, scans: pd.DataFrame) -> Rows:
    """Table the worst flagged scans of the table ``scans``, each beside its site's typical one."""
    scans = scans[scans["method"] == UNHARMONIZED].reset_index(drop=True)
    is_flagged = scans["failed"] | scans["outlier"].notna()
    if not is_flagged.any():
        return []
    nodes = len(study.cohort.nodes)
    pooled = ceil(nodes / MOST_ACROSS)
    across = ceil(nodes / pooled)
    first, second = (end // pooled for end in edge_nodes(nodes))
    cells, cell = np.unique(first * across + second, return_inverse=True)
    pooling = sparse.csr_array((np.ones(len(cell)), (cell, np.arange(len(cell)))))
    blocks = partial(
        study.harmonized(UNHARMONIZED).blocks, partial(_means, study.sample.kind, pooling)
    )
    places = pd.DataFrame({"row": cells // across, "column": cells % across, "pooled": pooled})
    worst = scans[is_flagged].sort_values(["failed", "outlier_z"], ascending=False)
    shown, results = worst.head(min(MOST_SCANS, MOST_CELLS // across**2)), []
    for site, own in shown.sort_index().groupby("site"):
        sound = scans.index[~is_flagged & (scans["site"] == site)].to_numpy()
        peers = np.sort(study.random("peers").permutation(sound)[:MOST_PEERS])
        weights = np.concatenate(list(blocks(np.r_[own.index, peers])))
        typical = pd.DataFrame(weights[len(own) :]).median()
        results += [
            ("flaggedscans", places.assign(scan_id=scan, site=site, weight=row, typical=typical))
            for scan, row in zip(own["scan_id"], weights, strict=False)
        ]
    if len(shown) < len(worst):
        text = f"The {len(shown)} worst of the {len(worst)} flagged scans are drawn."
        remedy = "The participant level draws a page for every scan."
        results += note("pictures of flagged scans", "restricted", text, remedy)
    return results


def _means(
    kind: WeightKind, pooling: sparse.csr_array, raw: np.ndarray, masked: np.ndarray
) -> np.ndarray:
    """Each cell's mean, (scans, cells). An amount's zeros are values."""
    counted = kind.present(raw) | kind.is_amount
    return ratio(pooling @ np.nan_to_num(raw).T, pooling @ (1.0 * counted).T).T
