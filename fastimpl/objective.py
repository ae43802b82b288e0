"""Custom objectives as classes. The built-in ones are in `fastimpl.objectives`."""

from abc import ABC, abstractmethod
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
    """An `Objective` with XGBoost's `split_grad` hook, which must not be used here."""

    def split_grad(self, iteration: int, grad: Any, hess: Any) -> tuple[Any, Any] | None:
        """Return None. Separate gradients for choosing splits would need vector leaves."""
        return None


def call_objective(
    function: Any, iteration: int, margins: np.ndarray, dtrain: Matrix
) -> tuple[Any, Any]:
    """Return the gradients and Hessians from an `Objective` or from a plain function."""
    if not isinstance(function, Objective):
        return function(margins, dtrain)
    grad, hess = function(iteration, margins, dtrain)
    if isinstance(function, TreeObjective) and function.split_grad(iteration, grad, hess):
        raise XGBoostError("split_grad needs vector leaves, which are not supported; return None.")
    return grad, hess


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
