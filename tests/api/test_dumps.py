"""Dumps, importance and plots. Where we read XGBoost's model, we describe it as XGBoost does."""

import io
import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastimpl as xgb
from fastimpl.model.summaries import IMPORTANCE_TYPES

AWKWARD = ['say "hi"', "back\\slash \\N", "<b>&amp;</b>", '" ]; x [ label="', "$a^$"]
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


@pytest.fixture
def twins(peer, frame):
    theirs = peer.train({"max_depth": 4}, peer.DMatrix(*frame), 3)
    return xgb.Booster(model_file=theirs.save_raw()), theirs


@pytest.fixture
def awkward():
    """A tree that splits on a feature with each awkward name, and on categories with them."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(2, size=(500, 5)).astype(float), columns=AWKWARD)
    y = table.sum(axis=1) + 9 * (np.arange(500) % 2)
    table["kind"] = pd.Categorical([AWKWARD[0], AWKWARD[3]] * 250)
    return xgb.train({"reg_lambda": 0}, xgb.DMatrix(table, y), 1)


@pytest.fixture
def axes():
    return pytest.importorskip("matplotlib.figure").Figure().subplots()


@pytest.mark.parametrize("form", ["text", "json"])
@pytest.mark.parametrize("with_stats", [False, True])
def test_dumps_are_xgboosts(twins, form, with_stats):
    files = io.StringIO(), io.StringIO()
    for model, file in zip(twins, files, strict=True):
        model.dump_model(file, with_stats=with_stats, dump_format=form)
    assert files[0].getvalue() == files[1].getvalue()


def test_dot_and_feature_maps_are_xgboosts(peer, booster, tmp_path):
    fmap = tmp_path / "features.txt"
    fmap.write_text("0\tfirst\tq\n1\tsecond\tq\n2\tthird\tint\n3\tfourth\tfloat\n")
    ours, theirs = (
        model.get_dump(fmap, True, "dot")
        for model in (booster, peer.Booster(model_file=booster.save_raw()))
    )
    assert ours == theirs


def test_a_feature_map_may_come_from_windows_but_not_be_empty(booster, tmp_path):
    fmap = tmp_path / "features.txt"
    fmap.write_bytes("0 âge q\r\n1 b q\r\n2 c q\r\n3 d q\r\n".encode("utf-8-sig"))
    assert booster.get_score(fmap)["âge"] == booster.get_score()["f0"]
    fmap.write_text("")
    with pytest.raises(ValueError, match="needs lines of"):
        booster.get_score(fmap)


def test_tables_and_importance_are_xgboosts(twins):
    ours, theirs = twins
    pd.testing.assert_frame_equal(ours.trees_to_dataframe(), theirs.trees_to_dataframe())
    histograms = (model.get_split_value_histogram("x", bins=3) for model in twins)
    pd.testing.assert_frame_equal(*histograms)
    for kind in IMPORTANCE_TYPES:
        expected = theirs.get_score(importance_type=kind)
        assert ours.get_score(importance_type=kind) == pytest.approx(expected, rel=1e-5)
    with pytest.raises(ValueError, match="importance type 'luck'"):
        ours.get_score(importance_type="luck")


def test_yes_means_true_for_a_boolean_column():
    table = pd.DataFrame({"wet": [True, False] * 9})
    root = json.loads(xgb.train({}, xgb.DMatrix(table, table["wet"]), 1).get_dump("", 0, "json")[0])
    leaves = {child["nodeid"]: child["leaf"] for child in root["children"]}
    assert leaves[root["yes"]] > 0 > leaves[root["no"]]


def test_names_stay_text_in_json(awkward):
    names = set()
    json.loads(
        awkward.get_dump(dump_format="json")[0], object_hook=lambda n: names.add(n.get("split"))
    )
    assert names == {*AWKWARD, "kind", None}


@needs_dot
def test_names_stay_text_in_pictures(awkward):
    svg = xgb.to_graphviz(awkward, rankdir="LR", leaf_node_params={"shape": "box"}).pipe("svg")
    texts = {node.text for node in ElementTree.fromstring(svg).findall(".//{*}text")}
    assert {f"{name}<1" for name in AWKWARD} <= texts
    assert texts & {f"kind:{{{AWKWARD[0]}}}", f"kind:{{{AWKWARD[3]}}}"}


@needs_dot
def test_plot_tree_draws_an_image(booster, axes):
    assert xgb.plot_tree(booster, ax=axes, tree_idx=1, with_stats=True).images


def test_plot_importance_draws_the_highest_scores(awkward, axes):
    scores = awkward.get_score(importance_type="cover")
    xgb.plot_importance(awkward, ax=axes, importance_type="cover")
    axes.figure.savefig(io.BytesIO(), format="svg")  # "$a^$" would fail as mathematics
    names = [label.get_text() for label in axes.get_yticklabels()]
    assert_allclose([bar.get_width() for bar in axes.patches], sorted(scores.values()))
    assert [scores[name] for name in names] == sorted(scores.values())
