"""Bin numbers in device memory."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastimpl.backends.gpu.blocks import slabs
from fastimpl.backends.gpu.launcher import Buffer, Launcher
from fastimpl.data.block import Block, SparseBlock
from fastimpl.data.cuts import Cuts

_LIMIT = 2**31 - 1  # of rows, and of bins in all columns, as kernels number them in 32 bits


class GpuBins:
    """The `Bins` protocol.

    Dense bins are row-major, in 32-bit words. Each feature has a field of 1, 2 or 4 bytes, with all
    ones for missing, and the narrowest fields come first. Sparse bins keep the block's structure,
    with a word for each entry: its cell in a histogram, or -1 for a level that has no bin.
    """

    def __init__(self, launcher: Launcher, block: Block, cuts: Cuts) -> None:
        """A dense block of unsigned integers holds the host's bins for these cuts."""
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
        arrays = cuts.values, cuts.categorical, *cuts.bins_by_code
        cut_arguments = self.indptr, *map(launcher.upload, arrays)
        self.is_sparse = isinstance(block, SparseBlock)
        self.row_words = self.n_entries = 0
        self._buffers: dict[str, Buffer] = {}
        if isinstance(block, SparseBlock):
            self._bin_sparse(block, cut_arguments)
            return
        self.widths = 1 << np.searchsorted([2**8, 2**16], cuts.n_bins)
        # Whether a column that fills its field has missing values shows only in the attempt.
        while (too_narrow := self._bin_dense(block, cut_arguments)).any():
            self.widths <<= too_narrow

    @property
    def arguments(self) -> tuple[Any, ...]:
        """BINS_PARAMETERS of kernels/rows.h."""
        buffers = self._on_device()
        sparse = buffers.get("row_starts"), buffers.get("columns"), self.is_sparse
        return buffers["words"], self.row_words, *sparse, self.indptr

    @property
    def nbytes(self) -> int:
        """The device memory that the bins hold for themselves."""
        return sum(buffer.nbytes for buffer in self._buffers.values())

    def resident(self) -> "GpuBins":
        """Return these bins in a form whose `arguments` stay valid."""
        return self

    def _on_device(self) -> Mapping[str, Buffer]:
        return self._buffers

    def _bin_sparse(self, block: SparseBlock, cut_arguments: tuple[Buffer, ...]) -> None:
        launcher, self.n_entries = self.launcher, len(block.values)
        arrays = {"words": block.values, "row_starts": block.indptr, "columns": block.indices}
        self._buffers = {name: launcher.upload(array) for name, array in arrays.items()}
        self.fields = launcher.upload(8 * np.arange(self.n_features, dtype=np.uint32))
        groups = launcher.groups_for(self.n_entries)
        entries = self._buffers["columns"], self.n_entries, self._buffers["words"]
        launcher.run("bin_sparse", groups, *cut_arguments, *entries)

    def _bin_dense(self, block: Any, cut_arguments: tuple[Buffer, ...]) -> np.ndarray:
        """Bin the block in fields of the current widths. Return 1 for each that is too narrow."""
        launcher = self.launcher
        self._offsets, self.row_words = _row_layout(self.widths)
        self.owners = np.full(4 * self.row_words, -1, np.int32)
        self.owners[self._offsets] = np.arange(self.n_features)
        self.fields = launcher.upload((8 * self._offsets + self.widths // 2 * 2).astype(np.uint32))
        self._buffers.clear()  # This frees a narrower attempt first.
        self._buffers["words"] = words = launcher.empty(4 * self.n_rows * self.row_words)
        code_bytes = block.dtype.itemsize * (block.dtype.kind == "u")
        too_narrow = launcher.upload(np.zeros(self.n_features, np.int32))
        layout = self.row_words, launcher.upload(self.owners), self.fields, words, too_narrow
        for first, n_rows, dense in slabs(launcher, block):
            groups = launcher.groups_for(n_rows * self.row_words)
            rows = *dense, code_bytes, first, n_rows
            launcher.run("bin_dense", groups, *cut_arguments, *rows, *layout)
        return launcher.download(too_narrow, np.int32, self.n_features)

    def stripes(self) -> Iterator[Block]:
        yield self.decode()

    def decode(self) -> Block:
        download, cuts, buffers = self.launcher.download, self.cuts, self._on_device()
        if self.is_sparse:
            cells = download(buffers["words"], np.int32, self.n_entries)
            kept = cells >= 0
            row_starts = download(buffers["row_starts"], np.int64, self.n_rows + 1)
            return SparseBlock(
                np.concatenate([[0], np.cumsum(kept)])[row_starts],
                download(buffers["columns"], np.int32, self.n_entries)[kept],
                cuts.values[cells[kept]],
                (self.n_rows, self.n_features),
            )
        rows = download(buffers["words"], np.uint8, (self.n_rows, 4 * self.row_words))
        block: np.ndarray = np.empty((self.n_rows, self.n_features), np.float32, order="F")
        for feature, (offset, width) in enumerate(zip(self._offsets, self.widths, strict=True)):
            values = cuts.values[cuts.indptr[feature] : cuts.indptr[feature + 1]]
            values = np.append(values, np.float32(np.nan))  # All ones, clipped, leads here.
            bins = rows.view(f"u{width}")[:, offset // width]
            block[:, feature] = values.take(bins, mode="clip")
        return block


def _row_layout(widths: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the first byte of each feature's field, and the number of words in a row."""
    offsets, n_words = np.empty(len(widths), np.int64), 0
    for width in 1, 2, 4:
        features = np.flatnonzero(widths == width)
        offsets[features] = 4 * n_words + width * np.arange(len(features))
        n_words += -(-width * len(features) // 4)
    # A card reads 32 bytes at a time, so a little padding saves reading parts of other rows.
    padded = -(-n_words // 8) * 8
    return offsets, 4 if n_words == 3 else padded if 7 * padded <= 8 * n_words else n_words
