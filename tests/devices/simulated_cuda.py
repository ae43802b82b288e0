"""A pytest plugin that stands in for two CUDA cards; `tox -e cuda-compile` shows its use.

It replaces `cupy` with NumPy behind CuPy's restrictions, and runs the CUDA text of the kernels
through g++. NVRTC is real, and only names that the real CuPy has are offered. This exercises our
own CUDA code. It says nothing of a driver, of NVRTC's machine code or of speed.
"""

import ctypes
import functools
import hashlib
import importlib.machinery
import os
import re
import subprocess
import sys
import tempfile
import threading
import types
from pathlib import Path

import cupy as real
import numpy as np

MEMORY = 2**33
_VIEWS = {"__getitem__", "__len__", "ravel", "reshape", "view"}  # These run no kernel.
# CuPy compiles its kernels to flush subnormal floats to 0. These only move bits, and so keep them.
_MOVES = {"__setitem__", "copy", "where", "concatenate", "atleast_1d", "split", *_VIEWS}
_MOVES |= {"array", "asarray", "ascontiguousarray", "asfortranarray"}
_thread = threading.local()
# The workers of a Dask cluster load this plugin too, and share what has been compiled.
_PRELOAD = "DASK_DISTRIBUTED__WORKER__PRELOAD"
if os.environ.get(_PRELOAD) != repr([__name__]):
    _cache = tempfile.TemporaryDirectory()  # An earlier run's machine code would have no library.
    os.environ |= {_PRELOAD: repr([__name__]), "XDG_CACHE_HOME": _cache.name}


class Device:
    def __init__(self, id=None):
        self.id = _current()[-1] if id is None else id

    def __eq__(self, other):
        return self.id == other.id

    def __enter__(self):
        _current().append(self.id)

    def __exit__(self, *error):
        _current().pop()

    def synchronize(self):
        pass


def _current():
    return vars(_thread).setdefault("cards", [0])


class Stream(Device):
    """Work is done as it is queued, so a stream has nothing to order."""

    ptr = 0
    captured = None

    def __init__(self, non_blocking=False):
        super().__init__()

    def __enter__(self):
        _current().append(_current()[-1])

    def begin_capture(self):
        assert self is not Stream.null
        self.captured = []

    def end_capture(self):
        calls, self.captured = self.captured, None
        return types.SimpleNamespace(launch=lambda stream: [call() for call in calls])


def _unwrap(value, allow_host=False):
    if isinstance(value, ndarray):
        return value._host
    if isinstance(value, list | tuple):
        return type(value)(_unwrap(item, allow_host) for item in value)
    if isinstance(value, np.ndarray) and not allow_host:
        raise TypeError(f"Unsupported type {type(value)}")
    return value


def _wrap(value, device=None):
    if isinstance(value, tuple):
        return tuple(_wrap(item, device) for item in value)
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array = object.__new__(ndarray)
    array._host, array.device = np.asarray(value), device or Device()
    return array


def _flushed(value):
    if getattr(value, "dtype", None) != np.float32:
        return value
    value = np.array(value)
    value[abs(value) < np.finfo(np.float32).smallest_normal] *= 0
    return value


def _forward(function, allow_host=False):
    def call(*args, **kwargs):
        device = args[0].device if args and isinstance(args[0], ndarray) else None
        name = function.__name__
        if name == "astype" and args[0].dtype == args[1]:
            name = "copy" if kwargs.get("copy", True) else "view"
        if device and name not in _VIEWS:
            assert device == Device(), f"{name} takes an array on another card"
        args = _unwrap(args, allow_host)
        kwargs = {key: _unwrap(value, allow_host) for key, value in kwargs.items()}
        if name in _MOVES:
            return _wrap(function(*args, **kwargs), device)
        return _wrap(_flushed(function(*map(_flushed, args), **kwargs)), device)

    return call


class ndarray:
    def __init__(self, shape, dtype, memptr):
        self._host, self.device = np.ndarray(shape, dtype, memptr.owner._host), Device()

    @property
    def data(self):
        return types.SimpleNamespace(ptr=self._host.ctypes.data, owner=self)

    @property
    def __cuda_array_interface__(self):
        return self._host.__array_interface__

    def __dlpack__(self, **options):
        return self

    def __dlpack_device__(self):
        return 2, self.device.id

    def get(self, order="C"):
        return self._host.copy(order)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return _forward(getattr(ufunc, method))(*args, **kwargs)

    def __array_function__(self, function, _, args, kwargs):
        return getattr(cupy, function.__name__)(*args, **kwargs)

    def __reduce__(self):
        return _wrap, (self._host,)

    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(real.ndarray, name):
            raise AttributeError(name)
        value = getattr(self._host, name)
        if callable(value):
            return functools.partial(_forward(getattr(np.ndarray, name)), self)
        return _wrap(value, self.device)


_OPERATORS = "add radd sub rsub mul rmul truediv rtruediv floordiv mod pow neg abs and or invert"
for _name in f"{_OPERATORS} eq ne lt le gt ge bool int float len getitem setitem".split():
    _method = f"__{_name}__"
    setattr(ndarray, _method, _forward(getattr(np.ndarray, _method), "item" in _name))


