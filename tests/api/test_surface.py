"""Names and signatures, against the real package."""

import importlib
import inspect
import subprocess
import sys

import pytest

import fastimpl as xgb

# XGBoost's own plumbing, and what docs/migration.md lists as refused.
LEFT_OUT = {
    "": {"RabitTracker", "collective"},
    ".core": {"IterRange", "SingleBatchInternalIter", "c_array", "ctypes2buffer", "ctypes2numpy"}
    | {"require_keyword_args", "DataIter.get_callbacks", "DataIter.proxy", "DataIter.reraise"}
    | {"QuantileDMatrix.ref", "ExtMemQuantileDMatrix.ref"},  # set by the constructor
    ".training": {"groups_to_rows", "mkgroupfold", "mknfold"},
    ".callback": set(),
    ".config": {"config_doc"},
    ".plotting": set(),
    ".interpret": set(),
    ".objective": set(),
    ".sklearn": {"PredtT", "TDoc", "XGBClassifierMixIn", "XGBRankerMixIn", "XGBRegressorMixIn"}
    | {"get_model_categories", "ltr_metric_decorator", "pick_ref_categories", "xgboost_model_doc"}
    | {"XGBClassifier.classes_", "XGBRFClassifier.classes_"},  # set by fit
}
# Keyword arguments that XGBoost lacks.
ADDED = {"validation_fraction"}


def signature(function):
    def default(value):
        return "a function" if callable(value) and value is not inspect.Parameter.empty else value

    parameters = inspect.signature(function).parameters.values()
    return [(p.name, p.kind, str(default(p.default))) for p in parameters if p.name not in ADDED]


def public_names(module):
    own = [n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__]
    return [name for name in getattr(module, "__all__", own) if not name.startswith("_")]


@pytest.mark.parametrize("path", LEFT_OUT)
def test_every_public_name_has_xgboosts_signature(peer, path):
    theirs, ours = (importlib.import_module(root + path) for root in ("xgboost", "fastimpl"))
    pairs = {}
    for name in set(public_names(theirs)) - LEFT_OUT[path]:
        expected = getattr(theirs, name)
        pairs[name] = getattr(ours, name, None), expected
        for member in dir(expected) if path and inspect.isclass(expected) else ():
            if not member.startswith("_") and f"{name}.{member}" not in LEFT_OUT[path]:
                found = getattr(pairs[name][0], member, None)
                pairs[f"{name}.{member}"] = found, getattr(expected, member)
    assert pairs
    assert [name for name, (found, _) in pairs.items() if found is None] == []
    for name, (found, expected) in pairs.items():
        if inspect.isfunction(expected) or type(expected) in (type, type(peer.DataIter)):
            assert signature(found) == signature(expected), name


def test_what_is_left_out_is_refused_by_name():
    with pytest.raises(AttributeError, match="RabitTracker is not supported"):
        xgb.RabitTracker  # noqa: B018


def test_import_loads_numpy_only():
    heavy = "{'scipy', 'sklearn', 'pandas', 'narwhals', 'tqdm', 'orjson', 'matplotlib', 'dpctl'}"
    script = f"import sys, fastimpl; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_keywords_may_come_by_position_with_a_warning(dtrain):
    with pytest.warns(FutureWarning, match="Pass `evals` as keyword args") as seen:
        xgb.train({}, dtrain, 1, [(dtrain, "train")], verbose_eval=False)
    assert seen[0].filename == __file__


def test_settings_hold_inside_their_context_only():
    before = xgb.get_config()
    with xgb.config_context(verbosity=0, nthread=1):
        assert xgb.Booster({"colour": 2}).params.nthread == 1
        xgb.set_config(verbosity=3)
    assert xgb.get_config() == before
    for bad in ({"verbosity": 7}, {"verbosity": "loud"}, {"colour": 1}):
        with pytest.raises(xgb.core.XGBoostError, match=next(iter(bad))):
            xgb.set_config(**bad)
