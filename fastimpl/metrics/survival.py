"""The metrics of censored times."""

import numpy as np

from fastimpl.backends.protocol import Scores
from fastimpl.formulas import exact_sum, losses
from fastimpl.formulas.functions import log
from fastimpl.metrics.request import Metric, Request, Scorer
from fastimpl.objectives.base import check_one_target, totals
from fastimpl.objectives.survival import check_bounds, risk_sets, risk_sets_of
from fastimpl.runtime.errors import XGBoostError


def _check_one_output(request: Request) -> None:
    if (count := request.objective.n_outputs(request.info)) > 1:
        raise XGBoostError(f"The metric {request.name} takes one output, not {count}.")


def of_bounds(request: Request, metric: Metric) -> Scorer:
    """Prepare a metric that compares each margin, as the log of a time, with the row's bounds."""
    _check_one_output(request)
    check_bounds(request.info, f"the metric {request.name}")
    params = request.objective.params
    name = metric.formula.format(noise=params.aft_loss_distribution)
    formula = losses.terms(name, 1, params.aft_loss_distribution_scale)

    def score(scores: Scores) -> float:
        total, weight = totals(scores, formula)
        return total / weight if weight else 0.0

    return score


def partial_likelihood(request: Request, metric: Metric) -> Scorer:
    """Prepare the mean over the events of Cox's negative log partial likelihood."""
    _check_one_output(request)
    check_one_target(request.info, f"the metric {request.name}")
    sets = risk_sets_of(request.objective, request.info)
    rows = np.flatnonzero(sets.events)
    weights, times = sets.events[rows].astype(np.float64), sets.time_of_row[rows]
    weight = exact_sum.total(weights)

    def score(scores: Scores) -> float:
        margins = scores.margins().reshape(-1)
        own = np.maximum(margins[rows] - np.float64(sets.top(margins)), -risk_sets.MARGIN_SPAN)
        terms = log(sets.at_risk(margins)[times]) - own
        return exact_sum.total(weights * terms) / weight if weight else 0.0

    return score
