"""Training and prediction on a Dask cluster, with the model that one machine would make."""

import importlib
from typing import TYPE_CHECKING, Any

from fastimpl.dask.cluster import DataLostError
from fastimpl.dask.matrix import DaskDMatrix, DaskQuantileDMatrix
from fastimpl.dask.prediction import inplace_predict, predict
from fastimpl.dask.training import train

if TYPE_CHECKING:
    from fastimpl.dask.estimators import (
        DaskXGBClassifier,
        DaskXGBRanker,
        DaskXGBRegressor,
        DaskXGBRFClassifier,
        DaskXGBRFRegressor,
    )

__all__ = [
    "DaskDMatrix",
    "DaskQuantileDMatrix",
    "DaskXGBClassifier",
    "DaskXGBRFClassifier",
    "DaskXGBRFRegressor",
    "DaskXGBRanker",
    "DaskXGBRegressor",
    "DataLostError",
    "inplace_predict",
    "predict",
    "train",
]


def __getattr__(name: str) -> Any:
    """Load the estimators on first use, so workers that only train never import scikit-learn."""
    if name in __all__:
        return getattr(importlib.import_module("fastimpl.dask.estimators"), name)
    raise AttributeError(f"module 'fastimpl.dask' has no attribute {name!r}")
