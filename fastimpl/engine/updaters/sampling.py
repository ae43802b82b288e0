"""Sampling rows by the size of their gradients. See "Randomness" in docs/arithmetic.md."""

from collections.abc import Iterator, Sequence

import numpy as np

from fastimpl.backends.protocol import Scores, finite_largest
from fastimpl.data.arrays import saturate
from fastimpl.data.cuts import fixed_point_unit
from fastimpl.formulas.draws import sampling_threshold
from fastimpl.formulas.functions import uniform


def gradient_samples(scores: Scores, share: float, keys: Sequence[Sequence[int]]) -> Iterator[int]:
    """Replace the gradients with one sample of them after another, and yield each one's number.

    `keys` has each sample's random key for each output.
    """
    largest = finite_largest(scores.largest_gradients())
    if scores.device_work is not None:
        yield from scores.device_work.gradient_samples(largest, share, keys)
        return
    grad, hess = scores.gradients()
    for number, own_keys in enumerate(keys):
        outputs = zip(grad.T, hess.T, own_keys, strict=True)
        samples = [sample_by_gradient(g, h, share, key) for g, h, key in outputs]
        scores.set_gradients(*map(np.column_stack, zip(*samples, strict=True)))
        yield number


def sample_by_gradient(
    grad: np.ndarray, hess: np.ndarray, subsample: float, key: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sample the rows of one output, and return its weighted gradients and Hessians as float32.

    A dropped row has zeros, and a kept row is divided by its chance of being kept.
    """
    divisor = sample_divisors(grad[:, None], hess[:, None], subsample, key)
    return saturate(grad / divisor), saturate(hess / divisor)


def sample_divisors(grad: np.ndarray, hess: np.ndarray, subsample: float, key: int) -> np.ndarray:
    """Draw one sample for all the outputs of float64 (rows, outputs) gradients and Hessians.

    Return each kept row's chance of being kept, and infinity for the other rows.
    """
    squares = np.zeros(len(grad))
    for own_grad, own_hess in zip(grad.T, hess.T, strict=True):
        (g, h), unit = fixed_point_pair(own_grad, own_hess), _unit(own_grad)
        ratio = float(np.abs(g).sum()) / float(h.sum()) if h.sum() > 0 else 0.0
        squares += (g.astype(np.float64) ** 2 + (ratio * h) ** 2) * (unit * unit)
    size = _fixed_point(np.sqrt(squares))

    def survey(limit: float) -> tuple[int, int, int]:
        within = size[size <= limit]
        return len(within), int(within.sum()), int(within.max(initial=-1))

    threshold, largest_unsure = sampling_threshold(len(size), subsample, survey)
    chance = np.where(size > largest_unsure, 1.0, size / threshold)

    kept = uniform(key, np.arange(len(size))) < chance
    return np.where(kept, chance, np.inf)


def fixed_point_pair(grad: np.ndarray, hess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Round one output's gradients and Hessians to int64, as a part does when a tree starts."""
    steps = _fixed_point(hess)
    return _fixed_point(grad), steps + ((hess > 0) & (steps == 0))


def _fixed_point(values: np.ndarray) -> np.ndarray:
    return np.rint(values / _unit(values)).astype(np.int64)


def _unit(values: np.ndarray) -> float:
    return fixed_point_unit(np.abs(values).max(initial=0))
