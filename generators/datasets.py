"""Regression and classification tables."""

from numbers import Real
from typing import Any

import numpy as np

from generators.common import SEED, cached, check_fraction


@cached
def get_california_housing() -> tuple[np.ndarray, np.ndarray]:
    """Return synthetic 20640x8 `(X, y)` on the scales of the California housing table.

    `y` is independent of `X`.
    """
    rng = np.random.RandomState(SEED)
    n_rows = 20640
    # Longitude and latitude have two peaks each: (first peak's share, means, deviations).
    mixtures = [(0.6, (-118.0, -121.9), (0.9, 0.7)), (0.55, (33.9, 37.8), (0.5, 1.0))]
    # Income, age, rooms, bedrooms, population and occupancy are normal: (mean, deviation).
    normals = [(3.9, 1.9), (28.6, 12.6), (5.4, 2.5), (1.1, 0.5), (1425.0, 1100.0), (3.1, 10.4)]
    columns = []
    for share, means, deviations in mixtures:
        peak = (rng.random_sample(n_rows) >= share).astype(int)
        columns.append(rng.normal(np.take(means, peak), np.take(deviations, peak)))
    columns += [rng.normal(mean, deviation, n_rows) for mean, deviation in normals]
    return np.column_stack(columns), rng.normal(2.07, 1.15, n_rows)


def get_ames_housing() -> tuple[Any, np.ndarray]:
    """Return a synthetic 1460x20 frame like the Ames housing table, and its prices.

    Ten columns are normal. Ten are string categoricals, four of them with missing values.
    """
    import pandas as pd

    columns, y = _ames_columns()
    return pd.DataFrame(
        {
            name: pd.Categorical.from_codes(values, levels) if levels else values
            for name, values, levels in columns
        }
    ), y


@cached
def _ames_columns() -> tuple[list[tuple[str, np.ndarray, list[str]]], np.ndarray]:
    """Return each column's name, values and levels, and the prices.

    Arrays are cached, because a frame's pickle would tie the cache to one release of pandas.
    """
    rng = np.random.RandomState(SEED)
    n_rows = 1460
    normals = {
        "Bathrooms": (1.6, 0.6),
        "Bedrooms": (2.9, 0.8),
        "Fireplaces": (0.6, 0.6),
        "GarageArea": (470.0, 210.0),
        "LivingArea": (1500.0, 520.0),
        "LotFrontage": (70.0, 24.0),
        "PoolArea": (3.0, 40.0),
        "PorchArea": (47.0, 66.0),
        "Quality": (6.1, 1.4),
        "YearBuilt": (1971.0, 30.0),
    }
    levels_and_gaps = {
        "BuildingType": (5, 0.0),
        "Foundation": (6, 0.0),
        "HouseStyle": (8, 0.0),
        "LandSlope": (3, 0.0),
        "LotShape": (4, 0.0),
        "RoofStyle": (6, 0.0),
        "Masonry": (4, 0.005),
        "GarageFinish": (3, 0.06),
        "FireplaceQuality": (5, 0.47),
        "PoolQuality": (3, 0.995),
    }
    columns: list[tuple[str, np.ndarray, list[str]]] = [
        (name, rng.normal(*moments, n_rows), []) for name, moments in normals.items()
    ]
    for name, (n_levels, gaps) in levels_and_gaps.items():
        shares = 1 / np.arange(1, n_levels + 1) ** 2
        codes = rng.choice(n_levels, n_rows, p=shares / shares.sum())
        order = rng.permutation(n_rows)
        codes[order[:n_levels]] = np.arange(n_levels)  # This makes every level occur.
        codes[order[n_rows - round(gaps * n_rows) :]] = -1
        columns.append((name, codes, [f"{name}{letter}" for letter in "ABCDEFGH"[:n_levels]]))
    total = np.sum([values for _, values, _ in columns], axis=0)
    y = (total - total.mean()) / total.std() * 79443 + 180921
    return [columns[index] for index in rng.permutation(len(columns))], y


@cached
def get_digits() -> tuple[np.ndarray, np.ndarray]:
    """Return `(X, y)` of scikit-learn's 1797x64 table of images of 10 digits."""
    from sklearn.datasets import load_digits

    return load_digits(return_X_y=True)


@cached
def get_cancer() -> tuple[np.ndarray, np.ndarray]:
    """Return `(X, y)` of scikit-learn's 569x30 breast-cancer table, which has 2 classes."""
    from sklearn.datasets import load_breast_cancer

    return load_breast_cancer(return_X_y=True)


@cached
def get_sparse() -> tuple[np.ndarray, np.ndarray]:
    """Return 2000x100 `(X, y)`, with `y` linear in ten columns and 75% of the cells then NaN."""
    rng = np.random.RandomState(SEED)
    X = rng.standard_normal((2000, 100))
    informative = rng.permutation(100)[:10]
    y = (X[:, informative] * rng.uniform(0, 100, 10)).sum(axis=1)
    X[rng.random_sample(X.shape) < 0.75] = np.nan
    return X, y


@cached
def make_sparse_regression(
    n_samples: int, n_features: int, sparsity: float | Real, as_dense: bool
) -> tuple[Any, np.ndarray]:
    """Return `(X, y)`, where the fraction `sparsity` of the cells of `X` is missing.

    `X` has shape (n_samples, n_features) and values in (0, 1). It is a CSR matrix, or with
    `as_dense` an array with NaN for missing. `y` sums each row's entries, each times its own random
    factor in [0, 0.2).
    """
    import scipy.sparse

    rng = np.random.RandomState(SEED)
    n_cells = n_samples * n_features
    n_entries = round(n_cells * (1 - check_fraction("sparsity", sparsity)))
    if 4 * n_entries > n_cells:
        cells = np.sort(rng.permutation(n_cells)[:n_entries])
    else:  # Redrawing the few repeats takes time in proportion to the entries, not to the cells.
        cells = np.empty(0, np.int64)
        while len(cells) < n_entries:
            drawn = rng.randint(n_cells, size=n_entries - len(cells), dtype=np.int64)
            cells = np.sort(np.append(cells, drawn))
            cells = cells[np.diff(cells, prepend=-1) > 0]
    rows, columns = np.divmod(cells, max(n_features, 1))
    # Multiples of 2**-24 stay strictly between 0 and 1 when they are read as float32.
    values = rng.randint(1, 2**24, n_entries, dtype=np.int32) / 2**24
    y = np.bincount(rows, values * rng.uniform(0, 0.2, n_entries), n_samples).astype(np.float64)
    if not as_dense:
        return scipy.sparse.csr_matrix((values, (rows, columns)), (n_samples, n_features)), y
    X = np.full((n_samples, n_features), np.nan)
    X[rows, columns] = values
    return X, y
