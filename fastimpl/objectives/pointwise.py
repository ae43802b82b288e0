"""Row-wise objectives that differ from `Objective` in their intercept, outputs or arguments."""

from typing import Any

import numpy as np

from fastimpl.backends.protocol import Scores
from fastimpl.data.arrays import saturate
from fastimpl.data.info import MetaInfo
from fastimpl.formulas import exact_sum, losses
from fastimpl.formulas.formula import Formula
from fastimpl.formulas.functions import exp, log
from fastimpl.objectives import domains, scales
from fastimpl.objectives.base import (
    EPSILON,
    Objective,
    Spec,
    check_one_target,
    newton_step,
    totals,
)
from fastimpl.objectives.labels import LabelSummary
from fastimpl.params import Params
from fastimpl.runtime.errors import XGBoostError


class FromZero(Objective):
    """An objective whose intercept is one Newton step from a margin of 0."""

    def _estimate(self, scores: Scores, info: MetaInfo, labels: LabelSummary) -> np.ndarray:
        return self._step_from_zero(scores, labels.n_outputs)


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

    def _estimate(self, scores: Scores, info: MetaInfo, labels: LabelSummary) -> np.ndarray:
        return labels.quantiles(0.5)

    def compute_gradients(self, scores: Scores, info: MetaInfo, round: int) -> None:
        labels, slope = self.labels(scores, info), self.params.huber_slope
        largest = np.ones(labels.n_outputs)
        if (labels.deviation > 1024 * slope).any():
            # The loss is all but a corner, so one row that is fitted would hold back a whole leaf.
            scale = residual_scale(scores, labels.residual_caps)
            largest = 16 * slope / np.maximum(scale, 16 * slope)
        scores.compute_gradients(losses.loss("huber", labels.n_outputs, slope, largest))

    def curvature(self, scores: Scores, info: MetaInfo) -> float:
        # The mean Hessian would be that of the few rows that happen to lie on the intercept.
        scale = max(residual_scale(scores, self.labels(scores, info).residual_caps))
        return self.params.huber_slope / max(2 * scale, self.params.huber_slope)


class SquaredLog(Objective):
    """The squared error of `log(1 + y)`, whose intercept is the best constant."""

    def _estimate(self, scores: Scores, info: MetaInfo, labels: LabelSummary) -> np.ndarray:
        return exp(labels.mean_of("label_log")) - 1


class Smoothed(Objective):
    """A loss with a corner, rounded off each round on the scale of the residuals."""

    def _estimate(self, scores: Scores, info: MetaInfo, labels: LabelSummary) -> np.ndarray:
        caps = labels.residual_caps
        stepped = newton_step(scores, labels.mean, lambda *_: self._rounded(scores, caps))
        # Labels past the cap drag the mean too far for one step to come back.
        is_wild = labels.variance > caps * caps
        return np.where(is_wild, labels.quantiles(0.5), stepped) if is_wild.any() else stepped

    def compute_gradients(self, scores: Scores, info: MetaInfo, round: int) -> None:
        scores.compute_gradients(self._rounded(scores, self.labels(scores, info).residual_caps))

    def _rounded(self, scores: Scores, caps: np.ndarray) -> Formula:
        scale = residual_scale(scores, caps)
        return losses.loss(self.spec.loss, len(caps), scale, self._argument())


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

    def _estimate(self, scores: Scores, info: MetaInfo, labels: LabelSummary) -> np.ndarray:
        return labels.quantiles(self.alphas)


class Expectile(PerAlpha):
    """Expectile regression. Each later output adds a positive gap, so the outputs cannot cross."""

    def _estimate(self, scores: Scores, info: MetaInfo, labels: LabelSummary) -> np.ndarray:
        separately = losses.loss("asymmetric", labels.n_outputs, self.alphas)
        return np.maximum.accumulate(newton_step(scores, labels.mean, lambda *_: separately))

    def check_scale(self, scores: Scores, info: MetaInfo) -> None:
        scales.refuse_close_expectiles(self.labels(scores, info))
        super().check_scale(scores, info)

    def neutral_score(self, n_outputs: int) -> np.ndarray:
        return self.transform(np.zeros((1, n_outputs), np.float32))[0]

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
        domains.classes(self.n_outputs(info)).check(info.held.labels, self.name)

    def _estimate(self, scores: Scores, info: MetaInfo, labels: LabelSummary) -> np.ndarray:
        logs = log(labels.mean_of("label_is", np.arange(labels.n_outputs)) + EPSILON)
        return logs - exact_sum.total(logs) / len(logs)


class Softmax(Softprob):
    """Multi-class classification that predicts the number of the likeliest class."""

    def transform(self, margins: np.ndarray) -> np.ndarray:
        return margins.argmax(axis=1, keepdims=True).astype(np.float32)


def residual_scale(scores: Scores, caps: np.ndarray) -> list[float]:
    """Return each output's typical residual, which outliers move little: mean(sqrt(|r|)) ** 2."""
    *roots, weight = totals(scores, losses.terms("root_residual", len(caps), caps))
    means = [root / weight if weight else 0.0 for root in roots]
    return [mean * mean for mean in means]


def ascending_alphas(params: Params, name: str) -> tuple[float, ...]:
    """Return the values of the parameter `name`, which must be one or more in ascending order."""
    alphas = getattr(params, name)
    if not alphas or list(alphas) != sorted(alphas):
        raise XGBoostError(
            f"{name}={list(alphas)} must hold one or more values in ascending order, "
            "such as [0.1, 0.5, 0.9]."
        )
    return alphas
