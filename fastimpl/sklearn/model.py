"""`XGBModel`, which fits for all the estimators, and `XGBRegressor`."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from sklearn.base import RegressorMixin, is_classifier

from fastimpl import training
from fastimpl.booster import Booster, Metric
from fastimpl.config import config_context
from fastimpl.data.info import count_nonzero
from fastimpl.engine.missing import MissingRule
from fastimpl.formats.model_file import ModelSource
from fastimpl.matrix.dmatrix import DMatrix
from fastimpl.matrix.quantile import QuantileDMatrix
from fastimpl.runtime.compat import keywords_by_position
from fastimpl.runtime.errors import warn
from fastimpl.sklearn import custom, features, holdout
from fastimpl.sklearn.eval_sets import evaluation_fields
from fastimpl.sklearn.fitted import open_model
from fastimpl.sklearn.predictor import Predictor


class XGBModel(Predictor):
    """Boosted trees as a scikit-learn estimator, and the base class of the other estimators.

    The constructor takes every training parameter of docs/parameters.md by keyword, with None
    meaning the default. It also takes the arguments below.

    Args:
        n_estimators: The number of rounds, 100 by default.
        objective: The name of an objective, or a function `f(y_true, margins)` that returns
            gradients and Hessians.
        eval_metric: The name of a metric, a function `f(y_true, y_pred)`, or a list of these.
        early_stopping_rounds: Stop once the last metric of the last `eval_set` has not improved for
            this many rounds. Predictions then use the rounds up to the best one.
        validation_fraction: Hold out this share of the rows as a last `eval_set`, so that early
            stopping works inside pipelines and searches. docs/tools.md says which rows.
        callbacks: Instances of `callback.TrainingCallback`.
        n_jobs: The number of threads, which `train` calls `nthread`.
        random_state: A seed, or a NumPy random generator from which each fit draws one.
        importance_type: What `feature_importances_` measures, as in `Booster.get_score`. The
            default is "gain".
        missing, enable_categorical, feature_types, feature_weights: As for a `DMatrix`.
    """

    _meaning_of_zeros = staticmethod(features.meaning_of_zeros)

    @keywords_by_position
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        verbose: bool | int | None = True,
        xgb_model: "Booster | XGBModel | ModelSource | None" = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train the model, and return this estimator.

        Args:
            X: The features, as an array, a sparse matrix or a frame.
            y: The labels.
            sample_weight: The weight of each row.
            base_margin: The margins that each row starts from, in place of the intercept.
            eval_set: (X, y) pairs, whose metrics are computed after every round. The last pair
                decides early stopping.
            verbose: Print the metrics after every round if True, or at this interval if a number.
            xgb_model: A model to continue: an estimator, a booster, a path or the bytes of a file.
            sample_weight_eval_set: The `sample_weight` of each pair in `eval_set`.
            base_margin_eval_set: The `base_margin` of each pair in `eval_set`.
            feature_weights: Is deprecated here. Pass it to the constructor.
        """
        fields = {"data": X, "label": y, "weight": sample_weight, "base_margin": base_margin}
        eval_fields = {"weight": sample_weight_eval_set, "base_margin": base_margin_eval_set}
        return self._fit(fields, eval_set, eval_fields, verbose, xgb_model, feature_weights)

    def _fit(
        self,
        fields: dict[str, Any],
        eval_set: Sequence[tuple[Any, Any]] | None,
        eval_fields: Mapping[str, Sequence[Any] | None],
        verbose: bool | int | None,
        xgb_model: Any,
        feature_weights: Any,
    ) -> Self:
        sets = self._data_sets(fields, eval_set, eval_fields)
        with config_context(verbosity=self.verbosity):
            start, rule, names, metric = self._starting_point(sets, xgb_model)
            dtrain, *matrices = self._matrices(sets, start, rule, feature_weights)
            if self.validation_fraction is not None:
                dtrain, held_out = self._hold_out(dtrain, start.params.seed)
                matrices.append(held_out)
                share = float(self.validation_fraction)  # With this, a file can be trained again.
                how = {"fraction": share, "stratified": is_classifier(self)}
                start.model.estimator["held_out"] = how
            history: dict[str, Any] = {}
            booster = self._train(
                {"eval_metric": names},
                dtrain,
                self.get_num_boosting_rounds(),
                evals=[(matrix, f"validation_{i}") for i, matrix in enumerate(matrices)],
                obj=custom.adapt_objective(self.objective),
                early_stopping_rounds=self.early_stopping_rounds,
                evals_result=history,
                verbose_eval=verbose,
                xgb_model=start,
                callbacks=self.callbacks,
                custom_metric=metric,
            )
        self._adopt(booster, rule, history)
        return self

    _train = staticmethod(training.train)

    @staticmethod
    def _data_sets(fields: dict[str, Any], eval_set: Any, eval_fields: Any) -> list[dict[str, Any]]:
        """Return the fields of the training set, and then those of each evaluation set."""
        if fields["label"] is None:
            raise ValueError("fit requires y to be passed, but the target y is None.")
        return [fields, *evaluation_fields(fields, eval_set, eval_fields)]

    def _starting_point(
        self, sets: list[dict[str, Any]], xgb_model: Any
    ) -> tuple[Booster, MissingRule, list[str] | None, Metric | None]:
        """Return the booster to train on from, its rule, and the built-in and custom metrics."""
        start, (zeros, marker) = open_model(xgb_model)
        zeros = zeros or self._meaning_of_zeros(sets[0]["data"])
        rule = MissingRule(zeros, marker).with_marker(self.missing)
        params = self.get_xgb_params()
        params["eval_metric"], metric = custom.split_metrics(self.eval_metric, self._score_custom)
        notes = self._prepare(sets, params, start) | rule.notes()
        if callable(self.objective) and params.get("num_class"):
            params.setdefault("objective", "reg:squarederror")  # Predictions stay margins.
        start.set_param({k: v for k, v in params.items() if k != "eval_metric"})
        start.set_attr(scikit_learn=None)
        start.model.estimator = notes
        return start, rule, params["eval_metric"], metric

    def _prepare(
        self, sets: list[dict[str, Any]], params: dict[str, Any], start: Booster
    ) -> dict[str, Any]:
        """Let a subclass adjust the data sets and parameters, and return notes for the model."""
        return {}

    def _matrices(
        self, sets: list[dict[str, Any]], start: Booster, rule: MissingRule, feature_weights: Any
    ) -> list[Any]:
        if feature_weights is not None:
            warn("`feature_weights` in `fit` method is deprecated; pass it to the constructor.")
            if self.feature_weights is not None:
                raise ValueError("2 different `feature_weights` are provided; pass only one.")
        weights = self.feature_weights if feature_weights is None else feature_weights
        dtrain = self._create_dmatrix(start, rule, None, **sets[0], feature_weights=weights)
        if self._weighs_nothing(dtrain):
            raise ValueError("Every sample_weight is zero; give some rows a positive weight.")
        return [
            dtrain if fields is sets[0] else self._create_dmatrix(start, rule, dtrain, **fields)
            for fields in sets
        ]

    def _hold_out(self, matrix: Any, seed: int) -> tuple[DMatrix, DMatrix]:
        can_stop = bool(self.early_stopping_rounds or self.callbacks)
        holdout.check(matrix, self.validation_fraction, can_stop)
        return holdout.split(matrix, self.validation_fraction, seed, is_classifier(self))

    @staticmethod
    def _weighs_nothing(matrix: Any) -> bool:
        return (weights := matrix.info.held.weights) is not None and not count_nonzero(weights)

    def _create_dmatrix(
        self, start: Booster, rule: MissingRule, ref: Any, data: Any, **fields: Any
    ) -> Any:
        data = features.as_table(data)
        if ref is None:
            features.refuse_empty(data)
        data = rule.convert(data)
        fields |= self._matrix_options(rule.missing, start)
        if self._needs_raw_values(start):
            return DMatrix(data, **fields)
        return QuantileDMatrix(data, **fields, ref=ref, max_bin=start.params.max_bin)

    def _needs_raw_values(self, start: Booster) -> bool:
        # Raw values are needed by `exact`, by `approx`, which bins anew in each round, and by a
        # resumed model, whose thresholds may lie between the new cuts.
        is_split = self.validation_fraction is not None  # Held-out rows must not shape the cuts.
        keeps_no_bins = start.params.is_linear or start.params.tree_method != "hist"
        return bool(keeps_no_bins or start.num_boosted_rounds() or is_split)


class XGBRegressor(RegressorMixin, XGBModel):
    """Boosted trees for regression, as a scikit-learn estimator.

    `y` has one target, or a column for each of several. `XGBModel` describes the parameters.
    """

    @keywords_by_position
    def __init__(self, *, objective: Any = "reg:squarederror", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
