"""Margins, gradients and losses of rows held on the host."""

from fractions import Fraction
from functools import cached_property

import numpy as np

from fastimpl.backends.protocol import RowData
from fastimpl.formulas import exact_sum, losses
from fastimpl.formulas.formula import Formula
from fastimpl.runtime.processor import kernels


class CpuScores:
    """Implements the `Scores` protocol. `margin`, `grad` and `hess` are float32 (outputs, rows).

    The kernels point into those arrays: write to them, but never replace them.
    """

    device_work = None

    def __init__(self, n_rows: int, rows: RowData, n_threads: int) -> None:
        self.n_rows = n_rows
        self.margin = np.zeros((rows.n_outputs, n_rows), np.float32)
        self.gradient_weights: np.ndarray | None = None
        labels = None if rows.labels is None else _on_host(rows.labels.T)
        self._weights = None if rows.weights is None else _on_host(rows.weights)
        if self._weights is not None and self._weights.shape != (n_rows,):
            raise ValueError(f"weight has shape {self._weights.shape}; pass {n_rows} values.")
        self._label_shape = None if labels is None else labels.shape[::-1]
        self._kernel = kernels(__package__, "losses").Rows(
            self.margin, labels, self._weights, n_threads
        )
        self._largest: np.ndarray | None = None
        self._total_weight: list[Fraction | float] = []
        if self._weights is None:
            self._total_weight.append(Fraction(n_rows))

    @cached_property
    def _gradient_pair(self) -> tuple[np.ndarray, np.ndarray]:
        pair = np.zeros(self.margin.shape, np.float32), np.zeros(self.margin.shape, np.float32)
        self._kernel.attach_gradients(*pair)
        return pair

    @property
    def grad(self) -> np.ndarray:
        return self._gradient_pair[0]

    @property
    def hess(self) -> np.ndarray:
        return self._gradient_pair[1]

    def margins(self) -> np.ndarray:
        return self.margin.T.copy()

    def set_margins(self, margins: np.ndarray) -> None:
        self.margin.T[...] = _on_host(margins)

    def compute_gradients(self, formula: Formula) -> None:
        self._check(formula, needs_gradients=True)
        self.gradient_weights = self._weights
        self._largest = self._kernel.gradients(*formula)

    def set_gradients(self, grad: np.ndarray, hess: np.ndarray) -> None:
        self.grad.T[...] = _on_host(grad)
        self.hess.T[...] = _on_host(hess)
        self.gradient_weights = None
        self._largest = self._kernel.largest_unweighted()

    def gradients(self) -> tuple[np.ndarray, np.ndarray]:
        weights = 1.0 if self.gradient_weights is None else self.gradient_weights[:, None]
        grad, hess = (np.multiply(x.T, weights, dtype=np.float64) for x in self._gradient_pair)
        return grad, hess

    def largest_gradients(self) -> np.ndarray:
        return np.zeros((len(self.margin), 2)) if self._largest is None else self._largest

    def totals(self, formula: Formula) -> list[Fraction | float]:
        self._check(formula, needs_gradients=formula.kind in losses.GRADIENT_TERMS)
        # The last total is the rows' weight. It never changes, so it is summed only once.
        count = losses.term_count(formula.kind, len(self.margin)) - len(self._total_weight)
        totals = [*map(exact_sum.value, self._kernel.limbs(*formula, count)), *self._total_weight]
        self._total_weight = totals[-1:]
        return totals

    def _check(self, formula: Formula, needs_gradients: bool) -> None:
        formula.check(self.n_rows, len(self.margin), self._label_shape)
        if needs_gradients:
            _ = self._gradient_pair


def _on_host(array: np.ndarray) -> np.ndarray:
    """Return a NumPy or CuPy array as a contiguous float32 NumPy array."""
    return np.ascontiguousarray(array.get() if hasattr(array, "get") else array, np.float32)
