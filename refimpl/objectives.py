"""Objectives, each with a gradient, a link and a starting score. See docs/objectives.md."""

import math
from typing import Any

import numpy as np

from refimpl.arithmetic import FLOAT32_MAX, exp, ln, log, saturate, sigmoid
from refimpl.labels import Labels, bulk_widths, column_means, column_sums, moments, quantile
from refimpl.params import Params
from refimpl.ranking import LambdaMart
from refimpl.survival import RiskSets, aft_fit

type Pair = tuple[np.ndarray, np.ndarray]


class Objective:
    """A loss to minimise. Subclasses give `slopes`, and what else differs from squared error."""

    default_metric = "rmse"
    constant_hessian = False
    favours_positives = False  # whether scale_pos_weight applies
    takes_any_size = True  # whether labels may be large
    is_robust = False  # whether a wild label has a bounded pull on the other rows
    hessian_has_unit = False  # whether the Hessian grows or shrinks with the labels
    may_be_counts = False  # whether it does so only if the labels are not whole numbers

    def __init__(self, params: Params) -> None:
        self.params = params
        self.positive_weight = params["scale_pos_weight"] if self.favours_positives else 1

    def n_outputs(self, data: Labels) -> int:
        return data.y.shape[1]

    def slopes(self, m: np.ndarray, y: np.ndarray, data: Labels) -> Pair:
        """Return the gradient and the Hessian at float64 margins `m` and labels `y`."""
        raise NotImplementedError

    def predict(self, m: np.ndarray) -> np.ndarray:
        """Map float64 margins to predictions."""
        return m

    def unpredict(self, score: np.ndarray) -> np.ndarray:
        """Map predictions back to margins."""
        return score

    def start(self, mean: np.ndarray, data: Labels) -> np.ndarray:
        """Return the prediction that training starts from, given the mean label."""
        return mean if self.positive_weight == 1 else self.step_from_zero(data)

    def curvature(self, margins: np.ndarray, data: Labels, mean: float) -> float:
        """Return a typical row's Hessian, given the mean one."""
        return mean

    def neutral_score(self, data: Labels) -> np.ndarray:
        """Return the `base_score` whose margins are 0."""
        return self.linked(np.zeros((1, self.n_outputs(data))))[0]

    def row_gradients(self, margins: np.ndarray, data: Labels) -> Pair:
        """Return `slopes` with `scale_pos_weight` applied, rounded to float32 values."""
        y = data.y.astype(np.float64)
        with np.errstate(all="ignore"):
            slopes = self.slopes(margins.astype(np.float64), y, data)
            factor = np.where(y == 1, self.positive_weight, 1.0)
            grad, hess = (saturate(x * factor).astype(np.float64) for x in slopes)
        return grad, hess

    def total_hessian(self, margins: np.ndarray, data: Labels) -> float:
        """Return the least sum of weighted Hessians among the outputs."""
        hess = self.row_gradients(margins, data)[1] * data.weights[:, None]
        return min(math.fsum(column) for column in hess.T)

    def gradients(self, margins: np.ndarray, data: Labels, round: int) -> Pair:
        """Return the gradients and Hessians that trees grow from, with row weights applied."""
        grad, hess = self.row_gradients(margins, data)
        return grad * data.weights[:, None], hess * data.weights[:, None]

    def linked(self, margins: np.ndarray) -> np.ndarray:
        """Return the float32 predictions that metrics see."""
        return self.predict(margins.astype(np.float64)).astype(np.float32)

    def transform(self, margins: np.ndarray) -> np.ndarray:
        """Return the predictions that the user sees."""
        return self.linked(margins)

    def link(self, base_score: np.ndarray) -> np.ndarray:
        """Return the starting margins that a `base_score` stands for."""
        return saturate(self.unpredict(np.asarray(base_score, np.float64)))

    def estimate_base_score(self, data: Labels) -> np.ndarray:
        if not data.weights.any():
            return np.full(self.n_outputs(data), 0.5, np.float32)
        mean = np.resize(saturate(column_means(data.y, data)), self.n_outputs(data))
        return saturate(self.start(mean, data))

    def newton_step(self, start: np.ndarray, data: Labels) -> np.ndarray:
        """Return the margins after one Newton step, with every row starting at `start`."""
        pair = self.row_gradients(np.tile(start, (len(data.y), 1)), data)
        grad, hess = (column_sums(x, data) for x in pair)
        return saturate(start - np.divide(grad, hess, out=np.zeros_like(grad), where=hess > 0))

    def step_from_zero(self, data: Labels) -> np.ndarray:
        return self.linked(self.newton_step(np.zeros(self.n_outputs(data)), data))


