"""What the adapters share."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from fastimpl.booster import Booster, booster_of
from fastimpl.model.ensemble import Model


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace the function `owner.name` by one that calls `wrapper(original, *arguments)`."""
    original = getattr(owner, name)

    @wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, call)


def is_ours(value: object) -> bool:
    """Tell whether `value` is a booster or an estimator, without importing scikit-learn."""
    estimator = getattr(sys.modules.get("fastimpl.sklearn"), "XGBModel", Booster)
    return isinstance(value, Booster | estimator)


def model_of(value: Any) -> Model:
    """Return the model of a booster, or of an estimator with its present `missing` marker."""
    model = booster_of(value).model.copy()
    if not isinstance(value, Booster):
        model.estimator = model.estimator | value._missing_rule.notes()
    return model
