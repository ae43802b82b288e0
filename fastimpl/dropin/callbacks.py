"""Opening the callbacks inside XGBoost's pickled estimators, whose fields differ from ours."""

from typing import Any

from fastimpl.callback import EarlyStopping, EvaluationMonitor, TrainingCheckPoint

# Each table maps XGBoost's fields to the constructor's arguments. Only XGBoost has the first field.
_ARGUMENTS: dict[type, dict[str, str]] = {
    EarlyStopping: {
        "_min_delta": "min_delta",
        "data": "data_name",
        **{name: name for name in ("rounds", "metric_name", "maximize", "save_best")},
    },
    EvaluationMonitor: {
        "printer_rank": "rank",
        "period": "period",
        "show_stdv": "show_stdv",
        "_logger": "logger",
    },
    TrainingCheckPoint: {
        "_path": "directory",
        "_name": "name",
        "_as_pickle": "as_pickle",
        "_iterations": "interval",
    },
}


def accept_xgboosts_pickles() -> None:
    """Make each of our callbacks rebuild itself from the fields of XGBoost's, if it gets those."""
    for cls in _ARGUMENTS:
        cls.__setstate__ = _set_state  # type: ignore[attr-defined]


def _set_state(self: Any, state: dict[str, Any]) -> None:
    vars(self).update(state)
    for cls, arguments in _ARGUMENTS.items():
        if isinstance(self, cls) and next(iter(arguments)) in state:
            given = {name: vars(self).pop(key) for key, name in arguments.items() if key in state}
            cls.__init__(self, **given)  # type: ignore[misc]
