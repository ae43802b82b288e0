"""Devices, chosen by name."""

from fastimpl.backends.base import Backend
from fastimpl.backends.devices import parse_device


def get_backend(device: str = "cpu", nthread: int = 0) -> Backend:
    """The back end of `device`. Host work uses `nthread` threads, or all usable cores for 0."""
    from fastimpl.backends.cpu.backend import CpuBackend

    if device == "cpu":
        return CpuBackend(nthread)
    from fastimpl.backends.gpu.backend import GpuBackend
    from fastimpl.backends.gpu.opening import open_device

    return GpuBackend(open_device(parse_device(device)), CpuBackend(nthread))
