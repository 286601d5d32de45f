"""The site-conditional variational autoencoder of Newlin et al."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from connharm.checks.scans import require_weights
from connharm.cohort import node_count
from connharm.design import Design
from connharm.design.demographics import ages_of, sexes_of
from connharm.design.leverage import with_shared_covariates
from connharm.errors import LimitError, UnavailableError, UsageError, choices, itemized, quoted
from connharm.methods.base import PER_SITE, Harmonizer, Parameters
from connharm.methods.hurdle.estimator import presence_findings, with_presence
from connharm.methods.pooling import target_shares
from connharm.methods.training_set import TrainingSet
from connharm.methods.vae import examples, translation
from connharm.methods.vae.examples import Examples
from connharm.methods.vae.forgetting import Forgetting
from connharm.methods.vae.network import PRESETS, Network, Preset, packed, unpacked
from connharm.results.table import Table
from connharm.runtime.blocks import map_scan_blocks, select

if TYPE_CHECKING:
    from connharm.methods.vae.training import Trainer

MEASURES = 12
LEARNING_SCHEMES = ("joint", "per-measure")
# Training holds five copies of one network, and then two of all: about 2 GB at these sizes.
MOST_WEIGHTS_EACH, MOST_WEIGHTS = 100_000_000, 300_000_000


class SiteVAE(Harmonizer):
    """Decode each scan at the target site, and carry its own residual over.

    Fitting needs PyTorch. Applying the model needs neither that nor any covariate but the site.

    Parameters
    ----------
    site, preserve, reference_site, fit_on, ignore_columns, accept, kind, unknown_sites
        As for `Harmonizer`. The columns ``age`` and ``sex``, where they exist, also train heads.
    preset
        ``compact``, or ``published`` for the paper's layer sizes, loss weights and schedule.
    learning
        ``joint`` trains one network on all twelve measures. ``per-measure`` trains one on each,
        and averages their decodings.
    epochs
        Replaces the preset's number of epochs. ``compact`` may stop sooner.
    device
        Where to train: ``cpu``, ``cuda``, ``cuda:N``, ``mps``, or ``auto`` for a GPU if any.
    seed
        Decides the first weights, the held-out people and the noise of training.
    """

    name = "vae"
    applies_covariates = False

    def __init__(
        self,
        site: str | Sequence[str] = "site",
        preserve: Sequence[str] | None = None,
        reference_site: str | None = None,
        fit_on: str | None = None,
        ignore_columns: Sequence[str] = (),
        preset: str = "compact",
        learning: str = "joint",
        epochs: int | None = None,
        device: str = "auto",
        seed: int = 0,
        accept: Sequence[str] = (),
        kind: str = "amount",
        unknown_sites: str = "error",
    ) -> None:
        super().__init__(
            site, preserve, reference_site, fit_on, ignore_columns, accept, kind, unknown_sites
        )
        self.preset = preset
        self.learning = learning
        self.epochs = epochs
        self.device = device
        self.seed = seed

    @property
    def measures_(self) -> list[str]:
        """The measures that the heads predict: with ``*_mm`` ones if the fit had lengths."""
        return examples.measure_names(self.parameters_)

    def require_backend(self) -> None:
        require_backend(self.device)

    def predict_heads(self, X: Any, *, covariates: pd.DataFrame | None = None) -> pd.DataFrame:
        """Predict each scan's network measures at the target site, and its age and sex.

        Parameters
        ----------
        X, covariates
            As for `transform`. Only the site is read from ``covariates``.

        Returns
        -------
        pandas.DataFrame
            A row per scan, with the columns `measures_`, and ``age`` (years) and ``sex`` if they
            varied in the fit. These are predictions, not the measures of the harmonized matrices.
        """
        check_is_fitted(self, "parameters_")
        edges, scans = self._unpack(X, covariates, fitting=False)
        self._screen(edges, scans, "apply")
        require_weights(edges, scans, self.weight_kind)
        predict = partial(examples.head_predictions, self.parameters_)
        site = self.design_of(scans).site
        blocks = map_scan_blocks(predict, select(edges, None, self.active_), site)
        return pd.concat(blocks, ignore_index=True)

    def site_summary(self) -> Table:
        """A row per site, with the weak detections that it lost."""
        table = super().site_summary()
        dropped = with_presence(table, translation.hurdle_parameters(self.parameters_))
        return replace(dropped, rows=dropped.rows.assign(**table.rows))

    def findings(self) -> list[str]:
        """For which site connections were dropped, and which sites stay sparser or denser."""
        sentences = presence_findings(self.site_summary().rows, self._reference_among(self.sites_))
        return [f"The VAE takes presence from hurdle. {each}" for each in sentences]

    def _fit(self, data: TrainingSet) -> Parameters:
        trainer, design = self._trainer(), with_shared_covariates(data.design)
        data = replace(data, design=design)
        hidden = self._hidden_width(trainer.preset)
        shares = target_shares(design)
        found = translation.fit_presence(data, {}) | {"target_shares": shares}
        found |= translation.fit_site_effects(data, found)
        rows = examples.chosen_scans(data, found, trainer.random)
        measures = examples.own_measures(data, rows, found, self.active_)
        people = (read(data.scans.iloc[rows], self.coding_.columns) for read in (ages_of, sexes_of))
        found |= examples.head_units(measures, design.site[rows], shares, *people)
        widths = self._widths(trainer.preset, hidden, found)
        starts = (Network.initial(widths, len(shares), trainer.random) for _ in self._members)
        scans = examples.gathered(data, rows, measures, found, self.coding_.columns)
        forgetting = Forgetting(scans.edges, design[rows])
        found |= self._trained(trainer, starts, scans, forgetting=forgetting)
        return found | translation.calibration(data, found)

    def _fit_new_sites(self, data: TrainingSet) -> Parameters:
        trainer, known, count = self._trainer(), self.parameters_, len(data.design.sites)
        found = known | translation.fit_presence(data, known)
        found |= translation.fit_added_site_effects(data, found)
        rows = examples.chosen_scans(data, found, trainer.random)
        measures = examples.own_measures(data, rows, found, self.active_)
        scans = examples.gathered(data, rows, measures, found, self.coding_.columns)
        shares = known["target_shares"]
        starts = (network.for_new_sites(count, shares) for network in unpacked(known))
        found |= self._trained(trainer, starts, scans, only=PER_SITE)
        # Decoding at the target takes the codes of the model's own sites, so they follow the new.
        both = {
            "site_code": np.concatenate([found["site_code"], known["site_code"]]),
            "target_shares": np.concatenate([np.zeros(count), shares]),
        }
        return found | translation.calibration(data, found | both)

    def _adjust(self, edges: np.ndarray, design: Design) -> np.ndarray:
        return translation.translated(self.parameters_, edges, design.site)

    @property
    def _members(self) -> list[np.ndarray]:
        """For each network, the positions of the measures that it predicts."""
        return np.array_split(np.arange(MEASURES), 1 if self.learning == "joint" else MEASURES)

    def _trained(
        self,
        trainer: Trainer,
        starts: Iterable[Network],
        scans: Examples,
        only: str = "",
        forgetting: Forgetting | None = None,
    ) -> Parameters:
        """Train the arrays whose name starts with ``only``, in each of the networks."""
        networks, epochs = [], []
        for start, columns in zip(starts, self._members, strict=True):
            learnt = [name for name in start.weights if name.startswith(only)]
            own = replace(scans, measures=scans.measures[:, columns])
            network, epoch = trainer.train(start, own, learnt)
            networks.append(forgetting.applied_to(network, start) if forgetting else network)
            epochs.append(epoch)
        return packed(networks) | {"epochs": np.array(epochs)}

    def _trainer(self) -> Trainer:
        problems = [
            f"{name} is {value!r}. {choices(value, known)}"
            for name, known in (("preset", PRESETS), ("learning", LEARNING_SCHEMES))
            if (value := getattr(self, name)) not in known
        ]
        if self.epochs is not None and not (isinstance(self.epochs, Integral) and self.epochs > 0):
            problems.append(f"epochs is {self.epochs!r}, but must be a whole number from 1 up.")
        if not (isinstance(self.seed, Integral) and self.seed >= 0):
            problems.append(f"seed is {self.seed!r}, but must be a whole number from 0 up.")
        if problems:
            raise UsageError(itemized("The VAE's settings are wrong:", problems))
        device = require_backend(self.device)
        from connharm.methods.vae.training import Trainer

        preset = PRESETS[self.preset]
        preset = replace(preset, epochs=self.epochs or preset.epochs)
        return Trainer(preset, device, np.random.default_rng(self.seed))

    def _hidden_width(self, preset: Preset) -> int:
        """The hidden layers' width, unless the networks would be too large to train."""
        nodes, edges = node_count(self.n_features_in_), int(self.active_.sum())
        hidden = preset.hidden or nodes**2
        weights = hidden * (2 * edges + 3 * preset.latent)
        limit = min(MOST_WEIGHTS_EACH, MOST_WEIGHTS // len(self._members))
        if weights > limit:
            raise LimitError(
                f"With {nodes} nodes and {edges:,} modelled edges, a network would have "
                f"{weights:,} weights, and the limit is {limit:,}. Use `preset='compact'`, "
                "`learning='joint'`, or a lower `consistency`."
            )
        return hidden

    def _widths(self, preset: Preset, hidden: int, found: Parameters) -> dict[str, tuple[int, ...]]:
        edges, latent, sexes = int(self.active_.sum()), preset.latent, len(found["sex_levels"])
        widths = {
            "encoder": (edges, hidden, 2 * latent),
            "decoder": (latent, hidden, edges),
            "site_measures": (latent, *preset.measure_head, len(self._members[0])),
        }
        if found["age_scale"].any():
            widths["age"] = (latent, *preset.age_head, 1)
        if sexes > 1:
            widths["sex"] = (latent, *preset.sex_head, sexes)
        return widths


def require_backend(device: str = "auto") -> str:
    """Stop unless the VAE can be trained on this device, and return the device's name.

    Parameters
    ----------
    device
        ``cpu``, ``cuda``, ``cuda:N``, ``mps``, or ``auto`` for a GPU where there is one.
    """
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", str(device)):
        raise UsageError(f"There is no device {device!r}. Choose auto, cpu, cuda, cuda:N or mps.")
    try:
        import torch
    except ImportError:
        raise UnavailableError(
            "The VAE needs PyTorch. In connharm's folder, run: pip install '.[vae]'"
        ) from None
    if device == "cpu":
        return device
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    wanted = {"auto": present[0], "cuda": "cuda:0"}.get(device, device)
    if wanted not in present:
        raise UnavailableError(
            f"PyTorch {torch.__version__} finds no device {device!r}, only {quoted(present)}. "
            "Use `device='cpu'`, or run on a machine with that GPU and a PyTorch built for it."
        )
    return wanted
