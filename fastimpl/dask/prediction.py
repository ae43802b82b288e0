"""Lazy predictions, a partition at a time."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, Future

from fastimpl.booster import Booster, booster_of
from fastimpl.dask.cluster import blocking, client_or_default
from fastimpl.dask.matrix import DaskDMatrix
from fastimpl.dask.partitions import by_rows, join_pieces, require_table
from fastimpl.dask.shard import device_of_worker
from fastimpl.data.block import to_host
from fastimpl.matrix.dmatrix import DMatrix
from fastimpl.runtime.compat import keywords_by_position

# A scoring function takes a booster, a partition, and the partition's base margin or None.
type Scoring = Callable[[Booster, Any, Any], Any]


@keywords_by_position
def predict(
    client: Client | None,
    model: Any,
    data: Any,
    *,
    output_margin: bool = False,
    missing: float = np.nan,
    pred_leaf: bool = False,
    pred_contribs: bool = False,
    approx_contribs: bool = False,
    pred_interactions: bool = False,
    validate_features: bool = True,
    iteration_range: Sequence[int] = (0, 0),
    strict_shape: bool = False,
) -> Any:
    """Score data on the cluster, lazily.

    The arguments that are not listed here are as for `Booster.predict`.

    Args:
        client: The Dask client, or None for the current one. If it is asynchronous, await the call.
        model: A booster, a future of one, or the dict that `train` returned.
        data: A `DaskDMatrix`, a Dask array or a Dask data frame.
        missing: The value that marks missing entries. A `DaskDMatrix` has its own.

    Returns:
        A Dask array. If `data` is a data frame and the result has at most two axes, it is instead a
        Dask series or data frame with the same index.
    """
    options = locals()
    options = {k: v for k, v in options.items() if k not in ("client", "model", "data", "missing")}
    client = client_or_default(client)
    reading = data.reading_options if isinstance(data, DaskDMatrix) else {"missing": missing}
    if missing not in (None, reading["missing"]) and missing == missing:
        raise ValueError(f"missing={missing} is not the DaskDMatrix's; give it to the matrix.")

    def work() -> Any:
        booster = _booster(model)
        sample = _sample(booster, partial(_predict, {}, options | {"validate_features": False}))
        return map_rows(client, booster, partial(_predict, reading, options), sample, data)

    return blocking(client, work)


@keywords_by_position
def inplace_predict(
    client: Client | None,
    model: Any,
    data: Any,
    *,
    iteration_range: Sequence[int] = (0, 0),
    predict_type: str = "value",
    missing: float = np.nan,
    validate_features: bool = True,
    base_margin: Any = None,
    strict_shape: bool = False,
) -> Any:
    """Score a Dask array or data frame lazily, without building a matrix from each partition.

    `client`, `model` and the result are as for `predict`, and `base_margin` is a Dask collection.
    The other arguments are as for `Booster.inplace_predict`.
    """
    options = locals()
    skipped = ("client", "model", "data", "base_margin")
    score = partial(_inplace_predict, {k: v for k, v in options.items() if k not in skipped})
    client = client_or_default(client)
    require_table(data)

    def work() -> Any:
        booster = _booster(model)
        return map_rows(client, booster, score, _sample(booster, score), data, base_margin)

    return blocking(client, work)


def map_estimator(
    client: Client, estimator: Any, method: Callable, data: Any, base_margin: Any, **options: Any
) -> Any:
    """Return a Dask array that applies a single-machine estimator's method to each partition."""
    require_table(data)
    booster, bare = estimator.get_booster(), copy.copy(estimator)
    bare._Booster = bare.callbacks = None
    score = partial(_call_estimator, bare, method, options)
    return map_rows(client, booster, score, _sample(booster, score), data, base_margin, False)


def map_rows(
    client: Client,
    booster: Booster,
    score: Scoring,
    sample: np.ndarray,
    data: Any,
    base_margin: Any = None,
    keeps_index: bool = True,
) -> Any:
    """Return a lazy collection of each partition's scores, with the dtype and width of `sample`."""
    sizes: Sequence[float]
    source = data
    if base_margin is not None:
        data = DaskDMatrix(client, data, base_margin=base_margin)
    elif isinstance(data, DaskDMatrix):
        keeps_index = False
    if isinstance(data, DaskDMatrix):
        parts, sizes = data.data.futures, data.data.sizes
        margins = data.fields.get("base_margin", [None] * len(parts))
    else:
        require_table(data)
        parts = by_rows(data)
        sizes = data.chunks[0] if isinstance(data, da.Array) else [np.nan] * len(parts)
        margins = [None] * len(parts)

    is_frame = keeps_index and isinstance(source, dd.DataFrame) and sample.ndim <= 2
    shared = dask.delayed((booster.copy(), score, sample[:0]), traverse=False)
    scores = [
        dask.delayed(_score_partition)(shared, part, margin, is_frame)
        for part, margin in zip(parts, margins, strict=True)
    ]
    if is_frame:
        meta = _indexed(sample[:0], source._meta.index)
        return dd.from_delayed(scores, meta, source.divisions, verify_meta=False)
    shapes = ((size, *sample.shape[1:]) for size in sizes)
    return da.concatenate([*map(partial(da.from_delayed, meta=sample[:0]), scores, shapes)])


def _booster(model: Any) -> Booster:
    model = model.result() if isinstance(model, Future) else model
    return booster_of(model["booster"] if isinstance(model, dict) else model)


def _sample(booster: Booster, score: Scoring) -> np.ndarray:
    """Score one dummy row, so that bad options fail now and not when the result is computed."""
    local = Booster({"device": "cpu", "nthread": 1}, model_file=booster)
    return score(local, np.full((1, booster.num_features()), np.nan, np.float32), None)


def _score_partition(shared: tuple, partition: Any, margin: Any, is_frame: bool) -> Any:
    booster, score, values = shared
    if partition.shape[0]:
        # The default is one thread, as a worker already runs a task on each of its threads.
        device, nthread = device_of_worker(booster.params.device), booster.params.nthread or 1
        booster = Booster({"device": device, "nthread": nthread}, model_file=booster)
        values = to_host(score(booster, partition, margin and join_pieces(margin, "base_margin")))
    return _indexed(values, partition.index) if is_frame else values


def _indexed(values: np.ndarray, index: Any) -> Any:
    return pd.Series(values, index) if values.ndim == 1 else pd.DataFrame(values, index)


def _predict(reading: dict, options: dict, booster: Booster, data: Any, margin: Any) -> Any:
    matrix = DMatrix(data, base_margin=margin, nthread=booster.params.nthread, **reading)
    return booster.predict(matrix, **options)


def _inplace_predict(options: dict, booster: Booster, data: Any, margin: Any) -> Any:
    return booster.inplace_predict(data, base_margin=margin, **options)


def _call_estimator(
    bare: Any, method: Callable, options: dict, booster: Booster, data: Any, margin: Any
) -> Any:
    estimator = copy.copy(bare)
    estimator._Booster = booster
    margins = {} if margin is None else {"base_margin": margin}
    return method(estimator, data, **options, **margins)
