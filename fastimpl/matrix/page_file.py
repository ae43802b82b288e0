"""The temporary file in which an external-memory matrix keeps its pages of bins."""

import math
import mmap
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from fastimpl.backends.protocol import Bins, HostBins

# Each page costs a pass over the histograms at every depth, so a page should be far larger.
PAGE_BYTES = 2**27
ALIGNMENT = 4096


def cache_place(cache_prefix: str | None) -> tuple[str, str]:
    """Return the page file's folder, by default the temporary one, and the start of its name."""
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

    def store(self, pages: Iterable[HostBins]) -> list[Bins]:
        """Write the pages to the file, and return pages that read their arrays from it.

        Any failure, even a full disk, removes the file.
        """
        try:
            return list(map(self._move, pages))  # A loop variable would keep a page alive.
        except BaseException:
            with suppress(OSError):  # Closing tries the failed write again.
                self.file.close()
            raise

    def _move(self, page: HostBins) -> Bins:
        return page.moved(self._write, self._threads)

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
    """The arrays of one stored page, by name.

    Each look-up maps its array from the file anew, so a page takes memory only while it is in use.
    """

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
