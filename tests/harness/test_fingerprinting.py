"""Fingerprints and `lockstep diff` tell apart any two models that predict differently."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost

import fastimpl
import refimpl
from properties import fingerprint
from properties.cli import main

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"a": RNG.normal(size=90), "b": RNG.normal(size=90)})
FRAME["kind"] = pd.Categorical(RNG.choice(list("xyz"), 90), list("zxy"))
Y = (FRAME["a"] + (FRAME["kind"] == "x") > 0.5).to_numpy(int)
STORED = Path(__file__).parents[1] / "stored" / "0.1.0"


def fitted(frame=FRAME, y=Y, **settings):
    return fastimpl.XGBClassifier(n_estimators=3, **settings).fit(frame, y)


def edited(change):
    model = fitted()
    change(model.get_booster())
    return model


def test_a_fingerprint_follows_what_was_learned():
    X = FRAME[["a", "b"]].to_numpy()
    booster = fastimpl.train({}, fastimpl.DMatrix(X, X[:, 0]), 3)
    alike = [
        booster.save_raw(),
        booster.to_xgboost(),
        fastimpl.XGBRegressor(n_estimators=3).fit(X, X[:, 0]),
        refimpl.train({}, X, X[:, 0], 3),
    ]
    assert set(map(fingerprint, alike)) == {fingerprint(booster)}
    assert fingerprint(booster).startswith("v2:")
    assert fingerprint(refimpl.train({"eta": 0.3000001}, X, X[:, 0], 3)) != fingerprint(booster)


CHANGES = {
    "feature names": lambda: edited(lambda b: setattr(b, "feature_names", ["b", "a", "kind"])),
    "objective": lambda: edited(lambda b: b.set_param("objective", "binary:logitraw")),
    "best round": lambda: edited(lambda b: b.set_attr(best_iteration=0)),
    "class labels": lambda: fitted(y=Y + 1),
    "missing markers": lambda: fitted().set_params(missing=7.0),
    "categories": lambda: fitted(FRAME.assign(kind=FRAME["kind"].cat.rename_categories(str.upper))),
}


@pytest.mark.parametrize("what", CHANGES)
def test_the_same_trees_differ_if_they_are_used_differently(what, tmp_path, capsys):
    usual, changed = fitted(), CHANGES[what]()
    paths = [str(tmp_path / name) for name in ("usual.json", "changed.ubj")]
    usual.save_model(paths[0])
    changed.save_model(paths[1])
    assert fingerprint(usual) == fingerprint(paths[0]) != fingerprint(paths[1])
    assert fingerprint(changed) == fingerprint(paths[1])
    assert main(["diff", *paths]) == 1
    assert what in capsys.readouterr().out


def test_the_commands_read_xgboosts_files(tmp_path, capsys):
    paths = [str(tmp_path / name) for name in ("a.json", "a.ubj", "b.json")]
    model = xgboost.XGBClassifier(n_estimators=3, enable_categorical=True).fit(FRAME, Y)
    model.save_model(paths[0])
    model.save_model(paths[1])
    assert main(["fingerprint", paths[0]]) == 0
    assert capsys.readouterr().out == fingerprint(model) + "\n"
    assert main(["diff", *paths[:2]]) == 0
    model.fit(FRAME, 1 - Y).save_model(paths[2])
    assert main(["diff", *paths[1:]]) == 1
    with pytest.raises(SystemExit, match="2"):
        main(["diff", paths[0], __file__])


def test_a_fingerprint_of_the_first_release_can_still_be_checked():
    recorded = "587f4ce179d1815492f0df72dfa1cb09b9889e57ba82458c70e71985da232871"
    assert fingerprint(STORED / "booster.json", version=1) == recorded
