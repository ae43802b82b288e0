"""Running callbacks that derive from the real XGBoost's `TrainingCallback`."""

import copy
from dataclasses import dataclass
from typing import Any

from fastimpl.foreign.library import is_real, real_xgboost


def adapted(callback: Any) -> Any:
    """Return a `ForeignCallback` for a callback of XGBoost's, and anything else unchanged."""
    is_foreign = is_real(callback, "callback", "TrainingCallback")
    return ForeignCallback(callback) if is_foreign else callback


@dataclass(frozen=True)
class ForeignCallback:
    """Has the methods of our `TrainingCallback`, and passes each call on to one of XGBoost's."""

    callback: Any

    def before_training(self, model: Any) -> Any:
        return _revealed(self.callback.before_training(model=_disguised(model)))

    def after_training(self, model: Any) -> Any:
        return _revealed(self.callback.after_training(model=_disguised(model)))

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return self.callback.before_iteration(_disguised(model), epoch, evals_log)

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return self.callback.after_iteration(_disguised(model), epoch, evals_log)


class _Disguise:
    """Our booster, passing for an instance of XGBoost's.

    Callbacks such as Optuna's use `isinstance(model, xgboost.Booster)` to tell `train` from `cv`.
    """

    def __init__(self, booster: Any) -> None:
        vars(self)["_booster"] = booster

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return real_xgboost().Booster

    def __getattr__(self, name: str) -> Any:
        return getattr(self._booster, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._booster, name, value)

    def __getitem__(self, rounds: Any) -> Any:
        return self._booster[rounds]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return copy.copy, (self._booster,)


def _disguised(model: Any) -> Any:
    return model if hasattr(model, "cvfolds") else _Disguise(model)


def _revealed(model: Any) -> Any:
    return model._booster if type(model) is _Disguise else model
