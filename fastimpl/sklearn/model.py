"""Fitting and predicting, for all estimators; and the regressor, which adds nothing."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from fastimpl import training
from fastimpl.booster import Booster
from fastimpl.compat import keywords_by_position
from fastimpl.config import config_context
from fastimpl.core import DMatrix, QuantileDMatrix
from fastimpl.data.block import to_host
from fastimpl.data.info import host_numbers
from fastimpl.errors import XGBoostError, warn
from fastimpl.sklearn import custom, features
from fastimpl.sklearn.features import Reading
from fastimpl.sklearn.fitted import Fitted, open_model
from fastimpl.state import ModelSource

# The argument of `fit` that gives each field of the evaluation matrices.
_EVAL_ARGUMENTS = {
    "weight": "sample_weight_eval_set",
    "base_margin": "base_margin_eval_set",
    "group": "eval_group",
    "qid": "eval_qid",
}


class XGBModel(Fitted):
    """Boosted trees as a scikit-learn estimator.

    It takes every training parameter by keyword, None meaning the default, and these:

    - `n_estimators`: rounds, 100 by default; `early_stopping_rounds`; `callbacks`.
    - `objective` and `eval_metric` may be functions of `(y_true, y_pred)`.
    - `missing`, `enable_categorical`, `feature_types` and `feature_weights`, as for a matrix.
    - `importance_type`, for `feature_importances_`: "gain" by default.
    """

    _score_custom = staticmethod(custom.score_rows)
    _meaning_of_zeros = staticmethod(features.meaning_of_zeros)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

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
        """Train, going on from `xgb_model` if there is one.

        Each (X, y) of `eval_set` is scored after every round, aloud every `verbose` rounds, and
        the last decides early stopping. The other `*_eval_set` arguments have an entry for each.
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
        if fields["label"] is None:
            raise ValueError("fit requires y to be passed, but the target y is None.")
        sets = [fields, *_evaluation_fields(fields, eval_set, eval_fields)]
        with config_context(verbosity=self.verbosity):
            start, (zeros, marker) = open_model(xgb_model)
            learned = Reading(zeros or self._meaning_of_zeros(fields["data"]), marker)
            reading = learned.with_marker(self.missing)
            params = self.get_xgb_params()
            params["eval_metric"], metric = custom.split_metrics(
                self.eval_metric, self._score_custom
            )
            notes = self._prepare(sets, params, start) | reading.notes()
            start.set_param({k: v for k, v in params.items() if k != "eval_metric"})
            start.set_attr(scikit_learn=None)
            start.model.estimator = notes
            dtrain, *matrices = self._matrices(sets, start, reading, feature_weights)
            history: dict[str, Any] = {}
            booster = self._train(
                {"eval_metric": params["eval_metric"]},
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
        self._adopt(booster, learned, history)
        return self

    _train = staticmethod(training.train)

    def _prepare(
        self, sets: list[dict[str, Any]], params: dict[str, Any], start: Booster
    ) -> dict[str, Any]:
        """Adjust the data sets' fields and the parameters; return what the model must remember."""
        return {}

    def _matrices(
        self, sets: list[dict[str, Any]], start: Booster, reading: Reading, feature_weights: Any
    ) -> list[Any]:
        if feature_weights is not None:
            warn("`feature_weights` in `fit` method is deprecated; pass it to the constructor.")
            if self.feature_weights is not None:
                raise ValueError("2 different `feature_weights` are provided; pass only one.")
        weights = self.feature_weights if feature_weights is None else feature_weights
        dtrain = self._create_dmatrix(start, reading, None, **sets[0], feature_weights=weights)
        if self._weighs_nothing(dtrain):
            raise ValueError("Every sample_weight is zero; give some rows a positive weight.")
        return [
            dtrain if fields is sets[0] else self._create_dmatrix(start, reading, dtrain, **fields)
            for fields in sets
        ]

    @staticmethod
    def _weighs_nothing(matrix: Any) -> bool:
        return matrix.info.weights is not None and not matrix.info.weights.any()

    def _create_dmatrix(
        self, start: Booster, reading: Reading, ref: Any, data: Any, **fields: Any
    ) -> Any:
        data = features.as_table(data)
        if ref is None:
            features.refuse_empty(data)
        data = reading.convert(data)
        fields |= self._matrix_options(reading.missing, start)
        # `approx` bins anew in each round, and earlier trees have thresholds between these cuts.
        if start.params.tree_method == "approx" or start.num_boosted_rounds():
            return DMatrix(data, **fields)
        return QuantileDMatrix(data, **fields, ref=ref, max_bin=start.params.max_bin)

    def _matrix_options(self, missing: float | None, booster: Booster) -> dict[str, Any]:
        return {
            "missing": missing,
            "nthread": booster.params.nthread,
            "feature_types": self.feature_types,
            "enable_categorical": self.enable_categorical,
        }

    @keywords_by_position
    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Sequence[int] | None = None,
    ) -> np.ndarray:
        """From the rounds in `iteration_range`: by default all, or those up to the best one."""
        return self._predict(X, output_margin, validate_features, base_margin, iteration_range)

    def _predict(
        self,
        X: Any,
        output_margin: bool,
        validate_features: bool,
        base_margin: Any,
        iteration_range: Sequence[int] | None,
    ) -> np.ndarray:
        booster, X, reading = self.get_booster(), self._checked(X), self._reading
        if base_margin is not None:
            base_margin = host_numbers(base_margin, "base_margin")
        parts = []
        for rows, chunk in reading.in_chunks(X):
            values = booster.inplace_predict(
                reading.convert(chunk),
                iteration_range=self._get_iteration_range(iteration_range),
                predict_type="margin" if output_margin else "value",
                missing=reading.missing,
                validate_features=validate_features,
                base_margin=features.margins_of(rows, base_margin, X),
            )
            parts.append(to_host(values))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def apply(self, X: Any, iteration_range: Sequence[int] | None = None) -> np.ndarray:
        """(rows, trees): the leaf that each row reaches in each tree."""
        booster, rounds = self.get_booster(), self._get_iteration_range(iteration_range)
        parts = []
        for _, chunk in self._reading.in_chunks(X):
            matrix = self._prediction_matrix(chunk)
            by_name = bool(matrix.feature_names)
            parts.append(
                booster.predict(
                    matrix, pred_leaf=True, validate_features=by_name, iteration_range=rounds
                )
            )
        return np.concatenate(parts)

    def _checked(self, X: Any) -> Any:
        X = features.as_table(X)
        if isinstance(X, np.ndarray) and X.shape[1] != self.n_features_in_:
            raise XGBoostError(
                f"Feature shape mismatch, expected: {self.n_features_in_}, got {X.shape[1]}. X has "
                f"{X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return X

    def _prediction_matrix(self, X: Any, missing: float | None = None, **fields: Any) -> DMatrix:
        reading = self._reading if missing is None else Reading(self._reading.zeros, missing)
        options = self._matrix_options(reading.missing, self.get_booster())
        return DMatrix(reading.convert(self._checked(X)), **options, **fields)


class XGBRegressor(RegressorMixin, XGBModel):
    """Regression, of one target or of several. See `XGBModel`."""

    @keywords_by_position
    def __init__(self, *, objective: Any = "reg:squarederror", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _evaluation_fields(
    training_fields: dict[str, Any],
    eval_set: Sequence[tuple[Any, Any]] | None,
    eval_fields: Mapping[str, Sequence[Any] | None],
) -> list[dict[str, Any]]:
    """The fields of each evaluation matrix: `training_fields` itself where they are the same."""
    sets = [{"data": X, "label": y} for X, y in eval_set or ()]
    for field, values in eval_fields.items():
        if values is not None and len(values) != len(sets):
            raise ValueError(
                f"{_EVAL_ARGUMENTS[field]}'s length does not equal `eval_set`'s length, expecting "
                f"{len(sets)}, got {len(values)}" + ("." if sets else ": `eval_set` is not set.")
            )
        for number, fields in enumerate(sets):
            fields[field] = None if values is None else values[number]
    return [
        training_fields if all(v is training_fields[k] for k, v in fields.items()) else fields
        for fields in sets
    ]
