"""The libraries that the laws can be aimed at."""

import pkgutil

from properties.divergence import Unsupported
from properties.models import Model
from properties.targets.base import CAPABILITIES, Fitted, Target
from properties.targets.trees import Leaf, Split, make_tree
from properties.targets.xgboost_api import XGBoostApi

__all__ = [
    "CAPABILITIES",
    "Fitted",
    "Leaf",
    "Model",
    "Split",
    "Target",
    "Unsupported",
    "XGBoostApi",
    "load_target",
    "make_tree",
]

_ADAPTERS = {
    "fastimpl": "properties.targets.engine:Engine",
    "refimpl": "properties.targets.reference:Reference",
    "lightgbm": "properties.targets.lightgbm:LightGBM",
    "catboost": "properties.targets.catboost:CatBoost",
    "sklearn": "properties.targets.sklearn:HistGradientBoosting",
}


def load_target(name: str = "fastimpl", device: str = "cpu") -> Target:
    """Return the `Target` that trains with the library `name` on `device`.

    `name` is "fastimpl", "refimpl", "lightgbm", "catboost", "sklearn", a module with XGBoost's
    API, or an adapter as "module:Class". A name that cannot be loaded raises `ValueError`.
    """
    path = _ADAPTERS.get(name, name)
    try:
        adapter = pkgutil.resolve_name(path) if ":" in path else XGBoostApi
        target = adapter(name, device)
        if not isinstance(target, Target):
            raise TypeError("it is not a subclass of Target")
    except (Exception, SystemExit) as error:
        raise cannot_load(name, f"{type(error).__name__}: {error}") from error
    return target


def cannot_load(name: str, cause: str) -> ValueError:
    """Return the error, of one line, for a target that does not load."""
    return ValueError(
        f"target={name!r} cannot be loaded ({' '.join(cause.split())}); install or mend it, or "
        f"pass one of {', '.join(_ADAPTERS)}, a module with XGBoost's API or an adapter as "
        "'module:Class'."
    )
