"""CovBat (Chen et al. 2022), with the numerical conventions of its R package."""

from functools import partial

import numpy as np
from scipy.linalg import eigh

from connharm.design import Design
from connharm.design.leverage import shared_components
from connharm.errors import LimitError
from connharm.methods.base import PER_SITE, Parameters
from connharm.methods.combat import ComBat, LogComBat, adjusted
from connharm.methods.mixed_model import MixedRegression
from connharm.methods.paired_combat import paired_gains
from connharm.methods.pooling import target_shares
from connharm.methods.training_set import TrainingSet
from connharm.runtime.blocks import map_scan_blocks, stacked
from connharm.runtime.parallel import resources
from connharm.stats import group_means, group_sums

VARIANCE_SHARE = 0.95
# A scan that has next to none of a component's edges must not get an endless score on it.
LEAST_COVERAGE = 0.1
_PER_COMPONENT = (
    "shared",
    "score_mean",
    "score_spread",
    "site_score_gain",
    "site_score_shift",
    "site_score_move",
)


class CovBat(ComBat):
    """ComBat, then match the mean and variance of the residuals' leading principal components.

    It takes the parameters of `Harmonizer`. The components that hold 95% of the variance span the
    fitted scans, so `save` stores only those that many people share. A loaded model therefore
    gives other weights than the fitted one, and `findings` says by how much.
    """

    name = "covbat"

    def findings(self) -> list[str]:
        """As for `ComBat`, and whether the model came from a file that holds the fitted scans."""
        if "shared" in self.parameters_:
            return super().findings()
        return [
            f"This {self.name} model comes from connharm's first file format. Its fitted scans can "
            "be recovered from it, and from any copy or extension of it, so share it only as you "
            "would share them. Fit it again for a file that does not hold them."
        ]

    def _reduced(self, parameters: Parameters, fitted: int) -> Parameters:
        """Of the other components only the correction of each site's mean stays, as one sum."""
        shared = parameters["shared"]
        correction = parameters["site_score_move"][:, ~shared] @ parameters["components"][~shared]
        correction *= parameters["scale"] * parameters["site_estimable"]
        return super()._reduced(parameters, fitted) | {
            "site_shift": parameters["site_shift"] + correction,
            "components": parameters["components"][shared],
            **{name: parameters[name][..., shared] for name in _PER_COMPONENT},
        }

    def _fit_exactly(self, data: TrainingSet) -> Parameters:
        _require_memory(*data.edges.shape)
        parameters = super()._fit_exactly(data)
        residuals = _all_residuals(parameters, data)
        centre = residuals.mean(axis=0)
        residuals -= centre
        scale = np.sqrt(np.einsum("ij,ij->j", residuals, residuals) / len(residuals))
        # An edge that ComBat fits exactly has only rounding error left, which must not be blown up.
        scale[scale <= 1e-6 * parameters["spread"]] = 0
        residuals *= _inverse(scale)
        components, scores = _leading_components(residuals)
        design, parameters["components"] = data.design, components
        covered = scores / _all_coverage(parameters, data)
        means, deviations = _score_moments(covered, design)
        sizes = design.scans_per_site * (target_shares(design) > 0)
        parameters |= {
            "centre": centre,
            "scale": scale,
            "shared": shared_components(scores, design),
            "score_mean": sizes @ means / sizes.sum(),
            "score_spread": np.sqrt(np.maximum(sizes - 1, 0) @ deviations**2 / sizes.sum()),
        }
        return parameters | _score_maps(parameters, covered, design)

    def _fit_new_sites(self, data: TrainingSet) -> Parameters:
        added, data = super()._fit_new_sites(data), self._with_gaps(data)
        added = {name: rows for name, rows in added.items() if name.startswith(PER_SITE)}
        scores = _scores(self.parameters_, _all_residuals(self.parameters_ | added, data))
        scores /= _all_coverage(self.parameters_ | added, data)
        return added | _score_maps(self.parameters_, scores, data.design)

    @staticmethod
    def _mapped(parameters: Parameters, values: np.ndarray, design: Design) -> np.ndarray:
        result, components = adjusted(parameters, values, design), parameters["components"]
        change = _scores(parameters, _residuals(parameters, values, design))
        change *= parameters["site_score_gain"][design.site] - 1
        change += parameters["site_score_shift"][design.site] * _coverage(
            parameters, values, design
        )
        correction = change @ components
        correction *= parameters["scale"]
        correction *= parameters["site_estimable"][design.site]
        result += correction
        return result


class LogCovBat(LogComBat, CovBat):
    """CovBat on the log weights, with the parameters of `LogComBat`."""

    name = "log-covbat"


