"""The model: what training produces and a model file holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from fastimpl.data.schema import Schema
from fastimpl.formulas import ARITHMETIC_VERSION
from fastimpl.model.listing import Legend
from fastimpl.model.tree import Tree
from fastimpl.params import Params
from fastimpl.runtime.errors import XGBoostError
from fastimpl.runtime.files import PathLike

NO_FEATURES = Schema(0)
DEFAULT_BASE_SCORE = 0.5


@dataclass
class Model:
    """The trees of each boosting round, with the intercept, the columns and the attributes.

    Only `rounds` and `attributes` change in place. The other fields are replaced whole.
    """

    schema: Schema = NO_FEATURES
    base_score: np.ndarray = field(default_factory=lambda: np.full(1, DEFAULT_BASE_SCORE, "f4"))
    rounds: list[list[Tree]] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)
    objective_state: dict[str, Any] = field(default_factory=dict)  # ranking's position biases
    estimator: dict[str, Any] = field(default_factory=dict)  # class labels, the missing marker
    # The version of the arithmetic that grew the last round, or None if another library did.
    arithmetic: int | None = ARITHMETIC_VERSION
    # A linear model has float32 (features + 1, outputs) weights, biases last, and empty rounds.
    linear: np.ndarray | None = None
    # While process_type="update" renews a model, these are its former rounds. No file keeps them.
    originals: Sequence[list[Tree]] = ()

    @property
    def is_new(self) -> bool:
        """Whether the intercept and the columns have yet to be fixed by training."""
        return not (self.rounds or self.originals)

    @property
    def n_outputs(self) -> int:
        return len(self.base_score)

    @property
    def trees(self) -> list[Tree]:
        return list(chain.from_iterable(self.rounds))

    def only_trees(self) -> list[Tree]:
        """Return the trees, for a use that has no meaning for a linear model."""
        if self.linear is not None:
            raise XGBoostError("This is not defined for Booster type gblinear, which has no trees.")
        return self.trees

    def linear_weights(self) -> np.ndarray:
        """Return `linear`, or zeros for a linear model that has had no round."""
        shape = self.schema.n_features + 1, self.n_outputs
        return np.zeros(shape, np.float32) if self.linear is None else self.linear

    def copy(self) -> "Model":
        """Return a copy that can change independently. The trees are immutable, and are shared."""
        return replace(
            self, rounds=list(self.rounds), attributes=dict(self.attributes), originals=()
        )

    def sliced(self, key: Any) -> "Model":
        """Return a model of the selected rounds. As in XGBoost, a stop of 0 means the end."""
        n_rounds = len(self.rounds)
        if self.linear is not None:
            raise XGBoostError("Slice is not supported by gblinear, which keeps no earlier rounds.")
        if isinstance(key, tuple):
            raise ValueError("Only supports slicing through 1 dimension.")
        if isinstance(key, int | np.integer):
            key = slice(key, key + 1)
        elif key is ...:
            key = slice(None)
        elif not isinstance(key, slice):
            raise TypeError(f"Expecting an int or a slice of rounds, got {type(key).__name__}.")
        start, stop = (None if end is ... else end or None for end in (key.start, key.stop))
        if max(abs(start or 0), abs(stop or 0)) > n_rounds or start == n_rounds:
            raise IndexError(f"Layer index out of range: the model has {n_rounds} rounds.")
        rounds = self.rounds[start : stop : key.step]
        if not rounds or (key.step or 1) < 0:
            raise XGBoostError(f"Invalid slice {key}: it is empty or runs backwards.")
        kept = {
            k: v for k, v in self.attributes.items() if k not in ("best_iteration", "best_score")
        }
        return replace(self, rounds=rounds, attributes=kept, originals=())

    def legend(self, fmap: PathLike = "") -> Legend:
        """Return the feature names, types and levels for dumps, with any `fmap` file applied."""
        return Legend(self.schema.names, self.schema.types, self.schema.levels).with_map(fmap)


def initial_score(params: Params, n_outputs: int) -> np.ndarray:
    """Return the parameter `base_score`, or else the default, as float32 (outputs,)."""
    given = params.base_score or (DEFAULT_BASE_SCORE,)
    if len(given) not in (1, n_outputs):
        raise XGBoostError(
            f"base_score has {len(given)} values, but the model has {n_outputs} outputs; "
            "pass one value, or one for each output."
        )
    return np.full(n_outputs, given, np.float32)


class BestRound:
    """A mixin that exposes the result of early stopping on a class with `attr` and `set_attr`."""

    @property
    def best_iteration(self) -> int:
        """The round with the best score, counted from 0, as recorded by early stopping."""
        return int(self._recorded("best_iteration"))

    @best_iteration.setter
    def best_iteration(self: Any, iteration: int) -> None:
        self.set_attr(best_iteration=iteration)

    @property
    def best_score(self) -> float:
        """The metric's value at `best_iteration`, as recorded by early stopping."""
        return float(self._recorded("best_score"))

    @best_score.setter
    def best_score(self: Any, score: float) -> None:
        self.set_attr(best_score=score)

    def _recorded(self: Any, key: str) -> str:
        if (value := self.attr(key)) is None:
            raise AttributeError(f"`{key}` is only defined when early stopping is used.")
        return value
