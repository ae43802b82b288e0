"""The scikit-learn estimators, with Dask collections in and out."""

from collections.abc import Generator, Sequence
from functools import partial
from typing import Any, NoReturn, Self

import dask.dataframe as dd
import numpy as np
from distributed import Client

from fastimpl.booster import Booster
from fastimpl.dask.cluster import blocking, client_or_default
from fastimpl.dask.matrix import DaskDMatrix
from fastimpl.dask.partitions import Partitions, compute_together, require_table
from fastimpl.dask.prediction import map_estimator
from fastimpl.dask.training import ClusterTraining
from fastimpl.data.info import host_numbers
from fastimpl.engine.missing import MissingRule
from fastimpl.runtime.compat import keywords_by_position
from fastimpl.sklearn import (
    XGBClassifier,
    XGBModel,
    XGBRanker,
    XGBRegressor,
    XGBRFClassifier,
    XGBRFRegressor,
    features,
    labels,
)


class DaskScikitLearnBase(XGBModel):
    """The base class of the Dask estimators, which fit on the cluster of `client`.

    `fit` takes Dask collections, and predictions are lazy Dask arrays. With an asynchronous client,
    await both. The parameters are those of `XGBModel`, and `coll_cfg`, which has no effect as there
    is no tracker to configure.
    """

    _client: Client | None = None

    def __init__(self, *, coll_cfg: Any = None, **kwargs: Any) -> None:
        self.coll_cfg = coll_cfg
        super().__init__(**kwargs)

    @property
    def client(self) -> Client:
        """The client that was set, or else Dask's current one. Pickles and clones leave it out."""
        return client_or_default(self._client)

    @client.setter
    def client(self, client: Client | None) -> None:
        self._client = client

    def __await__(self) -> Generator[Any, None, Self]:
        """Return this estimator, as programs with an asynchronous client await a new one."""
        yield from ()
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_client"}

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the parameters for `train`, without those that only Dask estimators take."""
        ignored = ("coll_cfg", "allow_group_split")
        return {k: v for k, v in super().get_xgb_params().items() if k not in ignored}

    def _fit(self, fields: dict[str, Any], *arguments: Any) -> Self:
        require_table(fields["data"])
        return blocking(self.client, partial(super()._fit, fields, *arguments))

    @staticmethod
    def _meaning_of_zeros(X: Any) -> str:
        return features.meaning_of_zeros(X._meta)

    def _create_dmatrix(
        self, start: Booster, rule: MissingRule, ref: Any, data: Any, **fields: Any
    ) -> DaskDMatrix:
        options = self._matrix_options(rule.missing, start)
        del options["nthread"]
        matrix = DaskDMatrix(self.client, data, **fields, **options)
        matrix.convert = rule.convert
        if not matrix.num_row():
            raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
        return matrix

    def _weighs_nothing(self, matrix: Any) -> bool:  # type: ignore[override]
        if "weight" not in matrix.given:
            return super()._weighs_nothing(matrix)
        return not any(matrix.given["weight"].reduce(self.client, _any_weight))

    def _train(self, *arguments: Any, **options: Any) -> Booster:
        return ClusterTraining(self.client).run(*arguments, **options)

    def _lazily(self, method: Any, X: Any, base_margin: Any = None, **options: Any) -> Any:
        """Return a Dask array that applies a single-machine `method` to each partition of `X`."""
        client, function = self.client, method.__func__
        work = partial(map_estimator, client, self, function, X, base_margin, **options)
        return blocking(client, work)

    @keywords_by_position
    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Sequence[int] | None = None,
    ) -> Any:
        """Return a lazy Dask array of the predictions for a Dask array or data frame.

        `base_margin` is a Dask collection too. See `XGBModel.predict` for the arguments.
        """
        return self._lazily(
            super().predict,
            X,
            base_margin,
            output_margin=output_margin,
            validate_features=validate_features,
            iteration_range=iteration_range,
        )

    def apply(self, X: Any, iteration_range: Sequence[int] | None = None) -> Any:
        """Return a lazy Dask array of the leaf that each row reaches in each tree."""
        return self._lazily(super().apply, X, iteration_range=iteration_range)


class DaskXGBRegressor(DaskScikitLearnBase, XGBRegressor):
    """`XGBRegressor` on a Dask cluster. It fits on Dask collections, and predicts lazily."""


class DaskXGBClassifier(DaskScikitLearnBase, XGBClassifier):
    """`XGBClassifier` on a Dask cluster. It fits on Dask collections, and predicts lazily."""

    def _prepare(
        self, sets: list[dict[str, Any]], params: dict[str, Any], start: Booster
    ) -> dict[str, Any]:
        """Find the classes from each partition's distinct labels, and encode on the workers."""
        client, distinct = self.client, list({id(fields): fields for fields in sets}.values())
        for fields in distinct:
            fields.update(zip(fields, compute_together(client, fields.values()), strict=True))
            if not isinstance(fields["label"], Partitions):
                kind = type(fields["label"]).__name__
                raise TypeError(f"y is a {kind}; pass a Dask array, series or data frame.")
        seen = (fields["label"].reduce(client, _distinct_labels) for fields in distinct)
        samples = [{"label": np.concatenate(parts or [np.empty(0)])} for parts in seen]
        notes = super()._prepare(samples, params, start)
        classes = labels.read_classes(notes, params["num_class"] or 2)
        for fields in distinct:
            fields["label"] = fields["label"].map(client, partial(_encode, classes))
        return notes

    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Sequence[int] | None = None,
    ) -> Any:
        """Return a lazy Dask array of the probabilities from `XGBClassifier.predict_proba`."""
        return self._lazily(
            super().predict_proba,
            X,
            base_margin,
            validate_features=validate_features,
            iteration_range=iteration_range,
        )


