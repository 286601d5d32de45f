"""Checks of whether harmonization removed site effects and kept biology, as tidy tables."""

from connharm.evaluation.run import evaluate
from connharm.results.table import UNHARMONIZED

__all__ = ["UNHARMONIZED", "evaluate"]
