"""Pages of external memory that a device has no room to keep, and reads again for each pass."""

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from fastimpl.backends.gpu.bins import GpuBins
from fastimpl.backends.gpu.launcher import Buffer, Launcher, Scratch
from fastimpl.backends.protocol import Store

RESIDENT_SHARE = 0.25  # A matrix keeps pages on a device until they fill this much of its memory.


class _Window(threading.local):
    """Device memory for one page at a time. Threads that share a matrix have one each."""

    def __init__(self, launcher: Launcher) -> None:
        self.scratch = Scratch(launcher)
        self.page: Callable[[], GpuBins | None] = lambda: None
        self.buffers: dict[str, Buffer] = {}


class StreamedBins(GpuBins):
    """Bins in a file. Their `arguments` are valid until the thread asks for another page's."""

    def __init__(self, bins: GpuBins, store: Store, window: _Window) -> None:
        vars(self).update(vars(bins))
        download, buffers = self.launcher.download, bins._buffers.items()
        self._stored = store({name: download(b, np.uint8, b.nbytes) for name, b in buffers})
        self._buffers, self._window = {}, window

    def resident(self) -> GpuBins:
        own = object.__new__(GpuBins)
        vars(own).update(vars(self))
        own._buffers = {name: self.launcher.upload(array) for name, array in self._stored.items()}
        return own

    def _on_device(self) -> Mapping[str, Buffer]:
        window = self._window
        if window.page() is not self:
            window.page, window.buffers = lambda: None, {}
            for name, array in self._stored.items():
                window.buffers[name] = window.scratch.holding(name, array)
            window.page = weakref.ref(self)
        return window.buffers


def paged_out(launcher: Launcher, pages: Iterable[GpuBins], store: Store) -> Iterator[GpuBins]:
    """Yield the first pages as they are, and the rest with their arrays passed to `store`."""
    room, window = RESIDENT_SHARE * launcher.memory, _Window(launcher)
    for page in pages:
        room -= page.nbytes
        yield page if room >= 0 else StreamedBins(page, store, window)
