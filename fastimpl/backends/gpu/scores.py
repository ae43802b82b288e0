"""Margins, gradients and losses of rows held on a device."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fastimpl.backends.gpu.launcher import Buffer, Launcher, Scratch
from fastimpl.backends.gpu.ranking import DeviceCurves, DeviceMeasure, DevicePairs
from fastimpl.backends.gpu.sampling import sample_output
from fastimpl.backends.protocol import DeviceWork, Masses, Pairing, QueryMeasure, RowData
from fastimpl.formulas import exact_sum, losses
from fastimpl.formulas.formula import Formula

# Ranking a query takes the square of its length in steps, so the host sorts longer ones sooner.
LONGEST_QUERY = 2**14


class GpuScores:
    """The `Scores` and `DeviceWork` protocols. On the device, arrays are (outputs, rows)."""

    def __init__(self, launcher: Launcher, n_rows: int, rows: RowData) -> None:
        if rows.weights is not None and rows.weights.shape != (n_rows,):
            raise ValueError(f"weight has shape {rows.weights.shape}; pass {n_rows} values.")
        self.n_rows, self.shape = n_rows, (n_rows, rows.n_outputs)
        self._launcher, self._scratch = launcher, Scratch(launcher)
        self._shape = rows.n_outputs, n_rows
        self._nbytes = 4 * rows.n_outputs * n_rows
        self._label_shape = None if rows.labels is None else rows.labels.shape
        self._labels = None if rows.labels is None else self._upload(rows.labels.T)
        self._weights = None if rows.weights is None else self._upload(rows.weights)
        self._gradients_weighted = False
        self._copies: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        self._margin = self._filled(launcher.empty(self._nbytes), np.zeros(rows.n_outputs))

    @cached_property
    def _gradients(self) -> tuple[Buffer, ...]:
        zeros = np.zeros(self._shape[0])
        return tuple(self._filled(self._launcher.empty(self._nbytes), zeros) for _ in range(2))

    def margins(self) -> np.ndarray:
        return np.ascontiguousarray(self._download(self._margin))

    def set_margins(self, margins: np.ndarray) -> None:
        self._assign(self._margin, margins)

    def compute_gradients(self, formula: Formula) -> None:
        self._gradients_weighted = self._weights is not None
        rows = self._rows(self._gradients_weighted, self._gradients)
        groups = self._launcher.groups_for(self.n_rows)
        self._launcher.run("compute_gradients", groups, *rows, *self._checked(formula))

    def set_gradients(self, grad: np.ndarray, hess: np.ndarray) -> None:
        self._gradients_weighted = False
        for buffer, values in zip(self._gradients, (grad, hess), strict=True):
            self._assign(buffer, values)

    def gradients(self) -> tuple[np.ndarray, np.ndarray]:
        weights: Any = 1.0
        if self._gradients_weighted:
            weights = self._launcher.download(self._weights, np.float32, (self.n_rows, 1))
        grad, hess = (self._download(b).astype(np.float64) * weights for b in self._gradients)
        return grad, hess

    def largest_gradients(self) -> np.ndarray:
        largest, *shape = self._measure_gradients()
        return self._launcher.download(largest, np.int64, (*shape, 2)).max(axis=0).view(np.float64)

    def _measure_gradients(self) -> tuple[Buffer, int, int]:
        """Return a buffer of the largest magnitudes, and its numbers of slices and of outputs."""
        n_outputs = self._shape[0]
        n_slices = self._slices(n_outputs)
        largest = self._scratch.room("largest", 16 * n_slices * n_outputs)
        rows = self._rows(self._gradients_weighted, self._gradients)
        self._launcher.run("measure_gradients", n_slices * n_outputs, *rows, largest)
        return largest, n_slices, n_outputs

    def totals(self, formula: Formula) -> list[Fraction | float]:
        launcher, n_terms = self._launcher, losses.term_count(formula.kind, self._shape[0])
        gradients = self._gradients if formula.kind in losses.GRADIENT_TERMS else (None, None)
        predictions = self._scratch.room("predictions", self._nbytes) if formula.kind >> 8 else None
        shape = n_terms, exact_sum.LIMBS
        totals = self._scratch.holding("totals", np.zeros(shape, np.int64))
        arguments = *self._rows(self._weights is not None, gradients), *self._checked(formula)
        groups = self._slices(n_terms) * n_terms
        launcher.run("sum_terms", groups, *arguments, n_terms, predictions, totals)
        return [*map(exact_sum.value, launcher.download(totals, np.int64, shape))]

    @property
    def device_work(self) -> DeviceWork | None:
        return self if self.n_rows else None

    def suits(self, queries: Any) -> bool:
        return queries.longest <= LONGEST_QUERY and self.shape == (len(queries.labels), 1)

    def compute_pair_gradients(
        self, pairing: Pairing, key: int, biases: np.ndarray | None
    ) -> np.ndarray | None:
        self._gradients_weighted = False
        pairs = self._copy_of(pairing, DevicePairs)
        return pairs.write_gradients(self._margin, key, biases, self._gradients)

    def query_figures(self, measure: QueryMeasure, link: int) -> np.ndarray:
        return self._copy_of(measure, DeviceMeasure).figures(self._linked(link))

    def areas(self, curve: str, link: int, masses: Iterable[Masses]) -> list[float]:
        def send(launcher: Launcher, _: Scratch, own: Masses) -> Buffer:
            return launcher.upload(own.values)

        scores, outputs = self._linked(link), zip(range(self._shape[0]), masses, strict=True)
        return [self._curves.area(curve, scores, k, self._copy_of(own, send)) for k, own in outputs]

    def gradient_samples(
        self, largest: list[list[float]], share: float, keys: Sequence[Sequence[int]]
    ) -> Iterator[int]:
        launcher, originals, weighted = self._launcher, self._gradients, self._gradients_weighted
        if len(keys) > 1:
            originals = tuple(self._scratch.room(name, self._nbytes) for name in ("grad", "hess"))
            for copy, buffer in zip(originals, self._gradients, strict=True):
                launcher.copy(copy, buffer, self._nbytes)
        self._gradients_weighted = False
        for number, own_keys in enumerate(keys):
            for k, key in enumerate(own_keys):
                rows = *originals, self._weights, weighted, self.n_rows, k
                sample_output(
                    launcher, self._scratch, rows, largest[k], (share, key), self._gradients
                )
            yield number

    @cached_property
    def _curves(self) -> DeviceCurves:
        return DeviceCurves(self._launcher, self._scratch, self.n_rows)

    def _copy_of(self, original: Any, send: Callable[[Launcher, Scratch, Any], Any]) -> Any:
        if original not in self._copies:
            self._copies[original] = send(self._launcher, self._scratch, original)
        return self._copies[original]

    def _linked(self, link: int) -> Buffer:
        if not link:
            return self._margin
        predictions = self._scratch.room("predictions", self._nbytes)
        arguments = link, self._margin, *self.shape, False, predictions
        self._launcher.run("apply_link", self._launcher.groups_for(self.n_rows), *arguments)
        return predictions

    def _slices(self, n_jobs: int) -> int:
        """Into how many slices to cut the rows, for that many jobs at once to fill the device."""
        return max(1, self._launcher.groups_for(self.n_rows * n_jobs) // n_jobs)

    def _rows(self, weighted: bool, gradients: tuple[Buffer, ...]) -> tuple[Any, ...]:
        """ROWS_PARAMETERS of kernels/scores.c."""
        label_stride = 0 if self._label_shape == (self.n_rows, 1) else self.n_rows
        per_row = self._labels, label_stride, self._weights, weighted
        return self._margin, *per_row, *gradients, *self._shape

    def _checked(self, formula: Formula) -> tuple[int, Buffer]:
        formula.check(self.n_rows, self._shape[0], self._label_shape)
        return formula.kind, self._scratch.holding("arguments", formula.arguments)

    def _upload(self, array: Any) -> Buffer:
        return self._launcher.upload(array.astype(np.float32, copy=False))

    def _download(self, buffer: Buffer) -> np.ndarray:
        return self._launcher.download(buffer, np.float32, self._shape).T

    def _filled(self, buffer: Buffer, values: np.ndarray) -> Buffer:
        groups = self._launcher.groups_for(self._nbytes // 4)
        self._launcher.run("fill_outputs", groups, self._upload(values), *self._shape, buffer)
        return buffer

    def _assign(self, buffer: Buffer, values: np.ndarray) -> None:
        if values.shape == self._shape[:1]:
            self._filled(buffer, values)
        elif values.shape != self.shape:
            raise ValueError(f"An array has shape {values.shape}; pass {self.shape}.")
        elif self._nbytes:
            self._launcher.copy(buffer, self._upload(values.T), self._nbytes)
