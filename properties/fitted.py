"""What a target returns from training."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from properties.models import Model
from properties.problem import Problem, Setup


@dataclass(eq=False)
class Fitted:
    """A trained model."""

    problem: Problem
    setup: Setup
    model: Model
    predictor: Callable[[np.ndarray, bool], np.ndarray]  # (X, output_margin)
    history: dict[str, list[float]] = field(default_factory=dict)  # by "train-rmse" and so on
    booster: Any = None  # the library's own object

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.predictor(X, False)

    def margins(self, X: np.ndarray) -> np.ndarray:
        return self.predictor(X, True)
