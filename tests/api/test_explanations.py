"""`interpret.explain`, whose result feeds the plots of the `shap` package."""

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import shap
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastimpl as xgb
from fastimpl.interpret import explain

matplotlib.use("agg")


def total(explanation):
    return explanation.values.sum(axis=1) + explanation.base_values


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas])
def test_columns_come_in_the_models_order_with_categories_by_value(frame, container):
    table, y = frame
    model = xgb.XGBRegressor(n_estimators=5).fit(table, y)
    shuffled = table[table.columns[::-1]].assign(tree=table["tree"].astype("str"))
    shuffled.loc[0, "tree"] = "unheard of"
    explanation = explain(model, container(shuffled))
    assert explanation.feature_names == list(table.columns)
    assert_allclose(total(explanation), model.predict(shuffled), atol=1e-4)
    shown = pd.DataFrame(explanation.display_data, columns=table.columns)
    assert pd.isna(shown["tree"][0])
    assert shown["tree"][1:].fillna("").tolist() == shuffled["tree"][1:].fillna("").tolist()
    assert shown["size"].tolist() == table["size"].tolist()
    assert_array_equal(explanation.data[:, 0], table["x"].astype(np.float32))


def test_classes_name_the_last_axis_and_early_stopping_is_honoured(numbers):
    X, y = numbers
    labels = np.array(["low", "middle", "top"])[np.digitize(y, [-1, 1])]
    model = xgb.XGBClassifier(early_stopping_rounds=3, validation_fraction=0.3)
    explanation = explain(model.fit(X, labels, verbose=False), X)
    assert explanation.shape == (300, 4, 3)
    assert explanation.feature_names == ["f0", "f1", "f2", "f3"]
    assert_array_equal(explanation[:, :, "top"].values, explanation.values[:, :, 2])
    assert_allclose(total(explanation), model.predict(X, output_margin=True), atol=1e-4)


def test_zeros_are_missing_after_a_sparse_fit(numbers):
    X, y = np.nan_to_num(numbers[0]), numbers[1]
    model = xgb.XGBRegressor(n_estimators=5).fit(sparse.csr_array(X), y)
    for data in (X, sparse.csr_array(X)):
        explanation = explain(model, data)
        assert_array_equal(np.isnan(explanation.data), X == 0)
        assert_allclose(total(explanation), model.predict(X), atol=1e-4)


def test_a_booster_takes_a_matrix_and_a_range_of_rounds(booster, dtrain):
    explanation = explain(booster, dtrain, iteration_range=(0, 2))
    assert_allclose(total(explanation), booster.predict(dtrain, iteration_range=(0, 2)), atol=1e-4)


def test_shaps_plots_draw_it(frame):
    table, y = frame
    explanation = explain(xgb.XGBRegressor(n_estimators=5).fit(table, y), table)
    row = int(np.flatnonzero(table["tree"] == "ash")[0])
    plots = {
        "tree": lambda: shap.plots.beeswarm(explanation, show=False),
        "size": lambda: shap.plots.bar(explanation, show=False),
        "ash = tree": lambda: shap.plots.waterfall(explanation[row], show=False),
        "fir": lambda: shap.plots.scatter(explanation[:, "tree"], show=False),
    }
    for word, plot in plots.items():
        matplotlib.pyplot.figure()
        plot()
        texts = matplotlib.pyplot.gcf().findobj(matplotlib.text.Text)
        assert word in [text.get_text() for text in texts]
        matplotlib.pyplot.close("all")
