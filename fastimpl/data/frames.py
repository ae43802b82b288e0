"""Conversion of pandas, polars, Arrow and cuDF frames into blocks."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastimpl.data import precision
from fastimpl.data.arrays import FLOAT32, NUMERIC_KINDS, as_float32, dense_block, without_marker
from fastimpl.data.block import Block, DeferredBlock, check_shape
from fastimpl.data.columns import (
    FEATURE_TYPE,
    TEXT,
    Column,
    arrow_column,
    pandas_column,
    polars_column,
)
from fastimpl.data.levels import checked_levels
from fastimpl.data.schema import CATEGORICAL, INTEGER_DTYPES, Schema
from fastimpl.data.times import TIME_KINDS
from fastimpl.data.wide import may_have_remainders, widened, widened_array


class Frame(NamedTuple):
    """A view of a data frame that is the same for every library."""

    n_rows: int
    names: Sequence[str]
    columns: Sequence[Any]  # in the library's own type
    read: Callable[[Any, str], Column]  # Converts one column, given its label for error messages.
    whole: np.ndarray | None = None  # all the columns, if they already lie in one array


def pandas_names(frame: Any) -> tuple[str, ...]:
    """Return a pandas frame's column labels as strings, joining a MultiIndex's parts by spaces."""
    labels = frame.columns.tolist()
    if frame.columns.nlevels > 1:
        return tuple(" ".join(map(str, label)) for label in labels)
    return tuple(map(str, labels))


def _pandas(data: Any) -> Frame:
    frame = data.to_frame() if data.ndim == 1 else data
    # The public accessors build a Series for each column, which costs more than scoring a row.
    arrays = list(frame._iter_column_arrays())
    dtypes = {array.dtype if isinstance(array, np.ndarray) else None for array in arrays}
    dtype = dtypes.pop() if len(dtypes) == 1 else None
    uniform = dtype is not None and dtype.kind in NUMERIC_KINDS
    in_one_array = uniform and all(array.base is arrays[0].base is not None for array in arrays)
    whole = frame.to_numpy() if in_one_array else None
    return Frame(len(frame), pandas_names(frame), arrays, pandas_column, whole)


def _stored_index(names: Sequence[str]) -> list[str]:
    """Return the columns in which pandas has stored an unnamed index, which is not a feature."""
    return [name for name in names if name.startswith("__index_level_")]


def _polars(data: Any) -> Frame:
    if hasattr(data, "collect"):
        data = data.collect()
    frame = data.to_frame() if hasattr(data, "to_frame") else data
    if index := _stored_index(frame.columns):
        frame = frame.drop(index)
    return Frame(frame.height, frame.columns, frame.get_columns(), polars_column)


def _arrow(data: Any) -> Frame:
    import pyarrow as pa

    table = pa.table({"0": data} if isinstance(data, pa.Array | pa.ChunkedArray) else data)
    table = table.drop_columns(_stored_index(table.column_names))
    return Frame(table.num_rows, table.column_names, table.columns, arrow_column)


def _cudf(data: Any) -> Frame:
    frame = data.to_frame() if data.ndim == 1 else data
    return _arrow(frame.to_arrow(preserve_index=False))


# The keys are (package, class) names, so that recognising a frame imports no library.
ADAPTERS: dict[tuple[str, str], Callable[[Any], Frame]] = {
    ("pandas", "DataFrame"): _pandas,
    ("pandas", "Series"): _pandas,
    ("polars", "DataFrame"): _polars,
    ("polars", "LazyFrame"): _polars,
    ("polars", "Series"): _polars,
    ("pyarrow", "Table"): _arrow,
    ("pyarrow", "RecordBatch"): _arrow,
    ("pyarrow", "Array"): _arrow,
    ("pyarrow", "ChunkedArray"): _arrow,
    ("cudf", "DataFrame"): _cudf,
    ("cudf", "Series"): _cudf,
}


def frame_adapter(data: Any) -> Callable[[Any], Frame] | None:
    """Return the function that wraps `data` as a `Frame`, or None if `data` is not a frame."""
    return _adapter_of(data.__class__)


@cache
def _adapter_of(container: type) -> Callable[[Any], Frame] | None:
    """Look up a type's adapter. An unlisted type is read through Arrow if it exports a stream."""
    for base in container.__mro__:
        if adapter := ADAPTERS.get((base.__module__.partition(".")[0], base.__name__)):
            return adapter
    return _arrow if hasattr(container, "__arrow_c_stream__") else None


