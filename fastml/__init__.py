"""Classical machine learning on Numba kernels, behind scikit-learn's interface."""

import importlib
from types import ModuleType

from fastml._core.saving import MODEL_MODULES, load, save
from fastml._runtime.config import config_context, get_config, set_config

__version__ = "0.1.0"
__all__ = ["config_context", "get_config", "load", "save", "set_config"]

_SUBMODULES = (*MODEL_MODULES, "exceptions", "metrics", "model_selection", "plot")


def __getattr__(name: str) -> ModuleType:
    if name in _SUBMODULES:
        return importlib.import_module(f"fastml.{name}")
    raise AttributeError(f"module 'fastml' has no attribute {name!r}")
