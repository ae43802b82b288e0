"""Wide values: numbers of 2^24 or more in magnitude, where float32 no longer holds every integer.

The exact form of a value is a complex number. Its real part is the value in float32, and its
imaginary part is the remainder, which is what that rounding left out. This holds any 64-bit integer
or float without loss, and NumPy sorts and compares such pairs in the order of the values.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fastimpl.data.block import Block, SparseBlock, WideBlock, array_module, to_host
from fastimpl.data.scan import reaches

WIDE = 2.0**24


def may_be_rounded(dtype: np.dtype) -> bool:
    """Tell whether this type has values that float32 cannot hold exactly."""
    return dtype.itemsize > (4 if dtype.kind == "f" else 2)


def pairs(singles: Any, remainders: Any) -> np.ndarray:
    """Return the exact form of float32 values that have these remainders."""
    exact = np.array(singles, np.complex128)
    exact.imag = remainders
    return exact


def exact_form(values: np.ndarray) -> np.ndarray:
    """Return the exact form of host numbers. Only wide values get a remainder other than 0."""
    if values.dtype.kind == "c":
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        singles = values.astype(np.float32)
        if values.dtype.kind == "f":
            remainders = values.astype(np.promote_types(values.dtype, "f8"), copy=False) - singles
        else:
            # Without its last 11 bits, a 64-bit integer fits float64.
            low = values & 2047 if values.itemsize > 4 else 0
            remainders = ((values - low).astype(np.float64) - singles) + low
    return pairs(singles, np.where(np.isfinite(singles) & (abs(singles) >= WIDE), remainders, 0))


def may_have_remainders(values: Any, n_threads: int = 1) -> bool:
    """Tell whether a NumPy or CuPy array needs more than float32. A false alarm is harmless."""
    if values.dtype.kind == "c":
        return True
    if not (values.size and may_be_rounded(values.dtype)):
        return False
    if array_module(values) is not np:
        return bool((abs(values.astype(np.float64)) >= WIDE - 1).any())
    if values.dtype == np.float64 and values.flags.forc and values.flags.aligned:
        return reaches(values, WIDE - 1, n_threads)
    return np.fmax.reduce(values, None) >= WIDE - 1 or np.fmin.reduce(values, None) <= 1 - WIDE


def widened(block: Block, columns: Iterable[tuple[int, Any]]) -> Block:
    """Return a `WideBlock` if any of these (number, source values) columns has remainders.

    The columns must come in ascending order.
    """
    counts, rows, remainders = np.zeros(block.shape[1] + 1, np.int64), [], []
    for column, values in columns:
        if may_have_remainders(values):
            found = exact_form(to_host(values)).imag
            rows.append(np.flatnonzero(found).astype(np.int32))
            remainders.append(found[rows[-1]])
            counts[column + 1] = len(rows[-1])
    if not counts.any():
        return block
    from scipy.sparse import csc_array

    starts = counts.cumsum(dtype=np.int32 if counts.sum() < 2**31 else np.int64)
    arrays = np.concatenate(remainders), np.concatenate(rows), starts
    return WideBlock(block, csc_array(arrays, shape=block.shape))


def widened_array(block: Block, array: Any, n_threads: int) -> Block:
    """Add to a block the remainders of the dense array that it was made from."""
    if not may_have_remainders(array, n_threads):
        return block
    if array_module(array) is not np:
        return widened(block, enumerate(array.T))
    # One pass over all the rows is far faster than one for each column.
    is_wide = (np.fmax.reduce(array) >= WIDE - 1) | (np.fmin.reduce(array) <= 1 - WIDE)
    return widened(block, ((f, array[:, f].copy()) for f in np.flatnonzero(is_wide).tolist()))


def widened_sparse(block: SparseBlock, csr: Any) -> Block:
    """Add to a block the remainders of the CSR matrix that it was made from."""
    if not may_have_remainders(csr.data):
        return block
    from scipy.sparse import csr_array

    arrays = exact_form(csr.data).imag.copy(), csr.indices, csr.indptr
    remainders = csr_array(arrays, shape=csr.shape).tocsc()
    remainders.eliminate_zeros()
    return WideBlock(block, remainders) if remainders.nnz else block


def remainders_in(remainders: Any, column: int, rows: np.ndarray) -> np.ndarray:
    """Return the remainders in some rows of a column, from a `WideBlock`'s table or from None."""
    if remainders is None or remainders.indptr[column] == remainders.indptr[column + 1]:
        return np.zeros(len(rows))
    entries = slice(*remainders.indptr[column : column + 2])
    whole = np.zeros(remainders.shape[0])
    whole[remainders.indices[entries]] = remainders.data[entries]
    return whole[rows]
