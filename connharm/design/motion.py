"""Which column holds head motion, under the names that pipelines and consortia give it."""

import re

import numpy as np
import pandas as pd

_WHOSE = "(qc|func|bold|rest|rs?fmri|fmri|dwi|dmri|dti|eddy)*"
_MEAN = "(mean|avg|average|median)"
# Whole names are matched, best first: fd_perc and max_fd say something else.
_NAMES = [
    re.compile(f"{_WHOSE}{_MEAN}?{name}{_MEAN}?(power|jenkinson|mm|initial)?")
    for name in (
        "(m?fd|framewisedisplacement)",
        "((movement)?rel(ative)?(mean)?rms(motion)?|rmsd|rms(rel(ative)?|fd)|(mot|motion)rel)",
        "((head|rel(ative)?)?(motion|movement)|mot(ion)?abs|abs(olute)?(rms|motion))",
    )
]
# With fewer values, a column is a rating or a flag.
FEWEST_VALUES = 6


def motion_column(scans: pd.DataFrame) -> str | None:
    """The column with a scan's mean head motion, if there is one."""
    found = (
        column
        for pattern in _NAMES
        for column in scans
        if pattern.fullmatch(re.sub(r"[\W_]", "", str(column).casefold()))
        and pd.Series(motion_of(scans, column)).nunique() >= FEWEST_VALUES
    )
    return next(found, None)


def motion_of(scans: pd.DataFrame, column: str) -> np.ndarray:
    """Each scan's motion, and NaN for a word or a code such as -9999."""
    values = np.asarray(pd.to_numeric(scans[column], errors="coerce"), dtype=float)
    return np.where((values >= 0) & (values < np.inf), values, np.nan)
