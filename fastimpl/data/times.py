"""Dates, times of day and durations, which become numbers of nanoseconds whatever their unit."""

from typing import Any

import numpy as np

from fastimpl.data.wide import exact_form

DATE, TIME, DURATION = TIME_KINDS = "date", "time", "duration"
KIND_OF_DTYPE = {"M": DATE, "m": DURATION}
# These are the names that pandas gives to the contents of a column of objects.
_KIND_OF_OBJECTS = {
    **dict.fromkeys(("date", "datetime", "datetime64"), DATE),
    **dict.fromkeys(("timedelta", "timedelta64"), DURATION),
    "time": TIME,
}
_MOST_SECONDS = 9_200_000_000  # So many nanoseconds still fit int64.


def nanoseconds(values: np.ndarray) -> np.ndarray:
    """Return datetime64 or timedelta64 values in the exact form of data/wide.py, with NaN for NaT.

    Dates count from 1970. Those over 290 years from then have the precision of float64.
    """
    seconds = values.astype(f"{values.dtype.kind}8[s]")
    whole, part = seconds.view(np.int64), (values - seconds).astype("m8[ns]").view(np.int64)
    exact = exact_form(whole * 10**9 + part)
    far = (whole >= _MOST_SECONDS) | (whole < -_MOST_SECONDS)
    exact[far] = exact_form(whole[far] * 1e9 + part[far])
    exact[np.isnat(values)] = np.nan
    return exact


def pandas_times(array: Any, inferred: str | None = None) -> tuple[np.ndarray, str] | None:
    """Return a pandas column as NumPy times and their kind, or None if it holds something else.

    For a column of objects, `inferred` is the result of `pandas.api.types.infer_dtype`.
    """
    import pandas as pd

    if isinstance(array.dtype, pd.PeriodDtype):
        array = array.to_timestamp()
    kind = _KIND_OF_OBJECTS.get(inferred or "") or KIND_OF_DTYPE.get(array.dtype.kind)
    if kind == DATE:
        return pd.to_datetime(array, utc=True, cache=False).tz_convert(None).to_numpy(), kind
    if kind == TIME:
        array = [None if pd.isna(t) else t.replace(tzinfo=None).isoformat() for t in array]
    return (pd.to_timedelta(array).to_numpy(), kind) if kind else None


def arrow_times(chunked: Any) -> tuple[np.ndarray, str] | None:
    """Do what `pandas_times` does, for an Arrow `ChunkedArray`."""
    import pyarrow as pa

    dtype, types = chunked.type, pa.types
    if types.is_time(dtype):
        return chunked.cast(pa.time64("ns")).cast("int64").cast(pa.duration("ns")).to_numpy(), TIME
    if types.is_duration(dtype):
        return chunked.to_numpy(), DURATION
    return (chunked.to_numpy(), DATE) if types.is_timestamp(dtype) or types.is_date(dtype) else None


def polars_times(series: Any) -> tuple[np.ndarray, str] | None:
    """Do what `pandas_times` does, for a polars `Series`."""
    import polars as pl

    if series.dtype == pl.Time:
        return series.to_physical().cast(pl.Duration("ns")).to_numpy(), TIME
    if not series.dtype.is_temporal():
        return None
    values = series.to_numpy()
    return values, KIND_OF_DTYPE[values.dtype.kind]
