"""The names that XGBoost keeps in its module `core`."""

from typing import Any

from fastimpl.booster import Booster
from fastimpl.data.schema import Categories
from fastimpl.formats.configuration import XGBOOST_VERSION
from fastimpl.matrix.dmatrix import DMatrix
from fastimpl.matrix.iterator import DataIter
from fastimpl.matrix.quantile import ExtMemQuantileDMatrix, QuantileDMatrix
from fastimpl.runtime.errors import XGBoostError
from fastimpl.runtime.processor import instruction_set

__all__ = [
    "Booster",
    "Categories",
    "DMatrix",
    "DataIter",
    "ExtMemQuantileDMatrix",
    "QuantileDMatrix",
    "XGBoostError",
    "build_info",
]

# Programs test this for features, so it names the API. `build_info` has Lockstep's own version.
__version__ = ".".join(map(str, XGBOOST_VERSION))


def build_info() -> dict[str, Any]:
    """What this installation is, and whether the packages for each kind of GPU are there."""
    from importlib import metadata, util

    return {
        "lockstep": next((d.version for d in metadata.distributions(name="lockstep-boost")), None),
        "INSTRUCTION_SET": instruction_set(),
        "USE_CUDA": util.find_spec("cupy") is not None,
        "USE_SYCL": util.find_spec("dpctl") is not None,
        "USE_OPENMP": True,
        **dict.fromkeys(("DEBUG", "USE_FEDERATED", "USE_NCCL", "USE_RMM"), False),
    }
