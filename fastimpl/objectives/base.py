"""What all objectives share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from fastimpl.backends.protocol import Scores
from fastimpl.backends.registry import host_backend
from fastimpl.data.arrays import saturate
from fastimpl.data.info import MetaInfo
from fastimpl.formulas import losses
from fastimpl.formulas.formula import Formula
from fastimpl.formulas.functions import log
from fastimpl.objectives import scales
from fastimpl.objectives.domains import REAL, Domain
from fastimpl.objectives.labels import LabelSummary
from fastimpl.params import Params
from fastimpl.runtime.errors import XGBoostError

NO_DATA_SCORE = 0.5
EPSILON = 1e-6

# Under these losses a wild label has a bounded pull on the other rows.
_ROBUST = {"gamma", "huber", "squared_log", "absolute", "quantile"}
# These take labels of any size.
_UNBOUNDED = {*_ROBUST, "squared", "poisson", "tweedie", "expectile"}


class Spec(NamedTuple):
    """The specification of one objective, which is a row of the table `OBJECTIVES`.

    `family` is the class that implements the objective. `loss` and `link` name formulas of
    formulas/losses.h, `metric` is the default metric, and `labels` says which labels are valid.
    """

    family: type[Objective]
    loss: str
    link: str
    metric: str
    labels: Domain = REAL
    parameter: str | None = None  # The training parameter that is the loss's argument.
    fields: tuple[str, ...] = ("label",)  # The row fields of a matrix that the loss reads.


class Objective:
    """The base class of the built-in objectives.

    By default, each row has a loss of its own, and the intercept is the mean label.
    """

    def __init__(self, spec: Spec, params: Params) -> None:
        self.spec, self.params = spec, params
        self.name: str = params.objective
        self.default_metric = spec.metric
        self.constant_hessian = spec.loss == "squared" and params.scale_pos_weight == 1
        self.host = host_backend(params.nthread)
        self._link = None if spec.link == "identity" else self.host.link(losses.LINKS[spec.link])
        self._prepared: WeakKeyDictionary[MetaInfo, tuple[int, dict[str, Any]]] = (
            WeakKeyDictionary()
        )

    def prepared[T](self, info: MetaInfo, key: str, prepare: Callable[[], T]) -> T:
        """Return the result of `prepare`, cached under `key` until `info` changes or is freed."""
        entry = self._prepared.get(info)
        if entry is None or entry[0] != info.version:
            entry = self._prepared[info] = info.version, {}
        if key not in entry[1]:
            entry[1][key] = prepare()
        return entry[1][key]

    def n_outputs(self, info: MetaInfo) -> int:
        """Return the number of margins that each row has, given these labels."""
        # A custom objective may use num_class with any objective's name.
        return self.params.num_class if self.params.num_class > 1 else n_targets(info)

    def check(self, info: MetaInfo) -> None:
        """Refuse labels that the built-in gradients cannot take."""
        if info.held.labels is not None and self.n_outputs(info) != n_targets(info):
            raise XGBoostError(
                f"num_class={self.params.num_class} does not suit {self.name}; "
                "remove it or use multi:softprob."
            )
        self.spec.labels.check(info.held.labels, self.name)

    def labels(self, scores: Scores, info: MetaInfo) -> LabelSummary:
        """Return the summary of the labels of the rows that `scores` holds."""
        n_outputs = self.n_outputs(info)
        return self.prepared(info, "labels", lambda: LabelSummary(scores, info, n_outputs))

    def check_scale(self, scores: Scores, info: MetaInfo) -> None:
        """Refuse labels that a new model could not learn. This may overwrite the margins."""
        if self.spec.loss in _UNBOUNDED:
            labels = self.labels(scores, info)
            scales.refuse_merged_labels(labels, info)
            scales.refuse_far_labels(labels, self.params, self._logs)
            if self.spec.loss not in _ROBUST:
                scales.refuse_wild_labels(labels, self.name)
        elif self._has_fractions(scores, info):
            scales.refuse_tiny_shares(self.labels(scores, info), self.name)

    def curvature(self, scores: Scores, info: MetaInfo) -> float | None:
        """Return a typical row's unweighted Hessian, or None if the labels' unit has no part in it.

        `scores` holds the margins before any tree. Classes and counts have no unit: if they are
        rare, small Hessians rightly say that there is little to learn.
        """
        if self.spec.loss in ("squared_log", "tweedie") or self._has_fractions(scores, info):
            return self.total_hessian(scores, info) / (self.labels(scores, info).weight or 1)
        return None

    def _has_fractions(self, scores: Scores, info: MetaInfo) -> bool:
        """Tell whether a loss for classes or counts has labels that are not whole."""

        def find() -> bool:
            formula = losses.terms("label_is_fraction", self.n_outputs(info))
            return any(scores.totals(formula)[:-1])

        return self.spec.loss in ("logistic", "poisson") and self.prepared(info, "fractions", find)

    def total_hessian(self, scores: Scores, info: MetaInfo) -> float:
        """Return the least sum of Hessians among the outputs, at the margins in `scores`."""
        self.compute_gradients(scores, info, 0)
        return min(totals(scores, losses.terms("hess", self.n_outputs(info)))[:-1])

    def neutral_score(self, n_outputs: int) -> np.ndarray:
        """Return the `base_score` whose margins are 0."""
        score = {"sigmoid": 0.5, "exp": 1.0}.get(self.spec.link, 0.0)
        return np.full(n_outputs, score, np.float32)

    def estimate_base_score(self, scores: Scores, info: MetaInfo) -> np.ndarray:
        """Return each output's starting prediction. This may overwrite margins and gradients."""
        labels = self.labels(scores, info)
        if labels.weight == 0:
            return np.full(labels.n_outputs, NO_DATA_SCORE, np.float32)
        estimate = saturate(self._estimate(scores, info, labels))
        return np.where(estimate > 0, estimate, np.float32(EPSILON)) if self._logs else estimate

    def _estimate(self, scores: Scores, info: MetaInfo, labels: LabelSummary) -> np.ndarray:
        """Return the starting predictions for rows that have some weight."""
        if self.spec.parameter == "scale_pos_weight" and self.params.scale_pos_weight != 1:
            return self._step_from_zero(scores, labels.n_outputs)
        return labels.mean

    def _step_from_zero(self, scores: Scores, n_outputs: int) -> np.ndarray:
        margins = newton_step(scores, np.zeros(n_outputs, np.float32), self._loss)
        return self.transform(margins[None])[0]

    @property
    def _logs(self) -> bool:
        return self.spec.link == "exp"

    def link(self, base_score: np.ndarray) -> np.ndarray:
        """Return the margins whose predictions are `base_score`."""
        score = np.asarray(base_score, np.float64)
        if self.spec.link == "sigmoid":
            self._check_base_score(score, (score >= 0) & (score <= 1), "in [0, 1]")
            score = np.clip(score, EPSILON, 1 - EPSILON)
            score = log(score / (1 - score))
        elif self._logs:
            self._check_base_score(score, score > 0, "positive")
            score = log(score)
        return saturate(score)

    def _check_base_score(self, score: np.ndarray, valid: np.ndarray, words: str) -> None:
        if not valid.all():
            raise XGBoostError(
                f"base_score must be {words} for {self.name}, not {score[~valid][0]:g}; "
                "it is a prediction, not a margin."
            )

    def compute_gradients(self, scores: Scores, info: MetaInfo, round: int) -> None:
        """Set the gradients and Hessians in `scores` from the margins that it holds."""
        scores.compute_gradients(
            self.prepared(info, "loss", lambda: self._loss(scores, self.n_outputs(info)))
        )

    def _loss(self, scores: Scores, n_outputs: int) -> Formula:
        return losses.loss(self.spec.loss, n_outputs, self._argument())

    def _argument(self) -> Any:
        return getattr(self.params, self.spec.parameter) if self.spec.parameter else 0.0

    def transform(self, margins: np.ndarray) -> np.ndarray:
        """Turn C-ordered float32 (rows, outputs) margins into predictions, perhaps in place."""
        return self._link(margins) if self._link else margins

    # Metrics call this, so they get probabilities even where `transform` is made to pick a class.
    linked = transform

    def state(self) -> dict[str, Any]:
        """Return what is carried between rounds, for the `objective` block of a model file."""
        return {}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Restore a result of `state`, ignoring any other keys."""


def n_targets(info: MetaInfo) -> int:
    """Return the number of label columns, which counts as 1 if there are no labels."""
    return 1 if info.held.labels is None else max(info.held.labels.shape[1], 1)


def check_one_target(info: MetaInfo, user: str) -> None:
    """Refuse labels with several columns. `user` names the objective or metric in the error."""
    if n_targets(info) > 1:
        raise XGBoostError(f"label has {n_targets(info)} columns, but {user} takes one.")


def totals(scores: Scores, formula: Formula) -> list[float]:
    """Return each of a formula's sums over the rows, followed by the total weight."""
    return [float(total) for total in scores.totals(formula)]


def newton_step(
    scores: Scores, start: np.ndarray, loss: Callable[[Scores, int], Formula]
) -> np.ndarray:
    """Return the margins after one unregularised Newton step from `start`, shared by all rows."""
    scores.set_margins(start)
    scores.compute_gradients(loss(scores, len(start)))
    grad, hess = (totals(scores, losses.terms(name, len(start)))[:-1] for name in ("grad", "hess"))
    steps = np.array([g / h if h > 0 else 0.0 for g, h in zip(grad, hess, strict=True)])
    return saturate(start - steps)