def _empty(shape, dtype=float, order="C"):
    if np.prod(shape, dtype=float) * np.dtype(dtype).itemsize > MEMORY:
        raise real.cuda.memory.OutOfMemoryError(0, 0)
    array = np.empty(shape, dtype, order)
    array.ravel("K").view(np.uint8)[:] = 0xA5  # fresh pages would hide a reliance on zeros
    return _wrap(array)


class Module:
    """Loads what g++ made of the source that NVRTC was given, in place of its machine code."""

    def load(self, cubin):
        assert isinstance(cubin, bytes) and cubin.startswith(b"\x7fELF")
        # This kind of library holds the GIL, as the fibres are global.
        self._card, self._library = Device(), ctypes.PyDLL(_library_of(cubin))

    def get_function(self, name):
        return Function(self._card, getattr(self._library, f"launch_{name}"))


class Function:
    def __init__(self, card, entry):
        self._card, self._entry, self.ptr, self.most_shared = card, entry, self, 48 * 1024

    def __call__(self, grid, block, args, shared_mem=0, stream=None):
        assert Device() == self._card and isinstance(args, tuple) and shared_mem <= self.most_shared
        assert all(a.device == self._card for a in args if isinstance(a, ndarray))
        values = [np.array(a if isinstance(a, np.generic) else a.data.ptr) for a in args]

        def run():
            pointers = np.array([value.ctypes.data for value in values])
            finished = self._entry(*grid, *block, pointers.ctypes)
            assert finished, f"{self._entry.__name__} has a barrier that not all threads reach"

        run() if stream.captured is None else stream.captured.append(run)


def _library_of(cubin):
    return Path(os.environ["XDG_CACHE_HOME"], f"{hashlib.sha256(cubin).hexdigest()}.so")


def _build(source, library):
    entries = "".join(
        f'extern "C" int launch_{name}(int g, int t, void **a) {{return launch({name}, g, t, a);}}'
        for name in re.findall(r"^KERNEL\((\w+),", source, re.MULTILINE)
    )
    flags = "-std=c++20 -O1 -shared -fPIC -ffp-contract=off -fcf-protection=none"
    flags += " -fsanitize=undefined -fno-sanitize-recover"
    header, partial = Path(__file__).with_suffix(".h"), library.with_suffix(f".{os.getpid()}")
    command = "g++", *flags.split(), "-include", header, "-o", partial, "-xc++", "-"
    subprocess.run(command, input=source + entries, text=True, check=True)
    partial.replace(library)


def _create_program(source, *rest):
    _thread.source = source
    return real.cuda.nvrtc.createProgram(source, *rest)


def _get_cubin(program):
    cubin = real.cuda.nvrtc.getCUBIN(program)
    _build(_thread.source, _library_of(cubin))
    return cubin


def _stand_in(original, fallback, **members):
    module = types.ModuleType(original.__name__)
    for name in members:
        getattr(original, name)
    vars(module).update(members, __getattr__=fallback)
    module.__spec__ = importlib.machinery.ModuleSpec(module.__name__, None)
    return module


def _from_numpy(name):
    if name.startswith("_") or not hasattr(real, name):
        raise AttributeError(name)
    value = getattr(np, name)
    if isinstance(value, type) or not callable(value):
        return value
    return _forward(value, allow_host=name in ("array", "asarray"))


Stream.null = Stream()
_H100 = {"major": 9, "minor": 0, "multiProcessorCount": 132, "totalGlobalMem": MEMORY}
_H100 |= {"maxThreadsPerBlock": 1024, "sharedMemPerBlockOptin": 227 * 1024}
_runtime = _stand_in(
    real.cuda.runtime,
    real.cuda.runtime.__getattribute__,
    driverGetVersion=lambda: 13000,
    getDeviceCount=lambda: 2,
    getDeviceProperties=lambda card: {"name": b"a simulated card", **_H100},
    memcpyAsync=lambda to, start, nbytes, kind, stream: ctypes.memmove(to, start, nbytes),
)
_cuda = _stand_in(
    real.cuda,
    object().__getattribute__,
    Device=Device,
    Module=Module,
    Stream=Stream,
    get_current_stream=Stream,
    runtime=_runtime,
    driver=_stand_in(
        real.cuda.driver,
        real.cuda.driver.__getattribute__,
        funcSetAttribute=lambda kernel, _, nbytes: setattr(kernel, "most_shared", nbytes),
    ),
    nvrtc=_stand_in(
        real.cuda.nvrtc,
        real.cuda.nvrtc.__getattribute__,
        createProgram=_create_program,
        getCUBIN=_get_cubin,
    ),
)
cupy = _stand_in(
    real,
    _from_numpy,
    cuda=_cuda,
    ndarray=ndarray,
    empty=_empty,
    from_dlpack=lambda array: array.__dlpack__(),
    asnumpy=lambda array: np.array(_unwrap(array, allow_host=True)),
)
sys.modules.update({"cupy": cupy, "cupy.cuda": _cuda})
