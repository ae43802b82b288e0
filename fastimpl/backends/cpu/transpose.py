"""Sparse rows to sparse columns."""

import numpy as np

from fastimpl.data.block import SparseBlock, to_csr


def by_columns(block: SparseBlock) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each column starts (int64), and each entry's row (int32, ascending) and value."""
    columns = to_csr(block).tocsc()
    return (
        columns.indptr.astype(np.int64),
        columns.indices.astype(np.int32, copy=False),
        columns.data,
    )