class SquaredError(Objective):
    favours_positives = True

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.constant_hessian = self.positive_weight == 1

    def slopes(self, m: np.ndarray, y: np.ndarray, data: Labels) -> Pair:
        return m - y, np.ones_like(m)


class LogitRaw(Objective):
    default_metric = "logloss"
    favours_positives = may_be_counts = True
    takes_any_size = False

    def slopes(self, m: np.ndarray, y: np.ndarray, data: Labels) -> Pair:
        p = sigmoid(m)
        return p - y, np.maximum(p * (1 - p), 1e-16)


class Logistic(LogitRaw):
    def predict(self, m: np.ndarray) -> np.ndarray:
        return sigmoid(m)

    def unpredict(self, score: np.ndarray) -> np.ndarray:
        p = np.clip(score, 1e-6, 1 - 1e-6)
        return log(p / (1 - p))


class LogisticRegression(Logistic):
    default_metric = "rmse"


class Hinge(Objective):
    default_metric = "error"
    takes_any_size = False

    def slopes(self, m: np.ndarray, y: np.ndarray, data: Labels) -> Pair:
        sign = 2 * y - 1
        return np.where(m * sign < 1, -sign, 0.0), np.where(m * sign < 1, 1.0, 2.0**-126)

    def predict(self, m: np.ndarray) -> np.ndarray:
        return m > 0

    def start(self, mean: np.ndarray, data: Labels) -> np.ndarray:
        return self.step_from_zero(data)


class SquaredLogError(Objective):
    default_metric = "rmsle"
    is_robust = hessian_has_unit = True

    def slopes(self, m: np.ndarray, y: np.ndarray, data: Labels) -> Pair:
        shifted = np.maximum(m + 1, (y + 1) / 1024)  # Below this, the loss goes on as a parabola.
        error = ln(shifted / (y + 1))
        hess = (1 + np.abs(error)) / (shifted * shifted)  # The true one has 1 - error.
        return error / shifted + hess * (m + 1 - shifted), hess

    def start(self, mean: np.ndarray, data: Labels) -> np.ndarray:
        return exp(column_means(ln(data.y.astype(np.float64) + 1), data)) - 1


class LogLink(Objective):
    def predict(self, m: np.ndarray) -> np.ndarray:
        return np.minimum(exp(m), FLOAT32_MAX)

    def unpredict(self, score: np.ndarray) -> np.ndarray:
        return log(score)

    def start(self, mean: np.ndarray, data: Labels) -> np.ndarray:
        score = super().start(mean, data)
        return np.where(score > 0, score, 1e-6)


class Gamma(LogLink):
    default_metric = "gamma-deviance"
    favours_positives = is_robust = True

    def slopes(self, m: np.ndarray, y: np.ndarray, data: Labels) -> Pair:
        return 1 - y * exp(-m), y * exp(-m)


class Poisson(LogLink):
    default_metric = "poisson-nloglik"
    may_be_counts = True

    def slopes(self, m: np.ndarray, y: np.ndarray, data: Labels) -> Pair:
        return exp(m) - y, exp(m) * exp(self.params["max_delta_step"])


class Tweedie(LogLink):
    hessian_has_unit = True

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.power = params["tweedie_variance_power"]
        self.default_metric = f"tweedie-nloglik@{self.power:g}"

    def slopes(self, m: np.ndarray, y: np.ndarray, data: Labels) -> Pair:
        falling, rising = y * exp((1 - self.power) * m), exp((2 - self.power) * m)
        return rising - falling, (2 - self.power) * rising + (self.power - 1) * falling


def rounded_corner(r: np.ndarray, width: Any) -> Pair:
    """Return the gradient and a Hessian bound of the smoothed |r|, width * sqrt(width^2 + r^2).

    The bound is the curvature of the parabola that touches the loss at `r` and lies above it.
    """
    norm = np.sqrt(width * width + r * r)
    curvature = np.where(norm > 0, width / norm, 1.0)
    return r * curvature, curvature


def residual_caps(data: Labels) -> np.ndarray:
    """Return the most that a residual counts for in a scale, so that wild labels cannot set it."""
    widths = bulk_widths(data)
    return np.where(widths > 0, 64 * widths, np.inf)


def residual_scale(r: np.ndarray, data: Labels) -> np.ndarray:
    """Return each output's typical residual, mean(sqrt(|r|))^2, which outliers move little."""
    return np.square(column_means(np.sqrt(np.minimum(np.abs(r), residual_caps(data))), data))


def medians(data: Labels) -> np.ndarray:
    return np.array([quantile(y, data.weights, 0.5) for y in data.y.T])


