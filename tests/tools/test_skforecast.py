import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose
from skforecast.model_selection import TimeSeriesFold, backtesting_forecaster
from skforecast.recursive import ForecasterRecursive


@pytest.fixture
def sales():
    rng, days = np.random.default_rng(0), pd.date_range("2020-01-01", periods=300)
    codes = rng.integers(6, size=300)
    exog = pd.DataFrame({"offer": pd.Categorical.from_codes(codes, list("abcdef"))}, days)
    return pd.Series(np.array([0, 9, 1, 8, 2, 7])[codes] + rng.normal(0, 0.1, 300), days), exog


def forecaster():
    # One split can only part the offers if they are categories.
    return ForecasterRecursive(xgb.XGBRegressor(n_estimators=1, max_depth=1, eta=1), lags=2)


def test_categories_reach_the_model_and_forecasts_are_its_predictions(sales):
    y, exog = sales
    fitted = forecaster()
    fitted.fit(y[:280], exog=exog[:280])
    assert fitted.estimator.get_booster().feature_types[-1] == "c"
    forecast = fitted.predict(20, exog=exog[280:])
    assert_allclose(
        forecast, fitted.estimator.predict(fitted.create_predict_X(20, exog=exog[280:]))
    )
    assert np.abs(forecast - y[280:]).max() < 1.5


def test_backtests_in_worker_processes_keep_the_categories(sales):
    y, exog = sales
    folds = TimeSeriesFold(steps=20, initial_train_size=240, refit=True)
    alone, shared = (
        backtesting_forecaster(forecaster(), y, folds, "mean_absolute_error", exog=exog, n_jobs=n)
        for n in (1, 2)
    )
    pd.testing.assert_frame_equal(alone[1], shared[1])
    assert shared[0].iloc[0, 0] < 1
