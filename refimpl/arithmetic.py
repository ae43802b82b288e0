"""Rounding, exp, log and random numbers that give the same bits on every machine.

NumPy's own `exp` and `log` vary with the processor, so the versions here use only `+ - * /`.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

FLOAT32_MAX = float(np.finfo(np.float32).max)
FIXED_POINT_BITS = 30
LN2 = 0.6931471805599453


def saturate(x: ArrayLike) -> np.ndarray:
    """Round to float32, clipping to its largest finite values instead of overflowing."""
    return np.clip(np.asarray(x, np.float64), -FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)


def to_fixed_point(x: ArrayLike, *, keep_positive: bool = False) -> tuple[np.ndarray, float]:
    """Round `x` to int64 multiples of a power of two, and return the multiples and that unit.

    Sums of integers are exact in any order. With `keep_positive`, no positive value rounds to 0.
    """
    x = np.asarray(x, np.float64)
    _, exponent = math.frexp(np.abs(x).max(initial=0.0))
    unit = math.ldexp(1.0, exponent - FIXED_POINT_BITS)
    steps = np.rint(x / unit).astype(np.int64)
    if keep_positive:
        steps[(x > 0) & (steps == 0)] = 1
    return steps, unit


class Gradients(NamedTuple):
    """One output's gradients and Hessians in fixed point."""

    steps: np.ndarray  # int64 (rows, 2)
    grad_unit: float
    hess_unit: float
    weights: np.ndarray | float = 1.0  # the row weights that the derivatives were multiplied by

    @classmethod
    def round(cls, grad: np.ndarray, hess: np.ndarray) -> "Gradients":
        """Put float gradients and Hessians into fixed point, each with a unit of its own."""
        grad_steps, grad_unit = to_fixed_point(grad)
        hess_steps, hess_unit = to_fixed_point(hess, keep_positive=True)
        return cls(np.column_stack([grad_steps, hess_steps]), grad_unit, hess_unit)

    def dispersion(self) -> float:
        """Return the squared gradients over the Hessians: what a useless split gains on average.

        A weight above 1 counts as that many copies of its row.
        """
        grad, scale = self.steps[:, 0].astype(np.float64), 2.0**FIXED_POINT_BITS
        steps = np.rint(grad * grad / np.maximum(self.weights, 1) / scale).astype(np.int64)
        squares, hess = steps.sum() * scale * self.grad_unit**2, self.steps[:, 1].sum()
        return squares / (hess * self.hess_unit) if hess > 0 else 0.0


def horner(coefficients: list[float], x: np.ndarray) -> np.ndarray:
    """Evaluate a polynomial at `x`. The constant term is the first of `coefficients`."""
    result = np.zeros_like(x)
    for coefficient in reversed(coefficients):
        result = result * x + coefficient
    return result


def exp(x: ArrayLike) -> np.ndarray:
    """Return e^x as 2^k * e^r, where r = x - k ln 2 is small enough for a short Taylor series."""
    x = np.clip(np.asarray(x, np.float64), -700.0, 700.0)
    k = np.rint(x * 1.4426950408889634)
    r = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10
    return np.ldexp(horner([1 / math.factorial(n) for n in range(12)], r), k.astype(np.int32))


def log(x: ArrayLike) -> np.ndarray:
    """Return the natural logarithm of a finite `x` of at least 2^-1022.

    With x = m * 2^e, the logarithm is e ln 2 + 2 atanh((m - 1) / (m + 1)).
    """
    m, e = np.frexp(np.asarray(x, np.float64))
    low = m < 0.7071067811865476
    m, e = np.where(low, m + m, m), e - low
    s = (m - 1) / (m + 1)
    return e * LN2 + (s + s) * horner([1 / n for n in range(1, 18, 2)], s * s)


def ln(x: np.ndarray) -> np.ndarray:
    """Return `log` of `x` clipped to [1e-300, 1e300], or NaN where `x` is not finite."""
    return np.where(np.isfinite(x), log(np.clip(np.nan_to_num(x), 1e-300, 1e300)), np.nan)


def sigmoid(m: np.ndarray) -> np.ndarray:
    return 1 / (1 + exp(-m))


def in_order(terms: np.ndarray) -> float:
    """Add the terms from first to last. `np.sum` adds in another order, and rounds differently."""
    return np.cumsum(np.append(0.0, terms))[-1]


def random(key: int, counters: ArrayLike) -> np.ndarray:
    """Return 64 random bits per counter, by SplitMix64, which has no state to save or share."""
    with np.errstate(over="ignore"):
        z = np.uint64(key) + (np.asarray(counters, np.uint64) + 1) * 0x9E3779B97F4A7C15
        z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
        z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    return z ^ (z >> 31)


def random_key(seed: int, *path: int) -> int:
    """Derive the key of one draw from the seed and the draw's purpose, round, tree and so on."""
    key = int(seed) % 2**64
    for step in path:
        key = int(random(key, step))
    return key


def uniform(key: int, counters: ArrayLike) -> np.ndarray:
    """Return one random float64 in (0, 1) per counter."""
    return ((random(key, counters) >> 12) + 0.5) / 2**52