class PseudoHuber(Objective):
    default_metric = "mphe"
    is_robust = hessian_has_unit = True

    def slopes(self, m: np.ndarray, y: np.ndarray, data: Labels) -> Pair:
        slope = self.params["huber_slope"]
        grad, c = rounded_corner(m - y, slope)
        hess = c * np.maximum(c * c, 0.5)  # The true Hessian, c^3, vanishes far out.
        if (moments(data)[1] > 1024 * slope).any():  # A fitted row must not hold back its leaf.
            scale = residual_scale(m - y, data)
            hess = np.minimum(hess, 16 * slope / np.maximum(scale, 16 * slope))
        return grad, hess

    def start(self, mean: np.ndarray, data: Labels) -> np.ndarray:
        return medians(data)

    def curvature(self, margins: np.ndarray, data: Labels, mean: float) -> float:
        scale = residual_scale(margins.astype(np.float64) - data.y, data).max()
        return self.params["huber_slope"] / max(2 * scale, self.params["huber_slope"])


class AbsoluteError(Objective):
    default_metric = "mae"
    is_robust = True

    def slopes(self, m: np.ndarray, y: np.ndarray, data: Labels) -> Pair:
        return rounded_corner(m - y, residual_scale(m - y, data))

    def start(self, mean: np.ndarray, data: Labels) -> np.ndarray:
        is_wild = moments(data)[2] > np.square(residual_caps(data))
        return np.where(is_wild, medians(data), self.newton_step(mean, data))


class PerAlpha(Objective):
    """An objective with one output for each value of `quantile_alpha` or `expectile_alpha`."""

    @property
    def alpha(self) -> np.ndarray:
        return np.atleast_1d(np.asarray(self.params[f"{self.default_metric}_alpha"], np.float64))

    def n_outputs(self, data: Labels) -> int:
        return len(self.alpha)


class Quantile(PerAlpha):
    default_metric = "quantile"
    is_robust = True

    def slopes(self, m: np.ndarray, y: np.ndarray, data: Labels) -> Pair:
        scale = residual_scale(m - y, data)
        x = (m - y) / (0.04 * scale)
        decay = exp(-2 * np.abs(x))
        tanh_over_x = np.where(np.abs(x) < 1e-4, 1.0, (1 - decay) / ((1 + decay) * np.abs(x)))
        grad = 0.5 * scale * (tanh_over_x * x + (1 - 2 * self.alpha))
        hess = 12.5 * np.maximum(tanh_over_x, 3e-4)
        return np.where(scale == 0, 0.0, grad), np.where(scale == 0, 0.0, hess)

    def predict(self, m: np.ndarray) -> np.ndarray:
        return np.sort(m, axis=1, kind="stable")

    def start(self, mean: np.ndarray, data: Labels) -> np.ndarray:
        return np.array([quantile(data.y[:, 0], data.weights, alpha) for alpha in self.alpha])


class SeparateExpectiles(PerAlpha):
    """Expectiles that are fitted independently, and so may cross. `Expectile` builds on them."""

    default_metric = "expectile"

    def slopes(self, m: np.ndarray, y: np.ndarray, data: Labels) -> Pair:
        side = np.where(m >= y, 1 - self.alpha, self.alpha)
        return side * (m - y), side


class Expectile(SeparateExpectiles):
    """Expectiles that cannot cross.

    Each margin after the first sets a positive step up from the expectile before, so it moves all
    the later expectiles too.
    """

    def slopes(self, m: np.ndarray, y: np.ndarray, data: Labels) -> Pair:
        own = super().slopes(self.predict(m).astype(np.float64), y, data)
        grad, hess = (np.cumsum(x[:, ::-1], axis=1)[:, ::-1] for x in own)
        reach = np.hstack([np.ones_like(y), sigmoid(m[:, 1:])])
        return reach * grad, reach * reach * hess

    def predict(self, m: np.ndarray) -> np.ndarray:
        steps = 1e-6 + (np.maximum(m[:, 1:], 0) + ln(1 + exp(-np.abs(m[:, 1:]))))
        return saturate(np.cumsum(np.hstack([m[:, :1], steps]), axis=1))

    def unpredict(self, score: np.ndarray) -> np.ndarray:
        steps = np.maximum(np.diff(score) - 1e-6, 1e-6)
        return np.append(score[0], steps + log(1 - exp(-steps)))

    def start(self, mean: np.ndarray, data: Labels) -> np.ndarray:
        return np.maximum.accumulate(SeparateExpectiles(self.params).newton_step(mean, data))


