"""Replace each feature value by the number of its bin, so that a tree has few splits to try."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from refimpl.arithmetic import to_fixed_point

MISSING = -1  # the bin of NaN


def as_features(X: ArrayLike) -> np.ndarray:
    """Convert `X` to float32 (rows, features), with NaN for missing. Refuse infinity."""
    with np.errstate(over="ignore"):
        features = np.asarray(X, np.float32) + np.float32(0)  # adding 0 turns -0 into 0
    if features.ndim != 2:
        raise ValueError(f"X has shape {features.shape}; pass (rows, features).")
    if np.isinf(features).any():
        raise ValueError("Input data contains `inf`; write missing values in X as NaN.")
    return features


def is_categorical(feature_types: Sequence[str] | None, n_features: int) -> np.ndarray:
    """Return one flag per feature. The type "c" marks a column of category codes."""
    if feature_types is None:
        return np.zeros(n_features, bool)
    return np.array([kind == "c" for kind in feature_types], bool)


def quantile_cuts(
    X: ArrayLike,
    max_bin: int = 256,
    *,
    weight: ArrayLike | None = None,
    feature_types: Sequence[str] | None = None,
) -> list[np.ndarray]:
    """Return each column's cuts: the smallest value in each of its bins, ascending.

    A numeric column of `X` gets at most `max_bin` bins, of about equal row `weight`. A column that
    `feature_types` marks "c" gets a bin for each category level. Rows of zero weight are ignored.
    """
    X = as_features(X)
    weight = np.ones(len(X)) if weight is None else np.asarray(weight, np.float32)
    steps, _ = to_fixed_point(weight, keep_positive=True)
    X, steps = X[steps > 0], steps[steps > 0]
    cuts = []
    for column, categorical in zip(X.T, is_categorical(feature_types, X.shape[1]), strict=True):
        present = ~np.isnan(column)
        values, value_of_row = np.unique(column[present], return_inverse=True)
        # Eight or sixteen bits must number the bins and "missing" too.
        limit = max_bin - 1 if max_bin in (256, 65536) and not present.all() else max_bin
        if len(values) > limit and not categorical:
            weights = np.zeros(len(values), np.int64)
            np.add.at(weights, value_of_row, steps[present])
            _, first_in_bin = np.unique(_share_bins(weights, limit), return_index=True)
            values = values[first_in_bin]
        cuts.append(values)
    return cuts


def _share_bins(weights: np.ndarray, n_bins: int) -> np.ndarray:
    """Return the bin of each distinct value, given the values' weights in ascending order of value.

    A heavy value, which outweighs an even share, uses up one bin. The light values share the other
    bins evenly by weight.
    """
    weights = weights.astype(object)  # The products can pass 2^63, so use Python's integers.
    heavy = np.zeros(len(weights), bool)
    while True:
        light = np.where(heavy, 0, weights)
        light_total, light_bins = light.sum(), n_bins - int(heavy.sum())
        newly_heavy = light * light_bins > light_total
        if not newly_heavy.any():
            break
        heavy |= newly_heavy
    heavy_below, light_below = np.cumsum(heavy) - heavy, np.cumsum(light) - light
    return heavy_below + (light_below * light_bins // light_total).astype(np.int64)


def bin_features(X: np.ndarray, cuts: list[np.ndarray], categorical: np.ndarray) -> np.ndarray:
    """Return the bin of each value: the last bin whose cut is not above it, or else bin 0.

    The result is int32 (rows, features). NaN and category levels without a bin become `MISSING`.
    """
    bins = np.empty(X.shape, np.int32)
    for feature, column in enumerate(X.T):
        found = np.maximum(np.searchsorted(cuts[feature], column, side="right") - 1, 0)
        known = np.isin(column, cuts[feature]) if categorical[feature] else ~np.isnan(column)
        bins[:, feature] = np.where(known, found, MISSING)
    return bins
