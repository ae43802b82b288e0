"""Data frames with categorical columns."""

import string
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from generators.common import SEED, check_fraction


def unique_random_strings(n_strings: int, seed: int) -> list[str]:
    """Return `n_strings` distinct strings of 8 ASCII letters, in an order set by `seed`."""
    rng = np.random.RandomState(seed)
    letters = np.array(list(string.ascii_letters))
    found: dict[str, None] = {}
    while len(found) < n_strings:
        drawn = letters[rng.randint(len(letters), size=(n_strings - len(found), 8), dtype=np.int32)]
        found.update(dict.fromkeys(drawn.view("U8").ravel().tolist()))
    return list(found)


def make_categorical(
    n_samples: int,
    n_features: int,
    n_categories: int,
    *,
    onehot: bool,
    sparsity: float = 0.0,
    cat_ratio: float = 1.0,
    shuffle: bool = False,
    random_state: int = SEED,
    cat_dtype: DTypeLike = np.int64,
    device: str = "cpu",
) -> tuple[Any, Any]:
    """Return a data frame with categorical columns, and its regression labels.

    Parameters
    ----------
    n_samples, n_features
        The frame's shape. Columns are named "0", "1" and so on.
    n_categories
        The number of levels of a categorical column. Other columns hold integers below this.
    onehot
        Whether to expand the categorical columns into indicator columns.
    sparsity
        The fraction of each column that is made missing.
    cat_ratio
        Each column's chance of being categorical.
    shuffle
        Whether to reorder the columns.
    random_state
        The seed.
    cat_dtype
        The type of the levels. With `np.str_`, separate calls agree on the levels.
    device
        "cpu" for pandas and NumPy, or "cuda" for a cuDF frame and CuPy labels.

    Returns
    -------
    frame, y
        A row's label is 1 plus the sum of its codes and values, before any are made missing.
    """
    import pandas as pd

    on_gpu = device.partition(":")[0] in ("cuda", "gpu")
    if not on_gpu and device != "cpu":
        raise ValueError(f"device={device!r} is unknown; pass 'cpu' or 'cuda'.")
    n_blanks = round(check_fraction("sparsity", sparsity) * n_samples)
    # The order of the draws matters. It keeps the columns' kinds and order independent of the
    # number of rows, and the values independent of `sparsity`.
    rng = np.random.RandomState(random_state)
    categorical = rng.random_sample(n_features) < check_fraction("cat_ratio", cat_ratio)
    shuffle_seed = rng.randint(2**31, dtype=np.int64)
    values = rng.randint(n_categories, size=(n_features, n_samples), dtype=np.int64)
    y = 1.0 + values.sum(axis=0)

    columns = {}
    for index, column in enumerate(values):
        if n_blanks:
            column[rng.permutation(n_samples)[:n_blanks]] = -1
        if not categorical[index]:
            columns[str(index)] = np.where(column < 0, np.nan, column) if n_blanks else column
        elif np.dtype(cat_dtype).kind == "U":
            levels = unique_random_strings(n_categories, index)
            columns[str(index)] = pd.Categorical.from_codes(column, levels)
        else:
            numbers = np.arange(n_categories).astype(cat_dtype)
            columns[str(index)] = pd.Categorical.from_codes(column, numbers)
    frame = pd.DataFrame(columns)
    if onehot:
        frame = pd.get_dummies(frame)
    if shuffle:
        frame = frame.iloc[:, np.random.RandomState(shuffle_seed).permutation(frame.shape[1])]
    return _to_gpu(frame, y) if on_gpu else (frame, y)


def _to_gpu(frame: Any, y: np.ndarray) -> tuple[Any, Any]:
    try:
        import cudf
        import cupy
    except ImportError as error:
        raise ImportError("device='cuda' needs cuDF; install it, or pass device='cpu'.") from error
    return cudf.from_pandas(frame), cupy.asarray(y)
