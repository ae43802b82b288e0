"""What a booster holds, and the methods that read, change, save and copy it."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeAlias
from weakref import WeakSet

from fastimpl import metrics
from fastimpl.backends.devices import parse_device
from fastimpl.data.schema import Categories, Schema
from fastimpl.errors import XGBoostError
from fastimpl.files import PathLike
from fastimpl.formats import configuration, model_file
from fastimpl.model import NO_FEATURES, BestRound, Model, initial_score
from fastimpl.objectives import OBJECTIVES, make_objective
from fastimpl.params import Params, RawParams
from fastimpl.prediction import Scorer
from fastimpl.session import PER_ROUND, Session

ModelSource: TypeAlias = PathLike | bytes | bytearray

_boosters: "WeakSet[State]" = WeakSet()


class State(BestRound):
    """A model and its parameters, under one lock."""

    def _start(self, model: Model, params: Params) -> None:
        self.model, self.params = model, params
        self._lock = threading.RLock()
        self._session: Session | None = None
        self._scorers: dict[Any, Scorer] = {}
        _boosters.add(self)

    def _forget(self) -> None:
        """Drop what was prepared for the model and the parameters as they were."""
        self._session, self._scorers = None, {}

    def _known_model(self) -> Model:
        if self.model.schema is NO_FEATURES:
            raise XGBoostError("This Booster is empty: 0 feature is supplied. Train or load it.")
        return self.model

    # Parameters and attributes

    def set_param(self, params: RawParams | str, value: Any = None) -> None:
        """Change one parameter or several. An `eval_metric` joins those already named."""
        raw = {params: value} if isinstance(params, str) else params
        with self._lock:
            new = self.params.updated(raw)
            if new.eval_metric != self.params.eval_metric:
                new = new.updated({"eval_metric": self.params.eval_metric + new.eval_metric})
            self._set_params(new)

    def _set_params(self, params: Params) -> None:
        changed, model = params.changes_from(self.params), self.model
        for name in params.eval_metric if "eval_metric" in changed else ():
            metrics.check_name(name)
        if not changed <= PER_ROUND:
            parse_device(params.device)
            if params.objective not in OBJECTIVES:  # its other parameters may be set later
                make_objective(params)
            if model.rounds and "num_class" in changed and params.num_class != model.n_outputs:
                raise XGBoostError(
                    f"num_class={params.num_class}, but the model has {model.n_outputs} outputs; "
                    "train a new one."
                )
            if not model.rounds:
                n_outputs = params.num_class or max(len(params.base_score or ()), model.n_outputs)
                model.base_score = initial_score(params, n_outputs)
            elif "base_score" in changed:
                model.base_score = initial_score(params, model.n_outputs)
            self._forget()
        self.params = params

    def save_config(self) -> str:
        """The parameters as JSON, in XGBoost's layout."""
        with self._lock:
            return configuration.write_config(self.model, self.params, self._metric_names())

    def _metric_names(self, objective: Any = None) -> tuple[str, ...]:
        if self.params.eval_metric or self.params.disable_default_eval_metric:
            return self.params.eval_metric
        return ((objective or make_objective(self.params)).default_metric,)

    def load_config(self, config: str) -> None:
        """Take the parameters from `save_config`, ours or XGBoost's."""
        with self._lock:
            self._set_params(self.params.updated(configuration.read_config(config)))

    def attr(self, key: str) -> str | None:
        return self.model.attributes.get(key)

    def attributes(self) -> dict[str, str]:
        return dict(sorted(self.model.attributes.items()))

    def set_attr(self, **kwargs: Any) -> None:
        """Keep values with the model, as text. None deletes one."""
        with self._lock:
            for key, value in kwargs.items():
                if value is None:
                    self.model.attributes.pop(key, None)
                else:
                    self.model.attributes[key] = str(value)

    @property
    def feature_names(self) -> list[str] | None:
        return list(self.model.schema.names or ()) or None

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._describe(Schema.with_names, names)

    @property
    def feature_types(self) -> list[str] | None:
        return list(self.model.schema.types or ()) or None

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        self._describe(Schema.with_types, types)

    def _describe(self, change: Callable[..., Schema], values: Sequence[str] | None) -> None:
        with self._lock:
            schema = self.model.schema
            if values is not None or schema is not NO_FEATURES:
                known = Schema(len(values or ())) if schema is NO_FEATURES else schema
                self.model.schema = change(known, values)
                self._forget()

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        return Categories(self.model.schema)

    def num_boosted_rounds(self) -> int:
        return len(self.model.rounds)

    def num_features(self) -> int:
        return self._known_model().schema.n_features

    # Files and copies

    def save_model(self, fname: PathLike) -> None:
        """Write a `.json` or `.ubj` file, atomically, that XGBoost can read too."""
        model_file.save(*self._snapshot(), fname)

    def save_raw(self, raw_format: str = "ubj") -> bytearray:
        """The content of a model file: the same bytes wherever the model was trained."""
        return model_file.encode(*self._snapshot(), raw_format)

    def load_model(self, fname: ModelSource) -> None:
        """Take the model and the training parameters from a file of ours or of XGBoost's."""
        model, stored = model_file.load(fname)
        with self._lock:
            self.params = self.params.over(stored, keep_training=not self.model.rounds)
            self.model, self._session, self._scorers = model, None, {}

    def _snapshot(self) -> tuple[Model, Params]:
        with self._lock:
            return self._known_model().copy(), self.params

    def __getstate__(self) -> dict[str, Any]:
        """A model file, which later releases can read, and whatever else the instance holds."""
        with self._lock:
            state = self._own_fields() | {"model": self.model.attributes, "params": self.params}
            return state if self.model.schema is NO_FEATURES else state | {"model": self.save_raw()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        stored = state["model"]
        is_empty = isinstance(stored, dict)
        self._start(
            Model(attributes=stored) if is_empty else model_file.load(stored)[0], self.params
        )

    def _own_fields(self) -> dict[str, Any]:
        transient = ("_lock", "_session", "_scorers")
        return {name: value for name, value in vars(self).items() if name not in transient}

    def _with_model(self, model: Model) -> Self:
        other = object.__new__(type(self))
        other.__dict__.update(self._own_fields())
        other._start(model, self.params)
        return other

    def copy(self) -> Self:
        """An independent booster. The two share their trees, which never change."""
        with self._lock:
            return self._with_model(self.model.copy())

    __copy__ = copy

    def __deepcopy__(self, _: Any) -> Self:
        return self.copy()

    def __getitem__(self, val: Any) -> Self:
        """A booster of one round or a slice of rounds."""
        with self._lock:
            return self._with_model(self.model.sliced(val))

    def __iter__(self) -> Iterator[Self]:
        return (self[number] for number in range(self.num_boosted_rounds()))


def _unlock_after_fork() -> None:
    """A lock that another thread held would stay locked in the child."""
    for booster in _boosters:
        booster._lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock_after_fork)
