"""Finding the real XGBoost, which is optional and which this library may be standing in for."""

import importlib
import sys
from typing import Any


def is_real(value: object, *path: str) -> bool:
    """Tell whether `value` is an instance of the real XGBoost's class at this attribute path."""
    # No such instance can exist unless something else has imported the library.
    found: Any = sys.modules.get("xgboost")
    if found is None or _is_this_library(found):
        return False
    for name in path:
        found = getattr(found, name, ())
    return isinstance(value, found)


def real_xgboost() -> Any:
    """Import the real XGBoost and return it, or raise an error that says why that is impossible."""
    try:
        library = importlib.import_module("xgboost")
    except ImportError as error:
        raise ImportError("to_xgboost() needs XGBoost; install it, or use save_model.") from error
    if _is_this_library(library):
        raise RuntimeError(
            "to_xgboost() needs the real XGBoost, but this library is standing in for it. "
            "Pass the model as it is, or use save_model."
        )
    return library


def _is_this_library(module: Any) -> bool:
    return getattr(module, "__wrapped__", module) is sys.modules["fastimpl"]
