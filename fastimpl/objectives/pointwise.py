"""Row-wise objectives that differ from `Objective` in their intercept, outputs or arguments."""

from typing import Any

import numpy as np

from fastimpl.backends.protocol import Scores
from fastimpl.data.arrays import saturate
from fastimpl.data.info import MetaInfo
from fastimpl.formulas import exact_sum, losses
from fastimpl.formulas.formula import Formula
from fastimpl.formulas.functions import INFINITY_KEY, exp, floats_of_keys, log
from fastimpl.objectives import domains
from fastimpl.objectives.base import (
    EPSILON,
    Objective,
    Spec,
    check_one_target,
    newton_step,
    totals,
)
from fastimpl.params import Params
from fastimpl.runtime.errors import XGBoostError


class FromZero(Objective):
    """An objective whose intercept is one Newton step from a margin of 0."""

    def _estimate(self, scores: Scores, info: MetaInfo, mean: np.ndarray) -> np.ndarray:
        return self._step_from_zero(scores, len(mean))


class Poisson(Objective):
    """Poisson regression, whose Hessian is multiplied by `exp(max_delta_step)`."""

    def _argument(self) -> Any:
        return exp(super()._argument())


class Tweedie(Objective):
    """Tweedie regression, whose default metric has the same variance power as the loss."""

    def __init__(self, spec: Spec, params: Params) -> None:
        super().__init__(spec, params)
        self.default_metric = f"{spec.metric}@{params.tweedie_variance_power:g}"


class Huber(Objective):
    """The pseudo-Huber loss, whose intercept is the median label."""

    def _estimate(self, scores: Scores, info: MetaInfo, mean: np.ndarray) -> np.ndarray:
        return label_quantiles(scores, np.full(len(mean), 0.5))


class Smoothed(Objective):
    """A loss with a corner, rounded off each round on the scale of the residuals."""

    def _estimate(self, scores: Scores, info: MetaInfo, mean: np.ndarray) -> np.ndarray:
        return newton_step(scores, mean, self._loss)

    def compute_gradients(self, scores: Scores, info: MetaInfo, round: int) -> None:
        scores.compute_gradients(self._loss(scores, self.n_outputs(info)))

    def _loss(self, scores: Scores, n_outputs: int) -> Formula:
        *roots, weight = totals(scores, losses.terms("root_residual", n_outputs))
        means = [root / weight if weight else 0.0 for root in roots]
        return losses.loss(self.spec.loss, n_outputs, [m * m for m in means], self._argument())


class PerAlpha(Objective):
    """An objective with one output for each value of `quantile_alpha` or `expectile_alpha`."""

    def __init__(self, spec: Spec, params: Params) -> None:
        super().__init__(spec, params)
        self.alphas = ascending_alphas(params, f"{spec.loss}_alpha")

    def n_outputs(self, info: MetaInfo) -> int:
        return len(self.alphas)

    def check(self, info: MetaInfo) -> None:
        check_one_target(info, self.name)


class Quantile(PerAlpha, Smoothed):
    """Quantile regression, whose intercepts are the quantiles of the labels."""

    def _estimate(self, scores: Scores, info: MetaInfo, mean: np.ndarray) -> np.ndarray:
        return label_quantiles(scores, np.array(self.alphas))


class Expectile(PerAlpha):
    """Expectile regression. Each later output adds a positive gap, so the outputs cannot cross."""

    def _estimate(self, scores: Scores, info: MetaInfo, mean: np.ndarray) -> np.ndarray:
        separately = losses.loss("asymmetric", len(mean), self.alphas)
        return np.maximum.accumulate(newton_step(scores, mean, lambda *_: separately))

    def link(self, base_score: np.ndarray) -> np.ndarray:
        score = np.array(base_score, np.float64)
        gaps = np.maximum(np.diff(score) - EPSILON, EPSILON)
        score[1:] = gaps + log(1 - exp(-gaps))
        return saturate(score)


class Softprob(Objective):
    """Multi-class classification that predicts the probability of each class."""

    def n_outputs(self, info: MetaInfo) -> int:
        if self.params.num_class < 1:
            raise XGBoostError(f"{self.name} needs num_class; pass the number of classes.")
        return self.params.num_class

    def check(self, info: MetaInfo) -> None:
        check_one_target(info, self.name)
        domains.classes(self.n_outputs(info)).check(info.labels, self.name)

    def _estimate(self, scores: Scores, info: MetaInfo, mean: np.ndarray) -> np.ndarray:
        *counts, weight = totals(scores, losses.terms("label_is", len(mean), np.arange(len(mean))))
        logs = log(np.divide(counts, weight) + EPSILON)
        return logs - exact_sum.total(logs) / len(logs)


class Softmax(Softprob):
    """Multi-class classification that predicts the number of the likeliest class."""

    def transform(self, margins: np.ndarray) -> np.ndarray:
        return margins.argmax(axis=1, keepdims=True).astype(np.float32)


def ascending_alphas(params: Params, name: str) -> tuple[float, ...]:
    """Return the values of the parameter `name`, which must be one or more in ascending order."""
    alphas = getattr(params, name)
    if not alphas or list(alphas) != sorted(alphas):
        raise XGBoostError(
            f"{name}={list(alphas)} must hold one or more levels in ascending order, "
            "such as [0.1, 0.5, 0.9]."
        )
    return alphas


def label_quantiles(scores: Scores, alphas: np.ndarray) -> np.ndarray:
    """Return, for each alpha, the least label with that share of the weight at or below it.

    Bisecting the float32 values needs only sums, so the rows may lie on any device or worker.
    """
    below, above = np.full(len(alphas), 2**32 - INFINITY_KEY), np.full(len(alphas), INFINITY_KEY)
    while (above - below > 1).any():
        middle = (below + above) // 2
        at_most = losses.terms("label_at_most", len(alphas), floats_of_keys(middle))
        *sums, weight = totals(scores, at_most)
        enough = (np.array(sums) >= alphas * weight) & (np.array(sums) > 0)
        below, above = np.where(enough, below, middle), np.where(enough, middle, above)
    return floats_of_keys(above)
