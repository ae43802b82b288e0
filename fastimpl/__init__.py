"""Gradient-boosted trees with XGBoost's API and the same model, byte for byte, everywhere."""

import importlib
from typing import TYPE_CHECKING, Any

from fastimpl import callback, interpret, objective
from fastimpl.backends import registry as _registry
from fastimpl.config import config_context, get_config, set_config
from fastimpl.core import (
    Booster,
    DataIter,
    DMatrix,
    ExtMemQuantileDMatrix,
    QuantileDMatrix,
    __version__,
    build_info,
)
from fastimpl.dropin.switch import install, load_ipython_extension
from fastimpl.dropin.switch import install_if_inherited as _install_if_inherited
from fastimpl.engine.self_check import check_against_cpu as _check_against_cpu
from fastimpl.plotting import plot_importance, plot_tree, to_graphviz
from fastimpl.training import cv, train

if TYPE_CHECKING:
    from fastimpl.auto import AutoClassifier, AutoRegressor
    from fastimpl.sklearn import (
        XGBClassifier,
        XGBModel,
        XGBRanker,
        XGBRegressor,
        XGBRFClassifier,
        XGBRFRegressor,
    )

__all__ = [
    "AutoClassifier",
    "AutoRegressor",
    "Booster",
    "DMatrix",
    "DataIter",
    "ExtMemQuantileDMatrix",
    "QuantileDMatrix",
    "XGBClassifier",
    "XGBModel",
    "XGBRFClassifier",
    "XGBRFRegressor",
    "XGBRanker",
    "XGBRegressor",
    "__version__",
    "build_info",
    "callback",
    "config_context",
    "cv",
    "get_config",
    "install",
    "interpret",
    "load_ipython_extension",
    "objective",
    "plot_importance",
    "plot_tree",
    "set_config",
    "to_graphviz",
    "train",
]

_registry.FIRST_USE_CHECKS.append(_check_against_cpu)

_UNSUPPORTED = ("RabitTracker", "collective", "federated", "spark", "tracker")


def __getattr__(name: str) -> Any:
    """Load the estimators and `dask` on first use, as scikit-learn and Dask are slow to import."""
    if name in ("sklearn", "dask"):
        return importlib.import_module(f"fastimpl.{name}")
    if name in __all__:
        home = "fastimpl.auto" if name.startswith("Auto") else "fastimpl.sklearn"
        return getattr(importlib.import_module(home), name)
    if name in _UNSUPPORTED:
        raise AttributeError(f"fastimpl.{name} is not supported; use fastimpl.dask for clusters.")
    raise AttributeError(f"module 'fastimpl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


_install_if_inherited()
