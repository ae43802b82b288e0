"""Reading SVMlight files, plain or compressed."""

import bz2
import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

_DECOMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {".gz": gzip.open, ".bz2": bz2.open}


class _Lines(io.TextIOWrapper):
    """A text file that yields its lines as bytes, which scikit-learn's parser needs."""

    def __iter__(self) -> Iterator[Any]:
        return map(str.encode, iter(self.readline, ""))


def read_svmlight(file: BinaryIO, path: str) -> tuple[Any, dict[str, Any]]:
    """Return an SVMlight file's features as a CSR matrix, and a dict of its labels and query ids.

    Each index in the file is a column number, counted from 0. The extension of `path` tells whether
    the file is compressed.
    """
    from sklearn.datasets import load_svmlight_file

    decompress = _DECOMPRESSORS.get(os.path.splitext(path)[1].lower())
    try:
        # Only a comment can hold more than ASCII, so its encoding does not matter.
        with _Lines(decompress(file) if decompress else file, "utf-8-sig", "replace") as lines:
            matrix, labels, qid = load_svmlight_file(lines, zero_based=True, query_id=True)
    except (EOFError, OSError, zlib.error) as error:
        raise ValueError(f"{path} is cut short or damaged ({error}); copy it again.") from error
    except (ValueError, OverflowError) as error:
        raise ValueError(
            f"{path} is neither a saved matrix nor an SVMlight file, whose lines are "
            f"`label [qid:N] index:value ...` in UTF-8, with indices ascending: {error!s:.200}"
        ) from error
    if len(labels) == 0:
        raise ValueError(f"{path} holds no rows; pass a saved matrix or an SVMlight file.")
    return matrix, {"label": labels, "qid": qid if len(qid) else None}
