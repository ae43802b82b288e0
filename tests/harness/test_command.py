"""`lockstep` and `properties.verify`, as users run them."""

import json
import signal
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import fastimpl
import properties
from properties.check import Check
from properties.cli import main
from properties.targets import load_target
from properties.user_data import laws_for, read_problem

UNRELIABLE = """
import os, signal, time
import fastimpl
from fastimpl import DMatrix

def train(params, *arguments, **options):
    if params["nthread"] > 1:
        os.kill(os.getpid(), signal.SIGKILL)
    if "single_precision_histogram" in params:
        time.sleep(600)
    return fastimpl.train(params, *arguments, **options)
"""


def test_a_crash_or_a_hang_fails_one_law_and_the_run_goes_on(tmp_path, monkeypatch, capsys):
    (tmp_path / "unreliable.py").write_text(UNRELIABLE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    laws = ["thread_count", "single_precision_histogram", "batches", "tree_limits"]
    command = (
        "verify --target unreliable --timeout 4 --effort 0.1 --jobs 1 --json r.json --html r.html"
    )
    assert main([*command.split(), *(f"--law={name}" for name in laws)]) == 1

    results = json.loads((tmp_path / "r.json").read_text())["results"]
    assert [(r["property"], r["device"]) for r in results] == [(name, "cpu") for name in laws]
    assert [(r["outcome"], r["reason"]) for r in results] == [
        ("failed", "the target crashed: Killed"),
        ("failed", "the target hung: an example took over 4 s"),
        ("skipped", "needs input in batches"),
        ("passed", None),
    ]
    assert "Replay: python lockstep-failures/thread_count_cpu.py" in capsys.readouterr().out
    assert "'threads': 2" in (tmp_path / "lockstep-failures/thread_count_cpu.py").read_text()
    replay = subprocess.run([sys.executable, "lockstep-failures/thread_count_cpu.py"])
    assert replay.returncode == -signal.SIGKILL
    assert "the target crashed" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("--target no_such_module", "target='no_such_module' cannot be loaded"),
        ("--target json", "has no `train`"),
        ("--law gravity", "--law 'gravity' is unknown"),
        ("--device abacus", "abacus"),
        ("--target refimpl --device cuda", "device='cuda' is not available"),
        ("--jobs 0", "out of range"),
        ("--json no/such/folder.json", "create its folder"),
    ],
)
def test_bad_arguments_are_refused_before_any_law_runs(arguments, text, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(SystemExit, match="2"):
        main(["verify", *arguments.split()])
    assert text in capsys.readouterr().err


def test_devices_lists_the_cpu(capsys):
    assert main(["devices"]) == 0
    assert any("cpu" in line and "ready" in line for line in capsys.readouterr().out.splitlines())


HOSTILE = "</pre><script>alert(1)</script>"


@pytest.fixture(scope="module")
def own():
    rng = np.random.default_rng(0)
    levels = pd.Categorical(rng.choice(list("abcde"), 120), categories=list("ecadb"))
    frame = pd.DataFrame({HOSTILE: rng.normal(size=120), "kind": levels})
    y = frame[HOSTILE] + levels.codes % 2
    params = {"learning_rate": 0.5, "max_depth": 2, "monotone_constraints": {HOSTILE: 1}}
    booster = fastimpl.train(params, fastimpl.DMatrix(frame, y), 3)
    return booster, properties.verify(frame, y, params, 3, jobs=1)


def test_a_users_own_problem_is_verified_and_has_their_models_fingerprint(own):
    booster, report = own
    assert report.passed, report.failures[0].explain()
    passed = {r.property for r in report.results if r.outcome == "passed"}
    assert passed >= {"equal_models", "row_order", "resuming", "batches", "monotone_constraints"}
    assert report.fingerprint == properties.fingerprint(booster)


def test_names_stay_text_in_the_page(own):
    result = own[1].results[0]
    place = properties.Divergence("cuts", "cut 0", "1", "2", feature=0, feature_name=HOSTILE)
    failure = properties.Result("law", HOSTILE, "cpu", "failed", HOSTILE, divergence=place)
    failure.counterexample = failure.script = HOSTILE
    tags, text, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), text.append
    parser.feed(properties.Report(HOSTILE, "quick", 0, [result, failure], {}).to_html())
    assert "polyline" in tags and not {"script", "link", "img"} & set(tags)
    assert "".join(text).count(HOSTILE) == 8


def test_verify_refuses_what_it_cannot_check():
    X = np.eye(3)
    with pytest.raises(ValueError, match="max_depth"):
        properties.verify(X, X[0], {"max_depth": -1})
    with pytest.raises(ValueError, match="pass labelled data"):
        properties.verify(X, None)
    with pytest.raises(ValueError, match="no rows in query 1"):
        properties.verify(X, X[0], group=[1, 0, 2])


@pytest.mark.parametrize(
    "params",
    [
        {"max_depth": "3", "base_score": "[0.3]", "disable_default_eval_metric": "true"},
        {"objective": "rank:ndcg", "lambdarank_unbiased": "false"},
        {"objective": "binary:logistic", "eval_metric": "ndcg@5", "boost_from_average": "0"},
    ],
)
def test_no_law_raises_a_false_alarm_on_unusual_parameters(params):
    X = np.random.default_rng(0).normal(size=(80, 3))
    problem = read_problem(fastimpl.DMatrix(X, X[:, 0] + X[:, 1] ** 2 > 1), params, 2)
    results = [Check(law, load_target(), problem=problem).run() for law in laws_for(problem)]
    assert [result.explain() for result in results if result.outcome == "failed"] == []
    assert "equal_models" in [result.property for result in results if result.outcome == "passed"]
