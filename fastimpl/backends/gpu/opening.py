"""A device's first use: find it, and check that it builds the CPU's model."""

import os
import threading
from collections.abc import Callable, Sequence

from fastimpl.backends.devices import DeviceError, DeviceName
from fastimpl.backends.gpu import cuda, sycl
from fastimpl.backends.gpu.launcher import Launcher

_PLATFORMS: dict[str, tuple[Callable[[], dict[DeviceName, str]], Callable[..., Launcher]]] = {
    "cuda": (cuda.find_devices, cuda.CudaLauncher),
    "sycl": (sycl.find_devices, sycl.SyclLauncher),
}
_launchers: dict[DeviceName, Launcher] = {}
_owners: dict[str, int] = {}  # the process that loaded each platform's driver
_opening = threading.RLock()  # the check trains, and so asks for the device that is being opened


def open_device(name: DeviceName, checks: Sequence[Callable[[str], None]]) -> Launcher:
    """Return this process's one launcher of a device, which must pass `checks` on first use."""
    if _owners.setdefault(name.platform, os.getpid()) != os.getpid():
        raise DeviceError(
            f"device='{name}' cannot be used in a forked process once its parent has used it; "
            "start processes with 'spawn' or 'forkserver', or pass device='cpu'."
        )
    with _opening:
        if name not in _launchers:
            _launchers[name] = _open(name, checks)
        return _launchers[name]


def _open(name: DeviceName, checks: Sequence[Callable[[str], None]]) -> Launcher:
    find_devices, make_launcher = _PLATFORMS[name.platform]
    try:
        found = find_devices()
    except DeviceError as error:
        _owners.pop(name.platform, None)  # no driver was loaded
        raise DeviceError(f"device='{name}' is not available. {error}") from None
    if name == DeviceName("sycl"):
        return open_device(next(iter(found)), checks)
    if name not in found:
        others = ", ".join(f"'{other}' ({description})" for other, description in found.items())
        raise DeviceError(
            f"device='{name}' is not available; pass one of {others}, or install that device's "
            f"driver beside 'lockstep-boost[{name.platform}]'."
        )
    _launchers[name] = launcher = make_launcher(name)
    try:
        for check in checks:
            check(launcher.device)
    except RuntimeError as error:  # CuPy's, say for a card that another process holds exclusively
        raise DeviceError(f"device='{name}' failed on first use ({error}).") from error
    finally:
        del _launchers[name]
    return launcher