class Softprob(Objective):
    default_metric = "mlogloss"
    takes_any_size = False

    def n_outputs(self, data: Labels) -> int:
        return self.params["num_class"]

    def slopes(self, m: np.ndarray, y: np.ndarray, data: Labels) -> Pair:
        p = self.linked(m).astype(np.float64)
        return p - (y == np.arange(m.shape[1])), np.maximum(2 * p * (1 - p), 1e-16)

    def predict(self, m: np.ndarray) -> np.ndarray:
        powers = exp(m - m.max(axis=1, keepdims=True)).astype(np.float32).astype(np.float64)
        return powers * (1 / np.cumsum(powers, axis=1)[:, -1:])

    def start(self, mean: np.ndarray, data: Labels) -> np.ndarray:
        logs = log(column_means(data.y == np.arange(len(mean)), data) + 1e-6)
        return logs - math.fsum(logs) / len(logs)

    def neutral_score(self, data: Labels) -> np.ndarray:
        return np.zeros(self.n_outputs(data), np.float32)  # Here `base_score` holds margins.


class Softmax(Softprob):
    def transform(self, margins: np.ndarray) -> np.ndarray:
        return margins.argmax(axis=1, keepdims=True).astype(np.float32)


class Ranking(Objective):
    takes_any_size = False

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.ranker = LambdaMart(params)
        metric = "map" if params["objective"] == "rank:map" else "ndcg"
        self.default_metric = f"{metric}@{self.ranker.top}" if self.ranker.top else metric

    def gradients(self, margins: np.ndarray, data: Labels, round: int) -> Pair:
        grad, hess = self.ranker.gradients(margins[:, 0].astype(np.float64), data, round)
        return grad[:, None], hess[:, None]

    def estimate_base_score(self, data: Labels) -> np.ndarray:
        return np.zeros(1, np.float32)


class AcceleratedFailureTime(LogLink):
    """Regression on censored times. `y` has two columns: their lower and upper bounds."""

    default_metric = "aft-nloglik"
    takes_any_size = False  # Only the logs of the labels count.

    def n_outputs(self, data: Labels) -> int:
        return 1

    def slopes(self, m: np.ndarray, y: np.ndarray, data: Labels) -> Pair:
        noise, scale = (self.params[f"aft_loss_distribution{end}"] for end in ("", "_scale"))
        _, grad, hess = aft_fit(m, y, noise, scale, limit=10)
        least = 0 if noise == "normal" else 0.25 * np.abs(grad)  # A step stays within 4 scales.
        return grad * (1 / scale), np.maximum(hess, np.maximum(least, 1e-16)) * (
            1 / (scale * scale)
        )

    def row_gradients(self, margins: np.ndarray, data: Labels) -> Pair:
        grad, hess = self.slopes(margins.astype(np.float64), data.y.astype(np.float64), data)
        return saturate(grad).astype(np.float64), saturate(hess).astype(np.float64)

    def estimate_base_score(self, data: Labels) -> np.ndarray:
        if not data.weights.any():
            return np.full(1, 0.5, np.float32)
        normal = AcceleratedFailureTime(self.params | {"aft_loss_distribution": "normal"})
        margin = np.zeros(1, np.float32)
        for objective in [normal] * 4 + [self] * 4:
            margin = objective.newton_step(margin, data)
        score = self.linked(margin)
        return np.where(score > 0, score, np.float32(1e-6))


class Cox(LogLink):
    default_metric = "cox-nloglik"
    takes_any_size = False  # Only the order of the labels counts.

    def gradients(self, margins: np.ndarray, data: Labels, round: int) -> Pair:
        sets = RiskSets(margins, data)
        expected = sets.expected_events()
        grad, hess = saturate([expected - sets.events, expected]).astype(np.float64)
        return grad[:, None], hess[:, None]

    def total_hessian(self, margins: np.ndarray, data: Labels) -> float:
        return math.fsum(data.weights[data.y[:, 0] > 0])

    def estimate_base_score(self, data: Labels) -> np.ndarray:
        return self.neutral_score(data)


OBJECTIVES: dict[str, type[Objective]] = {
    "reg:squarederror": SquaredError,
    "reg:logistic": LogisticRegression,
    "binary:logistic": Logistic,
    "binary:logitraw": LogitRaw,
    "binary:hinge": Hinge,
    "reg:squaredlogerror": SquaredLogError,
    "reg:gamma": Gamma,
    "reg:tweedie": Tweedie,
    "count:poisson": Poisson,
    "reg:pseudohubererror": PseudoHuber,
    "reg:absoluteerror": AbsoluteError,
    "reg:quantileerror": Quantile,
    "reg:expectileerror": Expectile,
    "multi:softprob": Softprob,
    "multi:softmax": Softmax,
    "rank:ndcg": Ranking,
    "rank:map": Ranking,
    "rank:pairwise": Ranking,
    "survival:aft": AcceleratedFailureTime,
    "survival:cox": Cox,
}


def make_objective(params: Params) -> Objective:
    name = params["objective"]
    if name not in OBJECTIVES:
        raise ValueError(f"objective={name!r} is unknown; use one of {', '.join(OBJECTIVES)}.")
    return OBJECTIVES[name](params)
