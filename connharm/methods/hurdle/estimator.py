"""The `Hurdle` estimator."""

import numpy as np

from connharm.design import Design
from connharm.methods.base import Harmonizer, Parameters
from connharm.methods.hurdle import fitting, mapping, summary
from connharm.methods.training import Training
from connharm.results.table import Table


class Hurdle(Harmonizer):
    """Match how often each site detects an edge, and the distribution of its weight.

    Given the preserved covariates, and relative to its scan's scale, a weight is sent through its
    site's distribution function and back through the target's. Where a site detects an edge more
    often than the sparsest site, its weakest detections become zero; `site_summary` says how many.
    Sites are changed only as far as their people show them to differ. It takes the parameters of
    `Harmonizer`.
    """

    name = "hurdle"

    def _fit(self, data: Training) -> Parameters:
        return fitting.fit(data)

    def _fit_new_sites(self, data: Training) -> Parameters:
        return fitting.fit_new_sites(data, self.parameters_)

    def _adjust(self, edges: np.ndarray, design: Design) -> np.ndarray:
        return mapping.harmonized(self.parameters_, edges, design)

    def site_summary(self) -> Table:
        """A row per site, with what it lost to the common level and where it set that level."""
        return summary.with_presence(super().site_summary(), self.parameters_)

    def findings(self) -> list[str]:
        """How much was dropped and for which site, and what was left unmatched."""
        return summary.findings(self.site_summary().rows, self._reference_among(self.sites_))