def _require_memory(scans: int, edges: int) -> None:
    needed_mb = 8 * (2 * scans * edges + 4 * min(scans, edges) ** 2) / 2**20
    if needed_mb > (resources().mem_mb or np.inf):
        raise LimitError(
            f"CovBat needs about {needed_mb:,.0f} MB for the principal components of {scans:,} "
            f"scans × {edges:,} edges. Raise `mem_mb`, or choose another `method`."
        )


def _residuals(parameters: Parameters, edges: np.ndarray, design: Design) -> np.ndarray:
    residuals = adjusted(parameters, edges, design, biology=False)
    residuals -= parameters["target"]
    residuals *= parameters["site_estimable"][design.site]
    # An absent edge has no log weight, and counts as an average one.
    np.copyto(residuals, 0, where=np.isnan(residuals))
    return residuals


def _all_residuals(parameters: Parameters, data: TrainingSet) -> np.ndarray:
    blocks = map_scan_blocks(partial(_residuals, parameters), data.edges, data.design)
    return np.asarray(stacked(blocks, like=data.edges))


def _coverage(parameters: Parameters, values: np.ndarray, design: Design) -> np.ndarray:
    """How much each scan's gaps narrow or widen its scores, lest a sparse site seem narrow."""
    presence = parameters["presence"]
    if (presence == 1).all():
        return np.ones((len(values), len(parameters["components"])))
    # An edge is scaled over all scans, gaps included, so a rare one counts for more where it is.
    counted = (~np.isnan(values) & parameters["site_estimable"][design.site]) * _inverse(presence)
    return np.sqrt(np.maximum(counted @ parameters["components"].T ** 2, LEAST_COVERAGE))


def _all_coverage(parameters: Parameters, data: TrainingSet) -> np.ndarray:
    return np.vstack([*map_scan_blocks(partial(_coverage, parameters), data.edges, data.design)])


def _inverse(values: np.ndarray) -> np.ndarray:
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)


def _scores(parameters: Parameters, residuals: np.ndarray) -> np.ndarray:
    residuals -= parameters["centre"]
    residuals *= _inverse(parameters["scale"])
    return residuals @ parameters["components"].T


def _leading_components(standard: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The components, (K, edges), and scores, (scans, K), from the smaller of the two Grams."""
    wide = len(standard) < standard.shape[1]
    gram = standard @ standard.T if wide else standard.T @ standard
    variances, vectors = eigh(gram.T, driver="evd", overwrite_a=True, check_finite=False)
    variances = variances[::-1]
    count = int((variances.cumsum() <= VARIANCE_SHARE * variances.sum()).sum()) + 1
    count = min(count, int((variances > 0).sum()))
    vectors = np.ascontiguousarray(vectors[:, ::-1][:, :count])
    if not wide:
        return np.ascontiguousarray(vectors.T), _product(standard, vectors)
    lengths = np.sqrt(variances[:count])
    return _product((vectors / lengths).T, standard), vectors * lengths


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.vstack([*map_scan_blocks(partial(_times, right), left)])


def _times(right: np.ndarray, left: np.ndarray) -> np.ndarray:
    return left @ right


def _score_moments(scores: np.ndarray, design: Design) -> tuple[np.ndarray, np.ndarray]:
    """Each site's mean and standard deviation of each score."""
    means = group_means(scores, design.site)
    squares = group_sums((scores - means[design.site]) ** 2, design.site)
    return means, np.sqrt(squares / (design.scans_per_site[:, None] - 1))


def _score_maps(parameters: Parameters, scores: np.ndarray, design: Design) -> Parameters:
    if design.is_paired:
        return _paired_score_maps(scores, design)
    spread, (means, deviations) = parameters["score_spread"], _score_moments(scores, design)
    gain = np.divide(spread, deviations, out=np.ones_like(means), where=deviations > 1e-6 * spread)
    return {
        "site_score_gain": gain,
        "site_score_shift": parameters["score_mean"] - gain * means,
        "site_score_move": parameters["score_mean"] - means,
    }


def _paired_score_maps(scores: np.ndarray, design: Design) -> Parameters:
    """The pairs have settled where each site lies, so a gain must leave that as it is."""
    gain = paired_gains(scores, design, np.ones((len(design.sites), scores.shape[1]), bool))
    if design.reference is not None:
        gain[design.reference] = 1
    moved = MixedRegression(design).fit(scores * (gain[design.site] - 1)).intercepts
    return {
        "site_score_gain": gain,
        "site_score_shift": target_shares(design) @ moved - moved,
        "site_score_move": 0 * gain,
    }
