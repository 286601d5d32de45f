"""About how much memory each method takes beside the cohort, known before anything is fitted.

The factors count a method's arrays, and a test holds them above what its fit allocates.
"""

from typing import NamedTuple

from connharm.methods.base import Harmonizer
from connharm.runtime.workspace import Need

TORCH_BYTES = 500 * 2**20
# A network's weight, its gradient, Adam's two moments and a step, and the first and best weights.
TRAINED_WEIGHT_BYTES = 36


class Size(NamedTuple):
    """What is fitted: ``edges`` are those in the mask, and ``terms`` the covariates' columns."""

    scans: int
    nodes: int
    edges: int
    sites: int
    terms: int


def footprint(model: Harmonizer, size: Size, with_norms: bool = False) -> Need:
    """What the model keeps, what its fit takes beyond that, and what applying it takes."""
    _, _, edges, sites, terms = size
    norms = Need(edges * (60 + 4 * terms + 8 * sites), edges * (400 + 100 * sites))
    return Need.of_steps([_method(model, size), *[norms] * with_norms])


def _method(model: Harmonizer, size: Size) -> Need:
    scans, _, edges, sites, terms = size
    if model.name in ("hurdle", "vae"):
        kept = edges * (400 + 20 * terms + sites * 70)
        need = Need(kept, edges * (1300 + 160 * sites))
        return need + _network(model, size) if model.name == "vae" else need
    if model.name == "gamma-glm":
        return Need(edges * (100 + 10 * sites), edges * (400 + 60 * sites))
    need = Need(
        edges * (100 + sites * (24 + 8 * terms)), edges * (400 + sites * (120 + 16 * terms))
    )
    if model.name.endswith("covbat"):
        components = 8 * min(scans, edges) * edges
        gram = 32 * min(scans, edges) ** 2
        need += Need(components, 8 * scans * edges + components + gram, each_worker=components)
    return need


def _network(model: Harmonizer, size: Size) -> Need:
    from connharm.methods.vae.estimator import MEASURES, MOST_WEIGHTS_EACH
    from connharm.methods.vae.examples import MOST_VALUES
    from connharm.methods.vae.network import PRESETS

    settings = model.get_params()
    hidden = PRESETS[settings["preset"]].hidden or size.nodes**2
    # A network beyond the limit is refused, with a better remedy than more memory.
    weights = min(2 * hidden * size.edges, MOST_WEIGHTS_EACH)
    networks = 1 if settings["learning"] == "joint" else MEASURES
    kept = 4 * weights * networks
    training = (
        TRAINED_WEIGHT_BYTES * weights + kept + 32 * min(size.scans * size.edges, MOST_VALUES)
    )
    return Need(kept, training, libraries=TORCH_BYTES)
