"""`install`, which makes `import xgboost` give this library here and in worker processes."""

import importlib
import os
import sys
from functools import partial
from types import ModuleType
from typing import Any

from fastimpl.booster import Booster
from fastimpl.dropin import collective
from fastimpl.dropin.callbacks import accept_xgboosts_pickles
from fastimpl.dropin.imports import AfterImport, AliasFinder, StandIn
from fastimpl.dropin.names import rename

SEARCH_PATH = os.path.join(os.path.dirname(__file__), "search_path")

# Importing XGBoost imports these too, and tools look them up in `sys.modules`.
_EAGER_MODULES = ("callback", "config", "core", "interpret", "objective", "plotting", "training")
# This maps a module of another library to the module in `tools` that adapts it.
_ADAPTERS = {
    "dtreeviz.models.xgb_decision_tree": "dtreeviz",
    "mlflow.xgboost": "mlflow",
    "onnxmltools": "onnx",
    "shap": "shap",
    "treelite.frontend": "treelite",
}


def install() -> None:
    """Make `import xgboost` give this library, whether or not XGBoost is installed.

    This lasts for the rest of the program, and extends to the Python processes that it starts from
    now on. Calling it again does nothing.

    Raises:
        RuntimeError: If the real XGBoost has already been imported.
    """
    present = sys.modules.get("xgboost")
    if isinstance(present, StandIn):
        return
    origin = getattr(present, "__file__", None) or ""
    if present is not None and os.path.dirname(origin) != SEARCH_PATH:
        raise RuntimeError(
            "The real XGBoost is already imported, and whatever imported it would keep using it. "
            "Call fastimpl.install() before other imports, or run `python -m fastimpl script.py`. "
            "In a notebook, restart the kernel and run `%load_ext fastimpl` first."
        )
    library = sys.modules["xgboost"] = StandIn("xgboost", sys.modules["fastimpl"])
    for name in _EAGER_MODULES:
        sys.modules[f"xgboost.{name}"] = importlib.import_module(f"fastimpl.{name}")
    sys.modules["xgboost.collective"] = vars(library)["collective"] = collective
    rename(Booster, "xgboost.core")
    accept_xgboosts_pickles()
    _pass_on_to_workers()

    after_import = AfterImport()
    sys.meta_path[:0] = [AliasFinder("xgboost", "fastimpl"), after_import]
    after_import.add("fastimpl.sklearn", _present_estimators)
    for name, adapter in _ADAPTERS.items():
        after_import.add(name, partial(_adapt, adapter))


def install_if_inherited() -> None:
    """Call `install` in a worker of a program that has, as a worker may never import `xgboost`."""
    if SEARCH_PATH in sys.path:
        install()


def load_ipython_extension(shell: Any) -> None:
    """Call `install` for `%load_ext fastimpl`."""
    install()


def _pass_on_to_workers() -> None:
    """Put a small `xgboost` module first on the search path, in both ways that workers get it.

    multiprocessing and joblib copy `sys.path`, while other subprocesses read the environment.
    """
    if SEARCH_PATH not in sys.path:
        sys.path.insert(0, SEARCH_PATH)
    folders = list(filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    if SEARCH_PATH not in folders:
        os.environ["PYTHONPATH"] = os.pathsep.join([SEARCH_PATH, *folders])


def _present_estimators(estimators: ModuleType) -> None:
    sys.modules["xgboost.sklearn"] = estimators
    for name in estimators.__all__:
        rename(getattr(estimators, name), "xgboost.sklearn")


def _adapt(adapter: str, module: ModuleType) -> None:
    importlib.import_module(f"fastimpl.dropin.tools.{adapter}").adapt(module)
