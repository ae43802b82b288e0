"""The temporary file in which an external-memory matrix keeps its pages of bins."""

import math
import mmap
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from fastimpl.backends.protocol import Backend, Bins

# Each page costs a pass over the histograms at every depth, so a page should be far larger.
PAGE_BYTES = 2**27
ALIGNMENT = 4096


def cache_folder(cache_prefix: str | None) -> str:
    """Return the folder for page files, which is by default the temporary one."""
    if not cache_prefix:
        return tempfile.gettempdir()
    path = os.path.expanduser(cache_prefix)
    folder = path if os.path.isdir(path) else os.path.dirname(path) or os.curdir
    if not os.path.isdir(folder):
        raise ValueError(f"cache_prefix={cache_prefix!r} is in no existing folder; create it.")
    return os.path.abspath(folder)


class PageFile:
    """A temporary file, whose space is freed when it is closed or its last page is dropped.

    The file has no name in its folder, so even a process that is killed leaves nothing behind.
    """

    def __init__(self, folder: str, backend: Backend) -> None:
        self._folder, self._backend = folder, backend
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def store(self, pages: Iterable[Bins]) -> list[Bins]:
        """Write the pages to the file, and return pages that read their arrays from it.

        Any failure, even a full disk, removes the file.
        """
        try:
            return list(self._backend.paged_out(pages, self._write))
        except BaseException:
            with suppress(OSError):  # Closing tries the failed write again.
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
            raise OSError(error.errno, f"{error.strerror}; {advice}", self._folder) from error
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
