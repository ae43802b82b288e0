"""A launcher for oclgrind, which has plain OpenCL buffers only and so is no SYCL device."""

import numpy as np
import pyopencl as cl

from fastimpl.backends.gpu.launcher import Launcher


class Buffer(cl.Buffer):
    nbytes = cl.Buffer.size


class OclgrindLauncher(Launcher):
    dialect = "opencl"

    def __init__(self):
        (platform,) = (p for p in cl.get_platforms() if p.name == "Oclgrind")
        self._context = cl.Context(platform.get_devices())
        self._queue = cl.CommandQueue(self._context)
        self.scalar_types = {"i64": np.int64, "u64": np.uint64, "double": np.float64}
        super().__init__("oclgrind", n_units=1, memory=2**27, is_gpu=True)

    def _allocate(self, nbytes):
        return Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes)

    def _compile(self, source, shared_bytes):
        # oclgrind does not know the intrinsic that `restrict` leaves in an inlined function.
        program = cl.Program(self._context, source).build("-Drestrict=", cache_dir=False)
        return lambda name: cl.Kernel(program, name)

    def _launch(self, launch):
        _, kernel, groups, threads, _, arguments = launch
        print("launched", kernel.function_name)
        kernel(self._queue, (groups * threads,), (threads,), *arguments).wait()

    def copy(self, target, source, nbytes):
        on_device = isinstance(target, Buffer) and isinstance(source, Buffer)
        size = {"byte_count": nbytes} if on_device else {}
        cl.enqueue_copy(self._queue, target, source, **size).wait()

    def wait(self):
        self._queue.finish()
