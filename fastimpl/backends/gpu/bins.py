"""Bin numbers in device memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastimpl.backends.gpu.blocks import slabs
from fastimpl.backends.gpu.launcher import Buffer, Launcher
from fastimpl.data.block import Block, SparseBlock
from fastimpl.data.cuts import Cuts

_LIMIT = 2**31 - 1  # of rows, and of bins in all columns, as kernels number them in 32 bits


class GpuBins:
    """The `Bins` protocol.

    Dense bins are row-major, with 8, 16 or 32 `bits` each and all ones for missing, and each row
    is padded to whole 32-bit words. Sparse bins have `bits` 0 and keep the block's structure,
    with a word for each entry: its cell in a histogram, or -1 for a level that has no bin.
    """

    def __init__(self, launcher: Launcher, block: Block, cuts: Cuts) -> None:
        self.launcher, self.cuts = launcher, cuts
        self.n_rows: int = block.shape[0]
        self.n_features: int = block.shape[1]
        self.n_cells = len(cuts.values)
        if self.n_features != len(cuts.categorical):
            raise ValueError(
                f"data has {self.n_features} columns; pass the {len(cuts.categorical)} of the cuts."
            )
        if max(self.n_rows, self.n_cells) > _LIMIT:
            raise ValueError(
                f"data has {self.n_rows} rows and {self.n_cells} bins, and a GPU takes {_LIMIT} of "
                "each at a time; pass the rows through a DataIter, or lower max_bin."
            )
        self.indptr = launcher.upload(cuts.indptr)
        self.categorical = launcher.upload(cuts.categorical)
        codes = map(launcher.upload, cuts.bins_by_code)
        cut_arguments = self.indptr, launcher.upload(cuts.values), self.categorical, *codes
        self.bits = self.row_words = self.n_entries = 0
        self._row_starts: Buffer | None = None
        self._columns: Buffer | None = None
        if isinstance(block, SparseBlock):
            self._bin_sparse(block, cut_arguments)
            return
        # Whether a column that fills 8 or 16 bits has missing values shows only in the attempt.
        for bits in 8, 16, 32:
            if cuts.n_bins.max(initial=0) <= 2**bits and self._bin_dense(
                block, cut_arguments, bits
            ):
                break

    @property
    def arguments(self) -> tuple[Any, ...]:
        """BINS_PARAMETERS of kernels/rows.h."""
        return self._words, self._row_starts, self._columns, self.bits, self.row_words, self.indptr

    def _bin_sparse(self, block: SparseBlock, cut_arguments: tuple[Buffer, ...]) -> None:
        launcher, self.n_entries = self.launcher, len(block.values)
        self._row_starts, self._columns = map(launcher.upload, (block.indptr, block.indices))
        self._words: Buffer = launcher.upload(block.values)
        groups = launcher.groups_for(self.n_entries)
        launcher.run(
            "bin_sparse", groups, *cut_arguments, self._columns, self.n_entries, self._words
        )

    def _bin_dense(self, block: Any, cut_arguments: tuple[Buffer, ...], bits: int) -> bool:
        launcher = self.launcher
        self.bits, self.row_words = bits, -(-self.n_features * bits // 32)
        self._words = None  # frees a narrower attempt first
        self._words = launcher.empty(4 * self.n_rows * self.row_words)
        too_narrow = launcher.upload(np.zeros(1, np.int32))
        for first, n_rows, dense in slabs(launcher, block):
            layout = first, n_rows, self.n_features, bits, self.row_words
            groups = launcher.groups_for(n_rows * self.row_words)
            launcher.run(
                "bin_dense", groups, *cut_arguments, *dense, *layout, self._words, too_narrow
            )
        return not launcher.download(too_narrow, np.int32, 1)[0]

    def stripes(self) -> Iterator[Block]:
        yield self.decode()

    def decode(self) -> Block:
        download, cuts = self.launcher.download, self.cuts
        if not self.bits:
            cells = download(self._words, np.int32, self.n_entries)
            kept = cells >= 0
            row_starts = download(self._row_starts, np.int64, self.n_rows + 1)
            return SparseBlock(
                np.concatenate([[0], np.cumsum(kept)])[row_starts],
                download(self._columns, np.int32, self.n_entries)[kept],
                cuts.values[cells[kept]],
                (self.n_rows, self.n_features),
            )
        shape = self.n_rows, self.row_words * 32 // self.bits
        bins = download(self._words, f"uint{self.bits}", shape)
        block: np.ndarray = np.empty((self.n_rows, self.n_features), np.float32, order="F")
        for feature in range(self.n_features):
            values = cuts.values[cuts.indptr[feature] : cuts.indptr[feature + 1]]
            values = np.append(values, np.float32(np.nan))  # where all ones, clipped, leads
            block[:, feature] = values.take(bins[:, feature], mode="clip")
        return block
