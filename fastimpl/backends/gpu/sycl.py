"""The SYCL launcher, on dpctl, for the OpenCL and Level Zero back ends."""

import atexit
import ctypes
import os
from collections.abc import Callable
from functools import cache
from importlib import metadata
from types import MappingProxyType
from typing import Any

import numpy as np

from fastimpl.backends.devices import DeviceError, DeviceName
from fastimpl.backends.gpu.launcher import Buffer, Launch, Launcher
from fastimpl.backends.gpu.source import SHAPES, THREADS

_INSTALL = "pip install 'lockstep-boost[sycl]'"
_LARGEST_STAGED_COPY = 2**20  # bytes; a larger upload is waited for, not copied on the host first


def _runtime_library(name: str) -> str | None:
    """The path of a library in the intel-opencl-rt wheel."""
    try:
        files = metadata.files("intel-opencl-rt") or []
    except metadata.PackageNotFoundError:
        return None
    return next((os.path.normpath(file.locate()) for file in files if file.name == name), None)


@cache
def _devices() -> dict[DeviceName, Any]:
    # The wheel's CPU driver is registered nowhere. The loader reads this list once, on first use.
    drivers = [path for path in os.environ.get("OCL_ICD_FILENAMES", "").split(":") if path]
    driver = _runtime_library("libintelocl.so")
    if driver and not any("libintelocl" in path for path in drivers):
        os.environ["OCL_ICD_FILENAMES"] = ":".join([*drivers, driver])
    try:
        import dpctl
    except ImportError as error:
        raise DeviceError(
            f"SYCL needs dpctl, which failed to load ({error}); {_INSTALL}."
        ) from None
    return {
        DeviceName("sycl", kind, ordinal): device
        for kind in ("gpu", "cpu")
        for ordinal, device in enumerate(dpctl.get_devices(device_type=kind))
    }


def find_devices() -> dict[DeviceName, str]:
    """The devices and their descriptions, GPUs first; at least one."""
    if not _devices():
        raise DeviceError(
            f"SYCL found no device; {_INSTALL} for one on the CPU. If dpctl looks for devices "
            "before Lockstep does, set OCL_ICD_FILENAMES to the path of libintelocl.so."
        )
    return {name: f"{d.name.strip()}, {d.backend.name}" for name, d in _devices().items()}


def missing_features(device: Any) -> list[str]:
    """What a dpctl device lacks of that which the kernels need."""
    needs = {
        "an OpenCL or Level Zero driver": device.backend.name in ("opencl", "level_zero"),
        "float64 arithmetic (fp64)": device.has_aspect_fp64,
        "64-bit atomics": device.has_aspect_atomic64,
        "unified shared memory": device.has_aspect_usm_device_allocations,
        "48 KiB of local memory": device.local_mem_size >= SHAPES[0].arena_bytes,
        f"work groups of {THREADS} items": device.max_work_group_size >= THREADS,
    }
    return [need for need, met in needs.items() if not met]


def compile_spirv(source: str) -> bytes:
    """SPIR-V for Level Zero, which takes no source, from Intel's OpenCL front end.

    Made when needed, so it cannot go stale. The interface is opencl-clang's opencl_clang.h.
    """
    library = _runtime_library("libcommon_clang.so")
    if library is None:
        raise DeviceError(f"Level Zero needs the compiler in intel-opencl-rt; {_INSTALL}.")
    result = ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p))()
    no_headers = None, 0, None, None, ctypes.c_size_t(0)
    # Without SPIR-V extensions, which the front end would use ahead of the drivers.
    target = b"-emit-spirv -spirv-ext=-all -triple spir64 -Dcl_khr_fp64"
    options = b"-cl-std=CL1.2", target, b"120"
    failed = ctypes.CDLL(library).Compile(
        source.encode(), *no_headers, *options, ctypes.byref(result)
    )

    def call(method: str, returns: Any) -> Any:
        methods = "GetIRSize", "GetIR", "GetIRName", "GetIRType", "GetErrorLog", "Release"
        return ctypes.CFUNCTYPE(returns, ctypes.c_void_p)(result[0][methods.index(method)])(result)

    try:
        if failed:
            log = call("GetErrorLog", ctypes.c_char_p).decode()
            raise DeviceError(f"The kernels do not compile to SPIR-V: {log}")
        return ctypes.string_at(call("GetIR", ctypes.c_void_p), call("GetIRSize", ctypes.c_size_t))
    finally:
        call("Release", None)


class SyclLauncher(Launcher):
    dialect = "opencl"
    scalar_types = MappingProxyType(
        {"i64": ctypes.c_int64, "u64": ctypes.c_uint64, "double": ctypes.c_double}
    )

    def __init__(self, name: DeviceName) -> None:
        device = _devices()[name]
        if missing := missing_features(device):
            raise DeviceError(
                f"device='{name}' ({device.name.strip()}) lacks {' and '.join(missing)}, which "
                "exact training needs; pass another device, or 'cpu' for the same model."
            )
        import dpctl.memory
        import dpctl.program

        super().__init__(str(name), device.max_compute_units, device.global_mem_size, device.is_gpu)
        self.identity = device.name, device.backend.name, device.driver_version
        self.allow_shapes(device.max_work_group_size, device.local_mem_size)
        self._dpctl = dpctl
        self._queue = dpctl.SyclQueue(device, property="in_order")
        self.uses_spirv = device.backend.name == "level_zero"
        # SYCL frees memory at once, even under a running kernel, so queued work holds on to it.
        self._in_use: list[Any] = []
        owner = os.getpid()
        atexit.register(lambda: self.wait() if os.getpid() == owner else None)

    def _allocate(self, nbytes: int) -> Buffer | None:
        for _ in range(2):
            try:
                return self._dpctl.memory.MemoryUSMDevice(nbytes, queue=self._queue)
            except self._dpctl.memory.USMAllocationError:
                self.wait()  # which frees what only queued work was holding
        return None

    def _compile(self, source: str, shared_bytes: int) -> Callable[[str], Any]:
        program = self._dpctl.program
        try:
            if self.uses_spirv:
                built = program.create_program_from_spirv(self._queue, compile_spirv(source))
            else:
                options = "-cl-fp32-correctly-rounded-divide-sqrt"
                built = program.create_program_from_source(self._queue, source, options)
        except program.SyclProgramCompilationError:
            raise DeviceError(
                f"The driver of device={self.device!r} cannot build the kernels; update it, or "
                "pass device='cpu' for the same model."
            ) from None
        return built.get_sycl_kernel

    def _launch(self, launch: Launch) -> None:
        _, kernel, groups, threads, _, arguments = launch
        self._queue.submit_async(kernel, list(arguments), [groups * threads], [threads])
        self._in_use.append(arguments)

    def copy(self, target: Buffer | np.ndarray, source: Buffer | np.ndarray, nbytes: int) -> None:
        from_host = isinstance(source, np.ndarray)
        if from_host and nbytes <= _LARGEST_STAGED_COPY:
            source = source.copy()
        self._queue.memcpy_async(target, source, nbytes)
        self._in_use.append((target, source))
        if from_host and nbytes > _LARGEST_STAGED_COPY:
            self.wait()

    def wait(self) -> None:
        # Whatever is in the old list was queued before the swap, even by another thread.
        finishing, self._in_use = self._in_use, []
        self._queue.wait()
        del finishing
