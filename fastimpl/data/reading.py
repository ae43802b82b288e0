"""The entry points that convert user data, for matrices, batches and in-place prediction alike."""

import numbers
from functools import partial
from typing import Any

import numpy as np

from fastimpl.data import precision
from fastimpl.data.arrays import FLOAT32, FLOAT64, NUMERIC_KINDS, as_numbers, dense_block, piece_of
from fastimpl.data.block import Block, DeferredBlock, on_own_card, to_host
from fastimpl.data.columns import ALLOWED_DTYPES
from fastimpl.data.frames import ADAPTERS, frame_adapter, pandas_names, read_frame
from fastimpl.data.matching import match, retype
from fastimpl.data.scan import has_infinity, narrowed
from fastimpl.data.schema import Schema
from fastimpl.data.sparse import canonical_csr, sparse_block
from fastimpl.data.times import KIND_OF_DTYPE, nanoseconds
from fastimpl.data.wide import widened, widened_array, widened_sparse

# Up to this many rows, pandas' `to_numpy` beats a loop over the columns, even by way of objects.
FEW_ROWS = 32
FEW_VALUES = 1 << 16
_PANDAS = ADAPTERS["pandas", "DataFrame"]


def missing_marker(missing: Any) -> float:
    """Validate the argument `missing` and return it as a float. None means NaN."""
    if missing is None:
        return np.nan
    if not isinstance(missing, float | numbers.Real):
        raise ValueError(f"missing={missing!r} is not a number; pass one, or None for NaN.")
    return float(missing)


def read_block(
    data: Any,
    schema: Schema,
    *,
    missing: float | None = None,
    validate_features: bool = True,
    n_threads: int = 1,
    defer: bool = False,
) -> Block:
    """Convert `data` to a block in a model's schema. The block may share memory with `data`.

    Without `validate_features`, named columns are matched by position. With `defer`, the result may
    be a `DeferredBlock`.
    """
    missing = np.nan if missing is None else missing
    if not (schema.categorical_columns or schema.marks or schema.times):
        values = data if type(data) is np.ndarray else _few_numeric_rows(data, schema)
        if values is not None and values.shape[1:] == (schema.n_features,):
            if missing != missing and (ready := _as_it_is(values, defer, n_threads)) is not None:
                return ready
            data = values
    marker, wide = missing_marker(missing), bool(schema.marks)
    block, source = _read(data, marker, False, None, None, defer, wide, n_threads)
    if not validate_features:
        source = source.unnamed
    return match(block, source, schema)


def _as_it_is(values: np.ndarray, defer: bool, n_threads: int) -> Block | None:
    """Return a plain float array as a block, or None if it needs the general conversion.

    This shortcut matters when scoring a single row, where the general steps take noticeable time.
    """
    if values.dtype == FLOAT32 and (flags := values.flags).forc and flags.aligned:
        if defer and values.size > FEW_VALUES and len(values) > FEW_ROWS and flags.c_contiguous:
            convert = partial(piece_of, values, np.nan, n_threads, range(values.shape[1]))
            return DeferredBlock(values.shape, convert, values)
        return None if has_infinity(values, n_threads) else values
    return narrowed(values) if values.dtype == FLOAT64 and values.size <= FEW_VALUES else None


def _few_numeric_rows(data: Any, schema: Schema) -> np.ndarray | None:
    """Return the values of a short numeric pandas frame in the schema's column order, else None."""
    if frame_adapter(data) is _PANDAS and data.ndim == 2 and len(data) <= FEW_ROWS:
        values = data.to_numpy()
        if values.dtype.kind in NUMERIC_KINDS and schema.names in (None, pandas_names(data)):
            return values
    return None


def read_features(
    data: Any,
    *,
    missing: float,
    feature_names: Any = None,
    feature_types: Any = None,
    enable_categorical: bool = True,
    copy: bool = False,
    defer: bool = False,
    check_precision: bool = True,
    n_threads: int = 1,
) -> tuple[Block, Schema]:
    """Convert `data` to a block, and derive its schema from the data and the arguments.

    With `copy`, the block shares no memory with `data`. With `defer`, it may be a `DeferredBlock`.
    It may be wrapped in a `WideBlock`.
    """
    blurred: list[int] = []
    defer = defer and feature_types is None
    checked = blurred if check_precision else None
    block, schema = _read(data, missing, copy, checked, feature_names, defer, True, n_threads)
    if schema.levels and not enable_categorical:
        raise ValueError(
            f"{schema.label(min(schema.levels))} is categorical, so `enable_categorical` must be "
            f"set to `True`. Without it, {ALLOWED_DTYPES}; convert the column to numbers."
        )
    precision.warn_of_blur([schema.label(column) for column in sorted(blurred)])
    return (block, schema) if feature_types is None else retype(block, schema, feature_types)


@on_own_card
def _read(
    data: Any,
    missing: float,
    copy: bool,
    blurred: list[int] | None,
    names: Any,
    defer: bool,
    wide: bool,
    n_threads: int,
) -> tuple[Block, Schema]:
    if adapter := frame_adapter(data):
        frame = adapter(data)
        block, schema = read_frame(frame, missing, copy, blurred, defer, wide, n_threads)
        names = frame.names if names is None else names
    elif hasattr(data, "tocsr"):
        csr = canonical_csr(data)
        block, schema = sparse_block(csr, missing, copy, n_threads), Schema(int(csr.shape[1]))
        if blurred is not None and precision.may_lose_precision(csr.dtype):
            blurred += precision.blurred_sparse_columns(csr.indices, csr.data).tolist()
        block = widened_sparse(block, csr) if wide else block
    elif isinstance(data, np.ndarray) and data.dtype.kind in KIND_OF_DTYPE:
        exact, kind = nanoseconds(data), KIND_OF_DTYPE[data.dtype.kind]
        block = widened(dense_block(exact.real, missing), enumerate(exact.T))
        schema = Schema(data.shape[1], times=dict.fromkeys(range(data.shape[1]), kind))
    else:
        array = as_numbers(data, "data")
        block = dense_block(array, missing, copy, defer, n_threads)
        block = widened_array(block, array, n_threads) if wide else block
        schema = Schema(array.shape[1])
        if blurred is not None and precision.may_lose_precision(array.dtype):
            blurred += precision.blurred_columns(to_host(precision.sample_rows(array))).tolist()
    return block, schema if names is None else schema.with_names(names)
