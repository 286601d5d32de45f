"""The consistency that leaves out the edges that are too rare to learn a site's effect on."""

import numpy as np

from connharm.design import Design
from connharm.design.pairing import own_controls
from connharm.design.visits import follow_up
from connharm.evaluation.study import Study
from connharm.methods.training_set import EdgeSummary
from connharm.results.criteria import MANY_THIN_EDGES
from connharm.runtime.blocks import select
from connharm.thresholding import consistency_ranks

# Shares with two significant digits, from 0.001 up.
CANDIDATES = np.concatenate([np.arange(10, 100) / 10**digits for digits in (4, 3, 2)])


def advised_consistency(study: Study) -> float:
    """The highest below the run's at which no site has many such edges. NaN if none is needed."""
    cohort, model = study.cohort, study.first_model
    rare = max(each.site_summary().rows["thin_edges"].max() for each in study.models.values())
    has_amounts = cohort.weight_kind.is_amount or cohort.counts is not None
    if not (study.refit and has_amounts and rare > MANY_THIN_EDGES * study.mask.sum()):
        return np.nan
    rows, design = _fitted(study)
    summary = EdgeSummary.of(cohort.edges, cohort.scans, rows, design[rows], model.weight_kind)
    sound = study.mask_scans() & (True if cohort.failed is None else ~cohort.failed)
    ranks = consistency_ranks(select(cohort.amounts, sound, None), study.threshold.rule)
    for share in CANDIDATES[study.threshold.consistency > CANDIDATES][::-1]:
        kept = ranks < round(share * len(ranks))
        rare = (~summary.estimable[:, kept]).sum(axis=1).max()
        if kept.any() and rare <= MANY_THIN_EDGES * kept.sum():
            return float(share)
    return np.nan


def _fitted(study: Study) -> tuple[np.ndarray, Design]:
    """Mark the scans that the site effects were learnt from, in the design of all."""
    rows, design, model = study.sample.eligible.copy(), study.design, study.first_model
    if model.absorbs_people:
        times = follow_up(study.cohort.scans, model.coding_.columns)
        rows[rows] = own_controls(design[rows], times and times.of(rows))
    return rows, design
