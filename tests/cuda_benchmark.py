"""Lockstep beside XGBoost's CUDA build, from CuPy arrays. Needs pytest but none of its plugins.

    pytest tests/cuda_benchmark.py
    python tests/cuda_benchmark.py fastimpl 10000000 28 100    # one measurement

Each measurement has a process of its own, so that no library sees another's memory pool.
"""

import collections
import contextlib
import importlib
import json
import subprocess
import sys
import threading
import time

import pytest

PARAMS = {"device": "cuda:0", "objective": "binary:logistic", "max_depth": 8, "max_bin": 256}
ROUNDS = 100
REPEATS = 3
# The libraries choose different cuts, so their losses are close but not equal.
LOSS_TOLERANCE = 0.02


def make_data(cupy, n_rows, n_features):
    rng = cupy.random.RandomState(0)
    X = rng.standard_normal((n_rows, n_features), dtype="float32")
    signal = sum(cupy.sin(X[:, i] * (1 + i % 3)) * X[:, i + 1] for i in range(10))
    return X, (signal + rng.standard_normal(n_rows, dtype="float32") > 0).astype("float32")


@contextlib.contextmanager
def peak_memory(cupy, result):
    """The most that the card's free memory falls, sampled every 5 ms."""
    cupy.get_default_memory_pool().free_all_blocks()
    free, done = [cupy.cuda.runtime.memGetInfo()[0]], threading.Event()

    def watch():
        while not done.wait(0.005):
            free.append(cupy.cuda.runtime.memGetInfo()[0])

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    result["memory, MiB"] = (free[0] - min(free)) / 2**20


@contextlib.contextmanager
def kernel_times(result):
    """Waits after every launch, so the times rank the kernels but add up to more than a fit."""
    from fastimpl.backends.registry import get_backend

    launcher, seconds = get_backend(PARAMS["device"]).launcher, collections.Counter()
    run = launcher.run

    def timed_run(name, *arguments):
        launcher.wait()
        start = time.perf_counter()
        run(name, *arguments)
        launcher.wait()
        seconds[name] += time.perf_counter() - start

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launcher, "run", timed_run)
        yield
    result["kernels, s"] = {name: round(spent, 4) for name, spent in seconds.most_common()}


def measure(library_name, n_rows, n_features, rounds):
    import cupy

    xgb = importlib.import_module(library_name)
    X, y = make_data(cupy, n_rows, n_features)
    result = {"version": xgb.__version__}

    def timed(what, function, *arguments):
        cupy.cuda.Device().synchronize()
        start = time.perf_counter()
        answer = function(*arguments)
        cupy.cuda.Device().synchronize()
        result[what] = min(result.get(what, float("inf")), time.perf_counter() - start)
        return answer

    def fit(X, y):
        return xgb.train(PARAMS, timed("matrix, s", xgb.QuantileDMatrix, X, y), rounds)

    booster = timed("first small fit, s", fit, X[:1000], y[:1000])
    # XGBoost moves to the CPU with only a warning.
    device = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
    assert device == PARAMS["device"], f"{library_name} trained on {device}"
    del result["matrix, s"]

    with peak_memory(cupy, result):
        fit(X, y)
    for _ in range(REPEATS):
        booster = timed("whole fit, s", fit, X, y)
    for _ in range(REPEATS):
        predictions = timed("prediction, s", booster.inplace_predict, X)
    assert isinstance(predictions, cupy.ndarray), f"{library_name} predicted on the host"
    likelihood = cupy.where(y > 0, predictions, 1 - predictions).astype("float64")
    result["log loss"] = float(-cupy.log(likelihood).mean())
    if library_name == "fastimpl":
        with kernel_times(result):
            fit(X, y).inplace_predict(X)
    return result


def measure_apart(*arguments):
    command = [sys.executable, __file__, *map(str, arguments)]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(printed.splitlines()[-1])


@pytest.mark.parametrize("shape", [(10_000_000, 28), (500_000, 1000)], ids=str)
def test_beside_xgboost(shape, capsys):
    import cupy

    card = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    with capsys.disabled():
        ours = measure_apart("fastimpl", *shape, ROUNDS)
        print(f"\n{shape[0]:,} x {shape[1]:,}, {ROUNDS} rounds, on {card}: {ours}")
        peer = measure_apart("xgboost", *shape, ROUNDS)
        print(f"{'':20}{'Lockstep':>12}{'XGBoost ' + peer.pop('version'):>16}{'ratio':>8}")
        for what, theirs in peer.items():
            ratio = theirs / ours[what] if ours[what] else float("nan")
            print(f"{what:20}{ours[what]:12.4f}{theirs:16.4f}{ratio:8.2f}")
    assert ours["log loss"] <= peer["log loss"] * (1 + LOSS_TOLERANCE)


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], *map(int, sys.argv[2:]))))
