"""Conversion of dense arrays and nested lists into blocks."""

import importlib
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from fastimpl.data.block import (
    Block,
    DeferredBlock,
    array_module,
    as_cupy,
    check_shape,
    on_device,
    to_host,
)
from fastimpl.data.scan import has_infinity, narrowed
from fastimpl.data.subnormals import keeping_subnormals
from fastimpl.runtime.errors import XGBoostError

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
FLOAT32_MAX = float(np.finfo(np.float32).max)
NUMERIC_KINDS = "biuf"
NULL_TYPES = ("NoneType", "NAType")
_NOT_REAL = (np.ndarray, np.flexible, np.complexfloating, np.datetime64, np.timedelta64)


def as_numbers(data: Any, what: str) -> Any:
    """Return `data` as a real NumPy or CuPy array, with NaN for nulls and masked values.

    `what` names the argument in error messages.
    """
    if type(data).__name__ == "PyCapsule":
        array = _from_capsule(data)
    elif on_device(data):
        array = as_cupy(data)
    elif isinstance(data, np.ma.MaskedArray):
        array = np.where(np.ma.getmaskarray(data), np.nan, data.data)
    elif hasattr(data, "columns"):  # As an array, a frame would lose its column names.
        raise TypeError(f"Not supported type for {what}: {type(data)}; convert it to pandas.")
    else:
        try:
            array = np.asarray(data)
        except ValueError as error:
            raise ValueError(f"{what} is not rectangular; give its rows one length.") from error
    if array.dtype.kind in NUMERIC_KINDS:
        return array
    if array.dtype.kind == "O" and array.ndim == 0:
        raise TypeError(f"Not supported type for {what}: {type(data)}; pass an array or a frame.")
    if array.dtype.kind == "O":
        return _objects_as_numbers(array, what)
    raise ValueError(
        f"{what} has dtype {array.dtype}; convert it to numbers. Only the columns of a data frame "
        "may hold text."
    )


def _from_capsule(capsule: Any) -> Any:
    """Return the array in a DLPack capsule, on the device where its memory is."""
    holder = SimpleNamespace(__dlpack__=lambda **_: capsule)
    try:
        return np.from_dlpack(holder)
    except (BufferError, RuntimeError):  # NumPy leaves a capsule unused if it is not on the host.
        return importlib.import_module("cupy").from_dlpack(capsule)


def _objects_as_numbers(array: np.ndarray, what: str) -> np.ndarray:
    kinds = set(map(type, array.flat))
    nulls = {kind for kind in kinds if kind.__name__ in NULL_TYPES}
    for kind in kinds - nulls:
        if not hasattr(kind, "__float__") or issubclass(kind, _NOT_REAL):
            raise ValueError(
                f"{what} holds objects of type {kind.__name__}; convert them to numbers. Only the "
                "columns of a data frame may hold text, and each must be all text or all numbers."
            )
    if all(issubclass(kind, int | np.integer) for kind in kinds):
        with suppress(OverflowError):  # As floats, long query ids could become equal.
            return array.astype(np.int64)
    values = (np.nan if type(item) in nulls else item for item in array.flat)
    try:
        return np.fromiter(values, np.float64, array.size).reshape(array.shape)
    except OverflowError as error:
        raise ValueError(f"{what} holds a number too large for a float; scale it down.") from error


def as_float32(array: Any, copy: bool = False) -> Any:
    """Return the array as aligned, contiguous float32 in native byte order.

    Values that are too large become infinite, and the caller must check for them.
    """
    flags = array.flags
    if array.dtype == FLOAT32 and not copy and flags.forc and (on_device(array) or flags.aligned):
        return array
    return _narrowed(array) if array.dtype == FLOAT64 and on_device(array) else _converted(array)


def _converted(array: Any) -> Any:
    with np.errstate(over="ignore"):
        return array.astype(FLOAT32, order="F" if array.strides[0] < array.strides[-1] else "C")


_narrowed = keeping_subnormals(_converted)


def saturate(values: np.ndarray) -> np.ndarray:
    """Convert to float32, clipping values that are too large to the largest finite ones."""
    return np.clip(values, -FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)


@keeping_subnormals
def _unmarked(values: Any, marker: np.float32) -> Any:
    if (marked := values == marker).any():
        values = values.copy(order="K")
        values[marked] = np.nan
    return values


def without_marker(values: Any, missing: float, names: Any, n_threads: int = 1) -> Any:
    """Replace `missing` with NaN in a contiguous float32 array, and refuse any infinity.

    The array is copied only if `missing` occurs in it. For the error, `names` has the name or
    number of the column at each place along the last axis.
    """
    if missing == missing:
        values = _unmarked(values, as_float32(np.array([missing]))[0])
    xp = array_module(values)
    if has_infinity(values, n_threads) if xp is np else xp.isinf(values).any():
        name = names[int(np.argwhere(np.isinf(to_host(values)))[0, -1])]
        raise XGBoostError(
            "Input data contains `inf` or a value too large, while `missing` is not set to `inf`: "
            f"in column {name if isinstance(name, str) else int(name)!r}, replace it with NaN or "
            "a number that float32 can hold."
        )
    return values


def dense_block(
    array: Any,
    missing: float,
    copy: bool = False,
    defer: bool = False,
    n_threads: int = 1,
    names: Any = None,
) -> Block:
    """Convert a result of `as_numbers` to a block, or with `defer` perhaps to a `DeferredBlock`."""
    if array.ndim != 2:
        raise ValueError(
            f"Please reshape the input data into 2-dimensional matrix: it has shape {array.shape}, "
            "not (rows, columns)."
        )
    check_shape(array.shape)
    names = range(array.shape[1]) if names is None else names
    is_ready = array.dtype == FLOAT32 and array.flags.forc and missing != missing
    if defer and not is_ready and not on_device(array):
        return DeferredBlock(array.shape, partial(piece_of, array, missing, n_threads, names))
    is_double = array.dtype == FLOAT64 and missing != missing and not on_device(array)
    if is_double and (block := narrowed(array, n_threads)) is not None:
        return block
    return without_marker(as_float32(array, copy), missing, names, n_threads)


def piece_of(
    array: Any, missing: float, n_threads: int, names: Any, rows: slice, columns: slice
) -> Block:
    """Convert some rows and columns of an array, as a `DeferredBlock` asks."""
    return dense_block(array[rows, columns], missing, n_threads=n_threads, names=names[columns])
