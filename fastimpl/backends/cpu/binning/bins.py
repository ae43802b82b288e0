"""Binned features, stored by column. Training rows get a second copy, by row: see tiles.py.

The dense layout uses the narrowest unsigned dtype. A missing value is one past its column's last
bin:
    columns (columns, rows)

The sparse layout leaves out the missing values:
    column_starts int64 (columns + 1,), into column_rows (int32) and column_bins (uint32)
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fastimpl.backends.cpu.binning.sparse import by_columns, density, filled_in
from fastimpl.backends.cpu.binning.tiles import dense_tiles, sparse_tiles
from fastimpl.data.block import (
    SPARSE_DENSITY,
    Block,
    DeferredBlock,
    SparseBlock,
    from_csr,
    join_rows,
    to_sparse,
)
from fastimpl.data.cuts import Cuts
from fastimpl.runtime.processor import kernels

DECODED_VALUES, FEWEST_DECODED_ROWS = 2**22, 2**13


@dataclass(eq=False)
class CpuBins:
    """Implements the `Bins` protocol, with the arrays of either layout by name."""

    cuts: Cuts
    n_rows: int
    # A page on disk maps an array anew at each look-up, so keep an array for one call at most.
    arrays: Mapping[str, np.ndarray]

    @property
    def is_sparse(self) -> bool:
        return "column_starts" in self.arrays

    def add_tiles(self, n_threads: int) -> None:
        """Add the row-major copy that histograms are built from, unless it is already there."""
        if "tile_starts" in self.arrays:
            return
        if self.is_sparse:
            tiles = sparse_tiles(self.arrays, self.cuts, self.n_rows)
        else:
            tiles = dense_tiles(self.arrays["columns"], self.cuts, n_threads)
        self.arrays = {**self.arrays, **tiles}

    def moved(
        self, store: Callable[[Mapping[str, np.ndarray]], Mapping[str, np.ndarray]], n_threads: int
    ) -> "CpuBins":
        """Pass all the arrays that training needs to `store`, and read from its result."""
        self.add_tiles(n_threads)
        return CpuBins(self.cuts, self.n_rows, store(self.arrays))

    def stripes(self) -> Iterator[Block]:
        """Yield the decoded rows. Dense values outweigh their bins, so they come in slices."""
        if self.is_sparse:
            yield self.decode()
            return
        columns = self.arrays["columns"]
        step = max(DECODED_VALUES // max(len(columns), 1), FEWEST_DECODED_ROWS)
        for start in range(0, max(self.n_rows, 1), step):
            stripe = columns[:, start : start + step]
            yield CpuBins(self.cuts, stripe.shape[1], {"columns": stripe}).decode()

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


def bin_block(block: Block, cuts: Cuts, n_threads: int) -> CpuBins:
    """Bin a block. Its share of missing values, not its type, decides the layout."""
    if density(block) < SPARSE_DENSITY:
        if isinstance(block, DeferredBlock):
            block = join_rows([to_sparse(values) for _, values in block.stripes()])
        arrays = _sparse_columns(to_sparse(block), cuts, n_threads)
    else:
        arrays = {"columns": dense_columns(block, cuts, n_threads)}
    return CpuBins(cuts, block.shape[0], arrays)


def dense_columns(block: Block, cuts: Cuts, n_threads: int) -> np.ndarray:
    """Return the codes of a block in the dense layout, with shape (columns, rows)."""
    most_bins = int(cuts.n_bins.max(initial=1))
    if isinstance(block, SparseBlock):
        block = filled_in(block, n_threads)
    # If the cuts came from other rows, a missing value here may need a wider dtype: so try twice.
    for largest_code in (most_bins - 1, most_bins):
        columns = np.empty(block.shape[::-1], np.min_scalar_type(largest_code))
        if all(
            kernels(__package__, "binning").bin_dense(values, cuts, columns, first_row, n_threads)
            for first_row, values in (
                block.stripes() if isinstance(block, DeferredBlock) else [(0, block)]
            )
        ):
            break
    return columns


def _sparse_columns(block: SparseBlock, cuts: Cuts, n_threads: int) -> dict[str, np.ndarray]:
    starts, rows, values = by_columns(block)
    bins = kernels(__package__, "binning").bin_sparse(starts, values, cuts, n_threads)
    sizes = np.diff(starts)
    if cuts.categorical.any() or sizes[cuts.n_bins == 0].any():
        binned = np.flatnonzero(bins < np.repeat(cuts.n_bins, sizes))
        starts, rows, bins = np.searchsorted(binned, starts), rows[binned], bins[binned]
    return {"column_starts": starts, "column_rows": rows, "column_bins": bins}
