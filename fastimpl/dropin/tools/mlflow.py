"""MLflow, which patches XGBoost's functions to log a fit, and stores a model by class name."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from fastimpl import sklearn, training
from fastimpl.booster import Booster, booster_of
from fastimpl.dropin.names import HOMES
from fastimpl.dropin.tools.common import is_ours, model_of, wrap
from fastimpl.foreign import differences


def adapt(flavor: ModuleType) -> None:
    """Let autologging see the estimators' fits, and keep XGBoost from loading what it misreads."""
    vars(sklearn)["train"] = training.train
    sklearn.XGBModel._train = staticmethod(_train)  # type: ignore[arg-type]
    wrap(flavor, "_get_fully_qualified_class_name", _class_name)


def _train(params: dict[str, Any], *args: Any, xgb_model: Booster, **kwargs: Any) -> Booster:
    """Train through `xgboost.sklearn.train`, showing it the parameters that the booster has."""
    shown = xgb_model.params.portable() | {"objective": xgb_model.params.objective} | params
    return vars(sklearn)["train"](shown, *args, xgb_model=xgb_model, **kwargs)


def _class_name(original: Callable[[Any], str], value: Any) -> str:
    """Name our own class if XGBoost's would score differently, so that loading it needs ours."""
    if is_ours(value):
        model = model_of(value)
        # XGBoost's estimators do not restore `missing` from a file.
        reasons = differences.for_xgboost(
            model, booster_of(value).params, hasattr(value, "classes_")
        )
        if any(reasons) or differences.markers(model):
            return HOMES.get(type(value), original(value)).replace(":", ".")
    return original(value)
