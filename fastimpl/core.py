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

# This is the version of XGBoost's API, as programs compare it to learn which features they can use.
# `build_info` has Lockstep's own version.
__version__ = ".".join(map(str, XGBOOST_VERSION))


def build_info() -> dict[str, Any]:
    """Return facts about this installation, under XGBoost's keys and two of our own.

    "lockstep" is the package's version, and "INSTRUCTION_SET" is the one that the CPU kernels use.
    "USE_CUDA" and "USE_SYCL" tell whether CuPy and dpctl are installed, not whether there is a GPU.
    """
    from importlib import metadata, util

    return {
        "lockstep": next((d.version for d in metadata.distributions(name="lockstep-boost")), None),
        "INSTRUCTION_SET": instruction_set(),
        "USE_CUDA": util.find_spec("cupy") is not None,
        "USE_SYCL": util.find_spec("dpctl") is not None,
        "USE_OPENMP": True,
        **dict.fromkeys(("DEBUG", "USE_FEDERATED", "USE_NCCL", "USE_RMM"), False),
    }
