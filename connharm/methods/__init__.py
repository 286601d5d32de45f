"""Harmonization methods: one scikit-learn transformer each, on a common base."""

from importlib import import_module
from pathlib import Path

from connharm.catalogue import METHODS
from connharm.errors import UsageError, choices
from connharm.methods.base import Harmonizer
from connharm.methods.consistency import ConsistencyThreshold, fit_cohort, fit_masked
from connharm.methods.model_file import damaged, read_model_file

__all__ = [
    "METHODS",
    "ConsistencyThreshold",
    "Harmonizer",
    "fit_cohort",
    "fit_masked",
    "load_model",
    "method_class",
]


def method_class(name: str) -> type[Harmonizer]:
    """The estimator of the method with this command-line name."""
    if name not in METHODS:
        raise UsageError(f"There is no method {name!r}. {choices(name, METHODS)}")
    method = METHODS[name]
    return getattr(import_module(f"connharm.methods.{method.module}"), method.estimator)


def load_model(path: str | Path) -> Harmonizer:
    """Read a model that ``save`` or the group level wrote. The file is never run as code.

    Raises
    ------
    connharm.errors.ModelError
        If the file is damaged, is no model, or comes from a newer release.
    """
    header, arrays = read_model_file(Path(path))
    try:
        return method_class(header["method"]).restore(header, arrays)
    except (KeyError, TypeError, UsageError) as error:
        raise damaged(Path(path), f"its description is wrong: {error}") from None
