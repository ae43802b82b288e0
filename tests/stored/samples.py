"""The objects that each release stores, and the data that they score.

`python tests/stored/samples.py FOLDER` writes them with the installed release. Run it once for
each release that changes a format, and never change a folder afterwards.
"""

import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import fastimpl as xgb

N_ROWS = 60
SMALL = {"n_estimators": 3, "max_depth": 3}
QUERIES = np.arange(N_ROWS) // 10


def numbers():
    """(X, y), from arithmetic that no release of NumPy can change."""
    X = (np.arange(3 * N_ROWS).reshape(-1, 3) ** 2 * [7, 11, 13] % 31 - 8).astype(np.float32)
    y = X[:, 0] + 4 * (X[:, 1] > 5)
    X[::7, 1] = np.nan
    return X, y


def frame():
    """(frame, y), with text categories, float categories and whole numbers beyond 2^24."""
    X, y = numbers()
    kind, size = np.arange(N_ROWS) % 5, np.arange(N_ROWS) % 3
    columns = {
        "x": X[:, 0],
        "kind": pd.Categorical.from_codes(kind, ["fir", "érable", "ash", "Elm", "松"]),
        "size": pd.Categorical.from_codes(size, [0.5, 2.25, 1.0]),
        "day": 20_240_101 + np.arange(N_ROWS),
    }
    return pd.DataFrame(columns), y + 9 * (kind % 2) - 7 * size + np.arange(N_ROWS)


def boosters():
    table, y = frame()
    data = xgb.DMatrix(table, y)
    params = {"max_depth": 4, "subsample": 0.9, "nthread": 1, "eval_metric": "mae"}
    stopped = xgb.train(params, data, 4, evals=[(data, "all")], early_stopping_rounds=2)
    stopped.set_attr(owner="team")
    with_margins = xgb.train({}, xgb.DMatrix(table, y, base_margin=y / 2), 2)
    return {"booster": stopped, "booster_with_margins": with_margins}


def callbacks():
    hooks = xgb.callback
    return [
        hooks.EarlyStopping(rounds=2, metric_name="rmse", save_best=True, min_delta=0.5),
        hooks.EvaluationMonitor(period=2),
        hooks.LearningRateScheduler([0.5, 0.25, 0.125]),
        hooks.TrainingCheckPoint(".", "stored", interval=2),
        hooks.TrainingCallback(),
    ]


def estimators(module, prefix="", wrap=lambda values: values):
    X, y = numbers()
    words = np.array(["low", "mid", "high"])[np.digitize(y, [0, 10])]
    fits = {
        "XGBRegressor": ({"missing": 3.0}, y, {}),
        "XGBClassifier": ({}, words, {}),
        "XGBRanker": ({}, np.digitize(y, [0, 10]), {"qid": wrap(QUERIES)}),
        "XGBRFRegressor": ({}, y, {}),
        "XGBRFClassifier": ({}, y > 5, {}),
    }
    if not prefix:
        fits["XGBModel"] = ({"callbacks": callbacks()[:3]}, y, {"eval_set": [(X, y)]})
    return {
        prefix + name: getattr(module, prefix + name)(**SMALL, **own).fit(wrap(X), wrap(y), **rest)
        for name, (own, y, rest) in fits.items()
    }


def dask_estimators():
    import dask.array as da
    from distributed import Client

    with Client(processes=False, dashboard_address=None):
        return estimators(xgb.dask, "Dask", da.from_array)


def matrices():
    (X, y), (table, z) = numbers(), frame()
    ranked = xgb.DMatrix(sparse.csr_matrix(np.nan_to_num(X)), y, qid=QUERIES, weight=np.arange(6))
    return {
        "frame": xgb.DMatrix(table, z, weight=X[:, 2] + 8, base_margin=y),
        "sparse": ranked,
        "quantile": xgb.QuantileDMatrix(X, y, max_bin=8),
    }


def scores(model):
    """What a stored model must go on predicting. Dask's estimators are scored on one machine."""
    if isinstance(model, xgb.Booster):
        return model.inplace_predict(frame()[0])
    local = next(base for base in type(model).__mro__ if base.__name__.startswith("XGB"))
    return local.predict(model, numbers()[0])


def contents(matrix):
    """What a stored matrix must go on holding."""
    fields = ("label", "weight", "base_margin", "group_ptr")
    found = {field: matrix.get_float_info(field) for field in fields}
    return found | {"data": matrix.get_data().toarray()}


def write(folder):
    folder.mkdir()
    models = boosters() | estimators(xgb) | dask_estimators()
    expected = {name: scores(model) for name, model in models.items()}
    others = {"callbacks": callbacks(), "empty_booster": xgb.Booster({"max_depth": 2})}
    for name, stored in (models | others).items():
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(stored))
    for name in ("booster", "booster_with_margins", "XGBRegressor", "XGBClassifier"):
        for ending in ("json", "ubj"):
            models[name].save_model(folder / f"{name}.{ending}")
    for name, matrix in matrices().items():
        matrix.save_binary(folder / f"{name}.matrix")
        expected |= {f"{name} {field}": values for field, values in contents(matrix).items()}
    np.savez_compressed(folder / "expected.npz", **expected)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write(Path(sys.argv[1]))
