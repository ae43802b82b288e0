import contextlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastimpl as xgb
from fastimpl.core import XGBoostError
from fastimpl.formats import ubjson

KEPT = Path(__file__).with_name("models")
FORMS = ["json", "ubj"]


@pytest.fixture
def model(frame):
    return xgb.train({"max_depth": 2}, xgb.DMatrix(*frame), 2)


def load(document):
    return xgb.Booster(model_file=json.dumps(document).encode())


def state_of(model):
    return json.loads(json.loads(model.save_raw("json"))["learner"]["attributes"]["lockstep"])


def unsealed(raw):
    """Without its checksum, a changed file meets the other checks, and may reach native code."""
    return raw.replace(b"lockstep_checksum", b"lockstep_disabled")


def forest_of(document):
    return document["learner"]["gradient_booster"]["model"]


@pytest.mark.parametrize("form", FORMS)
def test_a_file_holds_the_model_exactly(model, frame, tmp_path, form):
    model.save_model(tmp_path / f"model.{form}")
    loaded = xgb.Booster(model_file=tmp_path / f"model.{form}")
    assert loaded.save_raw() == model.save_raw()
    for ours, theirs in zip(loaded.model.trees, model.model.trees, strict=True):
        assert ours.nodes.tobytes() == theirs.nodes.tobytes()
    assert_array_equal(loaded.inplace_predict(frame[0]), model.inplace_predict(frame[0]))


def test_json_opens_as_an_editor_on_windows_saves_it(model, tmp_path):
    text = json.dumps(json.loads(model.save_raw("json")), indent=2) + "\n"
    (tmp_path / "model.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert xgb.Booster(model_file=tmp_path / "model.json").save_raw() == model.save_raw()


def test_bytes_do_not_depend_on_how_training_ran_or_was_spelled(dtrain, booster):
    params = {"max_depth": "3", "nthread": 1, "verbosity": 0, "eta": 0.3, "tree_method": "auto"}
    assert xgb.train(params, dtrain, 6).save_raw() == booster.save_raw()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "levels", [[0.1, -2.5], [True, False], [2**63 + 1, 5], [-(2**63), 0], ["", 'a"\0\n😀']]
)
def test_levels_of_every_type_survive(form, levels):
    table = pd.DataFrame({"kind": pd.Categorical(levels * 5)})
    model = xgb.train({}, xgb.DMatrix(table, [0, 1] * 5), 1)
    loaded = xgb.Booster(model_file=model.save_raw(form))
    assert repr(loaded.model.schema.levels) == repr(model.model.schema.levels)
    assert loaded.save_raw(form) == model.save_raw(form)


def test_json_keeps_every_float32(booster):
    values = np.random.default_rng(0).integers(2**32, size=15, dtype=np.uint32).view(np.float32)
    values[:4] = 7.038530691851209e-26, 1e-45, np.finfo(np.float32).min, -0.0
    booster.model.trees[0].nodes["gain"] = values = np.nan_to_num(values)
    loaded = xgb.Booster(model_file=booster.save_raw("json"))
    assert loaded.model.trees[0].nodes["gain"].tobytes() == values.tobytes()


@pytest.mark.parametrize("form", FORMS)
def test_files_of_format_version_1_open(form):
    model = xgb.XGBClassifier()
    model.load_model(KEPT / f"classifier-v1.{form}")
    rows = pd.DataFrame(
        {"depth": [1.0, 9.0, -999.0], "soil": pd.Categorical(["clay", "sand", "clay"])}
    )
    assert model.predict(rows).tolist() == ["ash", "fir", "elm"]
    assert (model.max_depth, model.missing, model.best_iteration) == (2, -999, 1)


def test_a_file_from_a_later_release_is_refused(model):
    document = json.loads(model.save_raw("json"))
    document["learner"]["attributes"]["lockstep"] = '{"format_version": 3}'
    with pytest.raises(XGBoostError, match=r"format version 3.*upgrade"):
        load(document)


def test_a_file_has_only_the_keys_of_xgboost_and_our_attributes_stay_hidden(model):
    model.set_attr(a="1", z="2")
    document = json.loads(model.save_raw("json"))
    assert list(document) == ["learner", "version"]
    assert state_of(model)["format_version"] == 2
    assert load(document).attributes() == {"a": "1", "z": "2"}
    with pytest.raises(ValueError, match="another name"):
        model.set_attr(lockstep="mine")


