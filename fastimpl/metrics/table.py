"""The table of metrics. docs/objectives.md gives their formulas."""

from __future__ import annotations

import math
import re

import numpy as np

from fastimpl.backends.protocol import RowData, Scores
from fastimpl.data.info import BOUNDS, MetaInfo
from fastimpl.metrics.pointwise import of_alphas, of_cells, of_classes
from fastimpl.metrics.ranked import area_under_curve, of_queries
from fastimpl.metrics.request import Metric, Request, Scorer
from fastimpl.metrics.survival import of_bounds, partial_likelihood
from fastimpl.objectives import Objective
from fastimpl.objectives.domains import ABOVE_MINUS_ONE, BINARY, NON_NEGATIVE, PROBABILITY
from fastimpl.objectives.pointwise import ascending_alphas
from fastimpl.runtime.errors import XGBoostError

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
TOP = r"(?:@0*[1-9]\d{0,17})?-?"


def evaluate(name: str, objective: Objective, scores: Scores, info: MetaInfo) -> float:
    """Return the value of a built-in metric on one matrix's margins."""

    def prepare() -> Scorer:
        metric, argument = _parse(name)
        if "label" in metric.fields and info.held.labels is None and scores.n_rows:
            raise XGBoostError(f"The metric {name} needs labels; give the matrix a label.")
        score = metric.prepare(Request(name, argument, objective, info, scores.n_rows), metric)
        if metric.fields == objective.spec.fields:
            return score
        # The device holds only the fields that the objective reads, so the host takes over.
        weights = None if info.row_weights is None else np.asarray(info.row_weights)
        labels = info.targets(metric.fields)
        rows = RowData(None if labels is None else np.asarray(labels), weights, 1, 0)
        own = objective.host.scores(scores.n_rows, rows)

        def on_host(found: Scores) -> float:
            own.set_margins(found.margins())
            return score(own)

        return on_host

    return objective.prepared(info, f"metric {name}", prepare)(scores)


def check_name(name: str) -> None:
    """Refuse a name that is not that of a built-in metric."""
    _parse(name)


def is_maximised(name: str) -> bool:
    """Tell whether higher is better. The answer is False for any name that is not built in."""
    metric = METRICS.get(_stem(name))
    return metric is not None and (
        metric.prepare in (area_under_curve, of_queries) or metric.formula == "inside"
    )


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


def _threshold(request: Request) -> float:
    return float(np.float32(request.argument or 0.5))


def _variance_power(request: Request) -> float:
    power = float(request.argument or request.objective.params.tweedie_variance_power)
    if not 1 <= power < 2:
        raise XGBoostError(f"The power in eval_metric={request.name!r} must be in [1, 2).")
    return power


def _alphas(request: Request) -> tuple[float, ...]:
    return ascending_alphas(request.objective.params, f"{request.name}_alpha")


METRICS = {
    "rmse": Metric(of_cells, "squared", finish=math.sqrt),
    "rmsle": Metric(of_cells, "squared_log", ABOVE_MINUS_ONE, finish=math.sqrt),
    "mae": Metric(of_cells, "absolute"),
    "mape": Metric(of_cells, "relative"),
    "mphe": Metric(of_cells, "huber", argument=lambda r: r.objective.params.huber_slope),
    "logloss": Metric(of_cells, "logloss", PROBABILITY),
    "error": Metric(of_cells, "error", PROBABILITY, f"(?:@{NUMBER})?", _threshold),
    "poisson-nloglik": Metric(of_cells, "poisson", NON_NEGATIVE),
    "gamma-nloglik": Metric(of_cells, "gamma", NON_NEGATIVE),
    "gamma-deviance": Metric(of_cells, "gamma_deviance", NON_NEGATIVE),
    "tweedie-nloglik": Metric(
        of_cells, "tweedie", NON_NEGATIVE, f"(?:@{NUMBER})?", _variance_power
    ),
    "quantile": Metric(of_alphas, "quantile", argument=_alphas),
    "expectile": Metric(of_alphas, "expectile", argument=_alphas),
    "mlogloss": Metric(of_classes, "mlogloss"),
    "merror": Metric(of_classes, "merror"),
    "auc": Metric(area_under_curve, "roc"),
    "aucpr": Metric(area_under_curve, "pr"),
    "ndcg": Metric(of_queries, "dcg", suffix=TOP),
    "map": Metric(of_queries, "precisions", BINARY, TOP),
    "pre": Metric(of_queries, "sum", BINARY, TOP),
    "aft-nloglik": Metric(of_bounds, "aft_{noise}", fields=BOUNDS),
    "interval-regression-accuracy": Metric(of_bounds, "inside", fields=BOUNDS),
    "cox-nloglik": Metric(partial_likelihood, "cox"),
}
