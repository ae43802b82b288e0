import numpy as np
import pytest
import treelite
import xgboost as xgb
from numpy.testing import assert_allclose
from scipy import sparse


def imports(model, path):
    """Each way to give Treelite a model, as a function."""
    model.save_model(path)
    return [
        lambda: treelite.frontend.from_xgboost(model.get_booster()),
        lambda: treelite.frontend.load_xgboost_model(path),
        lambda: treelite.frontend.from_xgboost_json(path.read_text()),
    ]


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_it_scores_as_we_do_given_category_codes(frame, n_classes, tmp_path):
    table, y = frame
    codes = table.assign(tree=table["tree"].cat.codes).to_numpy(np.float32)
    kind = xgb.XGBClassifier if n_classes else xgb.XGBRegressor
    y = np.array(list("abc"))[np.digitize(y, [0, 4][: n_classes - 1])] if n_classes else y
    model = kind(n_estimators=9, feature_types=["q", "q", "c"]).fit(codes, y)
    for load in imports(model, tmp_path / "model.json"):
        found = treelite.gtil.predict(load(), codes).squeeze()
        assert_allclose(found, model.get_booster().inplace_predict(codes), atol=1e-4)


def test_treelite_itself_refuses_categories_by_value(frame):
    with pytest.raises(treelite.TreeliteError, match="category_container"):
        treelite.frontend.from_xgboost(xgb.XGBRegressor(n_estimators=3).fit(*frame).get_booster())


@pytest.mark.parametrize(("container", "missing"), [(np.asarray, -1), (sparse.csr_array, np.nan)])
def test_other_missing_values_than_nan_are_refused(numbers, container, missing, tmp_path):
    model = xgb.XGBRegressor(n_estimators=3, missing=missing).fit(container(numbers[0]), numbers[1])
    for load in imports(model, tmp_path / "model.json"):
        with pytest.raises(ValueError, match=r"Treelite would misread.*as missing"):
            load()
