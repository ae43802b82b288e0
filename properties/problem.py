"""What a law trains on, and the ways of training that must not matter."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np


def _squared_error(margins: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return margins - y, np.ones_like(margins)


def _cauchy(margins: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Not convex, so some Hessians are negative."""
    error = margins - y
    spread = 1 + error * error
    return error / spread, (2 - spread) / (spread * spread)


def _huber(margins: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Linear far out, so some Hessians are 0."""
    return np.clip(margins - y, -1, 1), 1.0 * (np.abs(margins - y) < 1)


CUSTOM_LOSSES: dict[str, Callable[..., tuple[np.ndarray, np.ndarray]]] = {
    "squared_error": _squared_error,
    "cauchy": _cauchy,
    "huber": _huber,
}


@dataclass(frozen=True, eq=False)
class Problem:
    """Everything that is meant to shape a model."""

    params: dict[str, Any]
    X: np.ndarray  # (rows, features); NaN is missing, and a categorical column holds codes
    y: np.ndarray  # (rows,) or (rows, targets)
    rounds: int = 3
    weight: np.ndarray | None = None  # per row, or with `qid` per query
    qid: np.ndarray | None = None
    base_margin: np.ndarray | None = None
    feature_types: list[str] | None = None  # "q" for a number, "c" for a category
    feature_weights: np.ndarray | None = None
    custom_loss: str | None = None  # a key of CUSTOM_LOSSES, which replaces the objective's
    feature_names: list[str] | None = None  # this and the next serve only the report
    feature_levels: dict[int, list] | None = None  # by column: the value of each code

    @property
    def objective(self) -> str:
        return self.params.get("objective", "reg:squarederror")

    @property
    def n_outputs(self) -> int:
        levels = self.params.get("quantile_alpha") or self.params.get("expectile_alpha") or 1
        n_targets = self.y.shape[1] if self.y.ndim > 1 else 1
        return self.params.get("num_class") or np.size(levels) * n_targets

    @property
    def categorical(self) -> np.ndarray:
        """One flag per feature."""
        return np.array(self.feature_types or ["q"] * self.X.shape[1]) == "c"

    @property
    def row_weights(self) -> np.ndarray | None:
        if self.weight is None or self.qid is None:
            return self.weight
        return self.weight[np.unique(self.qid, return_inverse=True)[1]]

    def with_params(self, **params: Any) -> "Problem":
        return replace(self, params=self.params | params)

    def take(self, rows: Any) -> "Problem":
        """The problem of these rows. Ranking problems have no such thing."""
        fields = {name: getattr(self, name) for name in ("X", "y", "weight", "base_margin")}
        return replace(self, **{name: v[rows] for name, v in fields.items() if v is not None})

    def custom_gradients(self, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """float32, in the shape of `margins`."""
        assert self.custom_loss is not None
        y = self.y.reshape(margins.shape)
        grad, hess = CUSTOM_LOSSES[self.custom_loss](margins.astype(np.float64), y)
        return grad.astype(np.float32), hess.astype(np.float32)

    def unseen_rows(self) -> np.ndarray:
        """As many rows as X: new mixes of its values, their neighbours, gaps and new levels."""
        rng = np.random.default_rng(0)
        X = rng.permuted(self.X.astype(np.float32), axis=0)
        change = rng.integers(8, size=X.shape, dtype=np.uint8)
        largest, numeric = np.finfo(np.float32).max, ~self.categorical
        X = np.where((change == 0) & numeric, np.nextafter(X, -largest), X)
        X = np.where((change == 1) & numeric, np.nextafter(X, largest), X)
        X = np.where((change == 2) & ~numeric, X + 1, X)
        return np.where(change == 3, np.float32(np.nan), X)


@dataclass(frozen=True)
class Setup:
    """Everything that is meant not to."""

    threads: int = 1
    instruction_set: str | None = None
    device: str | None = None  # by default, the target's
    container: str = "array"  # a key of targets.containers.CONTAINERS
    matrix: str = "DMatrix"  # or "QuantileDMatrix" or "ExtMemQuantileDMatrix"
    batch_ends: tuple[int, ...] = ()  # feed an iterator, whose batches also end at these rows
    resume_after: int = 0  # after this many rounds, save the model, load it and go on
    used_before: dict[str, Any] | None = None  # first train on the matrix with these parameters
    held_out: bool = False  # also keep the metrics of `unseen_rows`, as the set "test"
