"""Making one test on raw data, on raw data with site in the model, and on harmonized data."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from connharm.cohort import SCAN
from connharm.evaluation import UNHARMONIZED
from connharm.graph import counted_once


def compared(
    analyse: Callable[[pd.DataFrame, bool], pd.DataFrame],
    scans: pd.DataFrame,
    measures: Mapping[str, pd.DataFrame],
) -> pd.DataFrame:
    """Stack ``analyse(measures, with_site)``, the measures in the order of ``scans``.

    Harmonized data are never tested without site: a harmonizer that protects an unbalanced group
    passes its own estimation error on as a group effect, which the site term absorbs.
    """
    results = []
    for method in sorted(measures, key=lambda name: name != UNHARMONIZED):
        values = measures[method].set_index(SCAN).select_dtypes(np.number).reindex(scans[SCAN])
        # A relative measure can reverse an effect, and would count twice in the FDR.
        values = values[counted_once(values.columns)]
        for with_site in (False, True) if method == UNHARMONIZED else (True,):
            rows = analyse(values, with_site)
            results.append(rows.assign(method=method, adjustment="site" if with_site else "none"))
    return pd.concat(results, ignore_index=True)


def listed(terms: list[str]) -> str:
    """What a model controls for, as the tables state it."""
    return ", ".join(terms) or "none"
