"""Sparse rows to sparse columns."""

import numpy as np

from fastimpl.data.block import SparseBlock


def by_columns(block: SparseBlock) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each column starts (int64), and each entry's row (int32, ascending) and value."""
    from scipy.sparse import csr_matrix

    columns = csr_matrix((block.values, block.indices, block.indptr), block.shape).tocsc()
    return columns.indptr.astype(np.int64), columns.indices.astype(np.int32, copy=False), columns.data
