"""An evaluation set must have come in the same form as the training data."""

import numpy as np
import pandas as pd
import pytest

import fastimpl as xgb

from .support import Batches, history, numbers

X, y = numbers()
NAMED, MARGINS = pd.DataFrame(X, columns=list("abcd")), np.ones(len(X))
BUILDERS = {
    "raw": lambda ref, **fields: xgb.DMatrix(**fields),
    "binned": lambda ref, **fields: xgb.QuantileDMatrix(**fields, ref=ref),
    "paged": lambda ref, **fields: xgb.ExtMemQuantileDMatrix(Batches([fields]), ref=ref),
}


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
@pytest.mark.parametrize(
    ("extra", "message"),
    [({"data": NAMED}, "column names"), ({"base_margin": MARGINS}, "a base_m")],
)
def test_what_only_one_side_has_is_refused(build, extra, message):
    plain = {"data": X, "label": y}
    bare, full = build(None, **plain), build(None, **plain | extra)
    with pytest.raises(ValueError, match=f"An evaluation set came with {message}"):
        history(bare, [build(bare, **plain | extra)])
    with pytest.raises(ValueError, match=f"The training data came with {message}"):
        history(full, [build(full, **plain)])
    own, other = history(full, [full, build(full, **plain | extra)])
    assert own == other


def test_estimators_refuse_them_too():
    model = xgb.XGBRegressor(n_estimators=2)
    with pytest.raises(ValueError, match="Pipeline does not transform"):
        model.fit(X, y, eval_set=[(NAMED, y)])
    with pytest.raises(ValueError, match="base_margin_eval_set"):
        model.fit(X, y, base_margin=MARGINS, eval_set=[(X, y)])


def test_the_default_labels_of_pandas_are_positions(matrix):
    data = matrix(X, y)
    own, framed = history(data, [data, xgb.QuantileDMatrix(pd.DataFrame(X), y, ref=data)])
    assert own == framed
