"""A program that knows only XGBoost. It prints which library trained, here and in its workers."""

import multiprocessing
import pickle

import joblib
import numpy as np
import xgboost as xgb
from xgboost.callback import EarlyStopping
from xgboost.sklearn import XGBRegressor


def fit(seed):
    X = np.random.default_rng(seed).normal(size=(400, 3))
    y = X[:, 0] + X[:, 1] ** 2
    model = XGBRegressor(n_estimators=50, n_jobs=1, callbacks=[EarlyStopping(rounds=5)])
    model.fit(X[:300], y[:300], eval_set=[(X[300:], y[300:])], verbose=False)
    assert pickle.loads(pickle.dumps(model)).score(X[300:], y[300:]) > 0.5
    return "Lockstep" if "lockstep" in xgb.build_info() else "XGBoost"


if __name__ == "__main__":
    libraries = [fit(0), *joblib.Parallel(2)(joblib.delayed(fit)(seed) for seed in (0, 1))]
    for method in ("spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            libraries.append(pool.apply(fit, [0]))
    print(*libraries)
