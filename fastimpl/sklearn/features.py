"""Checks on an estimator's `X`, and the rule that makes sparse and dense data score alike."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastimpl.data.reading import missing_marker
from fastimpl.data.sparse import canonical_csr
from fastimpl.runtime.errors import XGBoostError

MISSING, VALUE = "missing", "value"
_CHUNK_CELLS = 2**22


class MissingRule(NamedTuple):
    """What counts as missing in an estimator's features, besides NaN.

    A sparse matrix's absent entries are missing, but its dense form has zeros there. So that the
    two score alike, the first fit decides what every zero means: MISSING if its data were sparse,
    and VALUE if they were dense.
    """

    zeros: str | None = None  # It is None for a model that no estimator of ours has fitted.
    marker: float | None = None  # The estimator's parameter `missing`, unless that is NaN.

    @classmethod
    def from_notes(cls, notes: dict[str, Any]) -> "MissingRule":
        """Read the rule from `Model.estimator`, the notes that an estimator keeps in its model."""
        zeros, marker = notes.get("zeros"), notes.get("missing")
        if zeros not in (None, MISSING, VALUE) or not isinstance(marker, float | None):
            raise XGBoostError("The model file's missing marker is malformed.")
        return cls(zeros, marker)

    def notes(self) -> dict[str, Any]:
        """Return the entries to keep in `Model.estimator`.

        There are none in the usual case, so that the model has the bytes that `train` would give.
        """
        notes: dict[str, Any] = {"zeros": MISSING} if self.zeros == MISSING else {}
        return notes if self.marker is None else notes | {"missing": self.marker}

    def with_marker(self, missing: Any) -> "MissingRule":
        """Apply an estimator's `missing`. Its default, NaN, keeps a resumed model's marker."""
        marker = missing_marker(missing)
        return self if marker != marker else MissingRule(self.zeros, marker)

    @property
    def missing(self) -> float | None:
        """The `missing` argument for a matrix of what `convert` returns."""
        return 0.0 if self.zeros == MISSING else self.marker

    def convert(self, X: Any) -> Any:
        """Return `X` in a form whose zeros, stored or not, mean what they did in the first fit."""
        if self._needs_zeros(X):
            return canonical_csr(X).toarray()
        if self.zeros != MISSING or not self.marker:
            return X
        # A matrix takes only one marker, which must be 0 here, so the other marker becomes NaN.
        if not sparse.issparse(X):
            values = np.asarray(X, np.float32)
            return np.where(values == np.float32(self.marker), np.nan, values)
        X = canonical_csr(X).astype(np.float32)
        X.data[X.data == np.float32(self.marker)] = np.nan
        return X

    def in_chunks(self, X: Any) -> Iterator[tuple[slice, Any]]:
        """Yield (slice, rows of `X`), in small chunks if `convert` will have to make them dense."""
        if not self._needs_zeros(X):
            yield slice(None), X
            return
        X = canonical_csr(X)
        step = max(_CHUNK_CELLS // max(X.shape[1], 1), 1)
        for first in range(0, max(X.shape[0], 1), step):
            yield slice(first, first + step), X[first : first + step]

    def _needs_zeros(self, X: Any) -> bool:
        return self.zeros == VALUE and sparse.issparse(X) and self.marker != 0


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


def margins_of(rows: slice, base_margin: np.ndarray | None, X: Any) -> np.ndarray | None:
    """Return the base margins of one chunk of rows.

    A `base_margin` of the wrong size is returned whole, for the booster to refuse.
    """
    if base_margin is None or rows.stop is None or not X.shape[0] or base_margin.size % X.shape[0]:
        return base_margin
    return base_margin.reshape(X.shape[0], -1)[rows]
