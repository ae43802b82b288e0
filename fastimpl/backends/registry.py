"""The device registry, through which the rest of the library reaches a back end."""

from collections.abc import Callable

from fastimpl.backends.cpu.backend import CpuBackend
from fastimpl.backends.devices import DeviceError, DeviceMemoryError, DeviceStatus, parse_device
from fastimpl.backends.protocol import Backend, HostBackend
from fastimpl.runtime.processor import instruction_set

# Each is called with a GPU's name at its first use, and raises DeviceError to refuse it. The check
# trains a model, which this layer cannot do, so the package adds it from above.
FIRST_USE_CHECKS: list[Callable[[str], None]] = []


def host_backend(nthread: int = 0) -> HostBackend:
    """Return the CPU back end, with `nthread` threads, or all usable cores for 0."""
    return CpuBackend(nthread)


def get_backend(device: str = "cpu", nthread: int = 0) -> Backend:
    """Return the back end of `device`, whose work on the host uses `nthread` threads."""
    if device == "cpu":
        return CpuBackend(nthread)
    from fastimpl.backends.gpu.backend import GpuBackend
    from fastimpl.backends.gpu.opening import open_device

    return GpuBackend(open_device(parse_device(device), FIRST_USE_CHECKS), CpuBackend(nthread))


def count_cards() -> int:
    """Return the number of CUDA cards, or raise `DeviceError` if there is none."""
    from fastimpl.backends.gpu import cuda

    return len(cuda.find_devices())


def list_devices() -> list[DeviceStatus]:
    """Every device, tried as training would try it, and each platform that has none."""
    from fastimpl.backends.gpu import cuda, sycl

    statuses = [DeviceStatus("cpu", f"host processor, {instruction_set()}", None)]
    for platform, find_devices in ("cuda", cuda.find_devices), ("sycl", sycl.find_devices):
        try:
            found = find_devices()
        except DeviceError as error:
            statuses.append(DeviceStatus(platform, "", str(error)))
            continue
        for name, description in found.items():
            try:
                get_backend(str(name))
                problem = None
            except (DeviceError, DeviceMemoryError) as error:
                problem = str(error)
            statuses.append(DeviceStatus(str(name), description, problem))
    return statuses
