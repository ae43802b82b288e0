"""Finding the cuts of a block in host memory. kernels/cuts.pyx explains the keys."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastimpl.backends.cpu.binning.sparse import by_columns, density, filled_in
from fastimpl.data.block import SPARSE_DENSITY, Block, SparseBlock
from fastimpl.data.cuts import Cuts, bin_limit
from fastimpl.runtime.processor import kernels

# Columns are sorted a few at a time. A pass over row-major data costs the same for 16 as for 1.
COLUMNS_PER_PASS = 16
KEYS_PER_PASS = 1 << 20

type Keys = tuple[np.ndarray, np.ndarray, slice]  # (keys, each column's start, which columns)


def block_cuts(
    block: Block,
    weights: np.ndarray | None,
    max_bin: int,
    categorical: np.ndarray,
    n_threads: int,
) -> Cuts:
    """Return the exact cuts of every column, as `Backend.cuts` describes."""
    categorical = np.ascontiguousarray(categorical, bool)
    n_rows = block.shape[0] if weights is None else np.count_nonzero(weights)
    limits = bin_limit(max_bin, False), bin_limit(max_bin, True)
    if isinstance(block, SparseBlock) and density(block) >= SPARSE_DENSITY:
        block = filled_in(block, n_threads)  # This avoids a transposed copy of the entries.
    passes = (
        _sparse_keys(block, weights, n_threads)
        if isinstance(block, SparseBlock)
        else _dense_keys(block, weights, n_threads)
    )
    n_bins, values = [np.zeros(1, np.int64)], [np.empty(0, np.float32)]
    for keys, starts, columns in passes:
        counts, cuts = kernels(__package__, "cuts").cut_columns(
            keys, starts, categorical[columns], n_rows, *limits, n_threads
        )
        n_bins.append(counts)
        values.append(cuts)
    return Cuts(np.cumsum(np.concatenate(n_bins)), np.concatenate(values), categorical)


def _key_buffer(size: int, weights: np.ndarray | None) -> np.ndarray:
    return np.empty(size, np.uint32 if weights is None else np.uint64)


def _dense_keys(block: Any, weights: np.ndarray | None, n_threads: int) -> Iterator[Keys]:
    n_rows, n_columns = block.shape
    # A key is four times the size of a bin, so a quarter of the columns adds nothing to the peak.
    step = max(min(COLUMNS_PER_PASS, n_columns // 4), KEYS_PER_PASS // max(n_rows, 1), 1)
    step += -step % n_threads
    keys = _key_buffer(min(step, n_columns) * n_rows, weights)
    for first in range(0, n_columns, step):
        columns = slice(first, first + step)
        values = block[:, columns]
        kernels(__package__, "cuts").make_keys(values, weights, keys, n_threads)
        yield keys, np.arange(values.shape[1] + 1) * n_rows, columns


def _sparse_keys(block: SparseBlock, weights: np.ndarray | None, n_threads: int) -> Iterator[Keys]:
    starts, rows, values = by_columns(block)
    keys = _key_buffer(len(values), weights)
    entry_weights = None if weights is None else weights[rows]
    kernels(__package__, "cuts").make_keys(values[:, None], entry_weights, keys, n_threads)
    yield keys, starts, slice(None)
