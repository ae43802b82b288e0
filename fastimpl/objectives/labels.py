"""Summaries of the labels. They need only exact sums, so the rows may lie anywhere."""

from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from fastimpl.backends.protocol import Scores
from fastimpl.data.arrays import saturate
from fastimpl.data.info import MetaInfo, count_nonzero
from fastimpl.formulas import losses
from fastimpl.formulas.functions import INFINITY_KEY, floats_of_keys

TAIL = 0.025  # The bulk of the labels is all but this share of the weight at either end.
CAP_IN_WIDTHS = 64


class LabelSummary:
    """Weighted summaries with one value for each output. Each is computed when first needed."""

    def __init__(self, scores: Scores, info: MetaInfo, n_outputs: int) -> None:
        self.scores, self.n_outputs = scores, n_outputs
        *sums, weight = self._totals("label")
        weights = info.held.row_weights
        count = scores.n_rows if weights is None else count_nonzero(weights)
        self.weight, self.mean_weight = weight, weight / max(count, 1)
        self.mean = saturate(np.divide(sums, weight or 1.0))

    def _totals(self, statistic: str, argument: Any = 0.0) -> list[float]:
        formula = losses.terms(statistic, self.n_outputs, argument)
        return [float(total) for total in self.scores.totals(formula)]

    def mean_of(self, statistic: str, argument: Any = 0.0) -> np.ndarray:
        """Return the mean of a statistic of formulas/losses.h."""
        return np.divide(self._totals(statistic, argument)[:-1], self.weight or 1.0)

    @cached_property
    def deviation(self) -> np.ndarray:
        """The mean distance from the mean."""
        return self.mean_of("label_distance", self.mean)

    @cached_property
    def variance(self) -> np.ndarray:
        return self.mean_of("label_square_distance", self.mean)

    @cached_property
    def has_long_tail(self) -> np.ndarray:
        """Whether a few labels make up most of the variance, as they do if any are wild."""
        return 4 * (self.deviation * self.deviation) < self.variance

    @cached_property
    def residual_caps(self) -> np.ndarray:
        """The most that a residual counts for in a scale, so that wild labels cannot set it."""
        widths = self.bulk_width()
        return np.where(widths > 0, CAP_IN_WIDTHS * widths, np.inf)

    def quantiles(self, alphas: Any) -> np.ndarray:
        """Return the least label that has each alpha's share of the weight at or below it."""
        return deque(self._brackets(alphas), maxlen=1)[0][1]

    def bulk_width(self, limit: Any = np.inf) -> np.ndarray:
        """Return the width of the bulk if the labels have a long tail, and otherwise 0.

        A width above `limit` is given as 0 too, which takes far fewer passes to find out.
        """
        width = np.zeros(self.n_outputs)
        if not self.has_long_tail.any():
            return width
        for low, high in zip(self._brackets(TAIL), self._brackets(1 - TAIL), strict=True):
            if (np.subtract(high[0], low[1], dtype=np.float64) > limit)[self.has_long_tail].all():
                return width
        width = np.subtract(high[1], low[1], dtype=np.float64)
        return np.where(self.has_long_tail & (width <= limit), width, 0.0)

    def _brackets(self, alphas: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Bisect the float32 values, and yield ever closer bounds on the quantiles."""
        below = np.full(self.n_outputs, 2**32 - INFINITY_KEY)
        above = np.full(self.n_outputs, INFINITY_KEY)
        for _ in range(32):
            middle = (below + above + 1) // 2
            sums = np.array(self._totals("label_at_most", floats_of_keys(middle))[:-1])
            enough = (sums >= np.multiply(alphas, self.weight)) & (sums > 0)
            below, above = np.where(enough, below, middle), np.where(enough, middle, above)
            yield floats_of_keys(below), floats_of_keys(above)
