"""`Booster`: a model behind XGBoost's methods. The work is done by `engine.learner.Learner`."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TextIO

import numpy as np

from fastimpl.data.schema import Categories, Schema
from fastimpl.engine.learner import Evals, Evaluation, Learner
from fastimpl.foreign import export, reading
from fastimpl.formats import configuration, model_file
from fastimpl.formats.model_file import ModelSource
from fastimpl.formats.state import RESERVED_ATTRIBUTES
from fastimpl.matrix.protocol import Matrix, require_matrix
from fastimpl.model import summaries
from fastimpl.model.dump import dump_trees, join_dumps
from fastimpl.model.ensemble import NO_FEATURES, BestRound, Model
from fastimpl.model.linear import dump_weights, named_weights
from fastimpl.objective import call_objective, read_gradient, read_split_gradients
from fastimpl.params import Params, RawParams, parse_params
from fastimpl.runtime.compat import frame_if_possible, keywords_by_position
from fastimpl.runtime.files import PathLike, write_atomically

type CustomObjective = Callable[..., tuple[Any, Any]]
type Metric = Callable[[np.ndarray, Any], Any]


class Booster(BestRound):
    """A boosted model with its training parameters. `train` returns one.

    Threads may share a booster: changes take turns, and predictions run side by side.

    Args:
        params: Training parameters, as a mapping or as (name, value) pairs.
        cache: Matrices that the booster will see. The first gives an empty booster its columns.
        model_file: A model to start from: a path, the bytes of a file, or a booster to copy,
            ours or XGBoost's.
    """

    def __init__(
        self,
        params: RawParams | None = None,
        cache: Sequence[Matrix] | None = None,
        model_file: "Booster | ModelSource | None" = None,
    ) -> None:
        if isinstance(model_file, Booster):
            vars(self).update(vars(model_file.copy()))
        else:
            self._learner = Learner(Model(), parse_params())
            if model_file is not None:
                self.load_model(model_file)
        self._learner.set_params(self.params.updated(params or {}))
        for matrix in cache or ():
            require_matrix(matrix, "cache")
            self._learner.meet(matrix)

    @property
    def model(self) -> Model:
        """The trees, intercept and columns, for reading only."""
        return self._learner.model

    @property
    def params(self) -> Params:
        """The training parameters as attributes, for reading only."""
        return self._learner.params

    # Training and evaluation

    def update(self, dtrain: Matrix, iteration: int, fobj: CustomObjective | None = None) -> None:
        """Boost one round on `dtrain`, with the custom objective `fobj` if one is given.

        Random draws follow the model's own count of rounds, not `iteration`.
        """
        if fobj is None:
            self._learner.boost(dtrain)
        else:
            self.boost(dtrain, iteration, fobj=fobj)

    @keywords_by_position
    def boost(
        self,
        dtrain: Matrix,
        iteration: int,
        *,
        grad: Any = None,
        hess: Any = None,
        fobj: CustomObjective | None = None,
    ) -> None:
        """Boost one round on `dtrain` with custom gradients.

        Pass either `grad` and `hess`, each of shape (rows, outputs), or a function
        `fobj(margins, dtrain)` that returns them.
        """
        if (fobj is None) == (grad is None and hess is None):
            raise ValueError("Provide either the objective, or the gradient and hessian, not both.")

        def gradients() -> tuple[np.ndarray, ...]:
            pair: tuple[Any, ...] = grad, hess
            if fobj is not None:
                margins = self._learner.margins_to_fit(dtrain)
                pair = call_objective(fobj, iteration, margins, dtrain)
            shape = dtrain.info.n_rows, self.model.n_outputs
            full = read_gradient(pair[0], "grad", shape), read_gradient(pair[1], "hess", shape)
            is_vector = self.params.has_vector_leaves(shape[1])
            return *full, *read_split_gradients(pair[2:], shape, is_vector)

        self._learner.boost(dtrain, gradients)

    def reset(self) -> "Booster":
        """Free the memory that was kept for further rounds, and return this booster."""
        self._learner.end_run()
        return self

    def evaluate(
        self, evals: Evals, feval: Metric | None = None, output_margin: bool = True
    ) -> Evaluation:
        """Return a (data set, metric, value) triple for each metric on each (matrix, name) pair.

        `feval(predictions, matrix)` is a custom metric, which returns a (name, value) pair or a
        list of them. It is given margins if `output_margin` is true.
        """
        results = self._learner.evaluate(evals)
        if feval is not None:
            for matrix, label in evals:
                custom = feval(self._learner.predict_for_metric(matrix, output_margin), matrix)
                pairs = custom if isinstance(custom, list) else [custom]
                results += [(label, name, float(value)) for name, value in pairs]
        return results

    def eval_set(
        self,
        evals: Evals,
        iteration: int = 0,
        feval: Metric | None = None,
        output_margin: bool = True,
    ) -> str:
        """Return the results of `evaluate` as one line, such as `[0]\\ttrain-rmse:0.25`."""
        results = self.evaluate(evals, feval, output_margin)
        return "\t".join([f"[{iteration}]", *(f"{a}-{b}:{value:.17g}" for a, b, value in results)])

    def eval(self, data: Matrix, name: str = "eval", iteration: int = 0) -> str:
        """Return the line that `eval_set` gives for one matrix."""
        return self.eval_set([(data, name)], iteration)

    # Prediction

    @keywords_by_position
    def predict(
        self,
        data: Matrix,
        *,
        output_margin: bool = False,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: Sequence[int] = (0, 0),
        strict_shape: bool = False,
    ) -> np.ndarray:
        """Score a matrix.

        Args:
            data: The matrix.
            output_margin: Return margins, which are the predictions before the objective's link.
            pred_leaf: Return the leaf that each row reaches in each tree.
            pred_contribs: Return SHAP values, with the bias as the last column.
            approx_contribs: Credit each split on a row's path instead, which is faster.
            pred_interactions: Return the SHAP interaction values of each pair of features.
            validate_features: Match columns by name. If false, they are matched by position.
            training: With `output_margin`, leave out the trees that the next round drops.
            iteration_range: The first round to use and one past the last, where 0 means the end.
            strict_shape: Keep axes of length 1, so that the shape is the same for every model.

        Returns:
            A float32 array with one entry for each row along its first axis.
        """
        require_matrix(data, "data")
        if sum(map(bool, (output_margin, pred_leaf, pred_contribs, pred_interactions))) > 1:
            raise ValueError("One type of prediction at a time.")
        if training and output_margin and self.params.has_dropout and not any(iteration_range):
            margins = self._learner.margins_to_fit(data)
            return margins.reshape(-1, self.model.n_outputs) if strict_shape else margins
        if not (pred_leaf or pred_contribs or pred_interactions):
            return self._learner.predict(
                data, iteration_range, validate_features, output_margin, strict_shape
            )
        scorer, schema = self._learner.prepare(data, iteration_range, validate_features)
        if pred_leaf:
            return scorer.leaves(data, schema, strict_shape)
        return scorer.explanations(data, schema, pred_interactions, approx_contribs, strict_shape)

    @keywords_by_position
    def inplace_predict(
        self,
        data: Any,
        *,
        iteration_range: Sequence[int] = (0, 0),
        predict_type: str = "value",
        missing: float | None = np.nan,
        validate_features: bool = True,
        base_margin: Any = None,
        strict_shape: bool = False,
    ) -> Any:
        """Score an array, a sparse matrix or a frame without building a `DMatrix`.

        `predict_type` is "value" or "margin". `missing` and `base_margin` are as for a `DMatrix`,
        and the other arguments as for `predict`. A CuPy array is answered with a CuPy array.
        A model from an estimator takes the same values as missing as that estimator did.
        """
        if predict_type not in ("value", "margin"):
            raise ValueError(f"predict_type={predict_type!r} is unknown; pass 'value' or 'margin'.")
        scorer = self._learner.scorer(iteration_range)
        raw = predict_type == "margin"
        if not scorer.has_rule:
            block = scorer.read(data, missing, validate_features)
            return scorer.block_values(block, base_margin, raw, strict_shape)
        rule = scorer.rule.with_marker(missing)

        def score(rows: Any, margins: Any) -> Any:
            block = scorer.read(rows, rule.missing, validate_features)
            return scorer.block_values(block, margins, raw, strict_shape)

        return rule.scores(score, data, base_margin)

    # Parameters and attributes

    def set_param(self, params: RawParams | str, value: Any = None) -> None:
        """Change one parameter by name, or several. An `eval_metric` joins those already set."""
        raw = {params: value} if isinstance(params, str) else params
        with self._learner.lock:
            new = self.params.updated(raw)
            if new.eval_metric != self.params.eval_metric:
                new = new.updated({"eval_metric": self.params.eval_metric + new.eval_metric})
            self._learner.set_params(new)

    def save_config(self) -> str:
        """Return the parameters as JSON, in XGBoost's layout."""
        with self._learner.lock:
            return configuration.write_config(self.model, self.params, self._learner.metric_names())

    def load_config(self, config: str) -> None:
        """Take the parameters from the result of `save_config`, ours or XGBoost's."""
        with self._learner.lock:
            unchecked = self._learner.unchecked  # What is loaded is never refused.
            self._learner.set_params(self.params.updated(configuration.read_config(config)))
            self._learner.unchecked = unchecked

    def attr(self, key: str) -> str | None:
        """Return the attribute of this name, or None if it is not set."""
        return self.model.attributes.get(key)

    def attributes(self) -> dict[str, str]:
        """Return all the attributes by name."""
        return dict(sorted(self.model.attributes.items()))

    def set_attr(self, **kwargs: Any) -> None:
        """Keep values as text with the model and its files. None deletes an attribute."""
        for key in kwargs.keys() & RESERVED_ATTRIBUTES:
            raise ValueError(f"Model files reserve the attribute {key!r}; pick another name.")
        with self._learner.lock:
            for key, value in kwargs.items():
                if value is None:
                    self.model.attributes.pop(key, None)
                else:
                    self.model.attributes[key] = str(value)

    @property
    def feature_names(self) -> list[str] | None:
        """The name of each column, or None if the model was trained without names."""
        return list(self.model.schema.names or ()) or None

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._learner.describe_columns(Schema.with_names, names)

    @property
    def feature_types(self) -> list[str] | None:
        """The type of each column, as in `DMatrix.feature_types`, or None."""
        return list(self.model.schema.types or ()) or None

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        self._learner.describe_columns(Schema.with_types, types)

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        """Return the levels of the categorical columns. `to_arrow()` on the result lists them."""
        return Categories(self.model.schema)

    def num_boosted_rounds(self) -> int:
        """Return the number of rounds in the model."""
        return len(self.model.rounds)

    def num_features(self) -> int:
        """Return the number of columns that the model takes."""
        return self._learner.known_model().schema.n_features

    # Descriptions of the trees

    def get_dump(
        self, fmap: PathLike = "", with_stats: bool = False, dump_format: str = "text"
    ) -> list[str]:
        """Return each tree as "text", "json" or "dot", with gains and covers if `with_stats`.

        `fmap`, here and below, is the path of a file with lines of `number name type`.
        """
        model, params = self._learner.snapshot()
        if params.is_linear:
            return dump_weights(model.linear_weights(), dump_format)
        return dump_trees(model.trees, model.legend(fmap), bool(with_stats), dump_format)

    def dump_model(
        self,
        fout: PathLike | TextIO,
        fmap: PathLike = "",
        with_stats: bool = False,
        dump_format: str = "text",
    ) -> None:
        """Write the result of `get_dump` to a path or an open file. A dump cannot be loaded."""
        text = join_dumps(self.get_dump(fmap, with_stats, dump_format), dump_format)
        if isinstance(fout, str | os.PathLike):
            write_atomically(fout, text.encode())
        else:
            fout.write(text)

    def get_score(self, fmap: PathLike = "", importance_type: str = "weight") -> dict[str, float]:
        """Return the importance of each feature that some split uses, by name.

        `importance_type` is "weight" for the number of splits, "gain" or "cover" for their mean
        gain or Hessian sum, or "total_gain" or "total_cover" for the totals. A linear model has
        only "weight", which is then each feature's coefficient.
        """
        model, params = self._learner.snapshot()
        if params.is_linear:
            return named_weights(model.linear_weights(), model.legend(fmap), importance_type)
        features, scores = summaries.importance(
            model.trees, model.schema.n_features, importance_type
        )
        names = map(model.legend(fmap).name, features.tolist())
        return dict(zip(names, scores.tolist(), strict=True))

    def get_fscore(self, fmap: PathLike = "") -> dict[str, float]:
        """Return the number of splits on each feature that has any, by name."""
        return self.get_score(fmap)

    def trees_to_dataframe(self, fmap: PathLike = "") -> Any:
        """Return a pandas frame with a row for each node."""
        model, _ = self._learner.snapshot()
        return summaries.node_table(model.only_trees(), model.legend(fmap))

    def get_split_value_histogram(
        self, feature: str, fmap: PathLike = "", bins: int | None = None, as_pandas: bool = True
    ) -> Any:
        """Return a histogram of the thresholds on `feature`: each bin's upper edge and count."""
        model, _ = self._learner.snapshot()
        table = summaries.threshold_histogram(model.only_trees(), model.legend(fmap), feature, bins)
        return frame_if_possible(table, ["SplitValue", "Count"]) if as_pandas else table

    # Files and copies

    def save_model(self, fname: PathLike) -> None:
        """Write a `.json` or `.ubj` file that XGBoost can read too. The write is atomic."""
        model_file.save(*self._learner.snapshot(), fname)

    def save_raw(self, raw_format: str = "ubj") -> bytearray:
        """Return the bytes of a "ubj" or "json" model file, wherever the model was trained."""
        return model_file.encode(*self._learner.snapshot(), raw_format)

    def load_model(self, fname: ModelSource) -> None:
        """Take the model and its training parameters from a path or bytes, ours or XGBoost's."""
        (model, stored), learner = reading.load(fname), self._learner
        with learner.lock:
            params = self.params.over(stored, keep_training=not self.model.rounds)
            learner.forget()
            learner.model, learner.params, learner.unchecked = model, params, frozenset()

    def to_xgboost(self) -> Any:
        """Return this model as an `xgboost.Booster`, or refuse if that would score differently."""
        return export.booster(*self._learner.snapshot())

    def __getstate__(self) -> dict[str, Any]:
        """Hold the model as the bytes of a model file, which later releases can read."""
        with self._learner.lock:
            is_empty = self.model.schema is NO_FEATURES
            stored = self.model.attributes if is_empty else self.save_raw()
            return self._extra_fields() | {"model": stored, "params": self.params}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = dict(state)
        if "handle" in fields and "model" not in fields:  # The real XGBoost wrote this pickle.
            self._learner = Learner(*reading.unpickle(fields["handle"]))
            return
        stored, params = fields.pop("model"), fields.pop("params")
        model = Model(attributes=stored) if isinstance(stored, dict) else model_file.load(stored)[0]
        vars(self).update(fields, _learner=Learner(model, params))

    def _extra_fields(self) -> dict[str, Any]:
        """Return the attributes that a user or a subclass has set on this object."""
        return {name: value for name, value in vars(self).items() if name != "_learner"}

    def _with_model(self, model: Model) -> Self:
        other = object.__new__(type(self))
        vars(other).update(self._extra_fields(), _learner=Learner(model, self.params))
        other._learner.unchecked = self._learner.unchecked
        return other

    def copy(self) -> Self:
        """Return an independent booster. The two share their trees, which never change."""
        with self._learner.lock:
            return self._with_model(self.model.copy())

    __copy__ = copy

    def __deepcopy__(self, _: Any) -> Self:
        return self.copy()

    def __getitem__(self, val: Any) -> Self:
        """Return a booster of one round, or of a slice of rounds."""
        with self._learner.lock:
            return self._with_model(self.model.sliced(val))

    def __iter__(self) -> Iterator[Self]:
        """Yield a booster for each round."""
        return (self[number] for number in range(self.num_boosted_rounds()))


def booster_of(model: Any) -> Booster:
    """Return `model` if it is a booster, or else the booster of that fitted estimator."""
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if reading.is_model(model):
        return Booster(model_file=model)
    if not isinstance(booster, Booster):
        raise TypeError(f"Expecting a Booster or a fitted estimator, got {type(model).__name__}.")
    return booster


def predicting_booster(model: Any) -> Booster:
    """Like `booster_of`, but without the rounds after an estimator's best one."""
    booster = booster_of(model)
    best = booster.attr("best_iteration") if hasattr(model, "get_booster") else None
    return booster if best is None or booster.params.is_linear else booster[: int(best) + 1]
