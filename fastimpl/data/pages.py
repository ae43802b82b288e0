"""Pages: runs of rows that are binned together, and the file in which they can be kept."""

import math
import mmap
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from fastimpl.backends.base import Bins
from fastimpl.backends.cpu.bins import CpuBins, bin_block, dense_columns
from fastimpl.backends.cpu.sparse import SPARSE_DENSITY
from fastimpl.data.block import Block, SparseBlock, join_rows, to_sparse
from fastimpl.data.cuts import Cuts

# Each page costs a pass over its histograms at every level of a tree, so it should dwarf them.
PAGE_BYTES = 2**27
SPARSE_ENTRY_BYTES = 48  # while a page is built; it keeps a quarter of that
DECODED_VALUES, FEWEST_DECODED_ROWS = 2**22, 2**13
ALIGNMENT = 4096


def is_sparse(n_entries: int, n_rows: int, n_columns: int) -> bool:
    return n_entries < SPARSE_DENSITY * n_rows * n_columns


def bin_in_pages(
    blocks: Iterable[Block], cuts: Cuts, n_rows: int, n_entries: int, page_bytes: int, threads: int
) -> Iterator[CpuBins]:
    """At least one page. A page has `page_bytes` or a whole block, whichever is more.

    The density of the whole decides the layout, so that unlike blocks can share a page.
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
        held.append(to_sparse(block).copy())  # the iterator may reuse the batch's memory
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
    """Blocks are binned one at a time and copied into place, so no raw values pile up."""
    page, filled = None, 0
    for block in blocks:
        columns = dense_columns(block, cuts, threads)
        row_bytes = 2 * len(columns) * columns.itemsize  # with the tiles that training adds
        start = 0
        while left := block.shape[0] - start:
            if page is None:
                capacity = min(max(page_bytes // max(row_bytes, 1), left), n_rows)
                page = np.empty((len(columns), capacity), columns.dtype)
            if columns.itemsize > page.itemsize:  # the first missing value needs a code
                page = page.astype(columns.dtype)
            count = min(left, capacity - filled)
            page[:, filled : filled + count] = columns[:, start : start + count]
            start, filled, n_rows = start + count, filled + count, n_rows - count
            if filled == capacity:
                yield CpuBins(cuts, capacity, {"columns": page})
                page, filled = None, 0


def decode_in_stripes(page: Bins) -> Iterator[Block]:
    """Decoded values are several times their bins, so a dense page gives a few at a time."""
    if not isinstance(page, CpuBins) or page.is_sparse:
        yield page.decode()
        return
    columns = page.arrays["columns"]
    step = max(DECODED_VALUES // max(len(columns), 1), FEWEST_DECODED_ROWS)
    for start in range(0, max(page.n_rows, 1), step):
        stripe = columns[:, start : start + step]
        yield CpuBins(page.cuts, stripe.shape[1], {"columns": stripe}).decode()


def cache_place(cache_prefix: str | None) -> tuple[str, str]:
    """The folder and the start of the file's name; by default in the temporary folder."""
    if not cache_prefix:
        return tempfile.gettempdir(), "lockstep"
    folder, name = os.path.split(os.path.expanduser(cache_prefix))
    if not os.path.isdir(folder or os.curdir):
        raise ValueError(f"cache_prefix={cache_prefix!r} is in no existing folder; create it.")
    return os.path.abspath(folder), name


class PageFile:
    """A temporary file, which is removed when it is closed or its last page is dropped."""

    def __init__(self, folder: str, name: str, threads: int) -> None:
        self._threads = threads
        self.file = tempfile.NamedTemporaryFile(prefix=f"{name}-", suffix=".pages", dir=folder)  # noqa: SIM115

    def store(self, pages: Iterable[Any]) -> list[Bins]:
        """The pages, now read from the file. A failure, even a full disk, leaves no file."""
        try:
            return list(map(self._write, pages))  # a loop variable would keep a page alive
        except BaseException:
            with suppress(OSError):  # closing tries the failed write again
                self.file.close()
            raise

    def _write(self, page: CpuBins) -> CpuBins:
        page.add_tiles(self._threads)
        places = {}
        try:
            for name, array in page.arrays.items():
                self.file.write(bytes(-self.file.tell() % ALIGNMENT))
                places[name] = (self.file.tell(), array.dtype, array.shape)
                self.file.write(array.ravel().data)
            self.file.flush()
        except OSError as error:
            advice = "free some space, or give the iterator another cache_prefix"
            raise OSError(error.errno, f"{error.strerror}; {advice}", self.file.name) from error
        return CpuBins(page.cuts, page.n_rows, MappedArrays(self, places))


class MappedArrays(Mapping[str, np.ndarray]):
    """Each look-up maps its array anew, so a page takes memory only while someone holds it."""

    def __init__(self, owner: PageFile, places: dict[str, tuple[int, np.dtype, Any]]) -> None:
        self._owner = owner
        self._places = places

    def __getitem__(self, name: str) -> np.ndarray:
        offset, dtype, shape = self._places[name]
        if 0 in shape:
            return np.empty(shape, dtype)
        start = offset - offset % mmap.ALLOCATIONGRANULARITY
        length = offset - start + math.prod(shape) * dtype.itemsize
        mapped = mmap.mmap(self._owner.file.fileno(), length, access=mmap.ACCESS_READ, offset=start)
        return np.ndarray(shape, dtype, mapped, offset - start)

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
