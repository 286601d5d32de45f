"""Harmonization methods: one scikit-learn transformer each, on a common base."""

from connharm.methods.base import Harmonizer, Parameters
from connharm.methods.consistency import ConsistencyThreshold, fit_cohort, fit_masked
from connharm.methods.registry import METHODS, load_model, method_class
from connharm.methods.training import Training

__all__ = [
    "METHODS",
    "ConsistencyThreshold",
    "Harmonizer",
    "Parameters",
    "Training",
    "fit_cohort",
    "fit_masked",
    "load_model",
    "method_class",
]
