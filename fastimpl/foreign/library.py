"""Finding the real XGBoost, which is optional and which this library may be standing in for."""

import importlib
import sys
from typing import Any


def is_real(value: object, *path: str) -> bool:
    """Tell whether `value` is an instance of the real XGBoost's class at this attribute path."""
    # No such instance can exist unless something else has imported the library.
    found: Any = sys.modules.get("xgboost")
    if getattr(found, "__name__", None) != "xgboost":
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
    if library.__name__ != "xgboost":
        raise RuntimeError(
            "to_xgboost() needs the real XGBoost, but this library is standing in for it. "
            "Pass the model as it is, or use save_model."
        )
    return library
