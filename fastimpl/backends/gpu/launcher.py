"""What the back end needs of a driver: allocate, copy, compile, launch and wait."""

import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastimpl.backends.devices import DeviceMemoryError
from fastimpl.backends.gpu.source import SHAPES, THREADS, Shape, program_source, signatures

type Buffer = Any  # untyped device memory, with `nbytes`

_GROUPS_PER_UNIT = 4  # as many groups with 48 KiB of shared memory as an H100 multiprocessor holds


class Launch(NamedTuple):
    """A kernel with its arguments, which may be queued many times."""

    name: str
    kernel: Any
    groups: int
    threads: int
    arena_bytes: int
    arguments: tuple[Any, ...]


class Launcher(ABC):
    """One device's queue, which runs copies and kernels in order. Threads may share it."""

    dialect: str
    scalar_types: Mapping[str, Callable[[Any], Any]]

    def __init__(self, device: str, n_units: int, memory: int, is_gpu: bool) -> None:
        self.device = device
        self.resident_groups = n_units * _GROUPS_PER_UNIT
        self.memory = memory
        self.is_gpu = is_gpu
        self.identity: tuple[Any, ...] = (device,)  # A subclass names the model and the driver.
        self.shapes = list(SHAPES[:1])
        self.chosen_shapes: dict[Any, Shape] = {}
        self._programs: dict[tuple[str, Shape], Callable[[str], Any]] = {}
        self._kernels: dict[tuple[str, Shape], Any] = {}
        self._seconds: Counter[str] | None = None
        self._compiling = threading.Lock()

    @abstractmethod
    def _allocate(self, nbytes: int) -> Buffer | None:
        """None when memory has run out."""

    @abstractmethod
    def _compile(self, source: str, shared_bytes: int) -> Callable[[str], Any]:
        """A function from a kernel's name to the kernel, which may ask for `shared_bytes`."""

    @abstractmethod
    def _launch(self, launch: Launch) -> None: ...

    @abstractmethod
    def copy(self, target: Buffer | np.ndarray, source: Buffer | np.ndarray, nbytes: int) -> None:
        """Queue a copy between buffers or contiguous host arrays. The source may change at once."""

    @abstractmethod
    def wait(self) -> None:
        """Return when all that was queued has run."""

    def allow_shapes(self, most_threads: int, most_shared_bytes: int) -> None:
        """Offer the variants of kernels that fit these limits of a group."""
        self.shapes = [
            s for s in SHAPES if s.threads <= most_threads and s.arena_bytes <= most_shared_bytes
        ]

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
        self.write(buffer, array)
        return buffer

    def write(self, buffer: Buffer, array: np.ndarray) -> None:
        """Queue a copy of a host array's elements, in C order, to the start of a buffer."""
        if array.nbytes:
            self.copy(buffer, np.ascontiguousarray(array), array.nbytes)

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

    def prepare(self, name: str, groups: int, *arguments: Any, shape: Shape = SHAPES[0]) -> Launch:
        """Bind a kernel to its arguments. None stands for a buffer that it will not touch."""
        _, threads, parameters = signatures()[name]
        converted = tuple(
            (self._untouched if value is None else value)
            if kind == "buffer"
            else self.scalar_types[kind](value)
            for kind, value in zip(parameters, arguments, strict=True)
        )
        kernel = self._kernels.get((name, shape)) or self._load(name, shape)
        return Launch(name, kernel, int(groups), *((threads, 0) if threads else shape), converted)

    def queue(self, *launches: Launch) -> None:
        """Queue the launches, apart from those that have no groups."""
        for launch in launches:
            if not launch.groups:
                continue
            if self._seconds is None:
                self._launch(launch)
            else:
                self._seconds[launch.name] += self.seconds_of(launch)  # type: ignore[assignment]

    def run(self, name: str, groups: int, *arguments: Any, shape: Shape = SHAPES[0]) -> None:
        """Prepare a kernel and queue it once."""
        self.queue(self.prepare(name, groups, *arguments, shape=shape))

    def sequence(self, launches: Iterable[Launch]) -> Callable[[], None]:
        """Return a function that queues the launches, as cheaply as the driver allows."""
        kept = [launch for launch in launches if launch.groups]
        recorded = self._record(kept) if self._seconds is None else None
        return recorded or (lambda: self.queue(*kept))

    def _record(self, launches: list[Launch]) -> Callable[[], None] | None:
        """Return the driver's own way to repeat the launches, if it has one."""
        return None

    def seconds_of(self, launch: Launch) -> float:
        """Run a launch with nothing else in the queue, and return how long it took."""
        self.wait()
        start = time.perf_counter()
        self._launch(launch)
        self.wait()
        return time.perf_counter() - start

    @contextmanager
    def timing(self) -> Iterator[Counter[str]]:
        """Add up each kernel's seconds. This waits after every launch, which slows a fit."""
        self._seconds = Counter()
        try:
            yield self._seconds
        finally:
            self._seconds = None

    @cached_property
    def _untouched(self) -> Buffer:
        return self.empty(0)

    def _load(self, name: str, shape: Shape) -> Any:
        program, threads, _ = signatures()[name]
        with self._compiling:
            if (program, shape) not in self._programs:
                source = program_source(program, self.dialect, shape)
                arena_bytes = 0 if threads else shape.arena_bytes
                self._programs[program, shape] = self._compile(source, arena_bytes)
            return self._kernels.setdefault((name, shape), self._programs[program, shape](name))


class Scratch:
    """Buffers that are reused from call to call, so that a warm round allocates nothing."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._buffers: dict[str, Buffer] = {}

    def room(self, purpose: str, nbytes: int) -> Buffer:
        """Return a buffer of at least `nbytes`, which holds anything."""
        if purpose not in self._buffers:
            self._buffers[purpose] = self._launcher.empty(nbytes)
        elif self._buffers[purpose].nbytes < nbytes:
            del self._buffers[purpose]
            self._buffers[purpose] = self._launcher.empty(2 * nbytes)
        return self._buffers[purpose]

    def holding(self, purpose: str, array: np.ndarray) -> Buffer:
        """Return a buffer that starts with a host array's elements."""
        buffer = self.room(purpose, array.nbytes)
        self._launcher.write(buffer, array)
        return buffer
