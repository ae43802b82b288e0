"""Refusals of labels and custom Hessians on a scale at which a fit would learn nothing."""

import numpy as np

from fastimpl.data.info import MetaInfo
from fastimpl.formulas import exact_sum, losses
from fastimpl.formulas.functions import log
from fastimpl.objectives.labels import LabelSummary
from fastimpl.params import Params
from fastimpl.runtime.errors import XGBoostError

LIGHT = 1 / 16  # A row whose Hessian is below this is light.
FLOAT32_STEP = 2.0**-23
FIXED_POINT_STEP = 2.0**-30
SLOWEST_RATE = 0.01  # A lower learning rate that stalls a fit is the user's own choice.
LEAST_SHARE = 1e-7  # This is a tenth of the least intercept that a logistic link takes.
LEAST_EXPECTILE_SPREAD = 1e-5  # This is ten times the least gap between two expectiles.


def refuse_merged_labels(labels: LabelSummary, info: MetaInfo) -> None:
    """Refuse labels that differed when they were given, but that float32 has made equal."""
    if info.has_blurred_labels and not labels.variance.any():
        raise XGBoostError(
            "The labels are all equal in float32, so nothing can be learned. Subtract an offset "
            "from the labels, and add it to the predictions."
        )


def refuse_far_labels(labels: LabelSummary, params: Params, logs: bool) -> None:
    """Refuse labels whose differences, times the learning rate, would not move a float32 margin."""
    size, spread = np.abs(labels.mean, dtype=np.float64), _spread(labels)
    if logs:
        size *= np.maximum(np.abs(log(np.where(size > 0, size, 1.0))), 1)
    rate = max(params.learning_rate / params.num_parallel_tree, SLOWEST_RATE)
    for k in np.flatnonzero((spread > 0) & (spread * rate < FLOAT32_STEP * size)):
        raise XGBoostError(
            f"The labels vary by only {spread[k]:.3g} about {labels.mean[k]:.9g}, so the trees' "
            "steps would be lost in float32 predictions. Subtract an offset from the labels, and "
            "add it to the predictions."
        )


def refuse_close_expectiles(labels: LabelSummary) -> None:
    """Refuse labels that are no further apart than expectiles must be."""
    if labels.n_outputs > 1 and 0 < (spread := _spread(labels)[0]) < LEAST_EXPECTILE_SPREAD:
        raise XGBoostError(
            f"The labels vary by only {spread:.3g}, but reg:expectileerror keeps its outputs 1e-6 "
            "apart. Scale the labels up, or fit each expectile alone."
        )


def refuse_tiny_shares(labels: LabelSummary, objective: str) -> None:
    """Refuse fractional labels that lie far below any intercept of a logistic loss."""
    for mean in labels.mean[(labels.mean > 0) & (labels.mean < LEAST_SHARE)]:
        raise XGBoostError(
            f"The labels average {mean:.3g}, but {objective} starts from no less than 1e-6. "
            "Scale the labels up, or use count:poisson, which is all but the same loss here."
        )


def _spread(labels: LabelSummary) -> np.ndarray:
    """Return the size of the deviations that make up the variance, even if few rows deviate."""
    return labels.variance / np.where(labels.deviation > 0, labels.deviation, 1.0)


def refuse_wild_labels(labels: LabelSummary, objective: str) -> None:
    """Refuse a few labels so large that fixed point would round the other gradients to 0."""
    if not labels.has_long_tail.any():
        return
    labels.scores.set_margins(labels.mean)
    labels.scores.compute_gradients(losses.loss("squared", labels.n_outputs, 1.0))
    furthest = labels.scores.largest_gradients()[:, 0] / labels.mean_weight
    widths = labels.bulk_width(FIXED_POINT_STEP * furthest)
    for k in np.flatnonzero(widths):
        raise XGBoostError(
            f"A few labels lie up to {furthest[k]:.3g} from the mean, while 95% are within "
            f"{widths[k]:.3g} of each other, so {objective} would learn nothing about those. "
            "Drop or clip the outliers, or use reg:absoluteerror."
        )


def refuse_flat_hessians(grad: np.ndarray, hess: np.ndarray, params: Params, round: int) -> None:
    """Refuse a custom objective's (rows, outputs) Hessians if no tree could learn from them."""
    n_rows, least = len(hess), 2 * min(params.min_child_weight, 1)
    for k, column in enumerate(hess.T):
        if not n_rows or (column.min() >= 0 and column.sum() > 2 * least):
            continue  # This saves the exact sum in almost every round.
        total = exact_sum.total(column.astype(np.float64))
        if total <= 0 and grad[:, k].any():
            raise XGBoostError(
                f"The custom objective's Hessians sum to {total:.3g} in round {round}, so no tree "
                "can take a step. Return a positive hess, such as 1 where the loss is straight."
            )
        if round == 0 and 0 < total < min(least, LIGHT * np.count_nonzero(column)):
            raise XGBoostError(
                f"The custom objective's Hessians sum to only {total:.3g}, so no tree can split "
                f"with min_child_weight={params.min_child_weight:g}. Scale grad and hess, or the "
                "sample weights, until hess averages about 1."
            )
