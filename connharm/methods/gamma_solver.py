"""Gamma regression with a log link, for many edges at once.

With a level for each group g of scans and slopes b, the likelihood equations give the levels in
closed form: exp(level_g) is the group's mean of y exp(-x b). Putting that back, with x centred
in each group, leaves

    f(b) = sum over g of n_g log(sum over i in g of y_i exp(-x_i b))

to minimise. It is convex and has as many unknowns as there are covariates, so Newton's method
needs a few passes over the data, and with step halving it converges even where most weights are
zero, which reweighted least squares does not. The optimum is the same.

The groups are the sites or, for travelling subjects, the people, with site among the covariates.
For sites that are added to a model, the earlier sites' part of f is its parabola about their
slopes, so that the new sites get nearly the factors that a joint fit would give them.
"""

import numpy as np

from connharm.design import Design
from connharm.errors import DataError
from connharm.methods.elementary import exp
from connharm.runtime.jit import kernel
from connharm.stats import group_means

MOST_PASSES = 500
# Changes of the fitted log means. Newton's error is about the square of its last step.
LAST_STEP = 1e-5
LONGEST_STEP = 4.0


class GammaProblem:
    """The parts of the regression that all edges share."""

    def __init__(self, design: Design, precision: np.ndarray | None = None) -> None:
        """``precision`` is the curvature, (p, p), of the earlier sites' part of f."""
        self.sites, self.absorbs_people = len(design.sites), design.absorbs_people
        groups, regressors = design.site, design.covariates
        if self.absorbs_people:
            groups = design.person
            regressors = np.hstack([np.eye(self.sites)[design.site, 1:], regressors])
        self.groups, self.sizes = groups, np.bincount(groups)
        # Rows are taken four at a time, all of one group. Where a group ends, -1 fills up.
        members = np.split(np.argsort(groups, kind="stable"), self.sizes.cumsum()[:-1])
        padded = [np.append(rows, [-1] * (-len(rows) % 4)) for rows in members]
        self.quartets = np.concatenate(padded).astype(np.intp).reshape(-1, 4)
        self.means = group_means(regressors, groups)
        centred = regressors - self.means[groups]
        # Whitened covariates make the Hessian near the identity, and steps comparable in size.
        earlier = np.zeros(2 * centred.shape[1:]) if precision is None else precision
        self.whiten = np.linalg.cholesky((centred.T @ centred + earlier) / len(groups)).T
        self.unwhiten = np.linalg.inv(self.whiten)
        self.x = centred @ self.unwhiten
        self.precision = self.unwhiten.T @ earlier @ self.unwhiten
        self.pairs = np.triu_indices(self.x.shape[1])
        products = self.x[:, self.pairs[0]] * self.x[:, self.pairs[1]]
        self.powers = np.ascontiguousarray(
            np.column_stack([np.ones(len(groups)), self.x, products])
        )

    def solve(
        self,
        offset: float,
        block: np.ndarray,
        estimable: np.ndarray,
        earlier: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log site levels at the mean covariates, (sites, edges), and slopes, (p, edges).

        A site that is not estimable has no say in that edge's slopes. ``earlier`` holds the
        earlier sites' slopes.
        """
        block = np.ascontiguousarray(block)
        included = estimable[:1] if self.absorbs_people else estimable
        sizes = self.sizes[:, None] * included
        prior = np.zeros((len(self.whiten), block.shape[1])) if earlier is None else earlier
        # A step that overflows is halved, and a site that is left out may have any level.
        with np.errstate(all="ignore"):
            whitened, sums = self._minimise(block, offset, sizes, self.whiten @ prior)
            levels = np.where(included, np.log(sums / self.sizes[:, None]), 0)
        slopes = self.unwhiten @ whitened
        if self.absorbs_people:
            levels = np.vstack([np.zeros(block.shape[1]), slopes[: self.sites - 1]])
            return levels, slopes[self.sites - 1 :]
        return levels - self.means @ slopes, slopes

    def _minimise(
        self, block: np.ndarray, offset: float, sizes: np.ndarray, prior: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        p, edges = self.x.shape[1], block.shape[1]
        slopes, step = np.zeros((p, edges)), np.zeros((p, edges))
        sums, best = np.empty((len(self.sizes), edges)), np.full(edges, np.inf)
        open_ = np.arange(edges)
        for _ in range(MOST_PASSES):
            trial = slopes[:, open_] + step[:, open_]
            moments, departure = self._moments(block, offset, open_, trial), trial - prior[:, open_]
            pull = self.precision @ departure
            value = (sizes[:, open_] * np.log(moments[:, 0])).sum(axis=0)
            value += (pull * departure).sum(axis=0) / 2
            better = (value <= best[open_] + 1e-9) & np.isfinite(moments).all(axis=(0, 1))
            step[:, open_[~better]] /= 2
            moved, moments = open_[better], moments[..., better]
            slopes[:, moved] += step[:, moved]
            best[moved] = value[better]
            step[:, moved], expected = self._newton_step(moments, sizes[:, moved], pull[:, better])
            # Exact to first order in the step, which is all that matters once it is the last.
            sums[:, moved] = moments[:, 0] * np.exp(-(expected * step[:, moved]).sum(axis=1))
            open_ = open_[np.linalg.norm(step[:, open_], axis=0) >= LAST_STEP]
            if not len(open_):
                return slopes + step, sums
        raise DataError(
            f"gamma-GLM did not converge on {len(open_)} edges. Give a larger --offset, "
            "a lower --consistency or fewer preserved terms."
        )

    def _moments(
        self, block: np.ndarray, offset: float, columns: np.ndarray, slopes: np.ndarray
    ) -> np.ndarray:
        """Each group's sums of y exp(-x b) times 1, x and x x', as (groups, powers, edges)."""
        if len(columns) < block.shape[1]:
            block = block.take(columns, axis=1)
        moments = np.zeros((len(self.sizes), self.powers.shape[1], len(columns)))
        _add_moments(
            moments,
            block,
            offset,
            np.ascontiguousarray(slopes),
            self.quartets,
            self.groups,
            self.powers,
        )
        return moments

    def _newton_step(
        self, moments: np.ndarray, sizes: np.ndarray, pull: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The step, (p, edges), and each group's weighted mean of x, (groups, p, edges)."""
        p, (first, second) = self.x.shape[1], self.pairs
        expected = moments[:, 1:] / moments[:, :1]
        mean, square = expected[:, :p], expected[:, p:]
        upper = (sizes[:, None] * (square - mean[:, first] * mean[:, second])).sum(axis=0)
        hessian = np.empty((moments.shape[2], p, p))
        hessian[:, first, second] = hessian[:, second, first] = upper.T
        # The included sites may leave a direction undetermined; the ridge keeps it at 0.
        hessian += self.precision + 1e-9 * np.eye(p)
        descent = (sizes[:, None] * mean).sum(axis=0) - pull
        step = np.linalg.solve(hessian, descent.T[..., None])[..., 0].T
        return step / np.maximum(np.linalg.norm(step, axis=0) / LONGEST_STEP, 1), mean


@kernel(fastmath={"contract"})
def _add_moments(
    moments: np.ndarray,
    block: np.ndarray,
    offset: float,
    slopes: np.ndarray,
    quartets: np.ndarray,
    groups: np.ndarray,
    powers: np.ndarray,
) -> None:
    """The fit's time goes here. Adding four rows at once quarters the traffic to ``moments``."""
    width, at_start = block.shape[1], not slopes.any()
    ratios, shares = np.zeros((4, width)), np.zeros((4, powers.shape[1]))
    first, second, third, fourth = ratios[0], ratios[1], ratios[2], ratios[3]
    for rows in quartets:
        for place in range(4):
            row, ratio = rows[place], ratios[place]
            weights = block[row]
            for power in range(powers.shape[1]):
                shares[place, power] = powers[row, power]
            if row < 0 or at_start:
                for edge in range(width):
                    ratio[edge] = weights[edge] + offset if row >= 0 else 0.0
                continue
            for edge in range(width):
                ratio[edge] = 0.0
            for term in range(len(slopes)):
                covariate, slope = powers[row, 1 + term], slopes[term]
                for edge in range(width):
                    ratio[edge] -= covariate * slope[edge]
            for edge in range(width):
                ratio[edge] = (weights[edge] + offset) * exp(ratio[edge])
        for power in range(powers.shape[1]):
            sums = moments[groups[rows[0]], power]
            a, b, c, d = shares[0, power], shares[1, power], shares[2, power], shares[3, power]
            for edge in range(width):
                sums[edge] += (
                    a * first[edge] + b * second[edge] + c * third[edge] + d * fourth[edge]
                )
