"""The part of a cohort that a method learns from."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from connharm.design import Design
from connharm.errors import DataError
from connharm.methods.survey import Survey, survey
from connharm.methods.transformer import refuse_bad_weights
from connharm.runtime.blocks import EdgeArray, select


@dataclass(frozen=True)
class Training:
    """What a method learns from: the fitted scans, and of them the modelled edges (``active_``).

    Attributes
    ----------
    edges, lengths
        Weights, and streamline lengths if known, (scans, active edges). They may be on disk.
    estimable
        (sites, active edges). Where false, the site has too few non-zero values to estimate its
        effect: it must stay out of the edge's pool, and take its typical effect over other edges.
    typical_weight
        A weight of ordinary size, for constants that must scale with the data.
    """

    edges: EdgeArray
    design: Design
    scans: pd.DataFrame
    estimable: np.ndarray
    typical_weight: float
    lengths: EdgeArray | None = None

    @classmethod
    def of(
        cls,
        edges: EdgeArray,
        scans: pd.DataFrame,
        rows: np.ndarray,
        design: Design,
        found: Survey,
        active: np.ndarray,
        lengths: EdgeArray | None,
    ) -> Training:
        """Take the marked ``rows`` and ``active`` edges of a whole cohort."""
        estimable = found.estimable[:, active]
        bare = [name for name, row in zip(design.sites, estimable, strict=True) if not row.any()]
        if bare:
            raise DataError(
                f"Site {bare[0]!r} has next to none of the modelled edges. "
                "Check its connectomes, or leave its scans out."
            )
        means = found.mean_present[active]
        return cls(
            select(edges, rows, active),
            design,
            scans if rows.all() else scans[rows],
            estimable,
            float(np.median(means[means > 0])),
            None if lengths is None else select(lengths, rows, active),
        )


def surveyed(edges: EdgeArray, scans: pd.DataFrame, rows: np.ndarray, design: Design) -> Survey:
    """Survey the marked rows, and stop if a weight is NaN, infinite or negative."""
    found = survey(select(edges, rows, None), design)
    if not found.valid.all():
        refuse_bad_weights(edges, scans)
    return found
