"""Optuna and FLAML."""

import subprocess
import sys

import flaml
import numpy as np
import optuna
import pytest
import xgboost as xgb
from numpy.testing import assert_array_equal
from optuna_integration import XGBoostPruningCallback

import fastimpl


@pytest.mark.parametrize("way", ["train", "cv", "fit"])
def test_optuna_prunes_by_our_metric(numbers, way):
    data = xgb.DMatrix(*numbers)

    def history(rate, callbacks):
        if way == "cv":
            return list(xgb.cv({"eta": rate}, data, 6, callbacks=callbacks)["test-rmse-mean"])
        if way == "fit":
            model = xgb.XGBRegressor(n_estimators=6, learning_rate=rate, callbacks=callbacks)
            return model.fit(*numbers, eval_set=[numbers]).evals_result()["validation_0"]["rmse"]
        log, evals = {}, [(data, "test")]
        xgb.train({"eta": rate}, data, 6, evals=evals, evals_result=log, callbacks=callbacks)
        return log["test"]["rmse"]

    def objective(trial):
        key = "validation_0-rmse" if way == "fit" else "test-rmse"
        return history([0.5, 0.01][trial.number], [XGBoostPruningCallback(trial, key)])[-1]

    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_startup_trials=1))
    study.optimize(objective, n_trials=2)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED"]
    assert list(study.trials[0].intermediate_values.values()) == history(0.5, [])


def test_optunas_callback_works_beside_the_real_xgboost_too(switched_off):
    source = """if True:
        import fastimpl, numpy as np, optuna, optuna_integration, xgboost

        assert "lockstep" not in xgboost.build_info()
        data = fastimpl.DMatrix(np.arange(20)[:, None], np.arange(20))
        study, log, evals = optuna.create_study(), {}, [(data, "test")]
        first, second = (
            [optuna_integration.XGBoostPruningCallback(study.ask(), "test-rmse")] for _ in "12"
        )
        fastimpl.train({}, data, 3, evals=evals, evals_result=log, callbacks=first)
        folds = fastimpl.cv({}, data, 3, callbacks=second)
        reported = [list(trial.intermediate_values.values()) for trial in study.trials]
        assert reported == [log["test"]["rmse"], list(folds["test-rmse-mean"])]
    """
    subprocess.run([sys.executable, "-c", source], env=switched_off, check=True)


@pytest.mark.parametrize("learner", ["xgboost", "xgb_limitdepth"])
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_flaml_tunes_our_estimators(numbers, task, learner):
    X, y = np.nan_to_num(numbers[0]), numbers[1]
    y = np.digitize(y, [0, 2]) if task == "classification" else y
    search = flaml.AutoML()
    search.fit(X, y, task=task, estimator_list=[learner], max_iter=8, time_budget=60, n_jobs=1)
    best = search.model.estimator
    assert isinstance(best, fastimpl.XGBModel)
    assert_array_equal(search.predict(X), best.predict(X))
    assert best.score(X, y) > 0.5
