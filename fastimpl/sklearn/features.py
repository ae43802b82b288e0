"""Checks on an estimator's `X`."""

from typing import Any

import numpy as np
from scipy import sparse

from fastimpl.engine.missing import MISSING, VALUE


def meaning_of_zeros(X: Any) -> str:
    """Return what zeros mean to a model that is first fitted on `X`."""
    return MISSING if sparse.issparse(X) else VALUE


def as_table(X: Any) -> Any:
    """Convert lists and array-likes to arrays, and refuse an array that is complex or not 2-D."""
    if isinstance(X, list | tuple) or (hasattr(X, "__array__") and not hasattr(X, "shape")):
        X = np.asarray(X)
    if isinstance(X, np.ndarray):
        if X.dtype.kind == "c":
            raise ValueError(
                "Complex data not supported; pass real and imaginary parts as columns."
            )
        if X.ndim != 2:
            raise ValueError(
                f"X has shape {X.shape}, not (rows, features). Reshape your data with "
                "X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row."
            )
    return X


def refuse_empty(X: Any) -> None:
    for size, what in zip(getattr(X, "shape", ()), ("sample", "feature"), strict=False):
        if isinstance(size, int) and size == 0:
            raise ValueError(
                f"X has 0 {what}(s) (shape={X.shape}) while a minimum of 1 is required."
            )
