"""Open a CSV or Parquet file as a frame, in which every cell of a CSV file is still text."""

import csv
import io
import unicodedata
from collections import Counter
from itertools import islice

import charset_normalizer
import pandas as pd

_DELIMITERS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # Among more, a few words are often misjudged.
_LINES_BEFORE_HEADER = 50


def open_table(raw: bytes, label: str) -> pd.DataFrame:
    """Parse a file's bytes. A CSV file's header is its first line that has the column `label`.

    The index counts a CSV file's lines, or a Parquet file's rows, from 1, and is named accordingly.
    """
    if raw.startswith(b"PAR1"):
        frame = pd.read_parquet(io.BytesIO(raw), dtype_backend="pyarrow").rename(columns=str)
        return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))
    decoded = charset_normalizer.from_bytes(raw, cp_isolation=_ENCODINGS, threshold=1).best()
    if decoded is None:
        raise ValueError("it is neither text nor Parquet; save it as CSV in UTF-8.")
    text = io.StringIO(str(decoded), newline=None)
    header_line, delimiter = _find_header(text, label)
    text.seek(0)
    cells = pd.read_csv(
        text,
        sep=delimiter,
        header=None,
        skiprows=header_line,
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
    )
    cells.index = pd.RangeIndex(header_line + 1, header_line + 1 + len(cells), name="line")
    names = cells.iloc[0].tolist()
    frame = cells.iloc[1:].set_axis(names, axis=1).loc[:, [bool(name.strip()) for name in names]]
    if repeated := [name for name, count in Counter(frame.columns).items() if count > 1]:
        raise ValueError(f"it has two columns named {repeated[0]!r}; rename or drop one.")
    is_blank = pd.Series(True, frame.index)
    for _, column in frame.items():
        is_blank &= column.str.strip() == ""
    return frame[~is_blank]


def loosely(name: str) -> str:
    """Return a column's name without what saving or retyping a header tends to change."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def _find_header(text: io.StringIO, label: str) -> tuple[int, str]:
    """Return the header's line, counted from 0, and the delimiter."""
    for number, line in enumerate(islice(text, _LINES_BEFORE_HEADER)):
        for delimiter in _DELIMITERS:
            try:
                names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            except csv.Error:
                continue
            if len(names) > 1 and loosely(label) in map(loosely, names):
                return number, delimiter
    text.seek(0)
    raise ValueError(
        f"it has no header with the column {label!r}, and begins {text.readline(200).strip()!r}; "
        "name a column with --label, and separate columns by commas, semicolons, tabs or bars."
    )
