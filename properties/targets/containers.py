"""Functions that put the same feature values into different containers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy


def _csr(X: np.ndarray) -> Any:
    """Convert to CSR, storing the zeros and leaving out only the missing values."""
    present = ~np.isnan(X)
    indptr = np.concatenate([[0], np.cumsum(present.sum(axis=1))])
    return scipy.sparse.csr_matrix((X[present], np.nonzero(present)[1], indptr), X.shape)


def _frame(X: np.ndarray) -> Any:
    import pandas as pd  # The command's own process is spared this import.

    return pd.DataFrame(X)


CONTAINERS: dict[str, Callable[[np.ndarray], Any]] = {
    "array": np.ascontiguousarray,
    "csr": _csr,
    "csc": lambda X: _csr(X).tocsc(),
    "column_major": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "float64": lambda X: X.astype(np.float64),
    "frame": _frame,
}
