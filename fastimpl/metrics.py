"""The table of metrics. docs/objectives.md gives their formulas."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastimpl.backends.base import Scores
from fastimpl.backends.cpu.processor import kernels
from fastimpl.data.info import MetaInfo
from fastimpl.errors import XGBoostError, warn
from fastimpl.formulas import exact_sum, losses
from fastimpl.objectives import Objective, domains
from fastimpl.objectives.base import check_one_target, n_targets, totals
from fastimpl.objectives.domains import ABOVE_MINUS_ONE, BINARY, NON_NEGATIVE, PROBABILITY, REAL
from fastimpl.objectives.lambdarank import DEFAULT_TOP, gain_domain
from fastimpl.objectives.pointwise import ascending_levels
from fastimpl.ranking import Queries

Scorer = Callable[[Scores], float]
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
TOP = r"(?:@0*[1-9]\d{0,17})?-?"


class Request(NamedTuple):
    """A metric asked of a matrix."""

    name: str
    argument: str  # what follows "@", if anything
    objective: Objective
    info: MetaInfo
    n_rows: int


class Metric(NamedTuple):
    """`prepare` checks the labels and does, once, all that needs no margins."""

    prepare: Callable[[Request, Metric], Scorer]
    formula: str
    labels: domains.Domain = REAL
    suffix: str = ""  # a pattern for what may follow the name
    argument: Callable[[Request], Any] = lambda request: 0.0
    finish: Callable[[float], float] = float


def evaluate(name: str, objective: Objective, scores: Scores, info: MetaInfo) -> float:
    def prepare() -> Scorer:
        metric, argument = _parse(name)
        if info.labels is None and scores.n_rows:
            raise XGBoostError(f"The metric {name} needs labels; give the matrix a label.")
        return metric.prepare(Request(name, argument, objective, info, scores.n_rows), metric)

    return objective.prepared(info, f"metric {name}", prepare)(scores)


def check_name(name: str) -> None:
    _parse(name)


def is_maximised(name: str) -> bool:
    """Whether higher is better. False for any name that is not built in."""
    metric = METRICS.get(_stem(name))
    return metric is not None and metric.prepare in (_area, _of_queries)


def _stem(name: str) -> str:
    return name.partition("@")[0].removesuffix("-")


def _parse(name: str) -> tuple[Metric, str]:
    metric = METRICS.get(_stem(name))
    if metric is None or not re.fullmatch(metric.suffix, name.removeprefix(_stem(name))):
        raise XGBoostError(
            f"Unknown metric function {name!r} in eval_metric; use one of {', '.join(METRICS)}, "
            "with arguments as in error@0.7, tweedie-nloglik@1.5 and ndcg@10."
        )
    return metric, name.partition("@")[2].removesuffix("-")


def _averaged(request: Request, metric: Metric, n_outputs: int, per_row: int) -> Scorer:
    """The weighted mean of a formula that adds `per_row` losses for each row."""
    spec = request.objective.spec
    # Under binary:logitraw the predictions are margins, which have no log loss of their own.
    link = "sigmoid" if (spec.loss, metric.formula) == ("logistic", "logloss") else spec.link
    formula = losses.terms(metric.formula, n_outputs, metric.argument(request), link)

    def score(scores: Scores) -> float:
        total, weight = totals(scores, formula)
        return metric.finish(total / (weight * per_row) if weight else 0.0)

    return score


def _of_cells(request: Request, metric: Metric) -> Scorer:
    name, _, objective, info, n_rows = request
    n_outputs = objective.n_outputs(info)
    if n_rows and n_outputs != n_targets(info):
        raise XGBoostError(
            f"The metric {name} needs a label for each of the {n_outputs} outputs; use mlogloss or "
            "merror for classes, and quantile or expectile for those objectives."
        )
    metric.labels.check(info.labels, f"the metric {name}")
    return _averaged(request, metric, n_outputs, n_outputs)


def _of_levels(request: Request, metric: Metric) -> Scorer:
    n_outputs, count = request.objective.n_outputs(request.info), len(metric.argument(request))
    if count not in (1, n_outputs):
        raise XGBoostError(
            f"{request.name}_alpha has {count} levels but the model has {n_outputs} output(s)."
        )
    return _averaged(request, metric, n_outputs, n_outputs)


def _of_classes(request: Request, metric: Metric) -> Scorer:
    return _averaged(request, metric, _class_count(request), 1)


def _class_count(request: Request) -> int:
    count = request.objective.n_outputs(request.info)
    check_one_target(request.info, f"the metric {request.name}")
    domains.classes(count).check(request.info.labels, f"the metric {request.name}")
    return count


def _queries(request: Request, domain: domains.Domain) -> Queries:
    name, _, objective, info, n_rows = request
    if objective.n_outputs(info) != 1:
        raise XGBoostError(f"The metric {name} ranks queries by one output, not by several.")
    domain.check(info.labels, f"the metric {name}")
    return Queries(info, n_rows, objective.n_threads)


def _of_queries(request: Request, metric: Metric) -> Scorer:
    params, linked, is_dcg = (
        request.objective.params,
        request.objective.linked,
        "dcg" in request.name,
    )
    queries = _queries(request, gain_domain(params) if is_dcg else metric.labels)
    # The precision of a whole query is the same in any order.
    top = int(request.argument or (DEFAULT_TOP if metric.formula == "sum" else queries.longest))
    gains = queries.gains(is_dcg and params.ndcg_exp_gain)
    if is_dcg:
        best = queries.ideal_dcg(gains, top)
    elif metric.formula == "precisions":
        best = np.minimum(queries.measure("sum", queries.labels, gains, queries.longest), top)
    else:
        best = np.minimum(queries.sizes, top)
    if_none_relevant = np.full(len(best), 0.0 if request.name.endswith("-") else 1.0)

    def score(scores: Scores) -> float:
        found = queries.measure(metric.formula, linked(scores.margins()).reshape(-1), gains, top)
        mean = queries.mean(np.divide(found, best, out=if_none_relevant.copy(), where=best > 0))
        return 0.0 if math.isnan(mean) else mean

    return score


def _area(request: Request, metric: Metric) -> Scorer:
    name, objective = request.name, request.objective
    by_query = request.info.group_ptr is not None
    area = (_area_of_queries if by_query else _area_of_outputs)(request, metric)

    def score(scores: Scores) -> float:
        result = area(objective.linked(scores.margins()))
        if math.isnan(result):
            message = f"{name} is NaN: the data is empty, or has only positive or negative samples."
            warn(message, verbosity=objective.params.verbosity)
        return result

    return score


def _area_of_queries(request: Request, metric: Metric) -> Callable[[np.ndarray], float]:
    queries = _queries(request, REAL if metric.formula == "roc" else PROBABILITY)
    gains = queries.gains(exponential=False)
    return lambda predictions: queries.mean(
        queries.measure(metric.formula, predictions.reshape(-1), gains, queries.longest)
    )


def _area_of_outputs(request: Request, metric: Metric) -> Callable[[np.ndarray], float]:
    """The mean over labels, or over each class against the rest."""
    name, _, objective, info, n_rows = request
    if info.labels is None or n_rows == 0:
        return lambda predictions: math.nan
    labels, n_outputs = info.labels, objective.n_outputs(info)
    weights = np.ones(n_rows) if info.row_weights is None else info.row_weights.astype(np.float64)
    curves = kernels("ranking")
    shares = np.ones(n_outputs)
    kept = []  # for labels; classes can be too many to keep theirs
    if n_outputs == n_targets(info):
        PROBABILITY.check(labels, f"the metric {name}")
        kept = [curves.masses(column.astype(np.float64), weights) for column in labels.T]
    else:
        classes = range(_class_count(request))
        if metric.formula == "roc":
            shares = np.array([exact_sum.total(weights[labels[:, 0] == k]) for k in classes])

    def masses(k: int) -> np.ndarray:
        return kept[k] if kept else curves.masses((labels[:, 0] == k).astype(np.float64), weights)

    total = exact_sum.total(shares)

    def area(predictions: np.ndarray) -> float:
        if predictions.shape != (n_rows, n_outputs):
            raise XGBoostError(f"{name} needs a label for each of {predictions.shape[1]} outputs.")
        areas = [
            curves.area(metric.formula, predictions[:, k], masses(k)) for k in range(n_outputs)
        ]
        return exact_sum.total(areas * shares) / total if total else math.nan

    return area


def _threshold(request: Request) -> float:
    return float(np.float32(request.argument or 0.5))


def _variance_power(request: Request) -> float:
    power = float(request.argument or request.objective.params.tweedie_variance_power)
    if not 1 <= power < 2:
        raise XGBoostError(f"The power in eval_metric={request.name!r} must be in [1, 2).")
    return power


def _levels(request: Request) -> tuple[float, ...]:
    return ascending_levels(request.objective.params, f"{request.name}_alpha")


METRICS = {
    "rmse": Metric(_of_cells, "squared", finish=math.sqrt),
    "rmsle": Metric(_of_cells, "squared_log", ABOVE_MINUS_ONE, finish=math.sqrt),
    "mae": Metric(_of_cells, "absolute"),
    "mape": Metric(_of_cells, "relative"),
    "mphe": Metric(_of_cells, "huber", argument=lambda r: r.objective.params.huber_slope),
    "logloss": Metric(_of_cells, "logloss", PROBABILITY),
    "error": Metric(_of_cells, "error", PROBABILITY, f"(?:@{NUMBER})?", _threshold),
    "poisson-nloglik": Metric(_of_cells, "poisson", NON_NEGATIVE),
    "gamma-nloglik": Metric(_of_cells, "gamma", NON_NEGATIVE),
    "gamma-deviance": Metric(_of_cells, "gamma_deviance", NON_NEGATIVE),
    "tweedie-nloglik": Metric(
        _of_cells, "tweedie", NON_NEGATIVE, f"(?:@{NUMBER})?", _variance_power
    ),
    "quantile": Metric(_of_levels, "quantile", argument=_levels),
    "expectile": Metric(_of_levels, "expectile", argument=_levels),
    "mlogloss": Metric(_of_classes, "mlogloss"),
    "merror": Metric(_of_classes, "merror"),
    "auc": Metric(_area, "roc"),
    "aucpr": Metric(_area, "pr"),
    "ndcg": Metric(_of_queries, "dcg", suffix=TOP),
    "map": Metric(_of_queries, "precisions", BINARY, TOP),
    "pre": Metric(_of_queries, "sum", BINARY, TOP),
}
