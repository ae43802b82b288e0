"""Marks: the thresholds at which a column's wide values part inside one float32 value.

Back ends see only float32. So a column with marks is recoded for them: each wide value moves
outwards by one float32 step for each mark between it and 0. The codes keep the order of the values,
and give each mark a float32 of its own. See "Wide values" in docs/arithmetic.md.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fastimpl.data.block import (
    Block,
    DeferredBlock,
    SparseBlock,
    array_module,
    columns_of,
    entries_by_column,
    rows_of_entries,
)
from fastimpl.data.wide import pairs, remainders_in

# With this remainder, a threshold lies below every value that rounds to its float32.
PLAIN = -np.inf
_LAST_STEP = 0x7F7FFFFF
_LOWEST = np.finfo(np.float32).min


class Marks:
    """The marks of one column, ascending, in the exact form of data/wide.py."""

    def __init__(self, exact: Any = ()) -> None:
        self.exact = np.asarray(exact, np.complex128)
        self._n_negative = int(np.count_nonzero(self.exact.real < 0))

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Marks) and np.array_equal(self.exact, other.exact)
        )

    def encode(self, exact: np.ndarray) -> np.ndarray:
        """Return the float32 codes of values or thresholds in exact form. NaN stays NaN."""
        singles = exact.real.astype(np.float32)
        passed = self.exact.searchsorted(exact, "right") - self._n_negative
        return np.where(np.isnan(singles), singles, _floats(_steps(singles) + passed))

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """Return, in exact form, the lowest threshold that has each code."""
        steps, count = _steps(codes), len(self.exact)
        own = _steps(self.exact.real) + np.arange(1, count + 1) - self._n_negative
        passed = own.searchsorted(steps, "right")
        singles = _floats(steps - passed + self._n_negative)
        exact = pairs(np.where(codes > _LOWEST, singles, codes), PLAIN)
        if count:
            is_mark = own[passed - 1] == steps
            exact[is_mark] = self.exact[passed[is_mark] - 1]
        return exact


NO_MARKS = Marks()


def _steps(singles: np.ndarray) -> np.ndarray:
    """Count the float32 steps from 0 to each value, downwards as negative."""
    bits = singles.astype(np.float32).view(np.int32).astype(np.int64)
    return np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


def _floats(steps: np.ndarray) -> np.ndarray:
    sizes = np.minimum(np.abs(steps), _LAST_STEP).astype(np.int32).view(np.float32)
    return np.where(steps < 0, -sizes, sizes)


def recoded(
    block: Block, remainders: Any, old: Mapping[int, Marks], new: Mapping[int, Marks]
) -> Block:
    """Change the marks by which a block is coded. `remainders` is a `WideBlock`'s table or None."""
    columns = [f for f in {*old, *new} if old.get(f) != new.get(f)]
    if not columns:
        return block

    def recode(column: int, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        if column in old:
            exact = old[column].decode(values)
        else:
            exact = pairs(values, remainders_in(remainders, column, rows))
        return new.get(column, NO_MARKS).encode(exact)

    if isinstance(block, SparseBlock):
        values = block.values.copy()
        for column, entries in entries_by_column(block, columns):
            values[entries] = recode(column, rows_of_entries(block, entries), values[entries])
        return replace(block, values=values)
    codes = {column: recode(column, *rest) for column, *rest in columns_of(block, columns)}

    def piece(rows: slice, chosen: slice) -> Any:
        values, numbers = block[rows, chosen].copy(order="K"), range(block.shape[1])[chosen]
        for column in (column for column in codes if column in numbers):
            values[:, numbers.index(column)] = array_module(values).asarray(codes[column][rows])
        return values

    if isinstance(block, DeferredBlock):
        return DeferredBlock(block.shape, piece)
    return piece(slice(None), slice(None))
