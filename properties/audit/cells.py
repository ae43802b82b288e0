"""Convert a table's cells to numbers, times or category codes, or name the first bad cell.

The model says which each column must be, so no type is guessed.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa

# These are the spellings of a missing value that pandas, R and spreadsheets write.
_MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none")
_BOOLEANS = {"true": "1", "false": "0"}
_SPACES = " \xa0\u202f'"  # Some countries group digits with these.


def numbers(column: pd.Series, whole: bool = False) -> pd.Series:
    """Return a column as float64, or with `whole` as exact integers if it holds only those."""
    if not _is_text(column):
        keeps_digits = whole and pd.api.types.is_integer_dtype(column)
        return column.astype("Int64" if keeps_digits else "Float64")
    text = column.astype("str").str.strip().str.lower().replace(_BOOLEANS)
    text = text.str.replace("\N{MINUS SIGN}", "-")
    text = _with_decimal_points(text.mask(text.isin(_MISSING)), column)
    for kind in ("int64", "float64")[not whole :]:
        try:
            return text.str.removeprefix("+").astype(f"{kind}[pyarrow]").astype(kind.title())
        except ValueError:
            continue
    is_bad = text.notna() & pd.to_numeric(text, errors="coerce").isna()
    refuse(column, is_bad, "is not a plain number; save the table without formatting")


def codes(column: pd.Series, levels: Sequence[Any], what: str) -> np.ndarray:
    """Return each cell's place in `levels`, or -1 if it is missing. `what` names the levels."""
    if levels and isinstance(levels[0], str):
        known, text = pd.Index(levels, dtype="str"), column.astype("str")
        found = known.get_indexer(text)
        stripped = text.str.strip()
        is_missing = text.isna() | stripped.str.lower().isin(_MISSING)
        for form in ("NFC", "NFD") if (found < 0).any() else ():  # Accents have two spellings.
            found[found < 0] = known.get_indexer(stripped[found < 0].str.normalize(form))
    else:
        values = numbers(column, whole=True)
        places = {level: place for place, level in enumerate(levels)}
        rounded = {np.float32(level).item(): place for level, place in places.items()}
        # A float32 level is printed with few digits, which float64 reads as another number.
        each = {
            value: places.get(value, rounded.get(np.float32(value).item(), -1) if value % 1 else -1)
            for value in values.dropna().unique().tolist()
        }
        found, is_missing = values.map(each).fillna(-1).to_numpy(np.int64), values.isna()
    if (is_unknown := (found < 0) & ~is_missing).any():
        refuse(column, is_unknown, f"is not among the model's {what}, {list(levels)!r:.200}")
    return found


def times(column: pd.Series, kind: str) -> Any:
    """Return a column of the kind "date", "time" or "duration" in a type that says so."""
    if not pd.api.types.is_string_dtype(column):
        return column.array
    text = column.astype("str").str.strip()
    text = text.mask(text.str.lower().isin(_MISSING))
    if kind == "date":
        values = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    else:
        values = pd.to_timedelta(text, errors="coerce")
    if (is_bad := values.isna() & text.notna()).any():
        example = "2024-01-31 23:59:00" if kind == "date" else "23:59:00"
        refuse(column, is_bad, f"is not a {kind} in the form {example}")
    if kind == "time":
        nanoseconds = pa.array(values.dt.as_unit("ns")).cast(pa.int64())
        return pd.arrays.ArrowExtensionArray(nanoseconds.cast(pa.time64("ns")))
    return values.array


def refuse(column: pd.Series, is_bad: Any, complaint: str) -> NoReturn:
    """Raise a `ValueError` that names the first bad cell by its place and its value."""
    at = int(np.argmax(np.asarray(is_bad)))
    place = f"{column.index.name} {column.index[at]}, column {column.name!r}"
    raise ValueError(f"{place}: {column.iloc[at]!r:.80} {complaint}.")


def _is_text(column: pd.Series) -> bool:
    return not (pd.api.types.is_numeric_dtype(column) or pd.api.types.is_bool_dtype(column))


def _with_decimal_points(text: pd.Series, column: pd.Series) -> pd.Series:
    """Remove separators of thousands, and replace decimal commas, unless both readings fit."""
    has_comma = text.str.contains(",", regex=False)
    if not text.str.contains(f"[,{_SPACES}]").any():
        return text
    readings = []
    for decimal, thousands in (".", f"[,{_SPACES}]"), (",", f"[.{_SPACES}]"):
        number = rf"[-+]?(\d*|[1-9]\d{{0,2}}({thousands}\d{{3}})+)([{decimal}]\d*)?(e[-+]?\d+)?"
        if text.dropna().str.fullmatch(number).all():
            readings.append(text.str.replace(thousands, "", regex=True).str.replace(",", "."))
    if len(readings) == 2 and has_comma.any():
        refuse(column, has_comma, "has a comma that could mark thousands or decimals; remove it")
    return readings[0] if readings else text
