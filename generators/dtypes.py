"""Pairs `(plain, typed)` of the same values in two types, which a library must read alike."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from generators.common import SEED

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
C_INTEGERS = [
    f"{sign}{name}" for sign in ("", "u") for name in ("byte", "short", "intc", "long", "longlong")
]
NUMPY_TYPES = [*INTEGERS, *C_INTEGERS, "intp", "uintp", "float16", "float32", "float64"]

# The third row is replaced in each frame.
WHOLE = [[1, 4], [2, 0], [0, 0], [3, 2]]
FRACTIONAL = [[0.5, 4.0], [2.0, 0.0], [0.0, 0.0], [-3.25, 2.0]]
FLAGS = [[True, False], [False, True], [False, False], [True, True]]
CODES = [[0, 2], [1, 1], [0, 0], [2, 0]]
LEVELS = [[10, 30], [20, 20], [0, 0], [30, 10]]


def np_dtypes(n_samples: int, n_features: int) -> Iterator[tuple[np.ndarray, Any]]:
    """Yield `(plain, typed)` pairs of shape (n_samples, n_features) for each NumPy type.

    `typed` holds integers from 0 to 126, as an array, nested lists and a frame. The last two pairs
    hold booleans. `plain` is an int32 array.
    """
    import pandas as pd

    rng = np.random.RandomState(SEED)
    plain = rng.randint(127, size=(n_samples, n_features), dtype=np.int32)
    for name in NUMPY_TYPES:
        typed = plain.astype(getattr(np, name))
        for container in (typed, typed.tolist(), pd.DataFrame(typed, copy=True)):
            yield plain.copy(), container
    plain = rng.randint(2, size=plain.shape, dtype=np.int32)
    yield plain.copy(), plain.astype(bool)
    yield plain.copy(), pd.DataFrame(plain.astype(bool))


def pd_dtypes() -> Iterator[tuple[Any, Any]]:
    """Yield `(plain, typed)` pairs of 4x2 frames for each nullable or categorical pandas type.

    The third row is null, in each spelling that the type takes. Float types also come as Series.
    `plain` is float32, and holds the codes of a categorical.
    """
    import pandas as pd

    for null in (np.nan, None, pd.NA):
        for name in INTEGERS:
            yield _pair(WHOLE, null, name.replace("u", "U").replace("i", "I"))
        for name in ("Float32", "Float64"):
            plain, typed = _pair(FRACTIONAL, null, name)
            yield plain, typed
            yield plain["f0"].copy(), typed["f0"].copy()
        yield _frame(CODES, np.nan, "float32"), _frame(LEVELS, null, "category")
    for null in (None, pd.NA):
        yield _pair(FLAGS, null, "boolean")


def pd_arrow_dtypes() -> Iterator[tuple[Any, Any]]:
    """Yield `(plain, typed)` pairs of 4x2 frames for each Arrow-backed pandas type.

    The third row is null in some pairs and zero in the others. `plain` is float32.
    """
    import pandas as pd

    for third in (None, pd.NA, 0):
        for name in INTEGERS:
            yield _pair(WHOLE, third, f"{name}[pyarrow]")
        for name in ("float", "float32", "double", "float64"):
            yield _pair(FRACTIONAL, third, f"{name}[pyarrow]")
    for third in (pd.NA, False):
        yield _pair(FLAGS, third, "bool[pyarrow]")


def _pair(rows: list[Any], third: Any, dtype: str) -> tuple[Any, Any]:
    plain_third = third if isinstance(third, int) else np.nan
    return _frame(rows, plain_third, "float32"), _frame(rows, third, dtype)


def _frame(rows: list[Any], third: Any, dtype: str) -> Any:
    import pandas as pd

    columns = zip(rows[0], rows[1], (third, third), rows[3], strict=True)
    return pd.DataFrame(
        {f"f{index}": pd.Series(list(values), dtype=dtype) for index, values in enumerate(columns)}
    )
