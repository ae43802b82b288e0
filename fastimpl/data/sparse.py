"""Conversion of SciPy sparse matrices into blocks."""

from typing import Any

import numpy as np

from fastimpl.data.arrays import as_float32, as_numbers, without_marker
from fastimpl.data.block import SparseBlock, check_shape, from_csr, keep_entries


def canonical_csr(matrix: Any) -> Any:
    """Convert any sparse format to CSR, with columns sorted and duplicates summed in its dtype.

    SciPy's conversions trust the index arrays and a cached flag, so the arrays are checked first
    and wrapped anew. The caller's matrix is left as it was.
    """
    import scipy.sparse as sp

    if matrix.ndim != 2:
        raise ValueError(f"data has shape {matrix.shape}; reshape it to (rows, columns).")
    check_shape(matrix.shape)
    rows, columns = matrix.shape
    if matrix.format in ("csr", "csc", "bsr"):
        height, width = matrix.blocksize if matrix.format == "bsr" else (1, 1)
        sizes = (columns, rows) if matrix.format == "csc" else (rows // height, columns // width)
        check_compressed(matrix.indptr, matrix.indices, len(matrix.data), *sizes)
    elif matrix.format == "coo":
        for indices, size in zip(matrix.coords, matrix.shape, strict=True):
            _check_indices(indices, len(matrix.data), size)
    elif matrix.format == "lil":
        lengths = [list(map(len, lists)) for lists in (matrix.rows, matrix.data)]
        _require(lengths[0] == lengths[1] and len(lengths[0]) == rows, "rows and data differ")
    csr = matrix.tocsr()
    if matrix.format == "lil":
        _check_indices(csr.indices, len(csr.data), columns)
    values = as_numbers(csr.data, "data")
    csr = sp.csr_matrix((values, csr.indices, csr.indptr), shape=matrix.shape)
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    return csr


def check_compressed(indptr: Any, indices: Any, n_values: int, major: int, minor: int) -> None:
    """Validate the index arrays of a compressed matrix. For CSR, `major` is the row count."""
    _require(indptr.dtype.kind in "iu", "indptr does not hold integers")
    _require(indptr.shape == (major + 1,), f"indptr does not hold {major + 1} offsets")
    _require(indptr[0] == 0 and (indptr[1:] >= indptr[:-1]).all(), "indptr does not rise from 0")
    _require(indptr[-1] <= n_values, f"indptr points past the {n_values} values")
    _check_indices(indices, n_values, minor)


def _check_indices(indices: np.ndarray, n_values: int, size: int) -> None:
    _require(indices.dtype.kind in "iu", "its indices are not integers")
    _require(indices.shape == (n_values,), f"it has {indices.size} indices for {n_values} values")
    inside = n_values == 0 or (indices.min() >= 0 and indices.max() < size)
    _require(inside, f"it has indices outside [0, {size})")


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(f"data is a malformed sparse matrix: {fault}. Build it again.")


def sparse_block(csr: Any, missing: float, copy: bool = False, n_threads: int = 1) -> SparseBlock:
    """Convert a result of `canonical_csr` to a block, dropping the entries that are missing."""
    values = without_marker(as_float32(csr.data), missing, csr.indices, n_threads)
    block = from_csr(csr, values)
    if np.isnan(values.min(initial=0)):  # Most matrices have no NaN, and so need no mask.
        block = keep_entries(block, values == values)
    return block.copy() if copy else block
