"""What counts as missing to a model that an estimator has fitted, wherever that model is used."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from fastimpl.data.arrays import as_float32
from fastimpl.data.block import Block, SparseBlock, array_module, keep_entries, on_own_card
from fastimpl.data.info import host_numbers
from fastimpl.data.marks import recoded
from fastimpl.data.reading import missing_marker
from fastimpl.data.schema import Schema
from fastimpl.data.sparse import canonical_csr
from fastimpl.data.subnormals import keeping_subnormals
from fastimpl.matrix.dmatrix import DMatrix
from fastimpl.matrix.protocol import Matrix
from fastimpl.matrix.quantile import BinnedMatrix
from fastimpl.model.tree import Tree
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
        if not hasattr(X, "tocsr"):
            values = np.asarray(X, np.float64)
            return np.where(as_float32(values) == np.float32(self.marker), np.nan, values)
        X = canonical_csr(X).astype(np.float64)
        X.data[as_float32(X.data) == np.float32(self.marker)] = np.nan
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

    def scores(self, score: Callable[[Any, Any], Any], X: Any, base_margin: Any) -> Any:
        """Call `score(converted rows, their base margins)` on each chunk, and join the results."""
        if not self._needs_zeros(X):
            return score(self.convert(X), base_margin)
        margins = None if base_margin is None else host_numbers(base_margin, "base_margin")
        return np.concatenate(
            [
                score(self.convert(part), _margins_of(at, margins, X))
                for at, part in self.in_chunks(X)
            ]
        )

    def blocks(self, matrix: Matrix, trees: Sequence[Tree], schema: Schema) -> Iterator[Block]:
        """Return a matrix's blocks for these trees to score, with the rule's values missing."""
        if isinstance(matrix, BinnedMatrix):
            self.check(matrix, schema)
        elif values := self._unmarked(matrix):
            return (_blanked(block, values, schema) for block in matrix.blocks_for(trees, schema))
        return matrix.blocks_for(trees, schema)

    def check(self, matrix: Matrix, schema: Schema) -> None:
        """Refuse a matrix whose bins would hold, as a number, a value that should be missing."""
        if (values := self._unmarked(matrix)) and (
            not isinstance(matrix, DMatrix)  # Rows on a cluster cannot be looked through.
            or any(_blanked(b, values, schema) is not b for b in matrix.blocks_for([], schema))
        ):
            listed = " and ".join(f"{value:g}" for value in values)
            raise XGBoostError(
                f"The estimator that fitted this model takes {listed} as missing, but the matrix "
                f"does not; build it with missing={values[0]:g}."
            )

    def _unmarked(self, matrix: Any) -> list[float]:
        """List the rule's missing values, unless the matrix has a marker of its own."""
        values = [0.0] * (self.zeros == MISSING) + [self.marker or 0.0] * (self.marker is not None)
        return values if values and matrix.missing != matrix.missing else []

    def _needs_zeros(self, X: Any) -> bool:
        return self.zeros == VALUE and hasattr(X, "tocsr") and self.marker != 0


def _margins_of(rows: slice, base_margin: np.ndarray | None, X: Any) -> np.ndarray | None:
    """Return the base margins of one chunk of rows.

    A `base_margin` of the wrong size is returned whole, for the booster to refuse.
    """
    if base_margin is None or not X.shape[0] or base_margin.size % X.shape[0]:
        return base_margin
    return base_margin.reshape(X.shape[0], -1)[rows]


@on_own_card
@keeping_subnormals
def _blanked(block: Block, values: list[float], schema: Schema) -> Block:
    """Return the block with these values made missing, or the block itself if it has none."""
    is_number = np.ones(schema.n_features, bool)
    is_number[list(schema.levels)] = False
    plain = recoded(block, None, schema.marks, {})
    if isinstance(block, SparseBlock):
        found = (
            np.isin(cast(SparseBlock, plain).values, np.array(values, np.float32))
            & is_number[block.indices]
        )
        return keep_entries(block, ~found)
    xp = array_module(block)
    found = xp.isin(plain, xp.array(values, np.float32)) & xp.asarray(is_number)
    return xp.where(found, np.float32(np.nan), block) if found.any() else block
