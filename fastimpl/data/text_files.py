"""Reading SVMlight and CSV files, plain or compressed, with the options that follow their path."""

import bz2
import gzip
import io
import os
import re
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, BinaryIO, TextIO
from urllib.parse import parse_qsl

import numpy as np

from fastimpl.data.svmlight import parse
from fastimpl.runtime.errors import XGBoostError

PIECE_CHARACTERS = 2**20
_DECOMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {".gz": gzip.open, ".bz2": bz2.open}
# For each format, these are its options and the patterns of their values.
_OPTIONS = {
    "libsvm": {"indexing_mode": r"-1|0|1"},
    "csv": {"label_column": r"-1|\d+", "weight_column": r"-1|\d+", "delimiter": r'[^\w."\r\n+-]'},
}


def parse_options(query: str) -> dict[str, str]:
    """Validate the text after the question mark of a path, and return its options by name."""
    options = {"format": "libsvm"} | dict(parse_qsl(query, keep_blank_values=True))
    known = {"format": "|".join(_OPTIONS)} | _OPTIONS.get(options["format"], {})
    for name, value in options.items():
        if name not in known or not re.fullmatch(known[name], value):
            offered = (f"format={form} with {', '.join(own)}" for form, own in _OPTIONS.items())
            raise XGBoostError(
                f"The path's option {name}={value} is invalid; use {', or '.join(offered)}."
            )
    return options


def read_text(file: BinaryIO, path: str, options: dict[str, str]) -> tuple[Any, dict[str, Any]]:
    """Return a text file's features, and a dict of its labels and other fields.

    The extension of `path` tells whether the file is compressed.
    """
    features, fields = (_read_csv if options["format"] == "csv" else _read_svmlight)(
        file, path, options
    )
    if features.shape[0] == 0:
        raise ValueError(f"{path} holds no rows; pass a saved matrix, or an SVMlight or CSV file.")
    return features, fields


@contextmanager
def _opened(file: BinaryIO, path: str, form: str) -> Iterator[TextIO]:
    """Decode a file. If it cannot be parsed, the error says that it `form`."""
    decompress = _DECOMPRESSORS.get(os.path.splitext(path)[1].lower())
    try:
        # Only a comment can hold more than ASCII, so its encoding does not matter.
        with io.TextIOWrapper(
            decompress(file) if decompress else file, "utf-8-sig", "replace"
        ) as lines:
            yield lines
    except (EOFError, OSError, zlib.error) as error:
        raise ValueError(f"{path} is cut short or damaged ({error}); copy it again.") from error
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{path} {form}: {error!s:.200}") from error


def _read_svmlight(file: BinaryIO, path: str, options: dict[str, str]) -> tuple[Any, dict]:
    from scipy.sparse import csr_matrix

    form = (
        "is neither a saved matrix nor an SVMlight file, whose lines are "
        "`label [qid:N] index:value ...` in UTF-8, with indices ascending"
    )
    with _opened(file, path, form) as lines:
        pieces = iter(lambda: lines.read(PIECE_CHARACTERS) + lines.readline(), "")
        parsed = [parse(piece.encode()) for piece in chain([""], pieces)]
        labels, qid, sizes, indices, values = map(np.concatenate, zip(*parsed, strict=True))
        mode, has_zero = options.get("indexing_mode", "0"), indices.min(initial=1) == 0
        if mode == "1" and has_zero:
            raise ValueError("it has the index 0, but indexing_mode=1 counts from 1")
    indices -= mode != "0" and not has_zero
    shape = len(labels), int(indices.max(initial=0)) + 1
    matrix = csr_matrix((values, indices, np.cumulative_sum(sizes, include_initial=True)), shape)
    return matrix, {"label": labels, "qid": qid if len(qid) else None}


def _read_csv(file: BinaryIO, path: str, options: dict[str, str]) -> tuple[Any, dict]:
    delimiter = options.get("delimiter", ",")
    other = f"[^{re.escape(delimiter)}]"
    empty_cell = re.compile(rf'(?<!{other})(?:""|NA|{"" if delimiter == " " else " *"})(?!{other})')
    form = (
        f"must hold only numbers between {delimiter!r}, in UTF-8 and without a header. Name "
        "another separator as in `&delimiter=;`, or read the table with pandas and pass the frame"
    )
    with _opened(file, path, form) as lines, warnings.catch_warnings(action="ignore"):
        texts = (line.rstrip("\n") for line in iter(lines.readline, ""))
        filled = (empty_cell.sub("nan", text) for text in texts if text.strip(f" {delimiter}"))
        table = np.loadtxt(filled, delimiter=delimiter, comments=None, quotechar='"', ndmin=2)
    places = {field: int(options.get(f"{field}_column", -1)) for field in ("label", "weight")}
    places = {field: place for field, place in places.items() if place >= 0 and len(table)}
    if len({*places.values()} & {*range(table.shape[1])}) < len(places):
        raise ValueError(
            f"label_column and weight_column must be different columns of {path}, from 0 to "
            f"{table.shape[1] - 1}."
        )
    fields = {field: table[:, place] for field, place in places.items()}
    return np.delete(table, list(places.values()), axis=1), fields
