"""The scans that a network trains on, standardised, with what its heads should predict."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from connharm.design import Design
from connharm.design.demographics import ages_of, sexes_of
from connharm.methods.base import Parameters
from connharm.methods.training import Training
from connharm.methods.vae import heads
from connharm.methods.vae.levels import ABSENT, FURTHEST, encoder_inputs, standardised
from connharm.runtime.blocks import map_scan_blocks

# Beyond this many weights the network trains on a sample of the scans, which then takes 512 MB.
MOST_VALUES = 2**26
HOLD_OUT_EVERY = 7
UNKNOWN_SEX = -1
# Training magnifies rounding errors, such as those of a change of units. This grid erases them.
STEPS_PER_SPREAD = 1024


@dataclass(frozen=True)
class Examples:
    """A row per scan. Numbers are in spreads, and NaN where absent or unknown.

    ``held_out`` marks the people on whom early stopping is judged.
    """

    inputs: np.ndarray
    edges: np.ndarray
    measures: np.ndarray
    age: np.ndarray
    sex: np.ndarray
    site: np.ndarray
    person_share: np.ndarray
    held_out: np.ndarray


def chosen_scans(data: Training, parameters: Parameters, random: np.random.Generator) -> np.ndarray:
    """The positions of the scans to train on, in an order that the order given has no part in."""
    design = data.design
    blocks = map_scan_blocks(partial(_checksums, parameters), data.edges, design.site)
    order = random.permutation(np.lexsort((design.site, np.concatenate(list(blocks)))))
    # Where a sample must do, sites take turns, and each gives every person once before any twice.
    for groups in (design.person_at_site, design.site):
        turn = pd.Series(order).groupby(groups[order]).cumcount()
        order = order[np.argsort(turn.to_numpy(), kind="stable")]
    return order[: max(MOST_VALUES // data.edges.shape[1], 2 * len(design.sites))]


def gathered(
    data: Training,
    rows: np.ndarray,
    measures: pd.DataFrame,
    parameters: Parameters,
    preserved: list[str],
) -> Examples:
    """Standardise these scans, whose ``measures`` are given, by a model's parameters."""
    design, scans = data.design[rows], data.scans.iloc[rows]
    inputs, edges = np.empty((2, len(rows), data.edges.shape[1]), np.float32)
    stop = 0
    for block in map_scan_blocks(partial(_block, parameters), data.edges[rows], design.site):
        start, stop = stop, stop + len(block[0])
        inputs[start:stop], edges[start:stop] = block
    # A site that is added without lengths lacks the measures in millimetres, and the reverse.
    measures = measures.reindex(columns=heads.measure_names(parameters))
    centred = heads.within_sites(measures, design.site).to_numpy()
    mean_age, age_spread = parameters["age_scale"]
    return Examples(
        inputs,
        edges,
        measures=_in_spreads(centred, parameters["measure_spread"]),
        age=_in_spreads(ages_of(scans, preserved) - mean_age, age_spread),
        sex=pd.Index(heads.sex_levels(parameters)).get_indexer(sexes_of(scans, preserved)),
        site=design.site.astype(np.int64),
        person_share=design.person_share.astype(np.float32),
        held_out=_held_out(design),
    )


def _held_out(design: Design) -> np.ndarray:
    """Mark the scans of every few people, going through one site after another."""
    by_site = design.person[np.argsort(design.site, kind="stable")]
    return np.isin(design.person, pd.unique(by_site)[::HOLD_OUT_EVERY])


def _on_grid(values: np.ndarray) -> np.ndarray:
    steps = np.round(values.clip(-FURTHEST, FURTHEST) * STEPS_PER_SPREAD)
    return (steps / STEPS_PER_SPREAD).astype(np.float32)


def _in_spreads(values: np.ndarray, spread: np.ndarray) -> np.ndarray:
    return _on_grid(values / np.where(spread > 0, spread, np.nan))


def _block(
    parameters: Parameters, block: np.ndarray, site: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    standard = standardised(parameters, block, site)
    return _on_grid(encoder_inputs(parameters, standard, site)), _on_grid(standard)


def _checksums(parameters: Parameters, block: np.ndarray, site: np.ndarray) -> np.ndarray:
    """A number that tells scans apart. Values on the grid add up without rounding."""
    standard = _on_grid(np.nan_to_num(standardised(parameters, block, site), nan=ABSENT))
    return standard @ np.arange(1.0, block.shape[1] + 1)
