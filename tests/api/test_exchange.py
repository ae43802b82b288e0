"""Models go to XGBoost and come from it, in both formats."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastimpl as xgb
from fastimpl.objectives import OBJECTIVES

EXTRA = {
    "reg:quantileerror": {"quantile_alpha": [0.2, 0.5, 0.9]},
    "reg:expectileerror": {"expectile_alpha": [0.2, 0.7]},
    "multi:softmax": {"num_class": 3},
    "multi:softprob": {"num_class": 3, "num_parallel_tree": 2, "subsample": 0.7},
    "rank:ndcg": {"lambdarank_unbiased": True},
}


@pytest.fixture(params=["to XGBoost", "from XGBoost"])
def libraries(request, peer):
    return (xgb, peer) if request.param == "to XGBoost" else (peer, xgb)


def users_attributes(model):
    return {k: v for k, v in model.attributes().items() if not k.startswith("lockstep")}


def assert_travels(model, reader, *inputs):
    for form in ("json", "ubj"):
        loaded = reader.Booster(model_file=model.save_raw(form))
        for X in inputs:
            expected = model.inplace_predict(X)
            assert_allclose(loaded.predict(reader.DMatrix(X)), expected, 1e-5, 1e-5, strict=True)
        assert users_attributes(loaded) == users_attributes(model)
        assert loaded.feature_names == model.feature_names
        assert loaded.num_boosted_rounds() == model.num_boosted_rounds()
    return loaded


@pytest.mark.parametrize("objective", sorted(OBJECTIVES))
def test_every_objective(libraries, numbers, objective):
    (writer, reader), (X, y) = libraries, numbers
    is_binary = objective.startswith(("binary", "rank", "reg:logistic"))
    labels = y > 0 if is_binary else np.digitize(y, [-1, 1]) + ("multi" not in objective)
    fields = {"qid": np.arange(300) // 10} if "rank" in objective else {}
    fields |= {"label_lower_bound": labels, "label_upper_bound": 2 * labels}
    params = {"objective": objective, "max_depth": 3, **EXTRA.get(objective, {})}
    loaded = assert_travels(writer.train(params, writer.DMatrix(X, labels, **fields), 3), reader, X)
    loaded.update(reader.DMatrix(X, labels, **fields), 0)
    assert_travels(loaded, writer, X)


def test_several_targets_and_attributes(libraries, numbers):
    (writer, reader), (X, y) = libraries, numbers
    model = writer.train({"num_parallel_tree": 2}, writer.DMatrix(X, np.c_[y, -y, y * y]), 2)
    model.set_attr(best_iteration=1, note='a "quoted" café')
    assert_travels(model, reader, X)


@pytest.mark.parametrize("form", ["json", "ubj"])
def test_our_state_outlives_a_save_by_xgboost(peer, numbers, form):
    X, y = numbers
    words = np.array(["松", "C:\\users", "a\x01\\u00e9😀"])[np.digitize(y, [-1, 1])]
    model = xgb.XGBClassifier(n_estimators=2, max_depth=2, missing=0.5).fit(X, words)
    theirs = peer.Booster(model_file=model.get_booster().save_raw(form))
    theirs.set_attr(owner="team")
    loaded = xgb.XGBClassifier()
    loaded.load_model(theirs.save_raw(form))
    assert loaded.predict(X).tolist() == model.predict(X).tolist()
    assert (loaded.max_depth, loaded.missing, loaded.get_booster().model.arithmetic) == (2, 0.5, 2)
    assert loaded.get_booster().attributes() == {"owner": "team"}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "edit", [{"scale_pos_weight": 4}, {"process_type": "update", "updater": "refresh"}, "slice"]
)
def test_edits_by_xgboost_are_not_taken_for_damage(peer, numbers, edit):
    X, y = numbers
    params = {"objective": "binary:logistic", "scale_pos_weight": 2}
    theirs = peer.Booster(model_file=xgb.train(params, xgb.DMatrix(X, y > 0), 3).save_raw())
    if edit == "slice":
        theirs = theirs[1:]
    else:
        theirs = peer.train(edit, peer.DMatrix(X, y > 1), 2, xgb_model=theirs)
    loaded = assert_travels(theirs, xgb, X)
    assert loaded.model.arithmetic is None
    assert loaded.params.scale_pos_weight == (4 if "scale_pos_weight" in edit else 2)


def test_backslashes_in_names_keep_their_meaning(libraries, numbers):
    (writer, reader), (X, y) = libraries, numbers
    names = ["C:\\users", "\\u00e9", "\\\\u", "é\\"]
    model = writer.train({}, writer.DMatrix(X, y, feature_names=names), 1)
    assert reader.Booster(model_file=model.save_raw("json")).feature_names == names


@pytest.mark.parametrize("dtype", ["int16", "uint8", "uint16", "int64"])
@pytest.mark.parametrize("onehot", [1, 9])
def test_categories_go_by_value(libraries, frame, dtype, onehot):
    (writer, reader), (table, y) = libraries, frame
    table["size"] = table["size"].cat.rename_categories(table["size"].cat.categories.astype(dtype))
    model = writer.train({"max_cat_to_onehot": onehot}, writer.DMatrix(table, y), 4)
    recoded = table.copy()
    for name in ("tree", "size"):
        recoded[name] = table[name].cat.reorder_categories(table[name].cat.categories[::-1])
    assert_travels(assert_travels(model, reader, table, recoded), writer, recoded)


def test_xgboost_takes_codes_where_it_cannot_store_the_levels(peer, frame):
    table, y = frame[0][["size"]], frame[1]
    floats = pd.DataFrame({"size": table["size"].cat.rename_categories([0.5, 0.25, 7.0, -1.0])})
    model = xgb.train({}, xgb.DMatrix(floats, y), 2)
    codes = table["size"].cat.codes.to_numpy()[:, None]
    got = peer.Booster(model_file=model.save_raw()).inplace_predict(codes)
    assert_allclose(got, model.inplace_predict(floats), atol=1e-5)


def test_trees_that_xgboost_pruned_keep_their_node_numbers(peer, numbers):
    X, _ = numbers
    model = peer.train({"tree_method": "exact", "gamma": 3}, peer.DMatrix(*numbers), 4)
    assert b'"num_deleted":"0"' not in model[:1].save_raw("json")
    loaded = assert_travels(model, xgb, X)
    leaves = loaded.predict(xgb.DMatrix(X), pred_leaf=True)
    assert_allclose(leaves, model.predict(peer.DMatrix(X), pred_leaf=True))
    assert loaded.get_score() == model.get_score()
    assert_travels(loaded, peer, X)


def test_files_of_older_xgboosts_load(peer, numbers):
    model = peer.train({"base_score": 0.5, "num_parallel_tree": 2}, peer.DMatrix(*numbers), 2)
    document = json.loads(model.save_raw("json"))
    learner = document["learner"]
    learner["learner_model_param"] = {"base_score": "5E-1", "num_class": "0", "num_feature": "4"}
    for key in ("cats", "iteration_indptr"):
        del learner["gradient_booster"]["model"][key]
    loaded = xgb.Booster(model_file=json.dumps(document).encode())
    assert loaded.num_boosted_rounds() == 2
    assert_allclose(
        loaded.inplace_predict(numbers[0]), model.inplace_predict(numbers[0]), atol=1e-5
    )


def test_estimators_read_each_others_files(libraries, frame, tmp_path):
    (writer, reader), (table, y) = libraries, frame
    model = writer.XGBClassifier(n_estimators=3).fit(table, np.digitize(y, [0, 5]))
    model.save_model(tmp_path / "model.ubj")
    loaded = reader.XGBClassifier()
    loaded.load_model(tmp_path / "model.ubj")
    assert_allclose(loaded.predict_proba(table), model.predict_proba(table), atol=1e-5)
    assert_allclose(loaded.predict(table), model.predict(table), strict=True)
    with pytest.raises(TypeError, match="different type"):
        reader.XGBRegressor().load_model(tmp_path / "model.ubj")
