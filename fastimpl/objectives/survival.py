"""The objectives for censored times: accelerated failure time, and Cox's proportional hazards."""

import numpy as np

from fastimpl.backends.protocol import Scores
from fastimpl.data.info import BOUNDS, MetaInfo
from fastimpl.formulas import exact_sum, losses
from fastimpl.formulas.formula import Formula
from fastimpl.objectives import risk_sets  # type: ignore[attr-defined]
from fastimpl.objectives.base import Objective, check_one_target, newton_step
from fastimpl.objectives.labels import LabelSummary
from fastimpl.runtime.errors import XGBoostError

INTERCEPT_STEPS = 4


class OneOutput(Objective):
    """An objective that has one margin for each row."""

    def n_outputs(self, info: MetaInfo) -> int:
        return 1


class AcceleratedFailureTime(OneOutput):
    """Regression on the log of times that are known only to lie between two bounds."""

    def check(self, info: MetaInfo) -> None:
        check_bounds(info, self.name)

    def _loss(self, scores: Scores, n_outputs: int, noise: str | None = None) -> Formula:
        name = f"aft_{noise or self.params.aft_loss_distribution}"
        return losses.loss(name, n_outputs, self.params.aft_loss_distribution_scale)

    def _estimate(self, scores: Scores, info: MetaInfo, labels: LabelSummary) -> np.ndarray:
        # Only under normal noise does a step reach labels of any size, so those steps come first.
        margin = np.zeros(1, np.float32)
        for loss in (self._loss(scores, 1, "normal"), self._loss(scores, 1)):
            for _ in range(INTERCEPT_STEPS):
                margin = newton_step(scores, margin, lambda *_, loss=loss: loss)
        return self.transform(margin[None])[0]


class Cox(OneOutput):
    """Cox's partial likelihood with Breslow's rule for ties, computed on the host."""

    def check(self, info: MetaInfo) -> None:
        check_one_target(info, self.name)
        if info.labels is None and info.n_rows:
            raise XGBoostError(f"{self.name} needs a label: the time, negated if it is censored.")

    def estimate_base_score(self, scores: Scores, info: MetaInfo) -> np.ndarray:
        return self.neutral_score(1)  # The loss does not change if all margins shift alike.

    def total_hessian(self, scores: Scores, info: MetaInfo) -> float:
        return exact_sum.total(risk_sets_of(self, info).events.astype(np.float64))

    def compute_gradients(self, scores: Scores, info: MetaInfo, round: int) -> None:
        scores.set_gradients(*risk_sets_of(self, info).gradients(scores.margins().reshape(-1)))


def risk_sets_of(objective: Objective, info: MetaInfo) -> risk_sets.RiskSets:
    """Return a matrix's rows grouped by time. The objective keeps the result."""

    def prepare() -> risk_sets.RiskSets:
        labels = np.zeros(0, np.float32) if info.labels is None else np.asarray(info.labels)
        weights = None if info.row_weights is None else np.asarray(info.row_weights)
        return risk_sets.RiskSets(labels.reshape(-1), weights, objective.host.n_threads)

    return objective.prepared(info, "risk sets", prepare)


def check_bounds(info: MetaInfo, user: str) -> None:
    """Refuse absent or impossible bounds. `user` names the objective or metric in the error."""
    if not info.n_rows:
        return
    if (bounds := info.targets(BOUNDS)) is None:
        raise XGBoostError(f"{user} needs {' and '.join(BOUNDS)}; give the matrix both.")
    lower, upper = bounds.T
    is_valid = ((lower >= 0) | (lower == -np.inf)) & (lower < np.inf) & (upper > 0)
    if not (is_valid := is_valid & (lower <= upper)).all():
        row = is_valid.argmin()
        raise XGBoostError(
            f"label_lower_bound must be at most label_upper_bound for {user}, and times must be "
            f"positive, but row {row} has {lower[row]:g} and {upper[row]:g}. Write an open end as "
            "0 or inf."
        )
