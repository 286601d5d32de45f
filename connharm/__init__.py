"""Remove scanner and site differences from brain connectomes.

Each name is imported on first use, so ``import connharm`` loads no numerical library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from connharm.catalogue import METHODS as _METHODS
from connharm.version import __version__ as __version__

if TYPE_CHECKING:
    from connharm.analyses.edges.comparison import compare_edges as compare_edges
    from connharm.cohort import Cohort as Cohort
    from connharm.cohort import to_edges as to_edges
    from connharm.cohort import to_matrices as to_matrices
    from connharm.errors import ConnharmError as ConnharmError
    from connharm.graph import graph_measures as graph_measures
    from connharm.methods import Harmonizer as Harmonizer
    from connharm.methods import load_model as load_model
    from connharm.methods.combat import ComBat as ComBat
    from connharm.methods.combat import LogComBat as LogComBat
    from connharm.methods.consistency import ConsistencyThreshold as ConsistencyThreshold
    from connharm.methods.covbat import CovBat as CovBat
    from connharm.methods.covbat import LogCovBat as LogCovBat
    from connharm.methods.gamma_glm import GammaGLM as GammaGLM
    from connharm.methods.hurdle import Hurdle as Hurdle
    from connharm.methods.vae import SiteVAE as SiteVAE
    from connharm.runtime.parallel import using as using
    from connharm.simulate import simulate_cohort as simulate_cohort
    from connharm.workflows.load import load_cohort as load_cohort

_MODULES = {
    "Cohort": "cohort",
    "ConnharmError": "errors",
    "ConsistencyThreshold": "methods.consistency",
    "Harmonizer": "methods",
    "compare_edges": "analyses.edges.comparison",
    "graph_measures": "graph",
    "load_cohort": "workflows.load",
    "load_model": "methods",
    "simulate_cohort": "simulate",
    "to_edges": "cohort",
    "to_matrices": "cohort",
    "using": "runtime.parallel",
    **{method.estimator: f"methods.{method.module}" for method in _METHODS.values()},
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'connharm' has no attribute {name!r}")
    return getattr(import_module(f"connharm.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
