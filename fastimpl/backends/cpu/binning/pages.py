"""Binning a stream of blocks into pages, which are runs of rows that are stored together."""

from collections.abc import Iterable, Iterator

import numpy as np

from fastimpl.backends.cpu.binning.bins import CpuBins, bin_block, dense_columns
from fastimpl.data.block import Block, SparseBlock, is_sparse, join_rows, to_sparse
from fastimpl.data.cuts import Cuts

SPARSE_ENTRY_BYTES = 48  # The peak while a page is built. The finished page keeps a quarter.


def bin_in_pages(
    blocks: Iterable[Block], cuts: Cuts, n_rows: int, n_entries: int, page_bytes: int, threads: int
) -> Iterator[CpuBins]:
    """Yield at least one page. Each holds about `page_bytes`, or a whole block if that is more.

    The density of all the data decides the layout, so that any two blocks can share a page.
    """
    n_columns = len(cuts.categorical)
    blocks = (block for block in blocks if block.shape[0])
    if is_sparse(n_entries, n_rows, n_columns):
        yield from _sparse_pages(blocks, cuts, page_bytes, threads)
    else:
        yield from _dense_pages(blocks, cuts, n_rows, page_bytes, threads)
    if n_rows == 0:
        yield bin_block(np.empty((0, n_columns), np.float32), cuts, threads)


def _sparse_pages(
    blocks: Iterable[Block], cuts: Cuts, page_bytes: int, threads: int
) -> Iterator[CpuBins]:
    held: list[SparseBlock] = []
    size = 0
    for block in blocks:
        held.append(to_sparse(block).copy())  # The iterator may reuse the batch's memory.
        size += SPARSE_ENTRY_BYTES * len(held[-1].values)
        if size >= page_bytes:
            block, held, size = join_rows(held), [], 0
            yield bin_block(block, cuts, threads)
    if held:
        block, held = join_rows(held), []
        yield bin_block(block, cuts, threads)


def _dense_pages(
    blocks: Iterable[Block], cuts: Cuts, n_rows: int, page_bytes: int, threads: int
) -> Iterator[CpuBins]:
    """Bin each block and copy its codes into the current page, so that no raw values pile up."""
    page, filled = None, 0
    for block in blocks:
        columns = dense_columns(block, cuts, threads)
        row_bytes = 2 * len(columns) * columns.itemsize  # Training adds a row-major copy.
        start = 0
        while left := block.shape[0] - start:
            if page is None:
                capacity = min(max(page_bytes // max(row_bytes, 1), left), n_rows)
                page = np.empty((len(columns), capacity), columns.dtype)
            if columns.itemsize > page.itemsize:  # A first missing value can widen the codes.
                page = page.astype(columns.dtype)
            count = min(left, capacity - filled)
            page[:, filled : filled + count] = columns[:, start : start + count]
            start, filled, n_rows = start + count, filled + count, n_rows - count
            if filled == capacity:
                yield CpuBins(cuts, capacity, {"columns": page})
                page, filled = None, 0
