import dtreeviz
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb


def drawing(model, table, y, **options):
    return dtreeviz.model(model, table, y, 1, list(table.columns), "target", **options)


@pytest.mark.parametrize("classifies", [False, True])
def test_rows_reach_our_leaves_and_the_tree_is_drawn(numbers, classifies):
    table = pd.DataFrame(np.nan_to_num(numbers[0]), columns=list("abcd"))
    y = (numbers[1] > 0).astype(int) if classifies else numbers[1]
    kind = xgb.XGBClassifier if classifies else xgb.XGBRegressor
    model = kind(n_estimators=3, max_depth=2).fit(table, y)
    view = drawing(model, table, y, class_names=["low", "high"] if classifies else None)
    ends = [view.shadow_tree.predict_path(row)[-1].id for row in table.to_numpy()]
    assert ends == model.apply(table)[:, 1].tolist()
    assert "<svg" in view.view().svg()


def test_splits_that_are_not_plain_thresholds_are_refused(frame):
    table, y = frame[0].drop(columns="f0"), frame[1]
    with pytest.raises(ValueError, match="categorical splits"):
        drawing(xgb.XGBRegressor(n_estimators=3).fit(table, y), table, y)
    table = table.drop(columns="tree")
    with pytest.raises(ValueError, match="-1 as missing"):
        drawing(xgb.XGBRegressor(n_estimators=3, missing=-1).fit(table, y), table, y)