def test_a_file_records_the_arithmetic_of_its_last_round(dtrain, booster):
    assert state_of(booster)["of_trees"]["arithmetic"] == 2
    earlier = xgb.Booster(model_file=KEPT / "classifier-v1.ubj")
    assert state_of(earlier)["of_trees"]["arithmetic"] == 1
    rows = pd.DataFrame({"depth": [1.0, 9.0], "soil": pd.Categorical(["clay", "sand"])})
    earlier.update(xgb.DMatrix(rows, [0, 1]), 0)
    assert state_of(earlier)["of_trees"]["arithmetic"] == 2


@pytest.mark.parametrize("value", [0.1, 1234.5677, -1e-45, 3e38, 7.038530691851209e-26])
def test_a_lone_intercept_is_a_bare_number_under_any_print_options(dtrain, value):
    model = xgb.train({"base_score": value}, dtrain, 0)
    with np.printoptions(legacy="1.13", precision=2):
        raw = model.save_raw("json")
    assert raw == model.save_raw("json")
    text = json.loads(raw)["learner"]["learner_model_param"]["base_score"]
    assert np.float32(float(text)) == np.float32(value)


@pytest.mark.parametrize("form", FORMS)
def test_a_flipped_bit_is_refused_or_changes_nothing(frame, form):
    data = xgb.DMatrix(frame[0], frame[1] > 3, qid=np.arange(400) // 4)
    params = {"objective": "rank:ndcg", "lambdarank_unbiased": True, "max_depth": 2}
    model, n_refused = xgb.train(params, data, 1), 0
    original, rng = model.save_raw(form), np.random.default_rng(0)
    for place, bit in enumerate(rng.integers(8, size=len(original))):
        raw = bytearray(original)
        raw[place] ^= 1 << bit
        try:
            loaded = xgb.Booster(model_file=raw)
        except XGBoostError:
            n_refused += 1
            continue
        loaded.set_attr(**dict.fromkeys(loaded.attributes()))  # The checksum's name may be hit.
        assert loaded.save_raw(form) == original
    assert n_refused > len(original) / 2


def test_the_checksum_reaches_every_part_of_a_large_model(dtrain):
    document = json.loads(xgb.train({}, dtrain, 60).save_raw("json"))
    for tree in forest_of(document)["trees"][::6]:
        leaves = tree["split_conditions"]
        leaves[-2:] = leaves[-1], leaves[-2]
        with pytest.raises(XGBoostError, match="damaged"):
            load(document)
        leaves[-2:] = leaves[-1], leaves[-2]
    assert load(document).num_boosted_rounds() == 60


def test_an_edit_is_accepted_once_the_checksum_is_deleted(model):
    document = json.loads(model.save_raw("json"))
    forest_of(document)["trees"][0]["split_conditions"][-1] = 7.0
    with pytest.raises(XGBoostError, match=r"damaged.*lockstep_checksum"):
        load(document)
    del document["learner"]["attributes"]["lockstep_checksum"]
    edited = load(document)
    assert (edited.model.trees[0].nodes["value"][-1], edited.params.max_depth) == (7, 2)
    assert edited.model.arithmetic is None


def test_saving_keeps_links_and_permissions(model, tmp_path):
    private, link = tmp_path / "private", tmp_path / "latest.ubj"
    private.touch(0o600)
    link.symlink_to(private)
    model.save_model(link)
    assert link.is_symlink()
    assert (private.read_bytes(), private.stat().st_mode & 0o777) == (model.save_raw(), 0o600)


def test_a_failed_load_changes_nothing(model, tmp_path):
    before = model.save_raw()
    for source in (tmp_path / "absent.json", before[:-9], b"", b"binf"):
        with pytest.raises(XGBoostError):
            model.load_model(source)
    assert model.save_raw() == before


@pytest.mark.parametrize(
    ("field", "value", "fault"),
    [
        ("left_children", 0, "out of place"),
        ("left_children", 2**31, "out of place"),
        ("left_children", -1, "no parent"),
        ("right_children", 99, "out of place"),
        ("split_indices", 4, "unknown feature"),
        ("split_indices", -1, "unknown feature"),
        ("split_type", 0, "wrong nodes"),
        ("categories", -1, "code is outside"),
        ("categories", 2**24, "code is outside"),
        ("categories", 99, "out of order"),
        ("categories_segments", 2**62, "out of place"),
        ("categories_sizes", 2**63 - 1, "out of place"),
        ("sum_hessian", [], "malformed|sequence"),
    ],
)
def test_whatever_native_code_indexes_by_is_checked(model, field, value, fault):
    document = json.loads(model.save_raw("json"))
    forest_of(document)["trees"][0][field][0] = value
    with pytest.raises(XGBoostError, match=fault):
        load(document)


def exercise(raw, table):
    """True if the file loads. Anything but a ValueError, then or in use, fails the test."""
    with contextlib.suppress(ValueError):
        model = xgb.Booster(model_file=raw)
        with contextlib.suppress(ValueError):
            model.get_dump(), model.save_raw("json"), model.get_score(importance_type="gain")
            model.inplace_predict(table), model.predict(xgb.DMatrix(table), pred_contribs=True)
        return True
    return False


@pytest.mark.parametrize("form", FORMS)
def test_a_cut_file_is_refused(model, form):
    raw = model.save_raw(form)
    assert not any(exercise(raw[:size], None) for size in [*range(0, len(raw), 7), len(raw) - 1])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("form", FORMS)
def test_files_with_changed_bytes_load_or_are_refused(model, frame, form):
    rng, original, outcomes = np.random.default_rng(0), unsealed(model.save_raw(form)), set()
    for _ in range(600):
        raw = bytearray(original)
        raw[rng.integers(len(raw))] = rng.choice([rng.integers(256), *b"\0\xff\x7f19-"])
        outcomes.add(exercise(raw, frame[0][:3]))
    assert outcomes == {False, True}


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        yield from places(child) if isinstance(child, dict | list) else ()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_documents_with_changed_values_load_or_are_refused(model, frame):
    junk = [
        None,
        -1,
        0,
        2**31,
        2**70,
        1e300,
        float("nan"),
        "",
        "-1",
        "x",
        [],
        [[]],
        {},
        [None],
        True,
    ]
    document = json.loads(unsealed(model.save_raw("json")))
    rng, outcomes = np.random.default_rng(0), set()
    for parent, key in list(places(document)):
        original = parent[key]
        for choice in rng.integers(len(junk), size=2):
            parent[key] = junk[choice]
            outcomes.add(exercise(json.dumps(document).encode(), frame[0][:3]))
        parent[key] = original
    assert outcomes == {False, True}


def test_ubjson_reads_the_forms_that_we_do_not_write():
    raw = b"{U\1a[TFZI\xff\xfel\0\1\0\0d\x3f\xc0\0\0[]]i\1b[$D#i\1\x40\4\0\0\0\0\0\0}"
    document = ubjson.loads(raw)
    assert document["a"] == [True, False, None, -2, 65536, 1.5, []]
    assert document["b"].tolist() == [2.5]


def test_levels_that_xgboost_garbled_are_refused_as_text_but_scored_as_codes():
    names = ["Genève", "Málaga", "Oslo", "Århus"]
    frame = pd.DataFrame({"town": pd.Categorical(names * 30)})
    model = xgb.train({}, xgb.DMatrix(frame, [3, 0, 8, 5] * 30), 5)
    document = json.loads(model.save_raw("json"))
    document["learner"]["attributes"], document["version"] = {}, [3, 3, 0]
    (record,) = document["learner"]["gradient_booster"]["model"]["cats"]["enc"]
    record |= {"offsets": [0, 6, 12, 16, 21], "values": record["values"][:21]}
    with pytest.warns(UserWarning, match="garbled accented categories.*'town'"):
        loaded = xgb.Booster(model_file=bytearray(json.dumps(document).encode()))
    codes = pd.DataFrame({"town": frame["town"].cat.codes})
    for booster in (loaded, xgb.Booster(model_file=loaded.save_raw())):
        assert_array_equal(booster.inplace_predict(codes), model.inplace_predict(frame))
        with pytest.raises(ValueError, match="pass the codes"):
            booster.inplace_predict(frame)
