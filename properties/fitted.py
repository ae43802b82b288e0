"""What a target returns from training."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from properties.models import Model
from properties.problem import Problem, Setup


@dataclass(eq=False)
class Fitted:
    """A trained model, as `Target.fit` returns it.

    Attributes
    ----------
    problem, setup
        What the model was trained on, and how.
    model
        The intercept and the trees, in a form that is the same for every library.
    predictor
        A function of `(X, output_margin)` that predicts with the library itself.
    history
        Each metric's values by round, under names such as "train-rmse".
    booster
        The library's own model object.
    """

    problem: Problem
    setup: Setup
    model: Model
    predictor: Callable[[np.ndarray, bool], np.ndarray]
    history: dict[str, list[float]] = field(default_factory=dict)
    booster: Any = None

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return the library's predictions for the rows of `X`."""
        return self.predictor(X, False)

    def margins(self, X: np.ndarray) -> np.ndarray:
        """Return the library's margins for `X`, before the objective transforms them."""
        return self.predictor(X, True)
