"""Training a network with torch. Every random number comes from the caller's generator."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from connharm.errors import DataError, LimitError
from connharm.methods.vae.examples import UNKNOWN_SEX, Examples
from connharm.methods.vae.network import Network, Preset
from connharm.runtime.parallel import tracked

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trainer:
    """Trains networks by a preset, on a device."""

    preset: Preset
    device: str
    random: np.random.Generator

    def train(
        self, start: Network, examples: Examples, learnt: Collection[str]
    ) -> tuple[Network, int]:
        """Train the ``learnt`` arrays, and return the network with the epoch that it is from."""
        try:
            with _one_thread():
                network, epoch = self._train(start, examples, learnt)
        except torch.OutOfMemoryError:
            raise LimitError(
                f"The VAE does not fit in the memory of {self.device}. Use `device='cpu'`."
            ) from None
        if not all(np.isfinite(array).all() for array in network.weights.values()):
            raise DataError("The VAE's training diverged. Try another `seed` or `preset`.")
        logger.debug("Kept the VAE of epoch %d.", epoch)
        return network, epoch

    def _train(
        self, start: Network, examples: Examples, learnt: Collection[str]
    ) -> tuple[Network, int]:
        preset, weights = self.preset, start.weights.items()
        network = Network({name: torch.tensor(w, device=self.device) for name, w in weights})
        optimizer = torch.optim.AdamW(
            [network.weights[name].requires_grad_() for name in learnt],
            preset.learning_rate,
            weight_decay=preset.weight_decay,
            fused=True,
        )
        is_held_out = examples.held_out & (preset.patience is not None)
        held_out, rows = np.flatnonzero(is_held_out), np.flatnonzero(~is_held_out)
        best, best_epoch, least_loss = start, 0, np.inf
        # Progress can be shown only where the number of epochs is known.
        label = "Training the VAE" if preset.patience is None else None
        for epoch in tracked(range(1, preset.epochs + 1), label, preset.epochs):
            batches = -(-len(rows) // preset.batch)
            for batch in np.array_split(self.random.permutation(rows), batches):
                optimizer.zero_grad()
                self._loss(network, examples, batch, noisy=True).backward()
                optimizer.step()
            if preset.patience is None:
                continue
            with torch.no_grad():
                loss = self._loss(network, examples, held_out, noisy=False).item()
            if loss < least_loss:
                best, best_epoch, least_loss = _as_numpy(network), epoch, loss
            elif epoch - best_epoch >= preset.patience:
                break
        return (best, best_epoch) if best_epoch else (_as_numpy(network), epoch)

    def _loss(
        self, network: Network, examples: Examples, rows: np.ndarray, noisy: bool
    ) -> torch.Tensor:
        """The weighted sum of the losses, averaged over people."""

        def batch(values: np.ndarray) -> torch.Tensor:
            return self._tensor(values[rows])

        inputs, site, dropout = examples.inputs[rows], batch(examples.site), self.preset.dropout
        if noisy and dropout:
            inputs *= self.random.random(inputs.shape, np.float32) >= dropout
            inputs /= 1 - dropout
        latent, log_variance = network.encode(self._tensor(inputs))
        losses = {"kl": (latent**2 + log_variance.expm1() - log_variance).mean(1) / 2}
        if noisy:
            noise = self._tensor(self.random.standard_normal(latent.shape, np.float32))
            latent = latent + noise * (log_variance / 2).exp()
        losses["edges"] = _squares(network.decode(latent, site), batch(examples.edges)).mean(1)
        predicted = network.measures(latent, site)
        losses["measures"] = _squares(predicted, batch(examples.measures)).sum(1)
        if network.has("age"):
            losses["age"] = _squares(network.run("age", latent)[:, 0], batch(examples.age))
        if network.has("sex"):
            odds, sex = network.run("sex", latent), batch(examples.sex)
            losses["sex"] = cross_entropy(odds, sex, ignore_index=UNKNOWN_SEX, reduction="none")
        total = sum(self.preset.loss_weights[name] * loss for name, loss in losses.items())
        share = batch(examples.person_share)
        return (total * share).sum() / share.sum()

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(values, device=self.device)


def _squares(predicted: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """Squared errors, which are 0 where the wanted value is missing."""
    return (predicted - wanted).nan_to_num().square()


def _as_numpy(network: Network) -> Network:
    return Network({name: w.numpy(force=True).copy() for name, w in network.weights.items()})


@contextmanager
def _one_thread() -> Iterator[None]:
    """Keep torch's sums in one order: training would magnify what more threads round otherwise."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
