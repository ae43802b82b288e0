"""Device memory that shows a kernel's stray accesses, for a device that shares the host's."""

import ctypes
import mmap
import weakref
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

_GARBAGE = 0xA5


class _Fenced:
    """The `nbytes` of a larger allocation that end where an unreadable page begins."""

    def __init__(self, whole: Any, nbytes: int) -> None:
        interface = whole.__sycl_usm_array_interface__
        end = interface["data"][0] + nbytes
        fence = end + -end % mmap.PAGESIZE
        own = {"data": (fence - nbytes, False), "shape": (nbytes,)}
        self.__sycl_usm_array_interface__ = interface | own
        ctypes.memset(fence - nbytes, _GARBAGE, nbytes)
        _protect(fence, 0, whole)
        weakref.finalize(self, _protect, fence, mmap.PROT_READ | mmap.PROT_WRITE, whole)


def _protect(page: int, access: int, owner: Any) -> None:
    """Set a page's permissions. Passing its `owner` keeps the page allocated until this call."""
    if ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), ctypes.c_size_t(mmap.PAGESIZE), access):
        raise OSError(f"cannot change the protection of {owner}")


def fenced_buffers(launcher: Any) -> AbstractContextManager[Any]:
    """Return a context in which new buffers hold garbage, and an access past their end crashes."""
    allocate = launcher._allocate

    def allocate_fenced(nbytes: int) -> Any:
        whole = allocate(nbytes + 2 * mmap.PAGESIZE)
        return None if whole is None else type(whole)(_Fenced(whole, nbytes))

    return mock.patch.object(launcher, "_allocate", allocate_fenced)
