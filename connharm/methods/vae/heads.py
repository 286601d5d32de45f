"""What the heads predict: twelve network measures, age and sex."""

import logging
from functools import partial

import numpy as np
import pandas as pd

from connharm.errors import DataError
from connharm.graph import NEWLIN_MEASURES_MM, NEWLIN_MEASURES_RELATIVE
from connharm.methods.base import Parameters
from connharm.methods.training import Training
from connharm.methods.vae.levels import encoder_inputs, standardised
from connharm.methods.vae.network import unpacked
from connharm.methods.vae.presence import kept
from connharm.runtime.blocks import map_scan_blocks

logger = logging.getLogger(__name__)


def measure_names(parameters: Parameters) -> list[str]:
    # A model file stores no names, and those without lengths have learnt the relative measures.
    return list(NEWLIN_MEASURES_MM if parameters["in_millimetres"] else NEWLIN_MEASURES_RELATIVE)


def sex_levels(parameters: Parameters) -> np.ndarray:
    points = np.ascontiguousarray(parameters["sex_levels"], np.uint32)
    return points.view(f"U{points.shape[1]}")[:, 0]


def own_measures(
    data: Training, rows: np.ndarray, parameters: Parameters, active: np.ndarray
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


def within_sites(measures: pd.DataFrame, site: np.ndarray) -> pd.DataFrame:
    return measures - measures.groupby(site).transform("mean")


def scales(
    measures: pd.DataFrame,
    site: np.ndarray,
    shares: np.ndarray,
    ages: np.ndarray,
    sexes: np.ndarray,
) -> Parameters:
    """The units of the heads' outputs. A spread of 0 marks what does not vary, or is unknown."""
    means = measures.groupby(site).mean().fillna(measures.mean()).fillna(0)
    spread = within_sites(measures, site).std()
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


def predictions(parameters: Parameters, edges: np.ndarray, site: np.ndarray) -> pd.DataFrame:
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
        table["sex"] = sex_levels(parameters)[mean_output("sex").argmax(axis=1)]
    return table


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

    weights = widened(kept(parameters, block, site))
    if lengths is None:
        return graph_measures(weights, measures=NEWLIN_MEASURES_RELATIVE).per_scan
    return graph_measures(weights, lengths=widened(lengths), measures=NEWLIN_MEASURES_MM).per_scan
