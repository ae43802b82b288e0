"""Warnings for columns whose values differ only beyond the precision of float32.

Such a column is called blurred: many of its neighbouring values become equal in float32. Wide
values (see wide.py) keep their precision, so only fractions can be blurred.
"""

import numpy as np

from fastimpl.data.arrays import as_float32
from fastimpl.data.wide import WIDE, may_be_rounded
from fastimpl.runtime.errors import warn

SAMPLE_ROWS = 256
SAMPLE_ENTRIES = 8192
# Float32 merges a few neighbours in any long column of measurements, which does no harm.
LOST_SHARE = 0.25
# Floats within this relative distance count as one number, reached by different roundings.
ROUNDING_NOISE = 2.0**-44
FEW_STEPS = 2.0**-20  # This relative distance spans 8 to 16 float32 values.


def may_lose_precision(dtype: np.dtype) -> bool:
    """Tell whether this type has fractions that float32 cannot hold."""
    return dtype.kind == "f" and dtype.itemsize > 4


def sample_rows(values: np.ndarray) -> np.ndarray:
    """Return up to SAMPLE_ROWS evenly spaced rows."""
    return values[:: max(1, -(-len(values) // SAMPLE_ROWS))]


def blurred_columns(sample: np.ndarray) -> np.ndarray:
    """Return the numbers of the blurred columns in a dense sample of rows."""
    gaps, lost = _gaps(np.sort(sample.T, axis=1))
    return np.flatnonzero(lost.sum(axis=1) > LOST_SHARE * gaps.sum(axis=1))


def blurred_sparse_columns(indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the numbers of the blurred columns, judging by the first entries of a CSR matrix."""
    indices, values = indices[:SAMPLE_ENTRIES], values[:SAMPLE_ENTRIES]
    order = np.lexsort((values, indices))
    indices = indices[order]
    gaps, lost = _gaps(values[order])
    columns, column_of_gap = np.unique(indices[1:], return_inverse=True)
    within = indices[1:] == indices[:-1]
    n_gaps, n_lost = (np.bincount(column_of_gap, mask & within) for mask in (gaps, lost))
    return columns[n_lost > LOST_SHARE * n_gaps]


def _gaps(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two masks: where sorted neighbours differ, and where float32 then merges them."""
    below, above = ordered[..., :-1], ordered[..., 1:]
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = above - below > ROUNDING_NOISE * np.abs(above)
    rounded = as_float32(ordered)
    return gaps, gaps & (rounded[..., :-1] == rounded[..., 1:]) & (np.abs(above) < WIDE)


def check_labels(labels: np.ndarray) -> bool:
    """Warn if the labels differ but span only a few float32 values, and tell whether they do."""
    if not (labels.size and may_be_rounded(labels.dtype)):
        return False
    low, high = float(labels.min()), float(labels.max())
    if is_blurred := ROUNDING_NOISE * abs(high) < high - low < FEW_STEPS * abs(high):
        warn(
            f"Labels from {low!r} to {high!r} all but coincide in float32, the precision of "
            "labels, so little can be learned. Subtract an offset, such as the minimum."
        )
    return is_blurred


def warn_of_blur(labels: list[str]) -> None:
    """Give one warning for all the blurred columns, which `labels` names."""
    if labels:
        more = f" and {len(labels) - 1} more" if len(labels) > 1 else ""
        warn(
            f"Distinct values of {labels[0]}{more} coincide in float32, the precision of features, "
            "so no tree can split between them. Subtract an offset, such as the minimum."
        )
