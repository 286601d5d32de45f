"""The scans that a network trains on, and what its heads predict: twelve measures, age and sex.

Both are standardised here, and the heads' predictions are taken back to their own units.
"""

import logging
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from connharm.design import Design
from connharm.design.demographics import ages_of, sexes_of
from connharm.errors import DataError
from connharm.graph import NEWLIN_MEASURES_MM, NEWLIN_MEASURES_RELATIVE
from connharm.methods.base import Parameters
from connharm.methods.training_set import TrainingSet
from connharm.methods.vae.network import unpacked
from connharm.methods.vae.translation import (
    ABSENT_INPUT,
    FURTHEST,
    encoder_inputs,
    kept_weights,
    standardised,
)
from connharm.runtime.blocks import map_scan_blocks

logger = logging.getLogger(__name__)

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


def chosen_scans(
    data: TrainingSet, parameters: Parameters, random: np.random.Generator
) -> np.ndarray:
    """The positions of the scans to train on, in an order that the order given has no part in."""
    design = data.design
    blocks = map_scan_blocks(partial(_checksums, parameters), data.edges, design.site)
    order = random.permutation(np.lexsort((design.site, np.concatenate(list(blocks)))))
    # Where a sample must do, sites take turns, and each gives every person once before any twice.
    for groups in (design.person_at_site, design.site):
        turn = pd.Series(order).groupby(groups[order]).cumcount()
        order = order[np.argsort(turn.to_numpy(), kind="stable")]
    return order[: max(MOST_VALUES // data.edges.shape[1], 2 * len(design.sites))]


def own_measures(
    data: TrainingSet, rows: np.ndarray, parameters: Parameters, active: np.ndarray
) -> pd.DataFrame:
    """The measures of these scans' kept edges, in millimetres where the lengths allow."""
    measure = partial(_measure_block, parameters, active)
    blocks = partial(map_scan_blocks, measure, data.edges[rows], data.design.site[rows])
    if data.lengths is not None:
        try:
            return pd.concat(blocks(data.lengths[rows]), ignore_index=True)
        except DataError:
            logger.warning("Some edges have no length, so the VAE's paths use inverse weights.")
    return pd.concat(blocks(), ignore_index=True)


def head_units(
    measures: pd.DataFrame,
    site: np.ndarray,
    shares: np.ndarray,
    ages: np.ndarray,
    sexes: np.ndarray,
) -> Parameters:
    """The units of the heads' outputs. A spread of 0 marks what does not vary, or is unknown."""
    means = measures.groupby(site).mean().fillna(measures.mean()).fillna(0)
    spread = _within_sites(measures, site).std()
    known = pd.Series(ages)
    return {
        "in_millimetres": np.array(tuple(measures) == NEWLIN_MEASURES_MM),
        "measure_known": measures.notna().any().to_numpy(),
        "measure_mean": shares @ means.to_numpy(),
        "measure_spread": np.where(spread > 1e-9 * means.abs().max(), spread, 0),
        "age_scale": np.array([known.mean(), known.std()] if known.nunique() > 1 else [0.0, 0.0]),
        # A model file holds only numbers, so the labels are kept as their code points.
        "sex_levels": np.unique(sexes[sexes != ""])[:, None].view(np.uint32),
    }


def gathered(
    data: TrainingSet,
    rows: np.ndarray,
    measures: pd.DataFrame,
    parameters: Parameters,
    preserved: list[str],
) -> Examples:
    """Standardise these scans, whose ``measures`` are given, by a model's parameters."""
    design, scans = data.design[rows], data.scans.iloc[rows]
    inputs, edges = np.empty((2, len(rows), data.edges.shape[1]), np.float32)
    stop = 0
    for block in map_scan_blocks(
        partial(_inputs_and_edges, parameters), data.edges[rows], design.site
    ):
        start, stop = stop, stop + len(block[0])
        inputs[start:stop], edges[start:stop] = block
    # A site that is added without lengths lacks the measures in millimetres, and the reverse.
    measures = measures.reindex(columns=measure_names(parameters))
    centred = _within_sites(measures, design.site).to_numpy()
    mean_age, age_spread = parameters["age_scale"]
    return Examples(
        inputs,
        edges,
        measures=_in_spreads(centred, parameters["measure_spread"]),
        age=_in_spreads(ages_of(scans, preserved) - mean_age, age_spread),
        sex=pd.Index(_sex_levels(parameters)).get_indexer(sexes_of(scans, preserved)),
        site=design.site.astype(np.int64),
        person_share=design.person_share.astype(np.float32),
        held_out=_held_out(design),
    )


def head_predictions(parameters: Parameters, edges: np.ndarray, site: np.ndarray) -> pd.DataFrame:
    """The heads' predictions at the target site, in the units of what they predict."""
    inputs = encoder_inputs(parameters, standardised(parameters, edges, site), site)
    coded = [(network, network.encode(inputs)[0]) for network in unpacked(parameters)]
    shares = parameters["target_shares"]
    standard = np.hstack([network.measures_pool(latent, shares) for network, latent in coded])
    measures = parameters["measure_mean"] + parameters["measure_spread"] * standard
    measures[:, ~parameters["measure_known"]] = np.nan
    table = pd.DataFrame(measures, columns=measure_names(parameters))

    def mean_output(head: str) -> np.ndarray:
        return np.mean([network.run(head, latent) for network, latent in coded], axis=0)

    if coded[0][0].has("age"):
        mean, spread = parameters["age_scale"]
        table["age"] = mean + spread * mean_output("age")[:, 0]
    if coded[0][0].has("sex"):
        table["sex"] = _sex_levels(parameters)[mean_output("sex").argmax(axis=1)]
    return table


def measure_names(parameters: Parameters) -> list[str]:
    # A model file stores no names, and those without lengths have learnt the relative measures.
    return list(NEWLIN_MEASURES_MM if parameters["in_millimetres"] else NEWLIN_MEASURES_RELATIVE)


def _sex_levels(parameters: Parameters) -> np.ndarray:
    points = np.ascontiguousarray(parameters["sex_levels"], np.uint32)
    return points.view(f"U{points.shape[1]}")[:, 0]


def _within_sites(measures: pd.DataFrame, site: np.ndarray) -> pd.DataFrame:
    return measures - measures.groupby(site).transform("mean")


def _measure_block(
    parameters: Parameters,
    active: np.ndarray,
    block: np.ndarray,
    site: np.ndarray,
    lengths: np.ndarray | None = None,
) -> pd.DataFrame:
    # Applying a model should not wait for the graph kernels.
    from connharm.graph import graph_measures

    def widened(values: np.ndarray) -> np.ndarray:
        whole = np.zeros((len(values), len(active)))
        whole[:, active] = values
        return whole

    weights = widened(kept_weights(parameters, block, site))
    if lengths is None:
        return graph_measures(weights, measures=NEWLIN_MEASURES_RELATIVE).per_scan
    return graph_measures(weights, lengths=widened(lengths), measures=NEWLIN_MEASURES_MM).per_scan


def _held_out(design: Design) -> np.ndarray:
    """Mark the scans of every few people, going through one site after another."""
    by_site = design.person[np.argsort(design.site, kind="stable")]
    return np.isin(design.person, pd.unique(by_site)[::HOLD_OUT_EVERY])


def _on_grid(values: np.ndarray) -> np.ndarray:
    steps = np.round(values.clip(-FURTHEST, FURTHEST) * STEPS_PER_SPREAD)
    return (steps / STEPS_PER_SPREAD).astype(np.float32)


def _in_spreads(values: np.ndarray, spread: np.ndarray) -> np.ndarray:
    return _on_grid(values / np.where(spread > 0, spread, np.nan))


def _inputs_and_edges(
    parameters: Parameters, block: np.ndarray, site: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    standard = standardised(parameters, block, site)
    return _on_grid(encoder_inputs(parameters, standard, site)), _on_grid(standard)


def _checksums(parameters: Parameters, block: np.ndarray, site: np.ndarray) -> np.ndarray:
    """A number that tells scans apart. Values on the grid add up without rounding."""
    standard = _on_grid(np.nan_to_num(standardised(parameters, block, site), nan=ABSENT_INPUT))
    return standard @ np.arange(1.0, block.shape[1] + 1)
