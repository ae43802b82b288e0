"""Converting sparse rows to the two forms that the kernels read: sparse columns, or dense."""

import numpy as np

from fastimpl.data.block import Block, DeferredBlock, SparseBlock, to_csr
from fastimpl.runtime.processor import kernels


def density(block: Block) -> float:
    """Return the share of values that are not missing. A dense block's is taken from a sample."""
    n_rows, n_columns = block.shape
    if n_rows * n_columns == 0:
        return 1.0
    if isinstance(block, SparseBlock):
        return len(block.values) / (n_rows * n_columns)
    sample = block[:: max(n_rows // 64, 1)]
    return np.count_nonzero(sample == sample) / sample.size


def filled_in(block: SparseBlock, n_threads: int) -> DeferredBlock:
    """Return a dense view with NaN for absent entries. Its slices must not have a step."""

    def convert(*place: slice) -> np.ndarray:
        rows, columns = (range(size)[part] for size, part in zip(block.shape, place, strict=True))
        values = np.empty((len(rows), len(columns)), np.float32)
        kernels(__package__, "binning").fill_in(block, rows.start, columns.start, values, n_threads)
        return values

    return DeferredBlock(block.shape, convert)


def by_columns(block: SparseBlock) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's start (int64), and each entry's row (int32, ascending) and value."""
    columns = to_csr(block).tocsc()
    return (
        columns.indptr.astype(np.int64),
        columns.indices.astype(np.int32, copy=False),
        columns.data,
    )
