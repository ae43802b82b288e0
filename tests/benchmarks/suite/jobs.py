"""What each contender does, at matched settings.

A job takes a library's name, the workload's data and options. It does what is not timed, and
returns the function to time and a function that turns its result into a loss or a checksum.
"""

import importlib
import itertools
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse

from suite import onedal, tables

SHARED = {"learning_rate": 0.1, "reg_lambda": 1.0, "min_child_weight": 1.0, "max_depth": 6}
LIGHTGBM_OBJECTIVES = {
    "binary:logistic": "binary",
    "reg:squarederror": "regression",
    "multi:softprob": "multiclass",
    "rank:ndcg": "lambdarank",
}
LIGHTGBM_NAMES = {"max_leaves": "num_leaves", "quantized": "use_quantized_grad"}


def settings(library, table, options):
    params = SHARED | {"objective": table.objective} | options
    if table.objective == "multi:softprob":
        params["num_class"] = int(max(table.y.max(), table.y_test.max())) + 1
    if library != "lightgbm":
        return params
    params = {LIGHTGBM_NAMES.get(name, name): value for name, value in params.items()}
    for name in ("grow_policy", "tree_method"):
        params.pop(name, None)
    matched = {"num_leaves": 2 ** params["max_depth"], "min_child_samples": 1, "verbosity": -1}
    if "subsample" in params:
        matched["subsample_freq"] = 1
    return matched | params | {"objective": LIGHTGBM_OBJECTIVES[table.objective]}


