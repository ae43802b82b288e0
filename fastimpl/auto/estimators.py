"""`AutoClassifier` and `AutoRegressor`."""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from fastimpl.auto.rows import Rows
from fastimpl.auto.search import Plan, Search
from fastimpl.booster import Booster
from fastimpl.config import config_context
from fastimpl.engine.missing import MissingRule
from fastimpl.engine.prediction import shaped
from fastimpl.matrix.dmatrix import DMatrix
from fastimpl.objectives import make_objective
from fastimpl.sklearn import XGBClassifier, XGBModel, XGBRegressor, custom
from fastimpl.sklearn.classifier import probabilities

_CHOSEN = "n_estimators", "early_stopping_rounds", "validation_fraction", "callbacks"


class _Auto(XGBModel):
    """Replaces an estimator's `fit` with a search. All else works on the one model that results."""

    def __init__(
        self,
        *,
        objective: str | Callable[..., Any] | None = None,
        eval_metric: str | Callable[..., Any] | None = None,
        monotone_constraints: Sequence[int] | Mapping[str, int] | None = None,
        interaction_constraints: Sequence[Sequence[int | str]] | None = None,
        effort: float = 1.0,
        device: str | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            objective=objective,
            eval_metric=eval_metric,
            monotone_constraints=monotone_constraints,
            interaction_constraints=interaction_constraints,
            device=device,
            n_jobs=n_jobs,
            random_state=random_state,
            **kwargs,
        )
        self.effort = effort

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the parameters that all the candidates share."""
        return {k: v for k, v in super().get_xgb_params().items() if k != "effort"}

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        base_margin: Any = None,
        groups: Any = None,
        cv: Any = None,
    ) -> Self:
        """Choose the settings by cross-validation, train on all the rows, and return `self`.

        Args:
            X: The features, as an array, a sparse matrix or a frame.
            y: The labels.
            sample_weight: The weight of each row. Only the proportions matter.
            base_margin: The margins that each row starts from, in place of the intercept.
            groups: A value for each row. Rows with the same value stay in one fold.
            cv: A number of folds, a scikit-learn splitter, or (train rows, test rows) pairs.
        """
        fields = {"data": X, "label": y, "weight": sample_weight, "base_margin": base_margin}
        with config_context(verbosity=self.verbosity):
            sets = self._data_sets(fields, None, {})
            start, rule, names, metric = self._starting_point(sets, None)
            start.set_param("eval_metric", names)
            self._check_settings(start)
            (matrix,) = self._matrices(sets, start, rule, None)
            rows = Rows(matrix, groups, start.params.seed, self._get_type() == "classifier")
            plan = Plan.of(self.effort, len(rows.order))
            folds = rows.folds(cv, plan.n_folds, X, y)
            start.model.estimator["search"] = self._notes(start, plan, groups, cv)
            obj = custom.adapt_objective(self.objective)
            search = Search(start, rows.matrix, folds, plan, obj, metric)
        self._adopt(search.booster, rule, {})
        self.choices_ = search.choices
        self.oof_metric_, self.oof_score_ = search.score
        self.oof_predictions_ = self._by_row(search.margins, rows.order[search.tested], matrix)
        return self

    def _notes(self, start: Booster, plan: Plan, groups: Any, cv: Any) -> dict[str, Any]:
        """Return what `lockstep reproduce` needs, besides the parameters, to search again."""
        is_dealt = cv is None or isinstance(cv, Integral)
        return {
            "effort": float(self.effort),
            "fixed": sorted(start.params.given.keys() & set().union(*plan.kinds)),
            "stratified": self._get_type() == "classifier",
            "has_groups": groups is not None,
            "cv": (cv and int(cv)) if is_dealt else "given",
        }

    def _check_settings(self, start: Booster) -> None:
        if not isinstance(self.effort, Real) or not 0 < float(self.effort) < math.inf:
            raise ValueError(f"effort={self.effort!r} is not a positive number; the default is 1.")
        given = [name for name in _CHOSEN if getattr(self, name) is not None]
        given += start.params.given.keys() & {"learning_rate"}
        if given:
            raise ValueError(
                f"{type(self).__name__} chooses the rounds and the rate itself; remove {given[0]}, "
                "and set effort to trade time for accuracy."
            )
        if start.params.is_linear or start.params.has_dropout:
            raise ValueError(
                "Only plain trees are blended; remove booster, rate_drop and one_drop."
            )

    def _needs_raw_values(self, start: Booster) -> bool:
        return True

    def _by_row(self, margins: np.ndarray, tested: np.ndarray, matrix: DMatrix) -> np.ndarray:
        """Return each row's prediction from its mean margins, or NaN if no fold tested it."""
        totals = np.zeros((matrix.num_row(), margins.shape[1]))
        np.add.at(totals, tested, margins)
        counts = np.bincount(tested, minlength=len(totals))
        values = self._from_margins((totals / counts.clip(1)[:, None]).astype(np.float32))
        values[counts == 0] = np.nan
        return values

    def _from_margins(self, margins: np.ndarray) -> np.ndarray:
        return shaped(margins, make_objective(self.get_booster().params), False)

    def _adopt(self, booster: Booster, learned: MissingRule, history: dict[str, Any]) -> None:
        for name in ("choices_", "oof_metric_", "oof_score_", "oof_predictions_"):
            self.__dict__.pop(name, None)  # They describe an earlier fit, and not a loaded model.
        super()._adopt(booster, learned, history)

    def _size_of_model(self) -> int:
        return 0  # A loaded model must not fix the rounds of the next fit.


class AutoRegressor(_Auto, XGBRegressor):
    """Boosted trees for regression that choose their own rounds, rate, depth and sampling.

    The result is one ordinary model, which does not depend on the device, the threads or the order
    of the rows. It predicts, explains and saves like that of `XGBRegressor`.

    Args:
        objective: The loss, which is squared error by default.
        eval_metric: What the search optimises: the name of a metric, or a function
            `f(y_true, y_pred)`. The default is the objective's own metric.
        monotone_constraints, interaction_constraints, device, n_jobs, random_state: As for
            `XGBRegressor`.
        effort: About how long to take, as a multiple of the default. More effort tries more kinds
            of tree, and takes smaller steps.
        **kwargs: Other parameters of `XGBRegressor`, such as `quantile_alpha` or `missing`. The
            search leaves these as they are given.

    Attributes:
        choices_: For each model in the blend, a dict of its share and its parameters.
        oof_predictions_: Each row's prediction by the folds that did not train on it. It is NaN for
            a row that has no weight, or that `cv` never tests.
        oof_metric_, oof_score_: The name of the metric, and its value for those predictions.
    """


class AutoClassifier(_Auto, XGBClassifier):
    """Boosted trees for classification that choose their own rounds, rate, depth and sampling.

    Labels may be of any type, and the default objective is log loss. The parameters and attributes
    are those of `AutoRegressor`, except that `oof_predictions_` is shaped like `predict_proba`'s
    result.
    """

    def _from_margins(self, margins: np.ndarray) -> np.ndarray:
        chances = probabilities(margins, self.get_booster().params)
        return chances if chances.shape[1] > 1 else np.hstack([1 - chances, chances])
