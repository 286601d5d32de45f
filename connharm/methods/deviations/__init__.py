"""How unusual one scan is: z scores of its connections and regions, against a model's controls."""

from connharm.methods.deviations.norms import Deviations, Fitted, Norms

__all__ = ["Deviations", "Fitted", "Norms"]
