"""dtreeviz, which routes rows by comparing their values with each threshold."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from fastimpl.dropin.tools.common import model_of, wrap
from fastimpl.foreign import differences


def adapt(module: ModuleType) -> None:
    """Refuse the models whose rows dtreeviz would draw on the wrong side of a split."""
    wrap(module.ShadowXGBDTree, "__init__", _start)


def _start(original: Callable[..., None], self: Any, booster: Any, *args: Any, **kw: Any) -> None:
    model = model_of(booster)
    differences.refuse(
        "dtreeviz",
        "Draw it with plot_tree.",
        differences.trees(model),
        differences.markers(model),
        differences.categorical_splits(model),
    )
    original(self, booster, *args, **kw)
