"""What estimators ask of `X`, and how a sparse matrix and its dense form come to score alike."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from fastimpl.data.sparse import canonical_csr

# What a zero meant in the first fit. For a model from elsewhere that is unknown: None.
MISSING, VALUE = "missing", "value"
_CHUNK_CELLS = 2**22


def meaning_of_zeros(X: Any) -> str:
    return MISSING if sparse.issparse(X) else VALUE


def as_table(X: Any) -> Any:
    """Anything with two dimensions as it is; lists and array-likes as arrays."""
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
        if size == 0:
            raise ValueError(
                f"X has 0 {what}(s) (shape={X.shape}) while a minimum of 1 is required."
            )


def read_as_fitted(X: Any, zeros: str | None, missing: float | None) -> tuple[Any, float | None]:
    """`X` and its missing marker, so that its zeros, stored or not, mean what they did."""
    if zeros == MISSING:
        return _blank(X, missing), 0.0
    return canonical_csr(X).toarray() if _needs_zeros(X, zeros, missing) else X, missing


def in_chunks(X: Any, zeros: str | None, missing: float | None) -> Iterator[tuple[slice, Any]]:
    """Rows of `X`, few enough at a time to be made dense where they must be."""
    if not _needs_zeros(X, zeros, missing):
        yield slice(None), X
        return
    X = canonical_csr(X)
    step = max(_CHUNK_CELLS // max(X.shape[1], 1), 1)
    for first in range(0, max(X.shape[0], 1), step):
        yield slice(first, first + step), X[first : first + step]


def margins_of(rows: slice, base_margin: np.ndarray | None, X: Any) -> np.ndarray | None:
    """A chunk's share. A margin of the wrong size is passed on whole, for the booster to refuse."""
    if base_margin is None or rows.stop is None or not X.shape[0] or base_margin.size % X.shape[0]:
        return base_margin
    return base_margin.reshape(X.shape[0], -1)[rows]


def _needs_zeros(X: Any, zeros: str | None, missing: float | None) -> bool:
    return zeros == VALUE and sparse.issparse(X) and missing != 0


def _blank(X: Any, marker: float | None) -> Any:
    """With NaN for the marker, which frees the one marker that a matrix takes for 0."""
    if marker is None or marker == 0 or np.isnan(marker):
        return X
    if not sparse.issparse(X):
        values = np.asarray(X, np.float32)
        return np.where(values == np.float32(marker), np.nan, values)
    X = canonical_csr(X).astype(np.float32)
    X.data[X.data == np.float32(marker)] = np.nan
    return X
