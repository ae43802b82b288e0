"""Replace each feature value by the number of its bin, so that a tree has few splits to try."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from refimpl.arithmetic import to_fixed_point

MISSING = -1  # the bin of NaN


def as_features(X: ArrayLike) -> np.ndarray:
    """float32 (rows, features), with NaN for missing."""
    with np.errstate(over="ignore"):
        features = np.asarray(X, np.float32) + np.float32(0)  # adding 0 turns -0 into 0
    if features.ndim != 2:
        raise ValueError(f"X has shape {features.shape}; pass (rows, features).")
    if np.isinf(features).any():
        raise ValueError("Input data contains `inf`; write missing values in X as NaN.")
    return features


def is_categorical(feature_types: Sequence[str] | None, n_features: int) -> np.ndarray:
    """One flag per feature. The type "c" marks a column whose numbers only name its levels."""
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
    """For each column, the smallest value in each of its bins, ascending."""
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
    """The bin of each distinct value: a heavy one uses up one, and the rest share evenly."""
    weights = weights.astype(object)  # Python's integers, as the products can pass 2^63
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
    """int (rows, features): the last bin whose cut is not above the value, or else bin 0."""
    bins = np.empty(X.shape, np.int32)
    for feature, column in enumerate(X.T):
        found = np.maximum(np.searchsorted(cuts[feature], column, side="right") - 1, 0)
        known = np.isin(column, cuts[feature]) if categorical[feature] else ~np.isnan(column)
        bins[:, feature] = np.where(known, found, MISSING)
    return bins
