"""The row-major copy of binned features, from which histograms are built.

A tile is a group of neighbouring columns, stored row by row. A tile's histogram stays in cache, and
threads can share a node by taking different tiles. `tile_starts` holds the first lane or column of
each tile, and then their total number.

A dense tile holds up to 32 lanes. A lane has one code for each row, which stands for one column or
for a bundle of several (see kernels/tiling.pyx):
    tiles (tiles, rows + 32, width): padded, as 32 codes are read from a row of any width
    lane_codes: how many codes each lane has
    lane_starts (lanes + 1,), into members: the columns of each lane, those of bundles first
    bins_of_code uint8 (members of bundles, 256): each column's bin for each code of its lane

A sparse tile lists the histogram cell of each value that is present:
    row_starts (tiles, rows + 1), into cells: uint32, counted from the tile's first cell
"""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from fastimpl.backends.cpu.memory import aligned
from fastimpl.data.cuts import Cuts
from fastimpl.runtime.processor import kernels

TILE_LANES = 32
# With fewer rows, unpacking a bundle's histogram for every node costs more than it saves.
FEWEST_BUNDLED_ROWS = 16384
SPARSE_TILE_CELLS = 1 << 15
# Every sparse tile visits every row, so it should find a few entries there.
SPARSE_TILE_ENTRIES = 6


def dense_tiles(columns: np.ndarray, cuts: Cuts, n_threads: int) -> dict[str, np.ndarray]:
    """Bundle what can be bundled, and return the arrays of the dense tiles."""
    tiling, (n_columns, n_rows) = kernels(__package__, "tiling"), columns.shape
    few_bins = (cuts.n_bins <= tiling.MOST_BUNDLED_BINS) & (n_rows >= FEWEST_BUNDLED_ROWS)
    members = np.flatnonzero(few_bins).astype(np.int32)
    bundles, n_codes, bins_of_code = tiling.bundle(columns, members, n_threads)
    # A bundle of one column would only add unpacking, so such a column keeps its own codes.
    is_first = n_codes > 0
    shared = ~(is_first & np.append(is_first[1:], True)[: len(members)])
    firsts = np.flatnonzero(is_first & shared)
    alone = np.setdiff1d(np.arange(n_columns, dtype=np.int32), members[shared])
    lanes = [bundles[first].astype(columns.dtype, copy=False) for first in firsts]
    lanes += [columns[column] for column in alone]

    n_tiles = max(-(-len(lanes) // TILE_LANES), 1)
    width = -(-len(lanes) // n_tiles)
    # A little padding keeps each row within one cache line.
    padded = 1 << max(width - 1, 0).bit_length()
    width = padded if 4 * width >= 3 * padded else width
    tiles = aligned((n_tiles, n_rows + TILE_LANES, width), columns.dtype, np.zeros)
    tile_starts = np.arange(n_tiles + 1) * len(lanes) // n_tiles
    tiling.fill_tiles(lanes, tile_starts, tiles, n_rows, n_threads)
    return {
        "tile_starts": tile_starts,
        "tiles": tiles,
        "lane_codes": np.concatenate([n_codes[firsts], cuts.n_bins[alone] + 1]),
        "lane_starts": np.concatenate(
            [np.flatnonzero(is_first[shared]), shared.sum() + np.arange(len(alone) + 1)]
        ),
        "members": np.concatenate([members[shared], alone]),
        "bins_of_code": bins_of_code[shared],
    }


def sparse_tiles(
    arrays: Mapping[str, np.ndarray], cuts: Cuts, n_rows: int
) -> dict[str, np.ndarray]:
    """Return the arrays of the sparse tiles, from those of the sparse layout."""
    from scipy.sparse import csc_matrix

    starts, rows, bins = arrays["column_starts"], arrays["column_rows"], arrays["column_bins"]
    n_cells = len(cuts.values)
    n_tiles = max(min(n_cells // SPARSE_TILE_CELLS, len(bins) // (n_rows * SPARSE_TILE_ENTRIES)), 1)
    tile_starts = np.searchsorted(cuts.indptr, np.arange(n_tiles + 1) * n_cells // n_tiles)
    tile_starts[-1] = len(cuts.n_bins)
    row_starts = np.empty((n_tiles, n_rows + 1), np.int64)
    cells = np.empty(len(bins), np.uint32)
    for tile, (first, last) in enumerate(pairwise(tile_starts)):
        entries = slice(starts[first], starts[last])
        indptr = starts[first : last + 1] - starts[first]
        first_cells = (cuts.indptr[first:last] - cuts.indptr[first]).astype(np.uint32)
        by_column = np.repeat(first_cells, np.diff(indptr)) + bins[entries]
        by_row = csc_matrix((by_column, rows[entries], indptr), (n_rows, last - first)).tocsr()
        row_starts[tile], cells[entries] = by_row.indptr + starts[first], by_row.data
    return {"tile_starts": tile_starts, "row_starts": row_starts, "cells": cells}
