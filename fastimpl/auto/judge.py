"""Scoring margins that no single model gave, such as those of several folds or of a blend."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastimpl import direction
from fastimpl.booster import Booster, Metric
from fastimpl.matrix.dmatrix import DMatrix


class Judge:
    """Computes the last metric for some rows, as the base margins of a model without trees."""

    def __init__(
        self,
        matrix: DMatrix,
        rows: np.ndarray,
        params: Mapping[str, Any],
        metric: Metric | None,
        as_margins: bool,
    ) -> None:
        """`metric` is a custom one, which is given margins if `as_margins` is true."""
        info = matrix.info.take(rows)
        self._matrix = DMatrix(
            np.zeros((len(rows), 1), np.float32), info.labels, weight=info.weights
        )
        self._booster = Booster(params, [self._matrix])
        self._metric, self._as_margins = metric, as_margins
        self._sign = 0

    def score(self, margins: np.ndarray) -> tuple[str, float]:
        """Return the name and the value of the metric."""
        self._matrix.set_base_margin(margins)
        results = self._booster.evaluate([(self._matrix, "")], self._metric, self._as_margins)
        if not results:
            raise ValueError("There is no metric to choose settings by; pass an eval_metric.")
        return results[-1][1:]

    def loss(self, margins: np.ndarray) -> float:
        """Return the metric with the sign that makes lower better."""
        name, value = self.score(margins)
        if math.isnan(value):
            raise ValueError(f"{name} is NaN on the held-out rows; pass another eval_metric.")
        self._sign = self._sign or (-1 if self._rises(name) else 1)
        return self._sign * value

    def _rises(self, name: str) -> bool:
        rises = direction.of_metric(
            name, self._metric, self._booster, self._matrix, self._as_margins
        )
        if rises is None:
            raise ValueError(
                f"Cannot tell whether a higher {name} is better; pass a function whose name ends "
                "in _loss and which is lower for better predictions."
            )
        return rises
