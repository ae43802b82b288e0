"""The ways to make `import xgboost` give this library. Each needs a process of its own."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import fastimpl as xgb

SWITCH = ("-m", "fastimpl")


def test_an_unchanged_program_and_its_workers_get_this_library(python):
    program = Path(__file__).with_name("unchanged_program.py")
    assert python(*SWITCH, program).split() == ["Lockstep"] * 5


def test_the_workers_of_a_local_dask_cluster_get_this_library(python):
    source = """
        import fastimpl

        if __name__ == "__main__":
            fastimpl.install()
            import dask.array as da
            from distributed import Client
            from xgboost.dask import DaskXGBRegressor

            with Client(n_workers=1, dashboard_address=None) as client:
                X = da.random.default_rng(0).normal(size=(200, 2), chunks=(100, 2))
                print(DaskXGBRegressor(n_estimators=9).fit(X, X[:, 0]).score(X, X[:, 0]) > 0.9)
                print(client.submit(eval, "__import__('xgboost').train.__module__").result())
    """
    assert python("program.py", program=source).split() == ["True", "fastimpl.training"]


@pytest.mark.parametrize("program", [["program.py"], ["-m", "program"]], ids=["script", "module"])
def test_a_program_sees_what_python_would_show_it(python, program):
    source = """
        import os, sys, neighbour
        print(__name__, os.path.basename(sys.argv[0]), sys.argv[1:], file=sys.stderr)
        sys.exit(3)
    """
    arguments = [*program, "-m", "--", "--help"]
    expected = python(*arguments, status=3, program=source, neighbour="")
    assert python(*SWITCH, *arguments, status=3) == expected


def test_a_script_imports_from_its_own_folder(python, tmp_path):
    (tmp_path / "far").mkdir()
    sources = {"far/program": "import neighbour", "far/neighbour": "print('beside the script')"}
    assert python(*SWITCH, "far/program.py", neighbour="", **sources) == "beside the script"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "required"), (["-m"], "required"), (["absent.py"], "no file 'absent.py'")],
)
def test_a_bad_command_line_is_explained(python, arguments, message):
    assert message in python(*SWITCH, *arguments, status=2)


def test_every_module_is_the_same_under_both_names(python):
    source = """
        import importlib, sys
        import fastimpl

        fastimpl.install()
        fastimpl.install()
        print("sklearn" in sys.modules)
        import xgboost

        xgboost.cv = None
        assert (xgboost.__name__, xgboost.train, fastimpl.cv) == ("xgboost", fastimpl.train, None)
        for name in (".core", ".sklearn", ".callback", ".sklearn.ranker"):
            module = importlib.import_module("xgboost" + name)
            assert module is sys.modules["fastimpl" + name]
            assert module.__spec__.name == "fastimpl" + name
        try:
            import xgboost.spark
        except ModuleNotFoundError as error:
            print(error.name)
    """
    assert python("program.py", program=source).split() == ["False", "xgboost.spark"]


def test_importing_the_library_leaves_xgboost_alone_and_installing_late_is_refused(python):
    pytest.importorskip("xgboost")
    source = "import fastimpl, xgboost; xgboost.core._LIB; fastimpl.install()"
    assert "RuntimeError: The real XGBoost is already imported" in python("-c", source, status=1)


def test_a_python_without_this_library_keeps_its_own_xgboost(python, tmp_path):
    (tmp_path / "other").mkdir()
    source = """
        import os, subprocess, sys
        folders = [os.environ["PYTHONPATH"].split(os.pathsep)[0], "other"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
        subprocess.run([sys.executable, "-S", "-c", "import xgboost"], env=environment, check=True)
    """
    sources = {"program": source, "other/xgboost": "print('its own')"}
    assert python(*SWITCH, "program.py", **sources) == "its own"


def test_classes_bear_xgboosts_names_in_workers_too_but_pickles_open_anywhere(python, tmp_path):
    source = """
        import copy, pickle, joblib, numpy as np, xgboost

        def modules(model):
            return type(model).__module__, type(model.get_booster()).__module__

        model = xgboost.XGBClassifier(n_estimators=3).fit(np.arange(40)[:, None], ["a", "b"] * 20)
        pickle.dump((copy.deepcopy(model), model.get_booster().save_raw()), open("model", "wb"))
        print(*modules(model), *joblib.Parallel(2)([joblib.delayed(modules)(model)])[0])
    """
    names = python(*SWITCH, "program.py", program=source).split()
    assert names == ["xgboost.sklearn", "xgboost.core"] * 2
    model, raw = pickle.loads((tmp_path / "model").read_bytes())
    assert type(model) is xgb.XGBClassifier
    assert model.get_booster().save_raw() == raw
    assert np.array_equal(model.classes_, ["a", "b"])
