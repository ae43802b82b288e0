"""What the back end needs of a driver: allocate, copy, compile, launch and wait."""

import threading
import time
from contextlib import contextmanager
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from fastimpl.backends.devices import DeviceMemoryError
from fastimpl.backends.gpu.source import THREADS, program_source, signatures

Buffer: TypeAlias = Any  # untyped device memory, with `nbytes`

_GROUPS_PER_UNIT = 4  # as many groups with 48 KiB of shared memory as an H100 multiprocessor holds


class Launcher(ABC):
    """One device's queue, which runs copies and kernels in order. Threads may share it."""

    dialect: str
    scalar_types: Mapping[str, Callable[[Any], Any]]

    def __init__(self, device: str, n_units: int, memory: int, is_gpu: bool) -> None:
        self.device = device
        self.resident_groups = n_units * _GROUPS_PER_UNIT
        self.memory = memory
        self.is_gpu = is_gpu
        self._kernels: dict[str, Any] = {}
        self._seconds = None
        self._compiling = threading.Lock()

    @abstractmethod
    def _allocate(self, nbytes: int) -> Buffer | None:
        """None when memory has run out."""

    @abstractmethod
    def _compile(self, source: str) -> Callable[[str], Any]:
        """A function from a kernel's name to the kernel."""

    @abstractmethod
    def _launch(self, kernel: Any, groups: int, threads: int, arguments: list[Any]) -> None: ...

    @abstractmethod
    def copy(self, target: Buffer | np.ndarray, source: Buffer | np.ndarray, nbytes: int) -> None:
        """Queue a copy between buffers or contiguous host arrays. The source may change at once."""

    @abstractmethod
    def wait(self) -> None:
        """Return when all that was queued has run."""

    def adopt(self, array: Any) -> Buffer:
        """A buffer with the memory of a CuPy array in C order."""
        return self.upload(array.get())

    def result(self, buffer: Buffer, shape: tuple[int, int], like: Any) -> Any:
        """A buffer of float32 as a CuPy array on the card of `like`."""
        import cupy

        with like.device:
            return cupy.asarray(self.download(buffer, np.float32, shape))

    def empty(self, nbytes: int) -> Buffer:
        buffer = self._allocate(max(int(nbytes), 16))
        if buffer is None:
            raise DeviceMemoryError(
                f"device={self.device!r} is out of memory: {nbytes / 2**20:,.0f} MiB more do not "
                f"fit in its {self.memory / 2**20:,.0f} MiB. Free other matrices and arrays, use "
                "QuantileDMatrix or a lower max_bin, or pass device='cpu' for the same model."
            )
        return buffer

    def upload(self, array: Any) -> Buffer:
        """The elements of a NumPy or CuPy array, in C order. A CuPy array's memory is shared."""
        if not isinstance(array, np.ndarray):
            return self.adopt(array)
        buffer = self.empty(array.nbytes)
        if array.nbytes:
            self.copy(buffer, np.ascontiguousarray(array), array.nbytes)
        return buffer

    def download(self, buffer: Buffer, dtype: DTypeLike, shape: Any) -> np.ndarray:
        """The start of a buffer, once all that was queued has run."""
        array = np.empty(shape, dtype)
        if array.nbytes:
            self.copy(array, buffer, array.nbytes)
        self.wait()
        return array

    def grown(self, buffer: Buffer, nbytes: int) -> Buffer:
        """A buffer that starts with the same bytes, and has at least `nbytes`."""
        if buffer.nbytes >= nbytes:
            return buffer
        larger = self.empty(nbytes)
        self.copy(larger, buffer, buffer.nbytes)
        return larger

    def groups_for(self, n_items: int) -> int:
        """The groups of a kernel that strides over `n_items`: at least 1, at most a full device."""
        return max(1, min(-(-n_items // THREADS), 2 * self.resident_groups))

    def run(self, name: str, groups: int, *arguments: Any) -> None:
        """Queue a kernel. None stands for a buffer that it will not touch."""
        if not groups:
            return
        program, threads, parameters = signatures()[name]
        if name not in self._kernels:
            self._load(program)
        converted = [
            (self._untouched if value is None else value)
            if kind == "buffer"
            else self.scalar_types[kind](value)
            for kind, value in zip(parameters, arguments, strict=True)
        ]
        if self._seconds is None:
            self._launch(self._kernels[name], int(groups), threads, converted)
            return
        self.wait()
        start = time.perf_counter()
        self._launch(self._kernels[name], int(groups), threads, converted)
        self.wait()
        self._seconds[name] += time.perf_counter() - start

    @contextmanager
    def timing(self, seconds: Any) -> Any:
        self._seconds = seconds
        try:
            yield
        finally:
            self._seconds = None

    @cached_property
    def _untouched(self) -> Buffer:
        return self.empty(0)

    def _load(self, program: str) -> None:
        names = [name for name, signature in signatures().items() if signature.program == program]
        with self._compiling:
            if names[0] not in self._kernels:
                kernel_of = self._compile(program_source(program, self.dialect))
                self._kernels.update({name: kernel_of(name) for name in names})
