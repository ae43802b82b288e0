"""Whatever a release has stored opens whole, and scores as it did then."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastimpl as xgb

from . import samples

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.npz"))

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def stored(*patterns):
    paths = [path for release in RELEASES for p in patterns for path in sorted(release.glob(p))]
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}/{p.name}")


def expected(path, key=None):
    return np.load(path.with_name("expected.npz"))[key or path.stem]


@stored("booster*.pkl", "*XGB*.pkl")
def test_pickled_models_score_as_they_did(path):
    model = pickle.loads(path.read_bytes())
    assert type(model).__name__ == ("Booster" if "booster" in path.stem else path.stem)
    assert_array_equal(samples.scores(model), expected(path), strict=True)
    assert_array_equal(samples.scores(pickle.loads(pickle.dumps(model))), expected(path))


@stored("*.json", "*.ubj")
def test_model_files_score_as_they_did(path, tmp_path):
    for source in (path, tmp_path / path.name):
        model = getattr(xgb, path.stem if "XGB" in path.stem else "Booster")()
        model.load_model(source)
        assert_array_equal(samples.scores(model), expected(path), strict=True)
        model.save_model(tmp_path / path.name)


@stored("booster.pkl", "booster.json")
def test_boosters_keep_their_parameters_and_attributes_and_go_on_training(path):
    is_pickle = path.suffix == ".pkl"
    booster = pickle.loads(path.read_bytes()) if is_pickle else xgb.Booster(model_file=path)
    assert booster.attributes().keys() == {"best_iteration", "best_score", "owner"}
    assert (booster.params.subsample, booster.params.eval_metric) == (0.9, ("mae",))
    table, y = samples.frame()
    resumed = xgb.train({}, xgb.DMatrix(table, y), 2, xgb_model=booster)
    assert_array_equal(samples.scores(resumed[:4]), expected(path))
    assert np.abs(samples.scores(resumed) - y).mean() < np.abs(expected(path) - y).mean()


@stored("empty_booster.pkl")
def test_an_empty_booster_keeps_its_parameters(path):
    booster = pickle.loads(path.read_bytes())
    assert (booster.num_boosted_rounds(), booster.params.max_depth) == (0, 2)


@stored("XGBModel.pkl")
def test_an_estimator_keeps_its_history_and_fits_again(path):
    model, (X, y) = pickle.loads(path.read_bytes()), samples.numbers()
    history = model.evals_result()["validation_0"]["rmse"]
    assert len(history) == 3
    again = model.fit(X, y, eval_set=[(X, y)], verbose=False).evals_result()
    assert again["validation_0"]["rmse"] == pytest.approx(history, rel=0.05)


@stored("callbacks.pkl")
def test_pickled_callbacks_act_like_new_ones(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data, results = xgb.DMatrix(*samples.numbers()), []
    for hooks in (pickle.loads(path.read_bytes()), samples.callbacks()):
        booster = xgb.train({}, data, 3, evals=[(data, "all")], callbacks=hooks, verbose_eval=False)
        checkpoint = Path("stored_2.ubj")
        results.append((booster.save_raw(), checkpoint.read_bytes(), capsys.readouterr().out))
        checkpoint.unlink()
    assert results[0] == results[1]


@stored("*.matrix")
def test_saved_matrices_hold_what_they_did(path):
    for field, values in samples.contents(xgb.DMatrix(path)).items():
        assert_array_equal(values, expected(path, f"{path.stem} {field}"), strict=True)
