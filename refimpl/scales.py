"""Losses on an unusual scale, which are either scaled up or refused. See docs/arithmetic.md."""

import math
from dataclasses import replace

import numpy as np

from refimpl.arithmetic import log, saturate
from refimpl.labels import Labels, bulk_widths, column_means, moments
from refimpl.objectives import LogitRaw, LogLink, Objective, PerAlpha, Ranking
from refimpl.params import Params
from refimpl.tree import Tree

LIGHT = 1 / 16  # A row whose Hessian is below this is light.


class Unlearnable(ValueError):
    """A fit would learn nothing. The message names the cause."""


def check_labels(objective: Objective, data: Labels) -> None:
    """Refuse labels whose differences the margins or the fixed-point gradients cannot hold."""
    if not data.weights.any():
        return
    if not (objective.takes_any_size or isinstance(objective, LogitRaw)):
        return
    params, (mean, deviation, variance) = objective.params, moments(data)
    if isinstance(objective, LogitRaw) and has_fractions(data) and any((mean > 0) & (mean < 1e-7)):
        raise Unlearnable("Scale the labels up")
    if not objective.takes_any_size:
        return
    if (
        not variance.any()
        and 2.0**-44 < np.ptp(data.given) / (abs(data.given.max()) or 1) < 2.0**-20
    ):
        raise Unlearnable("Subtract an offset")
    spread = variance / np.where(deviation > 0, deviation, 1)
    is_stacked = isinstance(objective, PerAlpha) and objective.default_metric == "expectile"
    if is_stacked and objective.n_outputs(data) > 1 and 0 < spread[0] < 1e-5:
        raise Unlearnable("Scale the labels up")

    size = np.abs(mean, dtype=np.float64)
    if isinstance(objective, LogLink):
        size *= np.maximum(np.abs(log(np.where(size > 0, size, 1))), 1)
    rate = max(params["eta"] / params["num_parallel_tree"], 0.01)
    if ((spread > 0) & (spread * rate < 2.0**-23 * size)).any():
        raise Unlearnable("Subtract an offset")

    if not objective.is_robust:
        pulls = np.abs(saturate(mean.astype(np.float64) - data.y) * data.weights[:, None])
        widths = bulk_widths(data)
        if ((widths > 0) & (widths <= 2.0**-30 * (pulls.max(axis=0) / mean_weight(data)))).any():
            raise Unlearnable("Drop or clip the outliers")


def check_custom(grad: np.ndarray, hess: np.ndarray, params: Params, round_: int) -> None:
    """Refuse a custom objective's Hessians if they allow no step, or at first no split."""
    for g, h in zip(grad.T, hess.T, strict=True):
        total, least = math.fsum(h), 2 * min(params["min_child_weight"], 1)
        if total <= 0 and g.any():
            raise Unlearnable("Return a positive hess")
        if round_ == 0 and 0 < total < min(least, LIGHT * np.count_nonzero(h)):
            raise Unlearnable("Scale grad and hess")


def has_fractions(data: Labels) -> bool:
    return bool(column_means(data.y != np.rint(data.y), data).any())


def mean_weight(data: Labels) -> float:
    return math.fsum(data.weights) / max(int(np.count_nonzero(data.weights)), 1)


def loss_factor(objective: Objective, margins: np.ndarray, data: Labels) -> tuple[float, Params]:
    """Return the power of two that scales up a light loss, and the parameters that grow its trees.

    Dividing the penalties gives the same splits and leaves as multiplying the loss.
    """
    params, weight = objective.params, math.fsum(data.weights)
    if isinstance(objective, Ranking) or not weight:
        return 1.0, params
    total, curvature = objective.total_hessian(margins, data), 1.0
    if objective.hessian_has_unit or (objective.may_be_counts and has_fractions(data)):
        curvature = objective.curvature(margins, data, total / weight)
        total = curvature * weight
    per_row = min(mean_weight(data), 1) * min(curvature, 1)
    heaviest = max(params["min_child_weight"], params["lambda"])
    if not (0 < per_row < LIGHT and total < 32 and heaviest >= min(total / 2, 1)):
        return 1.0, params
    factor = 2.0 ** (1 - math.frexp(per_row)[1])
    eased = {
        name: params[name] / factor for name in ("min_child_weight", "lambda", "alpha", "gamma")
    }
    if isinstance(objective, LogitRaw) and curvature < LIGHT:
        eased["max_delta_step"] = params["max_delta_step"] or 3.0
    return factor, params | eased


def restated(tree: Tree, factor: float) -> Tree:
    """Return the tree with the gains and covers that it has under the scaled loss."""
    scaled = saturate([(node.gain * factor, node.cover * factor) for node in tree.nodes]).tolist()
    pairs = zip(tree.nodes, scaled, strict=True)
    return replace(tree, nodes=[replace(node, gain=g, cover=c) for node, (g, c) in pairs])
