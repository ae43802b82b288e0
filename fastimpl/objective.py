"""Custom objectives as classes. The built-in ones are in `fastimpl.objectives`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastimpl.data.block import to_host
from fastimpl.matrix.protocol import Matrix
from fastimpl.runtime.errors import XGBoostError, warn


class Objective(ABC):
    """The base class for a custom objective that needs the number of the round.

    Pass an instance as `obj` to `train`, or as `objective` to an estimator.
    """

    @abstractmethod
    def __call__(self, iteration: int, y_pred: np.ndarray, dtrain: Matrix) -> tuple[Any, Any]:
        """Return the gradients and Hessians at the margins `y_pred`, each in the margins' shape."""


class TreeObjective(Objective):
    """An `Objective` with XGBoost's `split_grad` hook, for models with vector leaves."""

    def split_grad(self, iteration: int, grad: Any, hess: Any) -> tuple[Any, Any] | None:
        """Return gradients and Hessians with fewer columns, to choose the splits by, or None.

        `grad` and `hess` are the result of calling this objective, and still set the leaf values.
        """
        return None


def call_objective(
    function: Any, iteration: int, margins: np.ndarray, dtrain: Matrix
) -> tuple[Any, ...]:
    """Return a custom objective's gradients and Hessians, and then any from its `split_grad`."""
    if not isinstance(function, Objective):
        return tuple(function(margins, dtrain))[:2]
    grad, hess = function(iteration, margins, dtrain)
    reduced = None
    if isinstance(function, TreeObjective):
        reduced = function.split_grad(iteration, grad, hess)
    return grad, hess, *(() if reduced is None else reduced)


def read_split_gradients(
    pair: Sequence[Any], shape: tuple[int, int], has_vector_leaves: bool
) -> list[np.ndarray]:
    """Convert the result of `split_grad` as `read_gradient` does. `shape` is the margins'."""
    if not pair:
        return []
    if not has_vector_leaves:
        raise XGBoostError(
            "split_grad needs vector leaves; pass multi_strategy='multi_output_tree' with several "
            "outputs, or return None."
        )
    found = [np.shape(to_host(values)) for values in pair]
    width = found[0][1] if len(found[0]) == 2 else 1
    fitting = [(shape[0], width), (shape[0],) * (width == 1)]
    if len(pair) != 2 or not 1 <= width <= shape[1] or any(s not in fitting for s in found):
        raise XGBoostError(
            f"split_grad returned the shapes {found}; return gradients and Hessians of one shape, "
            f"with {shape[0]} rows and 1 to {shape[1]} columns."
        )
    return [read_gradient(values, "split_grad", (shape[0], width)) for values in pair]


def read_gradient(values: Any, name: str, shape: tuple[int, int]) -> np.ndarray:
    """Convert custom gradients or Hessians to a float32 (rows, outputs) array on the host."""
    if values is None:
        raise TypeError(f"{name} is missing; pass both grad and hess.")
    with np.errstate(over="ignore"):
        array = np.asarray(to_host(values), np.float32, "C")
    is_flat = array.size == shape[0] * shape[1] and array.shape in ((array.size,), (array.size, 1))
    if array.shape != shape and not is_flat:
        raise XGBoostError(
            f"{name} has shape {array.shape}; the number of columns in gradient should be equal "
            f"to the number of targets or classes, so pass {shape}."
        )
    if array.shape != shape and shape[1] > 1:
        warn(f"The shape of the gradient and hessian should be {shape}, not flat.", FutureWarning)
    return array.reshape(shape)
