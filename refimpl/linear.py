"""A linear model, fitted by coordinate descent. See "Linear models" in docs/arithmetic.md."""

import math

import numpy as np

from refimpl.arithmetic import random_key, saturate, uniform
from refimpl.params import Params

COORDINATES = 6  # the purpose of the selectors' random draws


def with_ones(X: np.ndarray) -> np.ndarray:
    """Return float64 features with 0 for missing, and a last column of ones for the bias."""
    return np.column_stack([np.nan_to_num(X.real), np.ones(len(X))]).astype(np.float64)


def linear_margins(start: np.ndarray, X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    total = start.astype(np.float64) + 0.0
    for column, weight in zip(with_ones(X).T, weights, strict=True):
        total = total + column[:, None] * weight
    return saturate(total)


def rounded_sum(terms: np.ndarray, bound: float) -> float:
    """Add terms as whole multiples of 2^-49 times a power of two above `bound`."""
    scale = 2.0 ** (49 - max(math.frexp(bound)[1], -900))
    return float(sum(map(int, np.rint(terms * scale)))) / scale


class Descent:
    """One output's weights in one round, with the gradients that follow their steps."""

    def __init__(
        self,
        params: Params,
        X: np.ndarray,
        row_weights: np.ndarray,
        pair: tuple,
        weights: np.ndarray,
    ) -> None:
        self.params, self.weights = params, weights
        self.X = with_ones(X) * (row_weights > 0)[:, None]
        self.grad, self.hess = (np.where((row_weights > 0) & (pair[1] >= 0), x, 0) for x in pair)
        self.l1, self.l2 = (params[name] * math.fsum(row_weights) for name in ("alpha", "lambda"))
        self.sizes = np.abs(self.X).max(axis=0, initial=0)
        self.grad_bound, self.hess_bound = (
            np.abs(self.grad).max(initial=0),
            self.hess.max(initial=0),
        )

    def best_step(self, column: int) -> float:
        """Return the change of a weight that minimises the loss's parabola and the penalties."""
        x, size, weight = self.X[:, column], self.sizes[column], float(self.weights[column])
        grad = rounded_sum(self.grad * x, self.grad_bound * size)
        hess = rounded_sum(self.hess * x * x, self.hess_bound * size * size)
        if hess <= 0:
            return 0.0
        if column == len(self.weights) - 1:  # The bias pays no penalty.
            return -grad / hess
        grad, hess = grad + self.l2 * weight, hess + self.l2
        if weight - grad / hess >= 0:
            return max(-(grad + self.l1) / hess, -weight)
        return min(-(grad - self.l1) / hess, -weight)

    def update(self, column: int) -> None:
        before = float(self.weights[column])
        self.weights[column] = saturate(before + self.params["eta"] * self.best_step(column))
        step = float(self.weights[column]) - before
        self.grad = self.grad + self.hess * self.X[:, column] * step
        self.grad_bound += self.hess_bound * self.sizes[column] * abs(step)

    def by_step(self) -> list[int]:
        """List the features from the largest best step to the least."""
        return sorted(range(len(self.weights) - 1), key=lambda f: -abs(self.best_step(f)))

    def run(self, key: int) -> None:
        """Step the bias, and then the features that `feature_selector` chooses."""
        n_features, selector = len(self.weights) - 1, self.params["feature_selector"]
        count = min(self.params["top_k"] or n_features, n_features)
        draws = uniform(key, np.arange(n_features))
        self.update(n_features)
        orders = {
            "cyclic": lambda: range(n_features),
            "shuffle": lambda: np.argsort(draws, kind="stable"),
            "random": lambda: (draws * n_features).astype(int),
            "thrifty": lambda: self.by_step()[:count],
            "greedy": lambda: (self.by_step()[0] for _ in range(count)),
        }
        for feature in orders[selector]():
            self.update(feature)


def linear_round(
    params: Params,
    round_: int,
    X: np.ndarray,
    row_weights: np.ndarray,
    pair: tuple,
    weights: np.ndarray,
) -> np.ndarray:
    """Return the weights after a round on `pair`, which holds the gradients and the Hessians."""
    moved = weights.copy()
    for output, own in enumerate(moved.T):
        descent = Descent(params, X, row_weights, tuple(x[:, output] for x in pair), own)
        descent.run(random_key(params["seed"], COORDINATES, round_, output))
    has_moved = np.abs(moved.astype(np.float64) - weights).max() > params["tolerance"]
    return moved if has_moved else weights
