"""What a weight is. Thresholds, the mask, the methods and the evaluation ask this, not its name."""

from dataclasses import dataclass

import numpy as np

from connharm.errors import UsageError, choices

# Beyond this, two regions share a time series, and Fisher's z would outweigh all other scans.
STRONGEST_CORRELATION = 0.9999


@dataclass(frozen=True)
class WeightKind:
    """One kind of edge weight.

    Attributes
    ----------
    is_amount
        More weight means more of a connection, and a zero means none. Only such weights can be
        thresholded and normalised, and only their weakest ones may be dropped.
    is_signed
        Zero is a value like any other, and NaN marks a missing one. Otherwise no weight is
        negative, and an edge without a value holds 0.
    is_correlation
        The weights lie from -1 to 1, and are modelled as Fisher's z.
    """

    name: str
    is_amount: bool = False
    is_signed: bool = False
    is_correlation: bool = False

    @classmethod
    def named(cls, name: str | WeightKind) -> WeightKind:
        if isinstance(name, WeightKind):
            return name
        if name not in KINDS:
            raise UsageError(f"There is no kind of weight {name!r}. {choices(name, KINDS)}")
        return KINDS[name]

    def present(self, weights: np.ndarray) -> np.ndarray:
        """Mark the edges that have a value."""
        return ~np.isnan(weights) if self.is_signed else weights > 0

    def impossible(self, weights: np.ndarray) -> np.ndarray:
        """Mark what no weight of this kind can be."""
        if self.is_correlation:
            # Single precision can round a correlation of 1 upwards.
            return np.abs(weights) > 1 + 1e-6
        return np.isinf(weights) if self.is_signed else ~((weights >= 0) & (weights < np.inf))

    def allows(self, weights: np.ndarray) -> bool:
        """Whether no weight is `impossible`."""
        if self.is_signed:
            return not self.impossible(weights).any()
        return bool(weights.min() >= 0 and weights.max() < np.inf)

    @property
    def rule(self) -> str:
        """What `impossible` asks, and what to do about a weight that breaks it."""
        if self.is_correlation:
            return "Correlations lie from -1 to 1. For Fisher's z, give `kind='signed'`."
        if self.is_signed:
            return "Weights must not be infinite: write n/a for a missing one."
        return (
            "Weights must be finite and not negative: write 0 for an absent edge. For "
            "correlations give `kind='correlation'`, and for other signed values `kind='signed'`."
        )

    def sizes(self, weights: np.ndarray) -> np.ndarray:
        """How large each weight is, and 0 where it is missing."""
        return np.nan_to_num(np.abs(weights)) if self.is_signed else weights

    def modelled(self, weights: np.ndarray) -> np.ndarray:
        """The weights as a method gets them, for whom a perfect correlation is missing."""
        if self.is_correlation:
            return np.arctanh(np.where(abs(weights) < STRONGEST_CORRELATION, weights, np.nan))
        return weights

    def restored(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `modelled`."""
        return np.tanh(values) if self.is_correlation else values

    def evened(self, weights: np.ndarray) -> np.ndarray:
        """The weights on a scale on which they are near normal, for comparing and predicting."""
        if self.is_correlation:
            return np.arctanh(weights.clip(-STRONGEST_CORRELATION, STRONGEST_CORRELATION))
        return np.sqrt(weights) if self.is_amount else weights


AMOUNT = WeightKind("amount", is_amount=True)
PROPERTY = WeightKind("property")
CORRELATION = WeightKind("correlation", is_signed=True, is_correlation=True)
SIGNED = WeightKind("signed", is_signed=True)
KINDS = {kind.name: kind for kind in (AMOUNT, PROPERTY, CORRELATION, SIGNED)}
