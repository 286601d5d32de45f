"""Keeping a network from holding the scans that it was trained on.

The first and the last layer have a row of weights per hidden unit, and training adds blends of the
scans to each. With few people, or one who stands out, those rows can be unmixed into scans. Both
layers are then confined to the patterns that many people share.
"""

from functools import cached_property

import numpy as np
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from connharm.design import Design
from connharm.design.leverage import shared_components, with_shared_covariates
from connharm.methods.vae.network import Network
from connharm.stats import group_means

# The leading directions that are examined, of what a layer learnt and of how the scans vary.
DIRECTIONS = 64
# The share of what is unique to a person that those of a layer may explain.
MOST_EXPLAINED = 1 / 3


class Forgetting:
    """Judges networks by the standardised ``edges``, (scans, edges), that they were trained on."""

    def __init__(self, edges: np.ndarray, design: Design) -> None:
        self.edges, self.design = np.nan_to_num(edges), design

    def applied_to(self, network: Network, start: Network) -> Network:
        """The trained network, which is unchanged unless it holds somebody's scan."""
        layers = zip(_edge_layers(network), _edge_layers(start), strict=True)
        if max(self._most_explained(*layer) for layer in layers) <= MOST_EXPLAINED:
            return network
        encoder, decoder, bias = (
            (rows @ self._shared @ self._shared.T).astype(np.float32)
            for rows in (*_edge_layers(network), network.weights["decoder_bias1"])
        )
        confined = {"encoder_weight0": encoder.T.copy(), "decoder_weight1": decoder}
        return Network(network.weights | confined | {"decoder_bias1": bias})

    def _most_explained(self, rows: np.ndarray, first: np.ndarray) -> float:
        # The seed gives the first weights to anyone, so they hide nothing.
        learnt = rows - first * (np.vdot(rows, first) / np.vdot(first, first))
        count = min(DIRECTIONS, rows.shape[1] // 4 + 1)
        directions = randomized_svd(learnt, count, random_state=0)[2]
        explained = ((self._unique @ directions.T) ** 2).sum(axis=1).max()
        chance = len(directions) / (rows.shape[1] + 1)
        return float((explained - chance) / (1 - chance))

    @cached_property
    def _unique(self) -> np.ndarray:
        """Per person, as a unit vector: what a ridge regression on the others leaves of them."""
        people = group_means(self.edges, np.unique(self.design.person, return_inverse=True)[1])
        left, sizes, right = np.linalg.svd(people, full_matrices=False)
        return normalize(left * sizes / (sizes**2 + np.median(sizes) ** 2 + 1e-12) @ right)

    @cached_property
    def _shared(self) -> np.ndarray:
        """Orthonormal columns: all edges alike, the covariates' effects, and shared components."""
        centred = self.edges - self.edges.mean(axis=0, dtype=float)
        scores, _, components = randomized_svd(centred, DIRECTIONS, random_state=0)
        rows = [
            np.ones((1, centred.shape[1])),
            with_shared_covariates(self.design).centred.T @ centred,
            components[shared_components(scores, self.design)],
        ]
        vectors, sizes, _ = np.linalg.svd(np.vstack(rows).T, full_matrices=False)
        return vectors[:, sizes > 1e-7]


def _edge_layers(network: Network) -> tuple[np.ndarray, np.ndarray]:
    """The encoder's first and the decoder's last weights, each as (hidden units, edges)."""
    return network.weights["encoder_weight0"].T, network.weights["decoder_weight1"]