def read_frame(
    frame: Frame,
    missing: float,
    copy: bool,
    blurred: list[int] | None,
    defer: bool,
    wide: bool,
    n_threads: int,
) -> tuple[Block, Schema]:
    """Convert a frame to a block and a schema without column names.

    If `blurred` is a list, the numbers of the columns that lose precision in float32 are appended.
    With `wide`, the result may be a `WideBlock`.
    """
    shape = (frame.n_rows, len(frame.columns))
    check_shape(shape)
    if frame.whole is not None:
        if blurred is not None and precision.may_lose_precision(frame.whole.dtype):
            blurred += precision.blurred_columns(precision.sample_rows(frame.whole)).tolist()
        types = (FEATURE_TYPE[frame.whole.dtype.kind],) * shape[1]
        block = dense_block(frame.whole, missing, copy, defer, n_threads, frame.names)
        block = widened_array(block, frame.whole, n_threads) if wide else block
        return block, Schema(shape[1], None, types)

    kinds, levels, dtypes, sources = [], {}, {}, []
    columns: list[tuple[np.ndarray, np.ndarray | None]] = []
    samples: dict[np.dtype, dict[int, np.ndarray]] = {}
    for position, (name, native) in enumerate(zip(frame.names, frame.columns, strict=True)):
        label = f"column {name!r}"
        values, kind, found, level_dtype = frame.read(native, label)
        kinds.append(kind)
        if found is None:
            if blurred is not None and precision.may_lose_precision(values.dtype):
                sample = precision.sample_rows(values).copy()
                samples.setdefault(values.dtype, {})[position] = sample
            if wide and may_have_remainders(values, n_threads):
                sources.append((position, values))
            is_large_copy = values.base is None and values is not native and values.itemsize > 4
            columns.append((as_float32(values.real) if is_large_copy else values.real, None))
        else:
            levels[position] = found if type(found) is tuple else checked_levels(found, label)
            if found and type(found[0]) is int and str(level_dtype) in INTEGER_DTYPES:
                dtypes[position] = str(level_dtype)
            columns.append((values, _codes_as_floats(levels[position], missing)))
    if blurred is not None:
        for sampled in samples.values():
            among = precision.blurred_columns(np.stack(list(sampled.values())).T)
            blurred += np.array(list(sampled))[among].tolist()
    times = {f: kind for f, kind in enumerate(kinds) if kind in TIME_KINDS}
    special = dict.fromkeys(times, "int") | dict.fromkeys(levels, CATEGORICAL)
    types = tuple(special.get(f, kind) for f, kind in enumerate(kinds))
    plain_text = frozenset(f for f in levels if kinds[f] == TEXT)
    schema = Schema(shape[1], None, types or None, levels, dtypes, plain_text, times=times)

    def piece(rows: slice, chosen: slice) -> Block:
        stacked = _stack(columns[chosen], range(shape[0])[rows], missing)
        return without_marker(stacked, np.nan, frame.names[chosen])

    block = DeferredBlock(shape, piece)
    return widened(block if defer else block[:], sources), schema


def _stack(
    columns: Sequence[tuple[np.ndarray, np.ndarray | None]], rows: range, missing: float
) -> np.ndarray:
    """Build a dense block from the given rows of some columns.

    Each column is a pair: numbers and None, or category codes and their `_codes_as_floats` table.
    """
    block = np.empty((len(rows), len(columns)), FLOAT32, order="F")
    marker = as_float32(np.array([missing]))[0] if missing == missing else None
    chosen = slice(rows.start, rows.stop, rows.step)
    with np.errstate(over="ignore"):
        for out, (values, table) in zip(block.T, columns, strict=True):
            if table is not None:
                table.take(values[chosen], out=out, mode="wrap")
                continue
            out[:] = values[chosen]
            if marker is not None:
                out[out == marker] = np.nan
    return block


def _codes_as_floats(levels: tuple[Any, ...], missing: float) -> np.ndarray:
    """Return a table from each code to its float32 value, in which the null code -1 gives NaN.

    The `missing` marker is compared with a level's value, never with its code.
    """
    table = np.arange(len(levels) + 1, dtype=FLOAT32)
    table[-1] = np.nan
    if missing == missing and missing in levels:
        table[levels.index(missing)] = np.nan
    return table


def frame_values(frame: Frame, what: str) -> np.ndarray:
    """Return a frame of labels or other meta information as a (rows, columns) array.

    A categorical column gives the values of its levels, not their codes.
    """
    arrays = []
    for native in frame.columns:
        values, kind, levels, _ = frame.read(native, what)
        if kind in TIME_KINDS:
            raise ValueError(f"{what} holds a {kind}; convert it to a number, such as of days.")
        values = values.real
        arrays.append(values if levels is None else np.array([*levels, None], object)[values])
    return np.stack(arrays, axis=1) if arrays else np.empty((frame.n_rows, 0))
