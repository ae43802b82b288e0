import numpy as np
import pytest
import shap
import xgboost as xgb
from numpy.testing import assert_allclose
from scipy import sparse


def total(explanation):
    return explanation.values.sum(axis=1) + explanation.base_values


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_values_add_up_to_the_margin_of_the_best_round(frame, n_classes, background):
    table, y = frame
    kind = xgb.XGBClassifier if n_classes else xgb.XGBRegressor
    y = np.array(list("abc"))[np.digitize(y, [0, 4][: n_classes - 1])] if n_classes else y
    model = kind(validation_fraction=0.3, early_stopping_rounds=3).fit(table, y, verbose=False)
    new = table.assign(tree=table["tree"].astype(str))  # Text has other codes than the model's.
    explanation = shap.TreeExplainer(model, new[:50] if background else None)(new)
    assert explanation.feature_names == list(table.columns)
    assert_allclose(total(explanation), model.predict(table, output_margin=True), atol=1e-4)


def test_a_boosters_values_and_interactions_are_its_own(numbers):
    data = xgb.DMatrix(*numbers)
    booster = xgb.train({"max_depth": 3}, data, 5)
    explainer = shap.TreeExplainer(booster)
    assert_allclose(explainer.shap_values(data), booster.predict(data, pred_contribs=True)[:, :-1])
    pairs = booster.predict(data, pred_interactions=True)[:, :-1, :-1]
    assert_allclose(explainer.shap_interaction_values(numbers[0]), pairs)


@pytest.mark.parametrize("explainer", [shap.TreeExplainer, shap.Explainer])
@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("missing", [np.nan, -1])
@pytest.mark.parametrize("fit_on", [np.asarray, sparse.csr_matrix])
def test_missing_values_are_the_estimators(numbers, fit_on, missing, background, explainer):
    X, y = np.nan_to_num(numbers[0]), numbers[1]
    model = xgb.XGBRegressor(n_estimators=9, missing=missing).fit(fit_on(X), y)
    explaining = explainer(model, X[:50] if background else None)
    for data in (X, sparse.csr_matrix(X)):
        values = explaining.shap_values(data)
        assert_allclose(values.sum(axis=1) + explaining.expected_value, model.predict(X), atol=1e-4)
    if background:
        assert_allclose(explaining.expected_value, model.predict(X[:50]).mean(), atol=1e-4)
        assert_allclose(explaining.shap_values(X[3]), values[3])


def test_probabilities_are_explained(numbers):
    X, y = numbers
    model = xgb.XGBClassifier(n_estimators=9).fit(X, y > 0)
    explanation = shap.TreeExplainer(model, X[:50], model_output="predict_proba")(X)
    assert_allclose(total(explanation), model.predict_proba(X), atol=1e-4)


def test_columns_in_another_order_are_refused(frame):
    table, y = frame[0][["f1", "f0"]], frame[1]
    model, turned = xgb.XGBRegressor(n_estimators=3).fit(table, y), table[["f0", "f1"]]
    for attempt in (
        lambda: shap.TreeExplainer(model)(turned),
        lambda: shap.TreeExplainer(model, table)(turned),
        lambda: shap.TreeExplainer(model, turned),
        lambda: shap.Explainer(model, turned),
    ):
        with pytest.raises(ValueError, match="by position"):
            attempt()