def training_matrix(module, table, params):
    ranked = table.objective == "rank:ndcg"
    group = [tables.QUERY_SIZE] * (len(table.y) // tables.QUERY_SIZE) if ranked else None
    if module.__name__ == "lightgbm":
        return module.Dataset(table.X, table.y, group=group)
    is_raw = params.get("tree_method", "hist") != "hist" or params.get("booster") == "gblinear"
    matrix = module.DMatrix if is_raw else module.QuantileDMatrix
    fields = tables.bounds(table.y) if table.objective == "survival:aft" else {"group": group}
    return matrix(table.X, table.y, **fields, nthread=params["n_jobs"], enable_categorical=True)


def predictor_of(model):
    if type(model).__module__ == "xgboost.core" and "gblinear" in model.save_config():
        matrix = importlib.import_module("xgboost").DMatrix  # Its linear models need one.
        return lambda X: model.predict(matrix(X))
    return getattr(model, "inplace_predict", None) or model.predict


def fit(library, table, *, rounds=100, **options):
    """From the user's container to the model."""
    if library == "daal4py":
        run, predict = onedal.fit(table, settings(library, table, options), rounds)
        return run, lambda model: tables.loss(table, predict(model, table.X_test))
    module, params = importlib.import_module(library), settings(library, table, options)

    def run():
        if library == "refimpl":
            return module.train(params, table.X, table.y, rounds)
        return module.train(params, training_matrix(module, table, params), rounds)

    return run, lambda model: tables.loss(table, predictor_of(model)(table.X_test))


def cross_validate(library, table, *, rounds, **options):
    module, params = importlib.import_module(library), settings(library, table, options)
    if library == "lightgbm":
        matrix, column = module.Dataset, "valid binary_logloss-mean"
    else:
        matrix, column = module.DMatrix, "test-logloss-mean"

    def run():
        return module.cv(params, matrix(table.X, table.y), rounds, nfold=3, stratified=False)

    return run, lambda history: list(history[column])[-1]


def refresh(library, table, *, rounds, **options):
    module, params = importlib.import_module(library), settings(library, table, options)
    earlier = slice(0, 40_000, 2)  # The test rows stay held out.
    model = module.train(params, module.DMatrix(table.X[earlier], table.y[earlier]), rounds)
    params |= {"process_type": "update", "updater": "refresh,prune"}
    params.pop("tree_method", None)

    def run():
        return module.train(params, module.DMatrix(table.X, table.y), rounds, xgb_model=model)

    return run, lambda booster: tables.loss(table, booster.inplace_predict(table.X_test))


def classifier(library, table, *, rounds, **options):
    module, params = importlib.import_module(library), settings(library, table, options)
    estimator = module.LGBMClassifier if library == "lightgbm" else module.XGBClassifier
    quiet = {} if library == "lightgbm" else {"verbose": False}

    def run():
        model = estimator(n_estimators=rounds, early_stopping_rounds=10, **params)
        return model.fit(table.X, table.y, eval_set=[(table.X_test, table.y_test)], **quiet)

    return run, lambda model: tables.loss(table, model.predict_proba(table.X_test)[:, 1])


def quantile_matrix(library, table, *, container, n_jobs):
    import polars
    import pyarrow

    convert = {
        "NumPy": np.asarray,
        "pandas": pd.DataFrame,
        "polars": polars.DataFrame,
        "Arrow": lambda X: pyarrow.table(pd.DataFrame(X)),
        "CSR": scipy.sparse.csr_matrix,
    }
    X, matrix = convert[container](table.X), importlib.import_module(library).QuantileDMatrix
    return lambda: matrix(X, table.y, nthread=n_jobs), lambda built: built.num_nonmissing()


def cuts(library, table, *, n_jobs, device="cpu"):
    if library == "refimpl":
        return lambda: importlib.import_module(library).quantile_cuts(table.X, 256), None
    from fastimpl.backends.registry import get_backend

    backend, categorical = get_backend(device, n_jobs), np.zeros(table.X.shape[1], bool)
    return lambda: backend.cuts(table.X, None, 256, categorical), None


def predict_own(library, table, **options):
    """Score the training rows with a model that the library has fitted itself."""
    predict = predictor_of(fit(library, table, **options)[0]())
    return lambda: predict(table.X), checksum


def checksum(values):
    """A plain mean would be the same for any probabilities of several classes."""
    return np.sqrt(np.square(values, dtype=np.float64).mean())


def with_model(table, job=fit, **options):
    """The data of the jobs below: a table, and a model file that XGBoost fitted to its start."""
    start = table._replace(X=table.X[:50_000], y=table.y[:50_000])
    return table, job("xgboost", start, **options)[0]().save_raw()


def _load(library, model_file, n_jobs):
    return importlib.import_module(library).Booster({"nthread": n_jobs}, model_file=model_file)


def predict(library, data, *, n_jobs):
    table, model_file = data
    if library == "catboost":  # its own symmetric trees, as many and as deep
        model = importlib.import_module(library).CatBoostClassifier(
            100, depth=6, thread_count=n_jobs, verbose=False, allow_writing_files=False
        )
        model.fit(table.X_test, table.y_test)
        return lambda: model.predict(table.X, "RawFormulaVal", thread_count=n_jobs), None
    if library == "daal4py":
        score = onedal.scorer(_load("xgboost", model_file, n_jobs), n_jobs)
    else:
        score = predictor_of(_load(library, model_file, n_jobs))
    return lambda: score(table.X), checksum


def read_svmlight(library, table, *, n_jobs):
    from sklearn.datasets import dump_svmlight_file

    module, folder = importlib.import_module(library), tempfile.TemporaryDirectory()
    dump_svmlight_file(table.X.astype(float).round(5), table.y, f"{folder.name}/rows")
    return lambda: module.DMatrix(f"{folder.name}/rows?format=libsvm", nthread=n_jobs), None


def predict_rows(library, data, *, calls, n_jobs):
    table, model_file = data
    model = _load(library, model_file, n_jobs)
    rows = [table.X_test[row : row + 1] for row in range(calls)]
    return lambda: [model.inplace_predict(row) for row in rows], checksum


def predict_stages(library, data, *, container, n_jobs):
    """Score after each round. On a `DMatrix`, both libraries go on from the round before."""
    table, model_file = data
    model, module = _load(library, model_file, n_jobs), importlib.import_module(library)
    ranges = [(0, end + 1) for end in range(model.num_boosted_rounds())]

    def run():
        rows, score = table.X, model.inplace_predict
        if container == "DMatrix":
            rows, score = module.DMatrix(rows, nthread=n_jobs), model.predict
        return [score(rows, iteration_range=own)[0] for own in ranges]

    return run, checksum


def explain(library, data, *, kind, explained, n_jobs):
    table, model_file = data
    model, matrix = _load(library, model_file, n_jobs), importlib.import_module(library).DMatrix
    return lambda: model.predict(matrix(table.X[:explained]), **{kind: True}), checksum


def model_file(library, data, *, action, suffix, n_jobs):
    """`action` is "load", "save" under a new name, or "replace" an earlier file."""
    model, folder = _load(library, data[1], n_jobs), tempfile.TemporaryDirectory()
    numbers = itertools.count(step=action == "save")

    def path():  # holds the folder for as long as the job lives
        return Path(folder.name, f"model{next(numbers)}.{suffix}")

    model.save_model(path())
    if action != "load":
        return lambda: model.save_model(path()), None
    return lambda: _load(library, path(), n_jobs), lambda loaded: loaded.num_boosted_rounds()


def pickled(library, data, *, n_jobs):
    model = _load(library, data[1], n_jobs)
    return lambda: pickle.loads(pickle.dumps(model)), lambda copy: copy.num_boosted_rounds()


def start_up(library, data, *, n_jobs):
    return lambda: subprocess.run(
        [sys.executable, "-P", "-c", f"import {library}"], check=True
    ), None
