"""Metrics, from the float32 predictions that a user would get. See docs/objectives.md."""

import math
from collections.abc import Callable

import numpy as np

from refimpl.arithmetic import exp, in_order, ln, log, saturate, sigmoid, to_fixed_point
from refimpl.labels import Labels, column_sums
from refimpl.objectives import LogitRaw, Objective
from refimpl.params import Params
from refimpl.ranking import dcg, gains_of
from refimpl.survival import RiskSets, aft_fit


def log_factorial(y: np.ndarray) -> np.ndarray:
    """Return log(y!), from Stirling's series at y + 8, where the series is accurate."""
    z = y + 8
    r = 1 / (z * z)
    series = (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680)))) / z
    rising = math.prod((y + n for n in range(2, 8)), start=y + 1)
    return (z - 0.5) * ln(z) - z + 0.9189385332046727 + series - ln(rising)


def floored_ln(p: np.ndarray) -> np.ndarray:
    return ln(np.maximum(p, 1e-16))


def gamma_deviance(p: np.ndarray, y: np.ndarray, _: float) -> np.ndarray:
    ratio = (y + 1e-6) / (np.maximum(p, 0) + 1e-6)
    return 2 * (ratio - 1 - ln(ratio))


def tweedie(p: np.ndarray, y: np.ndarray, power: float) -> np.ndarray:
    m = floored_ln(p)
    falling = m if power == 1 else exp((1 - power) * m) / (1 - power)
    return exp((2 - power) * m) / (2 - power) - y * falling


# Each function gives the loss of prediction p for label y, given the metric's argument a.
LOSSES: dict[str, Callable[..., np.ndarray]] = {
    "rmse": lambda p, y, a: np.square(p - y),
    "rmsle": lambda p, y, a: np.square(ln(np.maximum(p + 1, 1e-6) / (y + 1))),
    "mae": lambda p, y, a: np.abs(p - y),
    "mape": lambda p, y, a: np.abs((p - y) / y),
    "mphe": lambda p, y, a: a * np.square(p - y) / (np.sqrt(a * a + np.square(p - y)) + a),
    "logloss": lambda p, y, a: -(y * floored_ln(p) + (1 - y) * floored_ln(1 - p)),
    "error": lambda p, y, a: np.where(p > np.float32(a), 1 - y, y),
    "poisson-nloglik": lambda p, y, a: log_factorial(y) + np.maximum(p, 1e-16) - y * floored_ln(p),
    "gamma-nloglik": lambda p, y, a: y / np.maximum(p, 1e-6) + ln(np.maximum(p, 1e-6)),
    "gamma-deviance": gamma_deviance,
    "tweedie-nloglik": tweedie,
    "quantile": lambda p, y, a: np.where(p > y, 1 - a, a) * np.abs(p - y),
    "expectile": lambda p, y, a: np.where(p > y, 1 - a, a) * np.square(p - y),
    "mlogloss": lambda p, y, a: -floored_ln(np.take_along_axis(p, y.astype(int), axis=1)),
    "merror": lambda p, y, a: 1.0 * (p.argmax(axis=1, keepdims=True) != y),
}
# These metrics take their argument from a parameter, unless the name gives one after "@".
ARGUMENTS = {
    "mphe": "huber_slope",
    "tweedie-nloglik": "tweedie_variance_power",
    "quantile": "quantile_alpha",
    "expectile": "expectile_alpha",
}


def aft_losses(params: Params, m: np.ndarray, data: Labels) -> tuple[np.ndarray, np.ndarray]:
    noise, scale = params["aft_loss_distribution"], params["aft_loss_distribution_scale"]
    return aft_fit(m, data.y.astype(np.float64), noise, scale, limit=80)[0, :, 0], data.weights


def inside_bounds(params: Params, m: np.ndarray, data: Labels) -> tuple[np.ndarray, np.ndarray]:
    times = saturate(exp(m[:, 0]))
    return (data.y[:, 0] <= times) & (times <= data.y[:, 1]), data.weights


def cox_losses(params: Params, m: np.ndarray, data: Labels) -> tuple[np.ndarray, np.ndarray]:
    sets = RiskSets(m, data)
    return ln(sets.at_risk[sets.time_of_row]) - sets.logs, sets.events


# Each of these gives the rows' terms and the weights by which they are averaged.
SURVIVAL = {
    "aft-nloglik": aft_losses,
    "interval-regression-accuracy": inside_bounds,
    "cox-nloglik": cox_losses,
}


