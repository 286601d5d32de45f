"""Linear regression on site and covariates, from one pass that sums over each site's scans."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from connharm.design import Design
from connharm.runtime.blocks import EdgeArray, joined, map_edge_blocks
from connharm.runtime.jit import kernel

# A sum of squares below this share of the uncentred one is rounding error.
NEGLIGIBLE = 1e-13


@dataclass(frozen=True)
class SiteSums:
    """Per site and edge: the mean, and the sums of squares and products about the site's means."""

    design: Design
    means: np.ndarray
    squares: np.ndarray
    products: np.ndarray

    @classmethod
    def of(cls, edges: EdgeArray, design: Design) -> SiteSums:
        add_up = partial(_site_sums, design.site, design.centred, len(design.sites))
        totals, squares, products = joined(map_edge_blocks(add_up, edges))
        means = totals / design.scans_per_site[:, None]
        return cls(design, means, squares - totals * means, products)

    def slopes(
        self, estimable: np.ndarray, earlier: tuple[np.ndarray, np.ndarray] | None = None
    ) -> np.ndarray:
        """Least squares slopes, (p, edges), from each edge's estimable sites.

        ``earlier`` holds the slopes of other sites, and their precision. The result is then what a
        fit on all sites together would give.
        """
        grams, products = self.design.grams, self.products
        if earlier is not None:
            slopes, precision = earlier
            grams = np.concatenate([grams, [precision]])
            products = np.concatenate([products, [precision @ slopes]])
            estimable = np.vstack([estimable, np.ones(estimable.shape[1], bool)])
        slopes = np.linalg.inv(grams.sum(axis=0)) @ products.sum(axis=0)
        thin = ~estimable.all(axis=0)
        if thin.any() and len(slopes):
            included = estimable[:, thin].astype(float)
            inverses = np.linalg.pinv(np.tensordot(included, grams, (0, 0)), 1e-10, hermitian=True)
            sums = np.einsum("se,sie->ei", included, products[..., thin])
            slopes[:, thin] = np.einsum("eij,ej->ie", inverses, sums)
        return slopes

    def levels(self, slopes: np.ndarray) -> np.ndarray:
        """Each site's mean at the mean covariates of the fit."""
        return self.means - self.design.site_means @ slopes

    def residual_squares(self, slopes: np.ndarray) -> np.ndarray:
        explained = np.einsum("ie,sie->se", slopes, 2 * self.products - self.design.grams @ slopes)
        squares = self.squares - explained
        uncentred = self.squares + self.design.scans_per_site[:, None] * self.means**2
        return np.where(squares > NEGLIGIBLE * uncentred, squares, 0)


@kernel()
def _site_sums(
    site: np.ndarray, centred: np.ndarray, sites: int, block: np.ndarray
) -> tuple[np.ndarray, ...]:
    width, p = block.shape[1], centred.shape[1]
    totals, squares = np.zeros((sites, width)), np.zeros((sites, width))
    products = np.zeros((sites, p, width))
    for row in range(len(block)):
        values = np.ascontiguousarray(block[row])
        total, square = totals[site[row]], squares[site[row]]
        for edge in range(width):
            total[edge] += values[edge]
            square[edge] += values[edge] * values[edge]
        for term in range(p):
            product, covariate = products[site[row], term], centred[row, term]
            for edge in range(width):
                product[edge] += covariate * values[edge]
    return totals, squares, products
