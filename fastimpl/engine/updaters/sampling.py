"""Sampling rows by the size of their gradients. See "Randomness" in docs/arithmetic.md."""

import numpy as np

from fastimpl.data.arrays import saturate
from fastimpl.data.cuts import fixed_point_unit
from fastimpl.formulas.functions import uniform


def sample_by_gradient(
    grad: np.ndarray, hess: np.ndarray, subsample: float, key: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sample the rows of one output, and return its weighted gradients and Hessians as float32.

    A dropped row has zeros, and a kept row is divided by its chance of being kept.
    """
    g, h = _fixed_point(grad), _fixed_point(hess)
    h += (hess > 0) & (h == 0)
    ratio = float(np.abs(g).sum()) / float(h.sum()) if h.sum() > 0 else 0.0
    size = _fixed_point(np.sqrt(g.astype(np.float64) ** 2 + (ratio * h) ** 2))

    threshold, unmarked = np.inf, size
    while len(unmarked):
        room = subsample * len(size) - (len(size) - len(unmarked))
        threshold = float(unmarked.sum()) / room if room > 0 else np.inf
        if unmarked.max() <= threshold:
            break
        unmarked = unmarked[unmarked <= threshold]
    marked = size > unmarked.max(initial=-1)
    chance = np.where(marked, 1.0, size / (threshold or 1.0))

    kept = uniform(key, np.arange(len(size))) < chance
    divisor = np.where(kept, chance, np.inf)
    return saturate(grad / divisor), saturate(hess / divisor)


def _fixed_point(values: np.ndarray) -> np.ndarray:
    return np.rint(values / fixed_point_unit(np.abs(values).max(initial=0))).astype(np.int64)
