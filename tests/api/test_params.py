import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest

import fastimpl as xgb
from fastimpl.core import XGBoostError
from fastimpl.params import parse_params
from fastimpl.params.manual import manual


def test_the_reference_is_current():
    assert (Path(__file__).parents[2] / "docs/parameters.md").read_text() == manual()


def settings(config):
    """Every name and value of a saved configuration."""
    for name, value in config.items() if isinstance(config, dict) else enumerate(config):
        yield from settings(value) if isinstance(value, dict | list) else [(name, value)]


def test_xgboosts_parameters_are_known_and_have_its_defaults(peer, numbers):
    theirs = dict(settings(json.loads(peer.train({}, peer.DMatrix(*numbers), 1).save_config())))
    results = ("name", "rng_state", "num_trees", "base_score", "num_target", 0, 1, 2)
    internal = ("specified_updater", "updater_seq")
    with warnings.catch_warnings(action="error"):
        params = parse_params({k: v for k, v in theirs.items() if k not in results + internal})
    assert params.portable() == {"learning_rate": 0.300000012}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("subsample", 1.5),
        ("subsample", 0),
        ("eta", float("nan")),
        ("lambda", -1),
        ("max_depth", 2.5),
        ("max_depth", 2**40),
        ("max_bin", 1),
        ("max_bin", 65537),
        ("grow_policy", "leafwise"),
        ("monotone_constraints", "(2,0)"),
        ("interaction_constraints", [0, 1]),
        ("lambdarank_unbiased", "maybe"),
        ("objective", "reg:squared"),
        ("eval_metric", "rmsee"),
        ("device", "tpu"),
    ],
)
def test_a_bad_value_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=name):
        xgb.Booster({name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("gpu_id", 0),
    ],
)
def test_what_we_lack_is_refused_by_name(name, value):
    with pytest.raises(XGBoostError, match=f"{name}={value!r} is not supported"):
        parse_params({name: value})


def test_text_numpy_values_and_aliases_read_alike():
    plain = {"learning_rate": 0.25, "max_depth": 3, "monotone_constraints": (1, -1), "seed": 7}
    odd = {"eta": "0.25", "max_depth": np.float64(3), "monotone_constraints": "(1,-1)"}
    assert parse_params(odd | {"random_state": np.int8(7), "gamma": None}).portable() == plain


def test_an_old_files_name_for_squared_error(booster):
    old = booster.save_raw("json").replace(b"reg:squarederror", b"reg:linear")
    loaded = xgb.Booster(model_file=old.replace(b"lockstep_checksum", b"note"))
    assert loaded.params.objective == "reg:squarederror"


def test_two_names_with_two_values_are_refused():
    assert parse_params({"eta": 0.1, "learning_rate": "0.1"}).learning_rate == 0.1
    with pytest.raises(XGBoostError, match=r"eta=0\.1 and learning_rate=0\.9"):
        parse_params({"eta": 0.1, "learning_rate": 0.9})


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("max_dpeth", "max_depth"), ("Subsamples", "subsample"), ("n_estimator", "n_estimators")],
)
def test_a_mistyped_name_is_refused_with_a_hint(numbers, dtrain, typed, meant):
    for run in (
        lambda **params: xgb.XGBRegressor(n_estimators=1, **params).fit(*numbers),
        lambda **params: xgb.cv(params, dtrain, 1),
        lambda **params: xgb.Booster().set_param(params),
    ):
        with pytest.raises(ValueError, match=f"'{typed}'; did you mean '{meant}'"):
            run(**{typed: 1})
        run(**{typed: 1}, validate_parameters=False)


def test_other_unknown_names_only_warn(dtrain):
    with pytest.warns(UserWarning, match='"n_estimators", "silent" } are not used'):
        xgb.train({"silent": 1, "n_estimators": 5}, dtrain, 1)


@pytest.mark.parametrize(
    ("name", "value", "objective"),
    [
        ("quantile_alpha", 0.9, "reg:squarederror"),
        ("scale_pos_weight", 5, "count:poisson"),
        ("huber_slope", 2, "reg:absoluteerror"),
        ("lambdarank_unbiased", True, "binary:logistic"),
    ],
)
def test_a_value_that_nothing_reads_is_refused_unless_it_was_loaded(
    numbers, name, value, objective
):
    data, params = xgb.DMatrix(numbers[0], numbers[1] > 0), {name: value, "objective": objective}
    with pytest.raises(ValueError, match=f"{name}=.* has no effect with {objective}"):
        xgb.train(params, data, 1)
    model = xgb.train(params | {"validate_parameters": False}, data, 1)
    assert model.get_dump() == xgb.train({"objective": objective}, data, 1).get_dump()
    for stored in (model.save_raw(), pickle.loads(pickle.dumps(model))):
        xgb.train({"validate_parameters": True}, data, 1, xgb_model=stored)


def test_a_default_value_or_one_that_a_metric_reads_is_accepted(dtrain):
    xgb.train({"objective": "reg:absoluteerror", "scale_pos_weight": 1}, dtrain, 1)
    xgb.train({"eval_metric": "quantile", "quantile_alpha": 0.9}, dtrain, 1)
    with pytest.raises(ValueError, match="no effect with a custom objective"):
        xgb.train({"scale_pos_weight": 2}, dtrain, 1, obj=lambda m, _: (m, m * 0 + 1))


def test_num_class_alone_means_softmax(numbers):
    data = xgb.DMatrix(numbers[0], np.digitize(numbers[1], [-1, 1]))
    named = xgb.train({"num_class": 3, "objective": "multi:softmax"}, data, 2)
    assert xgb.train({"num_class": 3}, data, 2).save_raw() == named.save_raw()


def test_gpu_hist_means_hist_on_cuda():
    params = parse_params({"tree_method": "gpu_hist"})
    assert (params.tree_method, params.device) == ("hist", "cuda")
    assert parse_params({"tree_method": "gpu_hist", "device": "cuda:1"}).device == "cuda:1"


def test_single_precision_histogram_has_no_effect(dtrain, booster):
    other = xgb.train({"max_depth": 3, "single_precision_histogram": True}, dtrain, 6)
    assert other.save_raw() == booster.save_raw()


def test_constraints_resolve_by_name_or_number():
    params = parse_params(
        {"monotone_constraints": {"c": -1}, "interaction_constraints": [["c", "a"], [1]]}
    )
    assert params.monotone("abc", 3).tolist() == [0, 0, -1]
    assert params.interaction_groups("abc", 3) == [[0, 2], [1]]
    with pytest.raises(ValueError, match="not a subset of training data feature names"):
        params.monotone("ab", 2)
    with pytest.raises(ValueError, match="feature 5"):
        parse_params({"interaction_constraints": "[[0, 5]]"}).interaction_groups(None, 3)


def test_a_configuration_moves_between_boosters_and_libraries(peer, numbers, dtrain):
    params = {"eta": 0.125, "max_depth": 2, "subsample": 0.5, "seed": 9, "eval_metric": ["mae"]}
    params |= {"objective": "reg:pseudohubererror", "huber_slope": 2, "monotone_constraints": "(1)"}
    expected = xgb.train(params, dtrain, 1)
    for source in (expected, peer.train(params, peer.DMatrix(*numbers), 1)):
        other = xgb.Booster()
        other.load_config(source.save_config())
        other.update(dtrain, 0)
        assert other.get_dump() == expected.get_dump()
        assert other.eval(dtrain) == expected.eval(dtrain)
    with pytest.raises(XGBoostError, match="config"):
        xgb.Booster().load_config("[]")