def evaluate(name: str, objective: Objective, margins: np.ndarray, data: Labels) -> float:
    """Compute the metric `name`, such as "rmse" or "ndcg@10", from (rows, outputs) margins."""
    stem, _, argument = name.removesuffix("-").partition("@")
    p, y = objective.linked(margins).astype(np.float64), data.y.astype(np.float64)
    if stem == "logloss" and isinstance(objective, LogitRaw):
        p = sigmoid(margins.astype(np.float64)).astype(np.float32).astype(np.float64)

    if stem in SURVIVAL:
        terms, weights = SURVIVAL[stem](objective.params, margins.astype(np.float64), data)
        return math.fsum((terms * weights)[weights > 0]) / (math.fsum(weights) or math.inf)

    if stem in LOSSES:
        default = objective.params.get(ARGUMENTS[stem]) if stem in ARGUMENTS else 0.5
        with np.errstate(all="ignore"):
            losses = LOSSES[stem](p, y, np.asarray(argument or default, np.float64))
            total = column_sums(np.cumsum(losses, axis=1)[:, -1:], data)[0]
        mean = float(total / (math.fsum(data.weights) * losses.shape[1] or math.inf))
        return math.sqrt(mean) if stem in ("rmse", "rmsle") else mean

    if stem in ("auc", "aucpr") and data.has_queries:
        measure = concordance if stem == "auc" else precision_area_of_query
        return weighted_mean([measure(p[q, 0], y[q, 0]) for q in data.queries], data.query_weights)

    if stem in ("auc", "aucpr"):
        shares = np.ones(p.shape[1])
        if y.shape != p.shape:  # Each class is scored against the rest.
            y = 1.0 * (y == np.arange(p.shape[1]))
            shares = column_sums(y, data) if stem == "auc" else shares
        areas = [area(stem, *columns, data.weights) for columns in zip(p.T, y.T, strict=True)]
        return math.nan if np.isnan(areas).any() else weighted_mean(areas, shares)

    if stem not in ("ndcg", "map", "pre"):
        raise ValueError(f"eval_metric={name!r} is unknown.")
    gains = gains_of(y[:, 0], objective.params)  # Labels of 0 and 1 are their own gains.
    top = int(argument or (32 if stem == "pre" else len(y)))
    if_none_relevant = 0.0 if name.endswith("-") else 1.0
    ratios = [found_and_best(stem, gains[q], p[q, 0], top) for q in data.queries]
    figures = [found / best if best else if_none_relevant for found, best in ratios]
    return float(np.nan_to_num(weighted_mean(figures, data.query_weights)))


def weighted_mean(figures: list[float], weights: np.ndarray) -> float:
    """Return the weighted mean of the figures that are not NaN."""
    weights = np.where(np.isnan(figures), 0, weights)
    return math.fsum(np.nan_to_num(figures) * weights) / (math.fsum(weights) or math.nan)


def found_and_best(metric: str, gains: np.ndarray, p: np.ndarray, top: int) -> tuple[float, float]:
    """Return the numerator and the denominator of a ranking metric over one query's `top` ranks.

    The numerator is the mean over all the orders of tied rows (McSherry and Najork, 2008).
    """
    shown: list[float] = []  # The expected gain at each rank.
    hits: list[float] = []  # The expected count of relevant rows so far, if this one is relevant.
    for score in np.unique(p)[::-1]:
        tied = np.sort(gains[p == score])
        n, before = len(tied), gains[p > score].sum()
        shown += [tied[0] + in_order(tied - tied[0]) / n] * n
        hits += list(before + 1 + np.arange(n) * ((tied.sum() - 1) / max(n - 1, 1)))
    expected = np.array(shown[:top])
    if metric == "ndcg":
        return dcg(expected), dcg(np.sort(gains)[::-1][:top])
    if metric == "map":
        precisions = np.array(hits[:top]) / np.arange(1, len(expected) + 1)
        return in_order(expected * precisions), min(gains.sum(), top)
    return in_order(expected), len(expected)


def concordance(p: np.ndarray, y: np.ndarray) -> float:
    """Return the share of pairs with different labels that are in order. A tie counts half."""
    high, low = np.nonzero(y[:, None] > y)
    return ((p[high] > p[low]).sum() + (p[high] >= p[low]).sum()) / (2 * len(high) or math.nan)


def precision_area_of_query(p: np.ndarray, y: np.ndarray) -> float:
    """Return the area under one query's precision-recall curve."""
    return area("aucpr", p, y, np.ones(len(y)), in_order)


def area(
    metric: str, p: np.ndarray, y: np.ndarray, weights: np.ndarray, add: Callable = math.fsum
) -> float:
    """Return the area under the ROC curve ("auc") or the precision-recall curve ("aucpr").

    The curve has a step for each distinct prediction. The area is NaN if a class is absent.
    The steps' areas are summed by `add`: exactly, unless the rows are those of one query.
    """
    masses = np.stack([weights, weights * y, weights * (1 - y)])  # The first row sets the unit.
    distinct, step_of_row = np.unique(-p, return_inverse=True)
    steps = np.zeros((len(distinct), 2), np.int64)
    np.add.at(steps, step_of_row, to_fixed_point(masses, keep_positive=True)[0][1:].T)
    if not steps.sum(axis=0).all():
        return math.nan
    (hits, misses), (new_hits, new_misses) = (steps.cumsum(axis=0) - steps).T, steps.T
    all_hits, all_misses = steps.sum(axis=0).astype(np.float64)
    if metric == "auc":
        trapezoids = new_misses.astype(np.float64) * (2 * hits + new_hits)
        return min(add(trapezoids) / (2 * all_hits * all_misses), 1.0)
    # Integrate precision over each step's hits, among which the step's misses are spread evenly.
    hits, misses, new_hits, new_misses = 1.0 * np.stack([hits, misses, *steps.T])[:, new_hits > 0]
    rate, seen = new_misses / new_hits, hits + misses
    correction = (misses - rate * hits) * log((seen + new_hits + new_misses) / np.maximum(seen, 1))
    return min(add((new_hits - correction / (1 + rate)) / (1 + rate)) / all_hits, 1.0)
