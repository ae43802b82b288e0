"""`XGBModel`, which fits and predicts for all the estimators, and `XGBRegressor`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, is_classifier
from sklearn.exceptions import NotFittedError

from fastimpl import training
from fastimpl.booster import Booster, Metric, predicting_booster
from fastimpl.callback import TrainingCallback
from fastimpl.config import config_context
from fastimpl.data.block import to_host
from fastimpl.data.frames import frame_adapter
from fastimpl.engine.missing import MissingRule
from fastimpl.foreign import export
from fastimpl.formats.model_file import ModelSource
from fastimpl.matrix.dmatrix import DMatrix
from fastimpl.matrix.quantile import QuantileDMatrix
from fastimpl.model.summaries import importance
from fastimpl.runtime.compat import keywords_by_position
from fastimpl.runtime.errors import XGBoostError, warn
from fastimpl.runtime.files import PathLike
from fastimpl.sklearn import custom, features, files, holdout, parameters
from fastimpl.sklearn.eval_sets import evaluation_fields
from fastimpl.sklearn.parameters import parameter_names


class XGBModel(BaseEstimator):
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

    missing: Any
    feature_types: Any
    # `_zeros` and `_marker` are the fields of the `MissingRule` that the fitted model came with.
    _zeros: str | None = None
    _marker: float | None = None
    _keeps_kwargs = True  # This constructor stores its `**kwargs`, and passes none on.
    _score_custom = staticmethod(custom.score_rows)
    _meaning_of_zeros = staticmethod(features.meaning_of_zeros)

    n_estimators: int | None

    def __init__(
        self,
        *,
        max_depth: int | None = None,
        max_leaves: int | None = None,
        max_bin: int | None = None,
        grow_policy: str | None = None,
        learning_rate: float | None = None,
        n_estimators: int | None = None,
        verbosity: int | None = None,
        objective: str | Callable[..., Any] | None = None,
        booster: str | None = None,
        tree_method: str | None = None,
        n_jobs: int | None = None,
        gamma: float | None = None,
        min_child_weight: float | None = None,
        max_delta_step: float | None = None,
        subsample: float | None = None,
        sampling_method: str | None = None,
        colsample_bytree: float | None = None,
        colsample_bylevel: float | None = None,
        colsample_bynode: float | None = None,
        reg_alpha: float | None = None,
        reg_lambda: float | None = None,
        scale_pos_weight: float | None = None,
        base_score: float | Sequence[float] | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        missing: float = np.nan,
        num_parallel_tree: int | None = None,
        monotone_constraints: str | Sequence[int] | Mapping[str, int] | None = None,
        interaction_constraints: str | Sequence[Sequence[int | str]] | None = None,
        importance_type: str | None = None,
        device: str | None = None,
        validate_parameters: bool | None = None,
        enable_categorical: bool = True,
        feature_types: Sequence[str] | None = None,
        feature_weights: Any = None,
        max_cat_to_onehot: int | None = None,
        max_cat_threshold: int | None = None,
        multi_strategy: str | None = None,
        eval_metric: str | Callable[..., Any] | Sequence[Any] | None = None,
        early_stopping_rounds: int | None = None,
        callbacks: Sequence[TrainingCallback] | None = None,
        validation_fraction: float | None = None,
        **kwargs: Any,
    ) -> None:
        arguments = locals()
        for name in parameter_names(XGBModel):
            setattr(self, name, arguments[name])
        if kwargs:
            self.kwargs = kwargs

    # Parameters

    @classmethod
    def _get_param_names(cls) -> list[str]:
        return parameter_names(cast(type, cls))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's named parameters, and any others that were passed."""
        return super().get_params(deep) | getattr(self, "kwargs", {})

    def set_params(self, **params: Any) -> Self:
        """Change parameters for the next fit, and return this estimator.

        A name that the constructor does not list is kept for the booster. The device, threads,
        verbosity and metrics also reach a model that is already fitted.
        """
        self._store_params(params)
        if self.__sklearn_is_fitted__():
            names, _ = custom.split_metrics(params.get("eval_metric"), self._score_custom)
            self._Booster.set_param(parameters.for_running(params) | {"eval_metric": names})
        return self

    def _store_params(self, params: Mapping[str, Any]) -> None:
        for name, value in params.items():
            if name in parameter_names(XGBModel) or name in self._get_param_names():
                setattr(self, name, value)
            else:
                self.kwargs = getattr(self, "kwargs", {}) | {name: value}

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the parameters for `train`. A random generator gives a new seed each time."""
        # A subclass may set parameters that its own constructor does not list.
        inherited = {name: getattr(self, name) for name in parameter_names(XGBModel)}
        return parameters.for_the_booster(inherited | self.get_params(deep=False))

    def get_num_boosting_rounds(self) -> int:
        """Return the number of rounds that `fit` boosts, unless it stops early."""
        return parameters.DEFAULT_N_ESTIMATORS if self.n_estimators is None else self.n_estimators

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    # Fitting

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
        start, (zeros, marker) = _open_model(xgb_model)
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
        return matrix.info.weights is not None and not matrix.info.weights.any()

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

    def _matrix_options(self, missing: float | None, booster: Booster) -> dict[str, Any]:
        return {
            "missing": missing,
            "nthread": booster.params.nthread,
            "feature_types": self.feature_types,
            "enable_categorical": self.enable_categorical,
        }

    def _adopt(self, booster: Booster, learned: MissingRule, history: dict[str, Any]) -> None:
        """Make a trained or loaded booster this estimator's fitted model."""
        self._Booster, (self._zeros, self._marker) = booster, learned
        self.__dict__.pop("evals_result_", None)
        if history:
            self.evals_result_ = history

    # Prediction

    @property
    def _missing_rule(self) -> MissingRule:
        return MissingRule(self._zeros, self._marker).with_marker(self.missing)

    def _get_iteration_range(self, given: Sequence[int] | None) -> Sequence[int]:
        begin, end = (0, 0) if given is None else given
        booster = self.get_booster()
        best = None if booster.params.is_linear else booster.attr("best_iteration")
        return begin, end or (0 if best is None else int(best) + 1)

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
        """Return the prediction for each row, with a column for each output if there are several.

        Args:
            X: The features, as an array, a sparse matrix or a frame.
            output_margin: Return margins, which are the predictions before the objective's link.
            validate_features: Match a frame's columns by name. If false, match them by position.
            base_margin: The margins that each row starts from, in place of the intercept.
            iteration_range: The first round to use and one past the last. The default is all the
                rounds, or those up to the best one after early stopping.
        """
        return self._predict(X, output_margin, validate_features, base_margin, iteration_range)

    def _predict(
        self,
        X: Any,
        output_margin: bool,
        validate_features: bool,
        base_margin: Any,
        iteration_range: Sequence[int] | None,
    ) -> np.ndarray:
        booster, X, rule = self.get_booster(), self._checked(X), self._missing_rule

        def score(rows: Any, margins: Any) -> Any:
            return booster.inplace_predict(
                rows,
                iteration_range=self._get_iteration_range(iteration_range),
                predict_type="margin" if output_margin else "value",
                missing=rule.missing,
                validate_features=validate_features,
                base_margin=margins,
            )

        return to_host(rule.scores(score, X, base_margin))

    def apply(self, X: Any, iteration_range: Sequence[int] | None = None) -> np.ndarray:
        """Return the leaf that each row reaches in each tree, with shape (rows, trees).

        A single tree gives the shape (rows,). `iteration_range` is as for `predict`.
        """
        booster, rounds = self.get_booster(), self._get_iteration_range(iteration_range)
        parts = []
        for _, chunk in self._missing_rule.in_chunks(X):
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
        rule = (
            self._missing_rule
            if missing is None
            else MissingRule(self._missing_rule.zeros, missing)
        )
        options = self._matrix_options(rule.missing, self.get_booster())
        if frame_adapter(X):  # A frame is matched to the model by name, in any order of columns.
            options["feature_types"] = None
        return DMatrix(rule.convert(self._checked(X)), **options, **fields)

    # The fitted model

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_Booster")

    def get_booster(self) -> Booster:
        """Return the fitted `Booster` itself, not a copy, or raise `NotFittedError`."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("need to call fit or load_model beforehand")
        return self._Booster

    def save_model(self, fname: PathLike) -> None:
        """Write a model file that also records the kind of estimator and how it reads data."""
        files.annotated(self.get_booster(), self._get_type(), self._missing_rule).save_model(fname)

    def load_model(self, fname: ModelSource) -> None:
        """Load a model from a path or bytes, with its `missing` marker and its objective.

        The file's other training parameters, and its number of rounds, fill in those that this
        estimator has no value for.
        """
        given = self.get_params(deep=False)
        booster, saved = _open_model(Booster(parameters.for_running(given), model_file=fname))
        files.check_kind(booster, self._get_type())
        self._adopt(booster, saved, {})
        self.missing = self.missing if saved.marker is None else saved.marker
        self.objective = booster.params.objective
        if booster.params.is_linear:
            self.booster = "gblinear"
        if given.get("feature_types") is None and booster.model.schema.categorical_columns:
            self.feature_types = booster.feature_types
        self._store_params(parameters.left_to_a_file(given, booster.params))
        if self.n_estimators is None:
            self.n_estimators = self._size_of_model() or None

    def _size_of_model(self) -> int:
        """Return the `n_estimators` that would give the trees that predict."""
        return self._get_iteration_range(None)[1] or self.get_booster().num_boosted_rounds()

    def to_xgboost(self) -> Any:
        """Return XGBoost's estimator of this model, or refuse if that would score differently."""
        saved = files.annotated(self.get_booster(), self._get_type(), self._missing_rule)
        return export.estimator(self, saved.model, saved.params)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Fill in the fields that the pickles of earlier releases and of XGBoost lack."""
        super().__setstate__(dict.fromkeys(parameter_names(XGBModel)) | state)
        if "_Booster" in state and "_zeros" not in state:
            self._adopt(self._Booster, MissingRule(), state.get("evals_result_", {}))

    def _get_type(self) -> str | None:
        return self.__sklearn_tags__().estimator_type

    def evals_result(self) -> dict[str, dict[str, list[float]]]:
        """Return the metrics of the last fit, where `result[name][metric]` has a value per round.

        The pairs of `eval_set` are named "validation_0", "validation_1" and so on.
        """
        if not hasattr(self, "evals_result_"):
            raise XGBoostError("No evaluation result, `eval_set` is not used during training.")
        return self.evals_result_

    @property
    def n_features_in_(self) -> int:
        """The number of columns that the model takes."""
        return self.get_booster().num_features()

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The name of each column. It is defined only if the model was fitted with names."""
        if (names := self.get_booster().feature_names) is None:
            raise AttributeError("`feature_names_in_` is defined only when `X` has feature names.")
        return np.array(names, object)

    @property
    def best_score(self) -> float:
        """The metric's value in the best round. It is defined only with early stopping."""
        return self.get_booster().best_score

    @property
    def best_iteration(self) -> int:
        """The best round, counted from 0. It is defined only with early stopping."""
        return self.get_booster().best_iteration

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's float32 share of the `importance_type` in the trees that predict.

        All the shares are 0 if no tree splits. For a linear model, they are shares of the weights'
        magnitudes, with a column for each output if there are several.
        """
        if (booster := self.get_booster()).params.is_linear:
            by_name = booster.get_score(importance_type=self.importance_type or "weight")
            sizes = np.abs(np.array(list(by_name.values()), np.float32))
            return sizes / (sizes.sum() or 1)
        trees, kind = predicting_booster(self).model.trees, self.importance_type or "gain"
        used, scores = importance(trees, self.n_features_in_, kind)
        shares = np.zeros(self.n_features_in_, np.float32)
        shares[used] = scores / (scores.sum() or 1)
        return shares

    @property
    def coef_(self) -> np.ndarray:
        """A linear model's weights, of shape (features,), or else (outputs, features)."""
        if not (booster := self.get_booster()).params.is_linear:
            raise AttributeError("Coefficients are not defined for Booster type gbtree.")
        weights = booster.model.linear_weights()[:-1].T.astype(np.float64)
        return weights[0] if len(weights) == 1 else weights

    @property
    def intercept_(self) -> np.ndarray:
        """The `base_score` of each output, or for a linear model its margin where `X` is 0."""
        if (booster := self.get_booster()).params.is_linear:
            nothing = np.full((1, self.n_features_in_), np.nan)  # Missing values count as 0.
            return booster.inplace_predict(nothing, predict_type="margin", strict_shape=True)[0]
        return booster.model.base_score.copy()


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


def _open_model(source: Any) -> tuple[Booster, MissingRule]:
    """Return a new booster from anything that `xgb_model` may be, with its `MissingRule`."""
    if isinstance(source, XGBModel):
        return source.get_booster().copy(), source._missing_rule
    booster = Booster(model_file=source)
    return booster, MissingRule.from_notes(booster.model.estimator)
