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

VERIFY = [sys.executable, "-m", "properties", "verify", "--jobs", "1"]
UNRELIABLE = """
import os, signal, time
import fastimpl
from fastimpl import DMatrix

def train(params, *arguments, **options):
    if params["nthread"] > 1:
        os.kill(os.getpid(), signal.SIGKILL)
    if "interaction_constraints" in params:
        time.sleep(600)
    return fastimpl.train(params, *arguments, **options)
"""


def test_a_crash_or_a_hang_fails_one_law_and_the_run_goes_on(tmp_path, monkeypatch, capsys):
    (tmp_path / "unreliable.py").write_text(UNRELIABLE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    laws = ["thread_count", "interaction_constraints", "batches", "training_loss_never_rises"]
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
    output = capsys.readouterr().out
    assert output.startswith("thread_count on cpu: failed") and "batches on cpu: skipped" in output
    assert "Replay: python lockstep-failures/thread_count_unreliable_cpu.py" in output
    assert (
        "'threads': 2"
        in (tmp_path / "lockstep-failures/thread_count_unreliable_cpu.py").read_text()
    )
    replay = subprocess.run([sys.executable, "lockstep-failures/thread_count_unreliable_cpu.py"])
    assert replay.returncode == -signal.SIGKILL
    page = (tmp_path / "r.html").read_text()
    assert page.index("the target crashed") < page.index("training_loss") < page.index("batches")


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("raise SystemExit", "SystemExit"),
        ("import os; os._exit(0)", "exit status 0"),
        ("raise RuntimeError('no\\nlicence')", "RuntimeError: no licence"),
        ("def train(:", "SyntaxError"),
    ],
)
def test_a_target_that_cannot_load_gives_status_2_and_one_line(source, text, tmp_path):
    (tmp_path / "broken.py").write_text(source)
    run = subprocess.run([*VERIFY, "--target", "broken"], cwd=tmp_path, capture_output=True)
    (line,) = (run.stdout + run.stderr).decode().splitlines()
    assert run.returncode == 2 and "cannot be loaded" in line and text in line


STUCK = """
import subprocess, sys
from fastimpl import DMatrix

def train(*arguments, **options):
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    print("training", file=sys.stderr, flush=True)
    sum(range(10**14))  # Like native code, this never lets a thread or a signal handler run.
"""


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_terminated_run_leaves_no_process(ending, tmp_path):
    (tmp_path / "stuck.py").write_text(STUCK)
    command = [*VERIFY, "--target", "stuck", "--law", "repeatable"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE) as run:
        assert run.stderr.readline() == b"training\n"
        run.send_signal(ending)
        # The worker and its child share this pipe, which therefore closes when they have ended.
        run.communicate(timeout=30)
    assert run.returncode in (128 + ending, -ending)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("--target no_such_module", "target='no_such_module' cannot be loaded"),
        ("--target json", "has no `train`"),
        ("--law gravity", "--law 'gravity' is unknown"),
        ("--device abacus", "abacus"),
        ("--target refimpl --device cuda", "device='cuda' is not available"),
        ("--target refimpl --law thread_count", "nothing was checked"),
        ("--jobs 0", "out of range"),
        ("--json no/such/folder.json", "create its folder"),
    ],
)
def test_bad_arguments_are_refused_before_any_law_runs(arguments, text, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(SystemExit, match="2"):
        main(["verify", "--jobs", "1", *arguments.split()])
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
    params = {
        "learning_rate": 0.5,
        "max_depth": 2,
        "device": None,
        "monotone_constraints": {HOSTILE: 1},
    }
    booster = fastimpl.train(params, fastimpl.DMatrix(frame, y), 3)
    return booster, properties.verify(frame, y, params, 3, jobs=1)


def test_a_users_own_problem_is_verified_and_has_their_models_fingerprint(own):
    booster, report = own
    assert report.passed, report.failures[0].explain()
    passed = {r.property for r in report.results if r.outcome == "passed"}
    assert passed >= {"equal_models", "row_order", "resuming", "batches", "monotone_constraints"}
    assert report.fingerprint == properties.fingerprint(booster)


def test_an_estimator_is_verified_as_it_fits():
    rng = np.random.default_rng(0)
    X = rng.integers(-1, 5, (150, 3)).astype(float)
    y = np.where(X[:, 0] + rng.normal(size=150) > 2, "yes", "no")
    settings = {"validation_fraction": 0.3, "early_stopping_rounds": 2, "missing": -1}
    estimator = fastimpl.XGBClassifier(max_depth=2, learning_rate=1, **settings)
    report = properties.verify(X, y, estimator, weight=X[:, 1] + 2, jobs=1)
    assert report.passed, report.failures[0].explain()
    estimator.fit(X, y, sample_weight=X[:, 1] + 2, verbose=False)
    assert report.fingerprint == properties.fingerprint(estimator)


def test_names_stay_text_in_the_page(own):
    result = own[1].results[0]
    place = properties.Divergence("cuts", "cut 0", "1", "2", feature=0, feature_name=HOSTILE)
    failure = properties.Result("law", HOSTILE, "cpu", "failed", HOSTILE, divergence=place)
    failure.counterexample = failure.script = failure.traceback = HOSTILE
    tags, text, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), text.append
    parser.feed(properties.Report(HOSTILE, "quick", 0, [result, failure], {}).to_html())
    assert "polyline" in tags and not {"script", "link", "img"} & set(tags)
    assert "".join(text).count(HOSTILE) == 9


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
        {"objective": "rank:ndcg", "lambdarank_unbiased": "false", "subsample": None},
        {"objective": "binary:logistic", "eval_metric": "ndcg@5", "boost_from_average": "0"},
    ],
)
def test_no_law_raises_a_false_alarm_on_unusual_parameters(params):
    X = np.random.default_rng(0).normal(size=(80, 3))
    problem = read_problem(fastimpl.DMatrix(X, X[:, 0] + X[:, 1] ** 2 > 1), params, 2)
    results = [Check(law, load_target(), problem=problem).run() for law in laws_for(problem)]
    assert [result.explain() for result in results if result.outcome == "failed"] == []
    assert "equal_models" in [result.property for result in results if result.outcome == "passed"]
