"""p-values by permutation, a batch at a time. Only counts are kept, so memory does not grow."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from connharm.analyses.edges.regression import Permuted, Regression
from connharm.analyses.edges.subnetworks import enhanced, largest_scores
from connharm.runtime.blocks import EdgeArray, spans
from connharm.runtime.parallel import map_tasks
from connharm.stats import ratio, squares

BATCH_VALUES = 2**23
SMALLEST_BATCH, LARGEST_BATCH = 16, 128
TILE_VALUES = 2**18
NARROWEST_TILE = 256
MOST_PILOTS = 1000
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
        columns = _with_unit_spread(regression, columns, min(permutations, MOST_PILOTS), seed)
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


def _with_unit_spread(regression: Regression, columns: Columns, pilots: int, seed: int) -> Columns:
    """Relatives spread z more on some edges than on others, and paired scans spread it less.

    Covariates that relatives share take more from the residuals than their number suggests. They
    take as much from a shuffled term, which therefore corrects the data's own z.
    """
    batches = _batches(regression, columns, pilots, seed, 1)
    sums = map_tasks(partial(_pilot, regression, columns), batches)
    products, term_left, shuffled = sum(sums, np.zeros((3, len(columns.z))))
    z = columns.z * np.sqrt(ratio(term_left, products)) / columns.gain
    gain = np.sqrt(ratio(pilots, shuffled))
    return replace(columns, z=np.nan_to_num(z), gain=np.nan_to_num(gain))


Batch = tuple[list[int], int]


def _batches(
    regression: Regression, columns: Columns, permutations: int, seed: int, stream: int
) -> list[Batch]:
    """The seed and the size of each batch. They depend on the shapes, and not on the workers."""
    width = len(columns.z) + sum(stratum.regressors.size for stratum in regression.strata)
    size = min(max(BATCH_VALUES // width, SMALLEST_BATCH), LARGEST_BATCH)
    return [([seed, stream, n], min(size, permutations - n)) for n in range(0, permutations, size)]


def _tiles(
    regression: Regression, columns: Columns, shuffled: list[np.ndarray]
) -> Iterator[tuple[slice, Permuted]]:
    height = max(len(regressors) for regressors in shuffled) * shuffled[0].shape[1]
    for tile in spans(len(columns.z), height, max(TILE_VALUES, NARROWEST_TILE * height)):
        yield tile, regression.permuted(shuffled, np.asarray(columns.residuals[tile], np.float32))


def _pilot(regression: Regression, columns: Columns, batch: Batch) -> np.ndarray:
    shuffled = regression.shuffled(np.random.default_rng(batch[0]), batch[1])
    sums = np.full((3, len(columns.z)), regression.term_left(shuffled))
    for tile, (product, length) in _tiles(regression, columns, shuffled):
        sums[0, tile], sums[2, tile] = squares(product), squares(product / length)
    return sums


def _tally(
    regression: Regression, columns: Columns, scores: np.ndarray, batch: Batch
) -> np.ndarray:
    """How often each column is reached: by itself, by its family's best and by the best score.

    The fourth row is the sum of its squares.
    """
    shuffled = regression.shuffled(np.random.default_rng(batch[0]), batch[1])
    z, seen = np.empty((batch[1], len(columns.z)), np.float32), TIED * np.abs(columns.z)
    for tile, (product, length) in _tiles(regression, columns, shuffled):
        z[:, tile] = product / length * columns.gain[tile].astype(np.float32)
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
