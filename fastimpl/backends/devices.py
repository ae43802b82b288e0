"""Device strings, and the errors that a device can raise."""

import re
from typing import NamedTuple

from fastimpl.runtime.errors import XGBoostError

_DEVICE = re.compile(
    r"(?P<platform>cpu)|(?P<cuda>cuda|gpu)(?::(?P<card>[0-9]{1,9}))?"
    r"|sycl(?::(?P<kind>cpu|gpu)(?::(?P<ordinal>[0-9]{1,9}))?)?"
)


class DeviceError(ValueError):
    """A device is absent, or cannot build the CPU's model."""


class DeviceMemoryError(MemoryError):
    """A device has too little free memory for a job. Smaller jobs still run."""


class DeviceName(NamedTuple):
    platform: str  # "cpu", "cuda" or "sycl"
    kind: str | None = None  # of a SYCL device: "cpu", "gpu", or None for a GPU if there is one
    ordinal: int = 0

    def __str__(self) -> str:
        if self.platform == "cuda":
            return f"cuda:{self.ordinal}"
        return f"sycl:{self.kind}:{self.ordinal}" if self.kind else self.platform


class DeviceStatus(NamedTuple):
    device: str  # what to pass as `device`
    description: str
    problem: str | None  # why it cannot be used; None if it can


def parse_device(device: str) -> DeviceName:
    """Check the form of a device string. Loads no driver."""
    match = _DEVICE.fullmatch(device) if isinstance(device, str) else None
    if match is None:
        raise XGBoostError(
            f"Invalid argument for `device`: {device!r} is not a device; pass 'cpu', 'cuda', "
            "'cuda:N', 'sycl', 'sycl:cpu', 'sycl:gpu', 'sycl:cpu:N' or 'sycl:gpu:N'."
        )
    if match["platform"]:
        return DeviceName("cpu")
    if match["cuda"]:
        return DeviceName("cuda", None, int(match["card"] or 0))
    return DeviceName("sycl", match["kind"], int(match["ordinal"] or 0))
