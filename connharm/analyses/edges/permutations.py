"""p-values by permutation, a batch at a time. Only counts are kept, so memory does not grow."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from connharm.analyses.edges.regression import Regression
from connharm.analyses.edges.subnetworks import enhanced, largest_scores
from connharm.runtime.blocks import EdgeArray, spans
from connharm.runtime.parallel import map_tasks
from connharm.stats import ratio, squares

BATCH_VALUES = 2**23
SMALLEST_BATCH, LARGEST_BATCH = 16, 128
TILE_VALUES = 2**18
NARROWEST_TILE = 256
PILOT_PERMUTATIONS = 1000
# Permutations are in single precision. One that ties with the data must count as reaching them.
TIED = 1 - 1e-4
# Less work than this is over in seconds, and is not worth a line in the log.
LONG_RUN_VALUES = 10**10


@dataclass(frozen=True)
class Columns:
    """The tested edges and then the tested measures of regions, as `Regression.fit` leaves them.

    ``first`` and ``second`` are the nodes of each of those edges.
    """

    z: np.ndarray
    residuals: EdgeArray
    gain: np.ndarray
    first: np.ndarray
    second: np.ndarray
    nodes: int

    @property
    def families(self) -> tuple[slice, slice]:
        return slice(len(self.first)), slice(len(self.first), None)


def permutation_tests(
    regression: Regression, columns: Columns, permutations: int, seed: int
) -> pd.DataFrame:
    """Per column: ``z``, ``p`` and ``p_fwe``, and for edges ``score`` and ``p_network``."""
    if regression.is_clustered:
        columns = _with_unit_spread(regression, columns, seed)
    scores = enhanced(columns.z, columns.first, columns.second, columns.nodes)
    is_long = permutations * len(columns.z) * regression.size > LONG_RUN_VALUES
    batches = map_tasks(
        partial(_tally, regression, columns, scores),
        _batches(regression, columns, permutations, seed, 0),
        label=f"Running {permutations} permutations" if is_long else None,
    )
    totals = sum(batches, np.zeros((4, len(columns.z))))
    p, p_fwe, p_network = (totals[:3] + 1) / (permutations + 1)
    # Without this tail, no q-value of a large atlas could be small.
    tail = 2 * special.ndtr(-np.abs(columns.z) / np.sqrt(np.maximum(totals[3] / permutations, 1)))
    tests = pd.DataFrame({"z": columns.z, "p": np.where(totals[0], p, np.minimum(p, tail))})
    return tests.assign(p_fwe=p_fwe, score=pd.Series(scores), p_network=p_network)


def _with_unit_spread(regression: Regression, columns: Columns, seed: int) -> Columns:
    """Relatives spread z more on some edges than on others, and paired scans spread it less."""
    batches = _batches(regression, columns, PILOT_PERMUTATIONS, seed, 1)
    total = sum(map_tasks(partial(_squares, regression, columns), batches), np.zeros(1))
    scale = np.nan_to_num(ratio(1, np.sqrt(total / PILOT_PERMUTATIONS)))
    return replace(columns, z=columns.z * scale, gain=columns.gain * scale)


Batch = tuple[list[int], int]


def _batches(
    regression: Regression, columns: Columns, permutations: int, seed: int, stream: int
) -> list[Batch]:
    """The seed and the size of each batch. They depend on the shapes, and not on the workers."""
    width = len(columns.z) + sum(stratum.regressors.size for stratum in regression.strata)
    size = min(max(BATCH_VALUES // width, SMALLEST_BATCH), LARGEST_BATCH)
    return [([seed, stream, n], min(size, permutations - n)) for n in range(0, permutations, size)]


def _permuted(regression: Regression, columns: Columns, batch: Batch) -> np.ndarray:
    """z under each permutation of a batch, (permutations, columns)."""
    seed, count = batch
    shuffled = regression.shuffled(np.random.default_rng(seed), count)
    z = np.empty((count, len(columns.z)), np.float32)
    height = max(len(regressors) for regressors in shuffled) * count
    for tile in spans(z.shape[1], height, max(TILE_VALUES, NARROWEST_TILE * height)):
        z[:, tile] = regression.permuted(shuffled, np.asarray(columns.residuals[tile], np.float32))
    z *= columns.gain.astype(np.float32)
    return z


def _squares(regression: Regression, columns: Columns, batch: Batch) -> np.ndarray:
    return squares(_permuted(regression, columns, batch))


def _tally(
    regression: Regression, columns: Columns, scores: np.ndarray, batch: Batch
) -> np.ndarray:
    """How often each column is reached: by itself, by its family's best and by the best score.

    The fourth row is the sum of its squares.
    """
    z, seen = _permuted(regression, columns, batch), TIED * np.abs(columns.z)
    tally = np.zeros((4, len(seen)))
    best = largest_scores(z, columns.first, columns.second, columns.nodes)
    tally[2, : len(scores)] = _reaching(best, TIED * scores)
    tally[3] = squares(z)
    np.abs(z, out=z)
    tally[0] = np.count_nonzero(z >= seen.astype(np.float32), axis=0)
    for family in columns.families:
        tally[1, family] = _reaching(z[:, family].max(axis=1, initial=0), seen[family])
    return tally


def _reaching(maxima: np.ndarray, seen: np.ndarray) -> np.ndarray:
    return len(maxima) - np.searchsorted(np.sort(maxima), seen)
