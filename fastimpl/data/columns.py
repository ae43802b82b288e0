"""Conversion of single pandas, polars and Arrow columns into NumPy arrays."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from fastimpl.data.arrays import NUMERIC_KINDS, as_numbers
from fastimpl.data.levels import Level, checked_levels
from fastimpl.data.times import arrow_times, nanoseconds, pandas_times, polars_times
from fastimpl.data.wide import exact_form

FEATURE_TYPE = {"b": "i", "i": "int", "u": "int", "f": "float"}
CATEGORY, TEXT = "category", "text"
ALLOWED_DTYPES = "DataFrame.dtypes for data must be int, float, bool"  # as XGBoost words it

_levels_by_index: dict[int, tuple[Level, ...]] = {}  # by the id of a live pandas index


class Column(NamedTuple):
    """One column of a frame, in a form that does not depend on the frame's library.

    `values` holds numbers with NaN for null, or else integer codes into `levels` with -1 for null.
    Numbers that float64 could round are in the exact form of data/wide.py. `kind` is CATEGORY for a
    column of a categorical type, TEXT for plain strings, one of `TIME_KINDS`, or else a numeric
    feature type.
    """

    values: np.ndarray
    kind: str
    levels: Sequence[Any] | None = None
    level_dtype: Any = None


def _unusable(label: str, dtype: Any) -> ValueError:
    return ValueError(
        f"{label} has type {dtype}, which cannot be a feature. {ALLOWED_DTYPES}, or text, a "
        "category or a time: convert it or drop it."
    )


def _integers(values: np.ndarray, filled: Callable[[], np.ndarray]) -> Column:
    """Build a column of integers that came as floats if any is null.

    `filled` returns them as integers, with any value for a null.
    """
    if values.dtype.kind == "f" and (np.abs(values) >= 2.0**53).any():
        values = np.where(np.isnan(values), np.nan, exact_form(filled()))
    return Column(values, "int")


def _times(found: tuple[np.ndarray, str] | None, label: str, dtype: Any) -> Column:
    if found is None:
        raise _unusable(label, dtype)
    return Column(nanoseconds(found[0]), found[1])


def in_order(codes: np.ndarray, levels: Sequence[Any], kind: str, sort: bool = True) -> Column:
    """Build a categorical column, dropping null and repeated levels and renumbering the codes.

    The levels are sorted if `sort` is true, and otherwise keep their order of appearance.
    """
    distinct = dict.fromkeys(level for level in levels if level is not None and level == level)
    ordered = sorted(distinct) if sort else list(distinct)
    position = {level: code for code, level in enumerate(ordered)}
    table = np.array([*(position.get(level, -1) for level in levels), -1], np.int32)
    return Column(table[codes], kind, ordered)


def _declared_levels(categories: Any, label: str) -> tuple[Level, ...]:
    """Check a pandas index of levels, once. Each row that is cut from a frame shares its index."""
    if (key := id(categories)) not in _levels_by_index:
        levels = categories.tolist()
        is_intervals = categories.inferred_type == "interval"
        _levels_by_index[key] = checked_levels(
            [*map(str, levels)] if is_intervals else levels, label
        )
        weakref.finalize(categories, _levels_by_index.pop, key, None)
    return _levels_by_index[key]


def pandas_column(array: Any, label: str) -> Column:
    """Convert the NumPy array or the extension array behind a pandas column."""
    dtype = array.dtype
    if isinstance(array, np.ndarray) and dtype.kind in NUMERIC_KINDS:
        return Column(array, FEATURE_TYPE[dtype.kind])
    import pandas as pd

    if isinstance(dtype, pd.CategoricalDtype):
        levels = _declared_levels(dtype.categories, label)
        return Column(array.codes, CATEGORY, levels, dtype.categories.dtype)
    if isinstance(dtype, pd.IntervalDtype):
        return pandas_column(pd.Categorical(array), label)
    if isinstance(dtype, pd.ArrowDtype):
        return arrow_column(array.__arrow_array__(), label)
    if isinstance(dtype, pd.SparseDtype):
        return pandas_column(array.to_dense(), label)
    if dtype.kind in NUMERIC_KINDS:
        nulls = array.isna().any()
        values = array.to_numpy(np.float64, na_value=np.nan) if nulls else np.asarray(array)
        if dtype.kind in "iu":
            return _integers(values, lambda: np.asarray(array.fillna(0)))
        return Column(as_numbers(values, label), FEATURE_TYPE[dtype.kind])
    if isinstance(dtype, pd.StringDtype):
        codes, levels = array.factorize()
        return in_order(codes, levels.tolist(), TEXT)
    if isinstance(array, np.ndarray) and dtype.kind in "OUT":
        inferred = pd.api.types.infer_dtype(array)
        if inferred == "mixed":  # Among some types, pandas does not skip every kind of null.
            inferred = pd.api.types.infer_dtype(array[pd.notna(array)])
        if inferred == "interval":
            return pandas_column(pd.array(array, "interval"), label)
        if found := pandas_times(array, inferred):
            return _times(found, label, dtype)
        if inferred == "integer":
            with suppress(OverflowError, TypeError):  # These integers need over 64 bits.
                return pandas_column(pd.array(array, "Int64"), label)._replace(kind="float")
        if inferred != "string":
            try:
                return Column(as_numbers(array, label), "float")
            except ValueError as error:
                raise ValueError(f"{error} {ALLOWED_DTYPES}, text, a category or a time.") from None
        codes, levels = pd.factorize(array)
        return in_order(codes, list(map(str, levels)), TEXT)
    return _times(pandas_times(array), label, dtype)


def arrow_column(chunked: Any, label: str) -> Column:
    """Convert an Arrow `ChunkedArray`."""
    import pyarrow as pa

    dtype, types = chunked.type, pa.types
    if types.is_integer(dtype):
        return _integers(chunked.to_numpy(), lambda: chunked.fill_null(0).to_numpy())
    if types.is_floating(dtype):
        return Column(chunked.to_numpy(), "float")
    if types.is_boolean(dtype):
        return Column(chunked.cast(pa.uint8()).to_numpy(), "i")
    if types.is_decimal(dtype) or types.is_null(dtype):
        return Column(chunked.cast(pa.float64()).to_numpy(), "float")
    if types.is_string(dtype) or types.is_large_string(dtype) or types.is_string_view(dtype):
        encoded = chunked.cast(pa.large_string()).dictionary_encode()
        return in_order(*_dictionary_codes(encoded)[:2], TEXT)
    if getattr(getattr(dtype, "value_type", dtype), "extension_name", "") == "pandas.interval":
        return pandas_column(_pandas_intervals(chunked), label)
    if types.is_dictionary(dtype) and not types.is_nested(dtype.value_type):
        codes, levels, agreed = _dictionary_codes(chunked)
        return in_order(codes, levels, CATEGORY, sort=not agreed)._replace(
            level_dtype=dtype.value_type
        )
    return _times(arrow_times(chunked), label, dtype)


def _pandas_intervals(chunked: Any) -> Any:
    """Return intervals that pandas has stored in Arrow, perhaps in a dictionary, as its array."""
    import pyarrow as pa

    if pa.types.is_dictionary(chunked.type):
        chunks = [chunk.dictionary.take(chunk.indices) for chunk in chunked.chunks]
        chunked = pa.chunked_array(chunks, chunked.type.value_type)
    return chunked.type.to_pandas_dtype().__from_arrow__(chunked)


def _dictionary_codes(chunked: Any) -> tuple[np.ndarray, list[Any], bool]:
    """Join the chunks' dictionaries end to end.

    Return the codes into the joined list, the list, and whether all chunks had the same dictionary.
    """
    codes = [np.empty(0, np.int64)]
    levels: list[Any] = []
    previous, start = None, 0
    for chunk in chunked.chunks:
        if previous is None or not chunk.dictionary.equals(previous):
            previous, start = chunk.dictionary, len(levels)
            levels += previous.to_pylist()
        own = chunk.indices.cast("int64").fill_null(-1).to_numpy()
        codes.append(np.where(own < 0, -1, own + start) if start else own)
    return np.concatenate(codes), levels, start == 0


def polars_column(series: Any, label: str) -> Column:
    """Convert a polars `Series`, without needing pyarrow."""
    import polars as pl

    dtype = series.dtype
    if dtype.is_float():
        return Column(series.to_numpy(), "float")
    if dtype.is_integer():
        if str(dtype).endswith("128"):  # NumPy has no 128-bit integers.
            return Column(series.cast(pl.Float64).to_numpy(), "int")
        return _integers(series.to_numpy(), lambda: series.fill_null(0).to_numpy())
    if dtype == pl.Boolean:
        return Column(series.cast(pl.UInt8).to_numpy(), "i")
    if dtype.is_decimal() or dtype == pl.Null:
        return Column(series.cast(pl.Float64).to_numpy(), "float")
    kind = TEXT if dtype == pl.String else CATEGORY
    if dtype in (pl.String, pl.Categorical):
        # A Categorical's codes come from a pool shared with other columns, and declare no order.
        levels = sorted(series.drop_nulls().unique().to_list())
        series = series.cast(pl.String).cast(pl.Enum(levels))
    elif dtype == pl.Enum:
        levels = dtype.categories.to_list()
    else:
        return _times(polars_times(series), label, dtype)
    return Column(series.to_physical().cast(pl.Int32).fill_null(-1).to_numpy(), kind, levels)