class DaskXGBRanker(DaskScikitLearnBase, XGBRanker):
    """`XGBRanker` on a Dask cluster. It fits on Dask collections, and predicts lazily.

    Rows must be sorted by query across the whole collection. A query may span partitions and still
    counts as one, so `allow_group_split` has no effect.
    """

    def __init__(self, *, allow_group_split: bool = False, **kwargs: Any) -> None:
        self.allow_group_split = allow_group_split
        super().__init__(**kwargs)

    def _split_qid(self, X: Any) -> tuple[Any, Any]:  # type: ignore[override]
        if not isinstance(X, dd.DataFrame):
            return super()._split_qid(X)
        return (X.drop(columns="qid"), X["qid"]) if "qid" in X.columns else (X, None)

    def score(self, X: Any, y: Any) -> NoReturn:
        """Raise `NotImplementedError`. To score data, pass them to `fit` as `eval_set`."""
        raise NotImplementedError("DaskXGBRanker has no `score`; pass the data to fit as eval_set.")


class DaskXGBRFRegressor(DaskXGBRegressor, XGBRFRegressor):
    """`XGBRFRegressor` on a Dask cluster. It fits on Dask collections, and predicts lazily."""


class DaskXGBRFClassifier(DaskXGBClassifier, XGBRFClassifier):
    """`XGBRFClassifier` on a Dask cluster. It fits on Dask collections, and predicts lazily."""


def _any_weight(weights: Any) -> bool:
    return bool(host_numbers(weights, "sample_weight").any())


def _distinct_labels(partition: Any) -> np.ndarray:
    """Return a partition's distinct labels, repeated in each column if it has several."""
    y = labels.read_labels(partition)
    values = np.array(list(set(y.flat)), object) if y.dtype == object else np.unique(y)
    return values if y.ndim == 1 else np.column_stack([values] * y.shape[1])


def _encode(classes: np.ndarray, partition: Any) -> np.ndarray:
    return labels.encode(labels.read_labels(partition), classes)
