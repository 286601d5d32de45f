"""The network, written once for torch, which trains it, and for NumPy, which applies it.

Its sizes, loss weights and schedule come from a `Preset`.
"""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from connharm.methods.base import PER_SITE, Parameters

# A NumPy array or a torch tensor. Only the operations that both have are used on it.
Array = Any


@dataclass(frozen=True)
class Preset:
    """A network's shape and how it is trained.

    Attributes
    ----------
    hidden
        The width of the encoder's and the decoder's hidden layer. None is one per matrix cell.
    measure_head, age_head, sex_head
        The widths of each head's hidden layers.
    loss_weights
        Each loss is a mean over its values, except that the measures' losses are summed.
    dropout
        The share of a scan's edges that each step hides from the encoder.
    patience
        Stop after this many epochs without gain on held-out people. None holds no one out.
    """

    hidden: int | None
    latent: int
    measure_head: tuple[int, ...]
    age_head: tuple[int, ...]
    sex_head: tuple[int, ...]
    loss_weights: dict[str, float]
    learning_rate: float
    weight_decay: float
    dropout: float
    batch: int
    epochs: int
    patience: int | None


PRESETS = {
    "compact": Preset(
        hidden=64,
        latent=24,
        measure_head=(),
        age_head=(),
        sex_head=(),
        loss_weights={"kl": 0.04, "edges": 1, "measures": 0.01, "age": 0.03, "sex": 0.05},
        learning_rate=2e-3,
        weight_decay=0.1,
        dropout=0.5,
        batch=64,
        epochs=150,
        patience=10,
    ),
    "published": Preset(
        hidden=None,
        latent=100,
        measure_head=(100, 100),
        age_head=(100, 100),
        sex_head=(50, 25),
        loss_weights={"kl": 1000, "edges": 100, "measures": 100, "age": 1, "sex": 10000},
        learning_rate=1e-4,
        weight_decay=0,
        dropout=0,
        batch=100,
        epochs=501,
        patience=None,
    ),
}


@dataclass(frozen=True)
class Network:
    """An encoder, a decoder conditioned on site, and heads, as named arrays.

    A part's layers are ``<part>_weight<n>`` and ``<part>_bias<n>``, with ReLU between them. The
    arrays whose name starts with ``site_`` have one row per site.
    """

    weights: dict[str, Array]

    @classmethod
    def initial(
        cls, widths: dict[str, tuple[int, ...]], sites: int, random: np.random.Generator
    ) -> Network:
        """Draw a network whose sites are all alike, given the widths of each part's layers."""
        weights = {"site_code": np.zeros((sites, widths["decoder"][1]), np.float32)}
        for part, sizes in widths.items():
            for layer, (inputs, outputs) in enumerate(pairwise(sizes)):
                matrix = (2 * random.random((inputs, outputs), np.float32) - 1) / inputs**0.5
                bias = np.zeros((1, outputs), np.float32)
                if part.startswith(PER_SITE):
                    matrix, bias = np.stack([matrix] * sites), np.stack([bias] * sites)
                weights[f"{part}_weight{layer}"], weights[f"{part}_bias{layer}"] = matrix, bias
        # Units that start out active learn a connectome's many weak linear patterns sooner.
        weights["encoder_bias0"] += 1
        weights["decoder_bias0"] += 1
        return cls(weights)

    def for_new_sites(self, count: int, shares: np.ndarray) -> Network:
        """This network with other sites, each of which starts as the target."""
        return Network(
            {
                name: np.stack([np.tensordot(shares, array, 1).astype(np.float32)] * count)
                if name.startswith(PER_SITE)
                else array
                for name, array in self.weights.items()
            }
        )

    def has(self, part: str) -> bool:
        return f"{part}_weight0" in self.weights

    def encode(self, inputs: Array) -> tuple[Array, Array]:
        """The mean and the log variance of each scan's latent code, (scans, latent)."""
        both = self.run("encoder", inputs)
        latent = both.shape[1] // 2
        return both[:, :latent], both[:, latent:]

    def decode(self, latent: Array, site: Array) -> Array:
        """The edges, (scans, edges), as each scan's given site would show them."""
        return self._edges(self._hidden(latent, site))

    def decode_pool(self, latent: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The mean of the sites' decodings, weighted by ``shares``."""
        sites = np.flatnonzero(shares)
        return self._edges(sum(shares[site] * self._hidden(latent, site) for site in sites))

    def measures(self, latent: Array, site: Array) -> Array:
        """The network measures, (scans, measures), from the head of each scan's given site."""
        return self.run("site_measures", latent[:, None], site)[:, 0]

    def measures_pool(self, latent: np.ndarray, shares: np.ndarray) -> Array:
        """The mean of the sites' heads, weighted by ``shares``."""
        return sum(shares[site] * self.measures(latent, site) for site in np.flatnonzero(shares))

    def run(self, part: str, values: Array, site: Array = ...) -> Array:
        """Pass values through a part's layers: those of ``site``, if each site has its own."""
        layer = 0
        while f"{part}_weight{layer}" in self.weights:
            values = values.clip(min=0) if layer else values
            values = values @ self.weights[f"{part}_weight{layer}"][site]
            values = values + self.weights[f"{part}_bias{layer}"][site]
            layer += 1
        return values

    def _hidden(self, latent: Array, site: Array) -> Array:
        shared = latent @ self.weights["decoder_weight0"] + self.weights["decoder_bias0"]
        return (shared + self.weights["site_code"][site]).clip(min=0)

    def _edges(self, hidden: Array) -> Array:
        return hidden @ self.weights["decoder_weight1"] + self.weights["decoder_bias1"]


def packed(networks: list[Network]) -> Parameters:
    """Stack several networks' arrays, with sites staying on the first axis."""
    return {
        name: np.stack([network.weights[name] for network in networks], _member_axis(name))
        for name in networks[0].weights
    }


def unpacked(parameters: Parameters) -> list[Network]:
    """The networks among a model's parameters, as views."""
    stacks = {
        name: np.moveaxis(array, _member_axis(name), 0)
        for name, array in parameters.items()
        if re.fullmatch(r"site_code|.+_(weight|bias)\d", name)
    }
    members = zip(*stacks.values(), strict=True)
    return [Network(dict(zip(stacks, arrays, strict=True))) for arrays in members]


def _member_axis(name: str) -> int:
    return int(name.startswith(PER_SITE))
