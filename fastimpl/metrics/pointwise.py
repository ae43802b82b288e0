"""Metrics that are a weighted mean of a loss of each row, which any device can sum."""

from __future__ import annotations

from fastimpl.backends.protocol import Scores
from fastimpl.formulas import losses
from fastimpl.metrics.request import Metric, Request, Scorer, class_count
from fastimpl.objectives.base import n_targets, totals
from fastimpl.runtime.errors import XGBoostError


def _averaged(request: Request, metric: Metric, n_outputs: int, per_row: int) -> Scorer:
    """Return a scorer for the weighted mean of a formula that adds `per_row` losses per row."""
    spec = request.objective.spec
    # Under binary:logitraw the predictions are margins, which have no log loss of their own.
    link = "sigmoid" if (spec.loss, metric.formula) == ("logistic", "logloss") else spec.link
    formula = losses.terms(metric.formula, n_outputs, metric.argument(request), link)

    def score(scores: Scores) -> float:
        total, weight = totals(scores, formula)
        return metric.finish(total / (weight * per_row) if weight else 0.0)

    return score


def of_cells(request: Request, metric: Metric) -> Scorer:
    """Prepare a metric that compares each output with its own column of labels."""
    name, _, objective, info, n_rows = request
    n_outputs = objective.n_outputs(info)
    if n_rows and n_outputs != n_targets(info):
        raise XGBoostError(
            f"The metric {name} needs a label for each of the {n_outputs} outputs; use mlogloss or "
            "merror for classes, and quantile or expectile for those objectives."
        )
    metric.labels.check(info.held.labels, f"the metric {name}")
    return _averaged(request, metric, n_outputs, n_outputs)


def of_alphas(request: Request, metric: Metric) -> Scorer:
    """Prepare the quantile or expectile metric, which takes one alpha, or one for each output."""
    n_outputs, count = request.objective.n_outputs(request.info), len(metric.argument(request))
    if count not in (1, n_outputs):
        raise XGBoostError(
            f"{request.name}_alpha has {count} levels but the model has {n_outputs} output(s)."
        )
    return _averaged(request, metric, n_outputs, n_outputs)


def of_classes(request: Request, metric: Metric) -> Scorer:
    """Prepare a multi-class metric, which has one loss for each row."""
    return _averaged(request, metric, class_count(request), 1)
