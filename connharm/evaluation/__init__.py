"""Checks of whether harmonization removed site effects and kept biology, as tidy tables."""

from connharm.evaluation.run import evaluate

__all__ = ["evaluate"]
