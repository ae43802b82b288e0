"""Metrics that depend on the order of the predictions."""

from __future__ import annotations

import math

import numpy as np

from fastimpl.backends.protocol import Masses, QueryMeasure, Scores
from fastimpl.formulas import exact_sum, losses
from fastimpl.metrics.request import Metric, Request, Scorer, class_count
from fastimpl.objectives import domains
from fastimpl.objectives.base import n_targets
from fastimpl.objectives.domains import PROBABILITY, REAL
from fastimpl.objectives.lambdarank import DEFAULT_TOP, gain_domain
from fastimpl.objectives.queries import Queries
from fastimpl.runtime.errors import XGBoostError, warn


def _queries(request: Request, domain: domains.Domain) -> Queries:
    name, _, objective, info, n_rows = request
    if objective.n_outputs(info) != 1:
        raise XGBoostError(f"The metric {name} ranks queries by one output, not by several.")
    domain.check(info.held.labels, f"the metric {name}")
    return Queries(info, n_rows, objective.host)


def _link_of(request: Request) -> int:
    return losses.LINKS[request.objective.spec.link]


def _figures(request: Request, measure: QueryMeasure, scores: Scores) -> np.ndarray:
    """Return each query's figure, from the device that holds the scores if it can find them."""
    if (device := scores.device_work) and device.suits(measure.queries):
        return device.query_figures(measure, _link_of(request))
    predictions = request.objective.linked(scores.margins()).ravel()[measure.sources]
    return measure.queries.measure(measure.name, predictions, measure.gains, measure.top)


def of_queries(request: Request, metric: Metric) -> Scorer:
    """Prepare `ndcg`, `map` or `pre`: the mean over queries of a score divided by its maximum."""
    params, is_dcg = request.objective.params, "dcg" in request.name
    queries = _queries(request, gain_domain(params) if is_dcg else metric.labels)
    # `pre` needs a default cut-off, as the precision of a whole query is the same in any order.
    top = int(request.argument or (DEFAULT_TOP if metric.formula == "sum" else queries.longest))
    gains = queries.gains(is_dcg and params.ndcg_exp_gain)
    if is_dcg:
        best = queries.ideal_dcg(gains, top)
    elif metric.formula == "precisions":
        best = np.minimum(queries.measure("sum", queries.labels, gains, queries.longest), top)
    else:
        best = np.minimum(queries.sizes, top)
    # With each query's rows in order of gain, the gains of tied rows always add up in one order.
    rows = np.lexsort((gains, np.repeat(np.arange(len(best)), queries.sizes)))
    measure = QueryMeasure(metric.formula, queries, rows, gains[rows], top)
    if_none_relevant = np.full(len(best), 0.0 if request.name.endswith("-") else 1.0)

    def score(scores: Scores) -> float:
        found = _figures(request, measure, scores)
        mean = queries.mean(np.divide(found, best, out=if_none_relevant.copy(), where=best > 0))
        return 0.0 if math.isnan(mean) else mean

    return score


def area_under_curve(request: Request, metric: Metric) -> Scorer:
    """Prepare `auc` or `aucpr`, which is a mean over the queries if the matrix has any."""
    name, objective = request.name, request.objective
    by_query = request.info.group_ptr is not None
    area = (_area_of_queries if by_query else _area_of_outputs)(request, metric)

    def score(scores: Scores) -> float:
        result = area(scores)
        if math.isnan(result):
            message = f"{name} is NaN: the data is empty, or has only positive or negative samples."
            warn(message, verbosity=objective.params.verbosity)
        return result

    return score


def _area_of_queries(request: Request, metric: Metric) -> Scorer:
    queries = _queries(request, REAL if metric.formula == "roc" else PROBABILITY)
    gains = queries.gains(exponential=False)
    measure = QueryMeasure(metric.formula, queries, np.arange(len(gains)), gains, queries.longest)
    return lambda scores: queries.mean(_figures(request, measure, scores))


def _area_of_outputs(request: Request, metric: Metric) -> Scorer:
    """Prepare the mean area over the label columns, or over each class against the rest."""
    name, _, objective, info, n_rows = request
    if info.labels is None or n_rows == 0:
        return lambda scores: math.nan
    labels, n_outputs = info.labels, objective.n_outputs(info)
    weights = np.ones(n_rows) if info.row_weights is None else info.row_weights.astype(np.float64)
    curves = objective.host.ranking
    shares = np.ones(n_outputs)
    # Masses are the rows' positive and negative weights. They are kept for each label column, but
    # computed anew for each class, as classes can be too many.
    kept = []
    if n_outputs == n_targets(info):
        PROBABILITY.check(labels, f"the metric {name}")
        kept = [Masses(curves.masses(column.astype(np.float64), weights)) for column in labels.T]
    else:
        classes = range(class_count(request))
        if metric.formula == "roc":
            shares = np.array([exact_sum.total(weights[labels[:, 0] == k]) for k in classes])

    def masses(k: int) -> Masses:
        if kept:
            return kept[k]
        return Masses(curves.masses((labels[:, 0] == k).astype(np.float64), weights))

    total, outputs = exact_sum.total(shares), range(n_outputs)

    def area(scores: Scores) -> float:
        if (device := scores.device_work) and device.shape == (n_rows, n_outputs):
            areas = device.areas(metric.formula, _link_of(request), map(masses, outputs))
        else:
            predictions = objective.linked(scores.margins())
            if predictions.shape != (n_rows, n_outputs):
                raise XGBoostError(
                    f"{name} needs a label for each of {predictions.shape[1]} outputs."
                )
            areas = [
                curves.area(metric.formula, predictions[:, k], masses(k).values) for k in outputs
            ]
        return exact_sum.total(areas * shares) / total if total else math.nan

    return area
