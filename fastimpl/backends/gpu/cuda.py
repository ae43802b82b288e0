"""The CUDA launcher, on CuPy and NVRTC."""

from collections.abc import Callable
from types import MappingProxyType
from typing import Any

import numpy as np

from fastimpl.backends.devices import DeviceError, DeviceName
from fastimpl.backends.gpu.disk_cache import cached
from fastimpl.backends.gpu.launcher import Buffer, Launch, Launcher

_INSTALL = "pip install 'lockstep-boost[cuda]'"
_EXACT = "--fmad=false", "--ftz=false"


def find_devices() -> dict[DeviceName, str]:
    """The cards and their descriptions; at least one."""
    try:
        from cupy.cuda import runtime
    except ImportError as error:
        raise DeviceError(f"CUDA needs CuPy, which failed to load ({error}); {_INSTALL}.") from None
    try:
        return {
            DeviceName("cuda", None, card): runtime.getDeviceProperties(card)["name"].decode()
            for card in range(runtime.getDeviceCount())
        }
    except RuntimeError as error:
        raise DeviceError(
            f"CUDA found no card ({error}); it needs an NVIDIA GPU, its driver and {_INSTALL}."
        ) from None


def _nvrtc_version() -> tuple[int, int]:
    from cupy.cuda import nvrtc

    try:
        return nvrtc.getVersion()
    except (ImportError, RuntimeError) as error:
        raise DeviceError(
            f"CUDA needs NVRTC, which failed to load ({error}); {_INSTALL}."
        ) from None


def _machine_code(source: str, architecture: str) -> bytes:
    key = source, architecture, _EXACT, _nvrtc_version()
    return cached(key, lambda: compile_cuda(source, architecture))


def compile_cuda(source: str, architecture: str, output: str = "CUBIN") -> bytes:
    """The "CUBIN" or "PTX" for, say, "sm_90". CuPy's own RawModule would flush denormals."""
    from cupy.cuda import nvrtc

    program = nvrtc.createProgram(source, "lockstep.cu", [], [])
    try:
        nvrtc.compileProgram(program, [f"--gpu-architecture={architecture}", *_EXACT])
        return getattr(nvrtc, f"get{output}")(program)
    except nvrtc.NVRTCError:
        log = nvrtc.getProgramLog(program)
        raise DeviceError(f"NVRTC cannot compile for {architecture}: {log}") from None
    finally:
        nvrtc.destroyProgram(program)


class CudaLauncher(Launcher):
    """Works on the default stream of its card, whatever the calling thread has made current."""

    dialect = "cuda"
    scalar_types = MappingProxyType({"i64": np.int64, "u64": np.uint64, "double": np.float64})

    def __init__(self, name: DeviceName) -> None:
        import cupy

        self._cupy = cupy
        self._card = cupy.cuda.Device(name.ordinal)
        self._stream = cupy.cuda.Stream.null
        facts = cupy.cuda.runtime.getDeviceProperties(name.ordinal)
        self._architecture = f"sm_{facts['major']}{facts['minor']}"
        super().__init__(str(name), facts["multiProcessorCount"], facts["totalGlobalMem"], True)
        self.identity = facts["name"], cupy.cuda.runtime.driverGetVersion()
        self.allow_shapes(facts["maxThreadsPerBlock"], facts["sharedMemPerBlockOptin"])

    def _allocate(self, nbytes: int) -> Buffer | None:
        with self._card, self._stream:
            try:
                return self._cupy.empty(nbytes, np.uint8)
            except MemoryError:
                return None

    def _compile(self, source: str, shared_bytes: int) -> Callable[[str], Any]:
        module, driver = self._cupy.cuda.Module(), self._cupy.cuda.driver
        with self._card:
            module.load(_machine_code(source, self._architecture))

        def kernel_of(name: str) -> Any:
            with self._card:
                kernel = module.get_function(name)
                if shared_bytes:
                    limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                    driver.funcSetAttribute(kernel.ptr, limit, shared_bytes)
            return kernel

        return kernel_of

    def _launch(self, launch: Launch, stream: Any = None) -> None:
        _, kernel, groups, threads, arena_bytes, arguments = launch
        with self._card:
            kernel((groups,), (threads,), arguments, arena_bytes, stream or self._stream)

    def _record(self, launches: list[Launch]) -> Callable[[], None]:
        with self._card:
            # The default stream cannot be captured, but it can run what another one has captured.
            stream = self._cupy.cuda.Stream(non_blocking=True)
            stream.begin_capture()
            try:
                for launch in launches:
                    self._launch(launch, stream)
            finally:
                graph = stream.end_capture()

        def replay(keeps_buffers_alive: Any = launches) -> None:
            with self._card:
                graph.launch(self._stream)

        return replay

    def copy(self, target: Buffer | np.ndarray, source: Buffer | np.ndarray, nbytes: int) -> None:
        runtime = self._cupy.cuda.runtime
        to, start = (
            a.ctypes.data if isinstance(a, np.ndarray) else a.data.ptr for a in (target, source)
        )
        # The driver has staged a pageable source by the time it returns. Only a caller's array
        # can be pinned, and whatever reads one waits for its results.
        with self._card:
            runtime.memcpyAsync(to, start, nbytes, runtime.memcpyDefault, self._stream.ptr)

    def wait(self) -> None:
        with self._card:
            self._stream.synchronize()

    def adopt(self, array: Any) -> Buffer:
        with array.device:
            array = self._cupy.ascontiguousarray(array)
            self._cupy.cuda.get_current_stream().synchronize()
        return array if array.device == self._card else super().adopt(array)

    def result(self, buffer: Buffer, shape: tuple[int, int], like: Any) -> Any:
        if like.device != self._card:
            return super().result(buffer, shape, like)
        self.wait()
        with self._card:
            return self._cupy.ndarray(shape, np.float32, buffer.data)
