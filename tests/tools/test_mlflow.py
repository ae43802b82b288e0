import subprocess
import sys

import mlflow
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_array_equal


@pytest.fixture(scope="module", autouse=True)
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    mlflow.set_tracking_uri(f"sqlite:///{folder}/runs.db")
    mlflow.set_experiment(experiment_id=mlflow.create_experiment("tests", str(folder)))


@pytest.fixture
def autolog():
    mlflow.xgboost.autolog()
    yield
    mlflow.xgboost.autolog(disable=True)


def logged(metric):
    """The last run's parameters, its history of a metric, and its model."""
    run = mlflow.last_active_run()
    history = mlflow.MlflowClient().get_metric_history(run.info.run_id, metric)
    model = mlflow.xgboost.load_model(f"models:/{run.outputs.model_outputs[0].model_id}")
    return run.data.params, [entry.value for entry in sorted(history, key=lambda e: e.step)], model


def test_autolog_records_train(numbers, autolog):
    data, log = xgb.DMatrix(*numbers), {}
    booster = xgb.train({"max_depth": 2}, data, 4, evals=[(data, "all")], evals_result=log)
    params, history, model = logged("all-rmse")
    assert (params["max_depth"], history) == ("2", log["all"]["rmse"])
    assert model.save_raw() == booster.save_raw()


def test_the_autolog_of_all_libraries_finds_ours():
    # It needs a new process, as it skips a library whose own autolog has ever been called.
    source = """if True:
        import mlflow, xgboost

        mlflow.set_experiment("tests")
        mlflow.autolog(log_models=False)
        xgboost.XGBRegressor(n_estimators=2, max_depth=9).fit([[0], [1]], [0, 1])
        assert mlflow.last_active_run().data.params["max_depth"] == "9"
    """
    subprocess.run([sys.executable, "-c", source], check=True)


def test_autolog_records_an_estimator_and_does_not_change_it(frame, autolog):
    table, y = frame[0], np.where(frame[1] > 0, "up", "down")
    options = {"n_estimators": 4, "max_depth": 2, "subsample": 0.7, "random_state": 3}
    fitted = xgb.XGBClassifier(**options).fit(table, y, eval_set=[(table, y)])
    params, history, model = logged("validation_0-logloss")
    assert (params["max_depth"], history) == ("2", fitted.evals_result()["validation_0"]["logloss"])
    assert_array_equal(model.predict(table), fitted.predict(table))
    same = {"objective": "binary:logistic", "max_depth": 2, "subsample": 0.7, "seed": 3}
    assert xgb.train(same, xgb.DMatrix(table, y == "up"), 4).get_dump() == (
        fitted.get_booster().get_dump()
    )


@pytest.mark.parametrize(
    ("labels", "missing", "library"),
    [([0, 1], np.nan, "xgboost"), (["no", "yes"], np.nan, "fastimpl"), ([0, 1], -1, "fastimpl")],
)
def test_a_logged_model_names_xgboost_only_if_that_scores_alike(numbers, labels, missing, library):
    X, y = numbers[0], np.array(labels)[(numbers[1] > 0).astype(int)]
    model = xgb.XGBClassifier(n_estimators=4, missing=missing).fit(X, y)
    with mlflow.start_run():
        info = mlflow.xgboost.log_model(model, name="model", pip_requirements=[])
    assert info.flavors["xgboost"]["model_class"].partition(".")[0] == library
    assert_array_equal(mlflow.pyfunc.load_model(info.model_uri).predict(X), model.predict(X))
