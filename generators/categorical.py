"""Data frames with categorical columns."""

import string
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from generators.common import SEED, check_fraction


def unique_random_strings(n_strings: int, seed: int) -> list[str]:
    """Distinct strings of 8 ASCII letters, in drawing order."""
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
    """A frame whose columns are categorical with probability `cat_ratio`, and labels.

    `y` is 1 plus the row's codes and values, before `sparsity` of each column is blanked.
    """
    import pandas as pd

    on_gpu = device.partition(":")[0] in ("cuda", "gpu")
    if not on_gpu and device != "cpu":
        raise ValueError(f"device={device!r} is unknown; pass 'cpu' or 'cuda'.")
    n_blanks = round(check_fraction("sparsity", sparsity) * n_samples)
    # Drawn in this order, the columns' kinds and places do not depend on the number of rows,
    # nor the values on the blanks.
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
