"""Binned features, twice over: by row for histograms, and by column for partitions.

Rows are stored a tile of columns at a time, so that a tile's histogram stays in cache and threads
can share one node. `tile_starts` holds each tile's first column, and the column count last.

Dense layout, in the narrowest unsigned dtype; missing is one past a column's last bin:
    tiles (tiles, rows, width), columns (columns, rows)

Sparse layout, without the missing values:
    row_starts int64 (tiles, rows + 1), into cells: uint32 histogram cells, from the tile's first
    column_starts int64 (columns + 1,), into column_rows (int32) and column_bins (uint32)
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fastimpl.backends.cpu.memory import aligned
from fastimpl.backends.cpu.processor import kernels
from fastimpl.backends.cpu.transpose import by_columns
from fastimpl.data.block import SparseBlock, from_csr, to_sparse
from fastimpl.data.cuts import Cuts

TILE_COLUMNS = 32
TILE_CELLS = 1 << 15
# Every sparse tile visits every row, so it should find a few entries there.
SPARSE_TILE_ENTRIES = 6
# Below this share of values present, the sparse layout is the faster one.
SPARSE_DENSITY = 0.15
VALUES_PER_STRIPE = 1 << 22


@dataclass(frozen=True, eq=False)
class CpuBins:
    cuts: Cuts
    n_rows: int
    # A page on disk maps an array at each look-up, so users hold one for a single call at most.
    arrays: Mapping[str, np.ndarray]

    @property
    def is_sparse(self) -> bool:
        return "cells" in self.arrays

    def decode(self) -> np.ndarray | SparseBlock:
        cuts, arrays = self.cuts, dict(self.arrays)
        shape = self.n_rows, len(cuts.categorical)
        if self.is_sparse:
            from scipy.sparse import csc_matrix

            starts = arrays["column_starts"]
            cells = np.repeat(cuts.indptr[:-1], np.diff(starts)) + arrays["column_bins"]
            columns = csc_matrix((cuts.values[cells], arrays["column_rows"], starts), shape)
            return from_csr(columns.tocsr())
        values = np.empty(shape, np.float32, order="F")
        for column, (begin, end) in enumerate(pairwise(cuts.indptr)):
            table = np.append(cuts.values[begin:end], np.float32("nan"))
            values[:, column] = table[arrays["columns"][column]]
        return values


def bin_block(block: np.ndarray | SparseBlock, cuts: Cuts, n_threads: int) -> CpuBins:
    """In the layout that suits the data, whatever the kind of block."""
    if _density(block) < SPARSE_DENSITY:
        arrays = _sparse_layout(to_sparse(block), cuts, n_threads)
    else:
        arrays = _dense_layout(block, cuts, n_threads)
    return CpuBins(cuts, block.shape[0], arrays)


def _density(block: np.ndarray | SparseBlock) -> float:
    n_rows, n_columns = block.shape
    if n_rows * n_columns == 0:
        return 1.0
    if isinstance(block, SparseBlock):
        return len(block.values) / (n_rows * n_columns)
    sample = block[:: max(n_rows // 64, 1)]
    return np.count_nonzero(sample == sample) / sample.size


def _stripes(shape: tuple[int, int]) -> Iterator[tuple[int, int]]:
    n_rows, n_columns = shape
    return pairwise([*range(0, n_rows, max(VALUES_PER_STRIPE // max(n_columns, 1), 1)), n_rows])


def _dense_stripes(block: np.ndarray | SparseBlock) -> Iterator[tuple[int, np.ndarray]]:
    if not isinstance(block, SparseBlock):
        yield 0, block
        return
    for begin, end in _stripes(block.shape):
        values = np.full((end - begin, block.shape[1]), np.nan, np.float32)
        rows = np.repeat(np.arange(end - begin), np.diff(block.indptr[begin : end + 1]))
        entries = slice(block.indptr[begin], block.indptr[end])
        values[rows, block.indices[entries]] = block.values[entries]
        yield begin, values


def _dense_layout(
    block: np.ndarray | SparseBlock, cuts: Cuts, n_threads: int
) -> dict[str, np.ndarray]:
    n_rows, n_columns = block.shape
    n_tiles = max(-(-n_columns // TILE_COLUMNS), 1)
    width = -(-n_columns // n_tiles)
    # A little padding keeps each row within one cache line.
    padded = 1 << max(width - 1, 0).bit_length()
    width = padded if 4 * width >= 3 * padded else width
    most_bins = int(cuts.n_bins.max(initial=1))
    # Rows that did not shape the cuts may need the one code more that stands for missing.
    for largest_code in (max(most_bins - 1, 0), most_bins):
        dtype = np.min_scalar_type(largest_code)
        arrays = {
            "tile_starts": np.arange(n_tiles + 1) * n_columns // n_tiles,
            "tiles": aligned((n_tiles, n_rows, width), dtype, np.zeros),
            "columns": np.empty((n_columns, n_rows), dtype),
        }
        if all(
            kernels("binning").bin_dense(values, cuts, arrays, first_row, n_threads)
            for first_row, values in _dense_stripes(block)
        ):
            break
    return arrays


def _sparse_layout(block: SparseBlock, cuts: Cuts, n_threads: int) -> dict[str, np.ndarray]:
    from scipy.sparse import csc_matrix

    n_rows, n_columns = block.shape
    starts, rows, values = by_columns(block)
    bins = kernels("binning").bin_sparse(starts, values, cuts, n_threads)
    if cuts.categorical.any() or not cuts.n_bins.all():
        binned = np.flatnonzero(bins < np.repeat(cuts.n_bins, np.diff(starts)))
        starts, rows, bins = np.searchsorted(binned, starts), rows[binned], bins[binned]

    n_cells = len(cuts.values)
    n_tiles = max(min(n_cells // TILE_CELLS, len(bins) // (n_rows * SPARSE_TILE_ENTRIES)), 1)
    tile_starts = np.searchsorted(cuts.indptr, np.arange(n_tiles + 1) * n_cells // n_tiles)
    tile_starts[-1] = n_columns
    row_starts = np.empty((n_tiles, n_rows + 1), np.int64)
    cells = np.empty(len(bins), np.uint32)
    for tile, (first, last) in enumerate(pairwise(tile_starts)):
        entries, indptr = (
            slice(starts[first], starts[last]),
            starts[first : last + 1] - starts[first],
        )
        first_cells = (cuts.indptr[first:last] - cuts.indptr[first]).astype(np.uint32)
        by_column = np.repeat(first_cells, np.diff(indptr)) + bins[entries]
        by_row = csc_matrix((by_column, rows[entries], indptr), (n_rows, last - first)).tocsr()
        row_starts[tile], cells[entries] = by_row.indptr + starts[first], by_row.data
    return {
        "tile_starts": tile_starts,
        "row_starts": row_starts,
        "cells": cells,
        "column_starts": starts,
        "column_rows": rows,
        "column_bins": bins,
    }
