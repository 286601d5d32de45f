"""Keeping what a pipeline predicts out of the weights that it predicts from."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from connharm.cohort import PERSON
from connharm.design.demographics import default_terms
from connharm.design.terms import columns_of
from connharm.errors import quoted

logger = logging.getLogger(__name__)

MOST_CLASSES = 20


def columns_to_hide(
    scans: pd.DataFrame, y: Any, terms: Sequence[str] | None, adapts: bool
) -> list[str]:
    """The preserved columns that are the target ``y``, for a model that reads them when applied.

    Terms that the user named stay, with a warning, unless the model ``adapts`` to new sites.
    """
    preserved = columns_of(default_terms(scans) if terms is None else terms)
    columns = (name for name in preserved if name != PERSON and name in scans)
    found = [name for name in columns if _is_target(scans[name], y)]
    if found and terms is not None and not adapts:
        logger.warning(
            "%s is both preserved and predicted, so the test scans' weights depend on their own "
            "answers. Leave it out of `preserve`.",
            quoted(found),
        )
        return []
    if found:
        logger.warning("Not preserving %s, since it is to be predicted.", quoted(found))
    return found


def _is_target(column: pd.Series, y: Any) -> bool:
    """Whether a target in ``y`` is this column: rescaled, relabelled or cut into classes."""
    targets = pd.DataFrame(np.asarray(y).reshape(len(column), -1)).infer_objects()
    return any(_follows(column.reset_index(drop=True), target) for _, target in targets.items())


def _follows(column: pd.Series, target: pd.Series) -> bool:
    if target.nunique() < 2 or target.groupby(column).nunique().max() > 1:
        return False
    if column.nunique() <= min(MOST_CLASSES, len(column) / 2):
        return True
    # Any target is a function of distinct numbers, so it must keep their order too.
    ordered = target[column.dropna().sort_values().index]
    is_cut = (
        (ordered != ordered.shift()).sum()
        == ordered.nunique()
        <= min(MOST_CLASSES, len(column) / 4)
    )
    return is_cut or ordered.is_monotonic_increasing or ordered.is_monotonic_decreasing
