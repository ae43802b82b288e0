import os

import pytest

from fastimpl.backends.gpu.backend import GpuBackend
from fastimpl.backends.gpu.source import SHAPES
from fastimpl.backends.registry import get_backend

H100_RESIDENT_GROUPS = 132 * 4


@pytest.fixture(scope="session")
def launcher(device):
    """Of the --device option, which must be a CUDA or SYCL device. A missing one is a failure."""
    if os.environ.get("OCLGRIND_DATA_RACES"):  # set by `oclgrind --data-races`
        from .oclgrind import OclgrindLauncher

        return OclgrindLauncher()
    if device == "cpu":
        pytest.skip("needs --device sycl or --device cuda")
    return get_backend(device).launcher


@pytest.fixture(scope="session")
def cpu():
    return get_backend("cpu")


@pytest.fixture
def gpu(launcher, cpu, monkeypatch):
    """The device, sharing out its work and sorting host data as it would if it were an H100."""
    monkeypatch.setattr(launcher, "resident_groups", H100_RESIDENT_GROUPS)
    monkeypatch.setattr(launcher, "is_gpu", True)
    return GpuBackend(launcher, cpu)


@pytest.fixture(params=SHAPES, ids=lambda shape: f"{shape.threads} threads")
def shape(request, launcher, monkeypatch):
    """Make the device use each variant of its kernels in turn."""
    if request.param not in launcher.shapes:
        pytest.skip("this device does not offer the shape")
    monkeypatch.setattr(launcher, "shapes", [request.param])
