"""What a law trains on, and the ways of training that must not matter."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from properties.models import Usage


def _squared_error(margins: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return margins - y, np.ones_like(margins)


def _cauchy(margins: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Differentiate the Cauchy loss, which is not convex, so some Hessians are negative."""
    error = margins - y
    spread = 1 + error * error
    return error / spread, (2 - spread) / (spread * spread)


def _huber(margins: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Differentiate the Huber loss, which is linear far out, so some Hessians are 0."""
    return np.clip(margins - y, -1, 1), 1.0 * (np.abs(margins - y) < 1)


CUSTOM_LOSSES: dict[str, Callable[..., tuple[np.ndarray, np.ndarray]]] = {
    "squared_error": _squared_error,
    "cauchy": _cauchy,
    "huber": _huber,
}


@dataclass(frozen=True, eq=False)
class Problem:
    """The data and parameters of a fit: everything that is meant to shape a model.

    `params` has XGBoost's names, and `rounds` is the number of boosting rounds. The other fields
    are as in `DMatrix`, except where their comments say more.
    """

    params: dict[str, Any]
    X: np.ndarray  # (rows, features); NaN is missing, and a categorical column holds codes
    y: np.ndarray  # (rows,) or (rows, targets)
    rounds: int = 3
    weight: np.ndarray | None = None  # per row, or with `qid` per query
    qid: np.ndarray | None = None
    base_margin: np.ndarray | None = None
    feature_types: list[str] | None = None  # "q" for a number, "c" for a category
    feature_weights: np.ndarray | None = None
    # For survival:aft: a time lies between `y` and `y` times this, which may be 0 or infinite.
    censoring: np.ndarray | None = None
    custom_loss: str | None = None  # a key of CUSTOM_LOSSES, which replaces the objective's
    feature_names: list[str] | None = None  # used only in reports
    usage: Usage | None = None  # Only a user's own problem has one, for its fingerprint.

    @property
    def objective(self) -> str:
        return self.params.get("objective", "reg:squarederror")

    @property
    def n_outputs(self) -> int:
        alphas = self.params.get("quantile_alpha") or self.params.get("expectile_alpha") or 1
        n_targets = self.y.shape[1] if self.y.ndim > 1 else 1
        return self.params.get("num_class") or np.size(alphas) * n_targets

    @property
    def targets(self) -> dict[str, np.ndarray]:
        """The labels, or else their bounds, as arguments of `DMatrix`."""
        if self.objective != "survival:aft":
            return {"label": self.y}
        ends = self.y, self.y * (1 if self.censoring is None else self.censoring)
        return {"label_lower_bound": np.minimum(*ends), "label_upper_bound": np.maximum(*ends)}

    @property
    def reference_labels(self) -> np.ndarray:
        """The same, as `y` of `refimpl.train`."""
        return self.y if "label" in self.targets else np.column_stack([*self.targets.values()])

    @property
    def categorical(self) -> np.ndarray:
        """A flag for each feature, which is true if the feature holds category codes."""
        return np.array(self.feature_types or ["q"] * self.X.shape[1]) == "c"

    @property
    def row_weights(self) -> np.ndarray | None:
        """One weight per row, with each query's weight repeated in its rows, or None."""
        if self.weight is None or self.qid is None:
            return self.weight
        return self.weight[np.unique(self.qid, return_inverse=True)[1]]

    def with_params(self, **params: Any) -> "Problem":
        """Return a copy of the problem with `params` added or replaced."""
        return replace(self, params=self.params | params)

    def take(self, rows: Any) -> "Problem":
        """Return the problem restricted to `rows`. This does not work for a problem with `qid`."""
        names = "X", "y", "weight", "base_margin", "censoring"
        fields = {name: getattr(self, name) for name in names}
        return replace(self, **{name: v[rows] for name, v in fields.items() if v is not None})

    def custom_gradients(self, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the custom loss's float32 gradients and Hessians, in the shape of `margins`."""
        assert self.custom_loss is not None
        y = self.y.reshape(margins.shape)
        grad, hess = CUSTOM_LOSSES[self.custom_loss](margins.astype(np.float64), y)
        return grad.astype(np.float32), hess.astype(np.float32)

    def unseen_rows(self) -> np.ndarray:
        """Return new rows to predict, in the shape of `X`.

        Each column is shuffled separately. Then some cells become missing, some numbers move to a
        neighbouring float32, and some category codes rise by 1, which can make an unseen level.
        """
        rng = np.random.default_rng(0)
        X = rng.permuted(self.X.astype(np.float32), axis=0)
        change = rng.integers(8, size=X.shape, dtype=np.uint8)
        largest, numeric = np.finfo(np.float32).max, ~self.categorical
        for kind, towards in (0, -largest), (1, largest):
            moves = (change == kind) & numeric
            X[moves] = np.nextafter(X[moves], towards)
        X[(change == 2) & ~numeric] += 1
        X[change == 3] = np.nan
        return X


@dataclass(frozen=True)
class Setup:
    """How a fit is carried out: everything that must not change the model."""

    threads: int = 1
    instruction_set: str | None = None
    device: str | None = None  # by default, the target's
    container: str = "array"  # a key of targets.containers.CONTAINERS
    matrix: str = "DMatrix"  # or "QuantileDMatrix" or "ExtMemQuantileDMatrix"
    batch_ends: tuple[int, ...] = ()  # feed an iterator, whose batches also end at these rows
    resume_after: int = 0  # after this many rounds, save the model, load it and go on
    before_resuming: dict[str, Any] | None = None  # those first rounds also have these parameters
    used_before: dict[str, Any] | None = None  # first train on the matrix with these parameters
    renewal: dict[str, Any] | None = None  # then renew the trees with these, on `X[::-1]`
    held_out: bool = False  # also evaluate on `Problem.unseen_rows`, as the set "test"
