"""Devices, chosen by name."""

from fastimpl.backends.base import Backend


def get_backend(device: str = "cpu", nthread: int = 0) -> Backend:
    """The back end of `device`. Host work uses `nthread` threads, or all usable cores for 0."""
    if device != "cpu":
        raise ValueError(f"device={device!r} is not available; pass 'cpu'.")
    from fastimpl.backends.cpu.backend import CpuBackend

    return CpuBackend(nthread)
