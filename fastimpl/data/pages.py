"""Pages: runs of rows that are binned together, and the file in which they can be kept."""

import math
import mmap
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from fastimpl.backends.cpu.bins import CpuBins
from fastimpl.data.block import Block, SparseBlock, join_rows

# Of float32 features. A page costs a pass over its histograms, so it should dwarf them.
PAGE_BYTES = 64 * 2**20
ALIGNMENT = 4096


def paged(blocks: Iterable[Block], page_bytes: int) -> Iterator[Block]:
    """The same rows in blocks of about this size, each valid only until the next is asked for."""
    held: list[Block] = []
    size = 0
    for block in blocks:
        sparse = isinstance(block, SparseBlock)
        block_bytes = 8 * (len(block.values) + len(block.indptr)) if sparse else block.nbytes
        if not held and block_bytes >= page_bytes // 2:
            yield block
            continue
        size += block_bytes
        if size < page_bytes:
            held.append(block.copy())  # the iterator may reuse the batch's memory
        else:
            block, held, size = join_rows([*held, block]), [], 0
            yield block
    if held:
        yield join_rows(held)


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

    def __init__(self, folder: str, name: str) -> None:
        self.file = tempfile.NamedTemporaryFile(prefix=f"{name}-", suffix=".pages", dir=folder)  # noqa: SIM115

    def store(self, pages: Iterable[CpuBins]) -> list[Any]:
        """The pages, now read from the file. A failure, even a full disk, leaves no file."""
        try:
            return [CpuBins(page.cuts, page.n_rows, self._write(page.arrays)) for page in pages]
        except BaseException:
            with suppress(OSError):  # closing tries the failed write again
                self.file.close()
            raise

    def _write(self, arrays: Mapping[str, np.ndarray]) -> "MappedArrays":
        places = {}
        try:
            for name, array in arrays.items():
                self.file.write(bytes(-self.file.tell() % ALIGNMENT))
                places[name] = (self.file.tell(), array.dtype, array.shape)
                self.file.write(array.ravel().data)
            self.file.flush()
        except OSError as error:
            advice = "free some space, or give the iterator another cache_prefix"
            raise OSError(error.errno, f"{error.strerror}; {advice}", self.file.name) from error
        return MappedArrays(self, places)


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
