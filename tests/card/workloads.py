"""The fits that are timed on a card. `xp` is CuPy there, and NumPy on any other device."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import scipy.sparse


def to_host(array):
    return array.get() if hasattr(array, "__cuda_array_interface__") else array


def _features_and_signal(xp, n_rows, n_columns):
    rng = xp.random.RandomState(0)
    X = xp.empty((n_rows, n_columns), "float32")
    for first in range(0, n_rows, step := 2**25 // n_columns):
        X[first : first + step] = rng.standard_normal(X[first : first + step].shape)
    signal = sum(xp.sin(X[:, i] * (1 + i % 3)) * X[:, i + 1] for i in range(10))
    return X, signal + rng.standard_normal(n_rows).astype("float32")


def binary(xp, n_rows, n_columns):
    X, signal = _features_and_signal(xp, n_rows, n_columns)
    return {"data": X, "label": (signal > 0).astype("float32")}


def regression(xp, n_rows, n_columns):
    X, signal = _features_and_signal(xp, n_rows, n_columns)
    return {"data": X, "label": signal}


def seven_classes(xp, n_rows, n_columns):
    X, signal = _features_and_signal(xp, n_rows, n_columns)
    return {"data": X, "label": xp.rint(signal * 0.7 + 3).clip(0, 6)}


def queries(xp, n_rows, n_columns):
    """Queries have 1 to 240 rows, with relevance from 0 to 4."""
    X, signal = _features_and_signal(xp, n_rows, n_columns)
    sizes = np.random.RandomState(0).randint(1, 241, n_rows)
    qid = np.searchsorted(np.cumsum(sizes), np.arange(n_rows), side="right")
    return {"data": X, "label": xp.rint(signal * 0.5 + 1).clip(0, 4), "qid": xp.asarray(qid)}


def categories(xp, n_rows, n_columns):
    """The last eight columns have 3 to 1,000 levels, each with an effect on the label."""
    X, signal = _features_and_signal(xp, n_rows, n_columns)
    rng, sizes = xp.random.RandomState(1), (3, 8, 20, 50, 100, 200, 500, 1000)
    for column, n_levels in enumerate(sizes, n_columns - len(sizes)):
        X[:, column] = codes = rng.randint(0, n_levels, n_rows)
        signal = signal + 0.5 * rng.standard_normal(n_levels)[codes]
    types = ["q"] * (n_columns - len(sizes)) + ["c"] * len(sizes)
    label = (signal > 0).astype("float32")
    return {"data": X, "label": label, "feature_types": types, "enable_categorical": True}


def sparse(xp, n_rows, n_columns):
    """A SciPy matrix in host memory, with one value in each of 40 bands of columns."""
    values, signal = map(to_host, _features_and_signal(xp, n_rows, 40))
    band = n_columns // 40
    places = np.random.RandomState(0).random_sample(values.shape) ** 3 * band
    columns = places.astype(np.int32) + np.arange(40, dtype=np.int32) * band
    arrays = values.ravel(), columns.ravel(), np.arange(n_rows + 1) * 40
    label = np.float32(signal + (places[:, :10] < 0.03 * band).sum(axis=1) > 3)
    return {"data": scipy.sparse.csr_matrix(arrays, (n_rows, n_columns)), "label": label}


def on_host(xp, n_rows, n_columns):
    return {name: to_host(array) for name, array in binary(xp, n_rows, n_columns).items()}


@dataclass(frozen=True)
class Workload:
    table: Callable
    n_rows: int
    n_columns: int
    rounds: int = 100
    settings: dict = field(default_factory=dict)  # An `eval_metric` asks for an evaluation set.

    @property
    def params(self):
        return {"objective": "binary:logistic", "max_depth": 8} | self.settings


SQUARED = {"objective": "reg:squarederror"}
LEAF_WISE = {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 255}
CLASSES = {"objective": "multi:softprob", "num_class": 7}
SAMPLED = {"subsample": 0.7, "colsample_bytree": 0.8, "colsample_bynode": 0.5}
BY_GRADIENT = {"subsample": 0.3, "sampling_method": "gradient_based"}
WORKLOADS = {
    "tall": Workload(binary, 10**7, 28),
    "medium": Workload(regression, 10**6, 45, settings=SQUARED),
    "small": Workload(binary, 10**5, 28, settings={"max_depth": 6}),
    "wide": Workload(binary, 500_000, 1000, 50),
    "deep": Workload(binary, 10**6, 28, 30, {"max_depth": 14}),
    "leaf-wise": Workload(binary, 10**6, 28, 30, LEAF_WISE),
    "classes": Workload(seven_classes, 580_000, 54, 40, CLASSES),
    "ranking": Workload(queries, 720_000, 136, 50, {"objective": "rank:ndcg", "max_depth": 6}),
    "sparse": Workload(sparse, 500_000, 4000, 20, {"max_depth": 6}),
    "categories": Workload(categories, 2 * 10**6, 28, 50),
    "numpy": Workload(on_host, 5 * 10**6, 28),
    "sampled": Workload(binary, 2 * 10**6, 45, 50, SAMPLED),
    "by-gradient": Workload(binary, 2 * 10**6, 28, 10, BY_GRADIENT),
    "logloss": Workload(binary, 10**6, 28, 50, {"eval_metric": "logloss"}),
    "auc": Workload(binary, 10**6, 28, 50, {"eval_metric": "auc"}),
}
