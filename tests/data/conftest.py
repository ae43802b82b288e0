import numpy as np
import pytest

import fastimpl as xgb
from fastimpl.backends.registry import list_devices


@pytest.fixture(params=["DMatrix", "QuantileDMatrix"])
def matrix(request):
    return getattr(xgb, request.param)


@pytest.fixture(scope="session")
def cupy():
    module = pytest.importorskip("cupy")
    if not any(d.device.startswith("cuda") and d.problem is None for d in list_devices()):
        pytest.skip("needs a CUDA device")
    return module


@pytest.fixture(params=["host", "device"])
def place(request):
    """Puts an array on the host, or on a CUDA device."""
    return np.asarray if request.param == "host" else request.getfixturevalue("cupy").asarray
