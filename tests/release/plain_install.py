"""What must work with no extra installed: training, estimators and both model formats."""

from importlib.util import find_spec

import numpy as np

import fastimpl as xgb

assert not any(map(find_spec, ("pandas", "hypothesis", "matplotlib"))), "an extra is installed"
X = np.random.default_rng(0).normal(size=(500, 4))
model = xgb.XGBClassifier(n_estimators=20).fit(X, X[:, 0] > 0)
assert model.score(X, X[:, 0] > 0) > 0.98
booster = model.get_booster()
for form in ("json", "ubj"):
    loaded = xgb.Booster(model_file=booster.save_raw(form))
    assert (loaded.inplace_predict(X) == booster.inplace_predict(X)).all()
assert len(xgb.cv({}, xgb.DMatrix(X, X[:, 1]), 3)["test-rmse-mean"]) == 3
