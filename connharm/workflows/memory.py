"""The memory that a level needs for a cohort of some size, beside the cohort's own arrays."""

from collections.abc import Sequence
from dataclasses import replace
from math import isqrt
from typing import TYPE_CHECKING

import pandas as pd

from connharm.runtime.blocks import BLOCK_VALUES
from connharm.runtime.workspace import Need
from connharm.workflows.options import Options

if TYPE_CHECKING:
    from connharm.methods import Harmonizer

MB = 2**20
# The libraries, as measured. Compiling and drawing add to those of reading and writing.
READING = Need(libraries=150 * MB, each_worker=50 * MB)
FITTING = Need(libraries=450 * MB, each_worker=100 * MB)
# A scan's paths, covariates, sidecars and rows of the tables.
SCAN_BYTES = 30_000
# The temporary arrays of a step, in float64 copies of what it works on.
BLOCK_COPIES, MATRIX_COPIES, SAMPLE_COPIES = 8, 12, 10


def participant_need(model: Harmonizer | None, scans: int, edges: int) -> Need:
    if model is None:
        return _with_cohort(READING, scans, edges)
    return _with_cohort(FITTING, scans, edges) + Need(_bytes_of(model))


def group_need(
    options: Options,
    models: Sequence[Harmonizer],
    sites: pd.Series,
    kept_share: float,
    scans: int,
    edges: int,
) -> Need:
    """``models`` are the unfitted methods or the saved one, and ``sites`` has each scan's site."""
    from connharm.design.terms import DEFAULT_TERMS
    from connharm.evaluation.study import BUDGETS
    from connharm.methods.footprints import Size, footprint

    need = _with_cohort(FITTING, scans, edges)
    # A spline or a category has several columns.
    terms = len(DEFAULT_TERMS) + 1 if options.preserve is None else 3 * len(options.preserve) + 1
    size = Size(scans, isqrt(2 * edges) + 1, int(kept_share * edges), sites.nunique(), terms)
    budget = BUDGETS.get(options.evaluation)
    if budget is not None:
        sample = min(scans, budget.people) * min(size.edges, budget.edges)
        need += Need(each_worker=8 * SAMPLE_COPIES * sample)
    if options.model is not None:
        need += Need(_bytes_of(models[0]))
        if not options.add_sites:
            return need
    fits = [footprint(model, size, model.learns_norms or options.deviations) for model in models]
    kept = sum(fit.kept for fit in fits)
    fitting = Need.of_steps(fits)
    if options.sweep or options.brain_age is not None:
        # These hold a second model of each method, and a sweep may keep more edges.
        wider = size._replace(edges=int(max(kept_share, *options.sweep, 0) * edges))
        again = Need.of_steps([footprint(model, wider, model.learns_norms) for model in models])
        fitting = replace(again, kept=kept, passing=again.kept + again.passing)
    refitted = 0 if budget is None else min(scans, budget.fitted_scans(edges))
    if any(model.name == "vae" for model in models) and (budget or options.vae_bootstraps):
        refitted = scans
    if not refitted or options.model is not None:
        return need + fitting
    # Each worker fits again for the evaluation, by when the first fits' room is free again.
    folds = [footprint(model, size._replace(scans=refitted)) for model in models]
    # Effects are planted in a sample, if the cohort is large, and that takes a model of its own.
    fold = max(each.kept * (1 + (refitted < scans)) + each.passing for each in folds)
    return need + fitting + Need(passing=-min(fold, fitting.passing), each_worker=fold)


def _with_cohort(base: Need, scans: int, edges: int) -> Need:
    block = min(scans * edges, BLOCK_VALUES)
    temporary = 8 * (BLOCK_COPIES * block + MATRIX_COPIES * edges)
    return Need.of_steps([base, Need(SCAN_BYTES * scans, each_worker=temporary)])


def _bytes_of(model: Harmonizer) -> int:
    from connharm.methods.deviations import Norms

    arrays = model.parameters_ | Norms.stored(model.norms_)[1]
    return sum(array.nbytes for array in arrays.values())
