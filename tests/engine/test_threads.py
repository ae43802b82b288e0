import multiprocessing
import os
import resource
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import fastimpl
from fastimpl.runtime import processor


def fit(nthread=2, callbacks=None):
    X = np.random.default_rng(0).normal(size=(30_000, 8))
    data = fastimpl.DMatrix(X, X.sum(axis=1))
    return fastimpl.train({"nthread": nthread}, data, 2, callbacks=callbacks).save_raw()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_after_training_trains_too():
    expected = fit()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(fit).get(timeout=60) == expected


def fit_with_room_for_few_stacks():
    class Limit(fastimpl.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            while len(os.listdir("/proc/self/task")) > 1:  # The next round needs a new pool.
                time.sleep(0.01)
            used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + 30 * 2**20, resource.RLIM_INFINITY))

    with suppress(MemoryError):  # The stacks that do fit may leave no room for an array.
        assert fit(64, [Limit()]) == fit(1)


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs Linux")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_that_cannot_start_do_not_end_the_process():
    child = multiprocessing.get_context("fork").Process(target=fit_with_room_for_few_stacks)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def affinities_of_new_threads(cores):
    """Seen between the rounds of a fit, while its pool waits for work."""
    os.sched_setaffinity(0, cores)
    seen = {}

    class Watch(fastimpl.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            for thread in set(map(int, os.listdir("/proc/self/task"))) - {os.getpid()}:
                with suppress(ProcessLookupError):
                    seen.setdefault(thread, []).append(os.sched_getaffinity(thread))

    X = np.random.default_rng(0).normal(size=(30_000, 8))
    fastimpl.train({"nthread": 2}, fastimpl.DMatrix(X, X.sum(axis=1)), 200, callbacks=[Watch()])
    return [affinity for affinities in seen.values() for affinity in affinities]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("n_cores", [1, 2])
def test_workers_get_all_of_the_callers_cores_and_no_other(n_cores):
    cores = set(sorted(os.sched_getaffinity(0))[:n_cores])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        seen = pool.apply_async(affinities_of_new_threads, [cores]).get(timeout=60)
    assert cores in seen
    assert all(affinity <= cores for affinity in seen)


def workers_after_slow_callbacks():
    """Return the workers that each pause saw, and those that are left long after the fit."""
    seen = []

    def workers():
        return set(map(int, os.listdir("/proc/self/task"))) - {os.getpid()}

    class Slow(fastimpl.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            seen.append(workers())
            time.sleep(0.01)

    fit(4, [Slow()])
    deadline = time.monotonic() + 30
    while workers() and time.monotonic() < deadline:
        time.sleep(0.01)
    return seen, workers()


@pytest.mark.skipif(not os.path.exists("/proc/self/task"), reason="needs Linux")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_outlast_a_slow_callback_and_end_after_the_fit():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        (first, second), left = pool.apply_async(workers_after_slow_callbacks).get(timeout=60)
    assert first & second
    assert not left


def printed_by(code, **variables):
    environment = os.environ | {processor.OVERSUBSCRIBE_VARIABLE: ""} | variables
    command = sys.executable, "-c", f"import os, runpy; {code}"
    return subprocess.check_output(command, env=environment, text=True).strip()


@pytest.mark.skipif(processor.thread_count(0) < 2, reason="needs two cores")
def test_workers_leave_the_core_that_openmp_has_tied_the_caller_to():
    code = (
        f"watch = runpy.run_path({__file__!r})['affinities_of_new_threads']; "
        "own = os.sched_getaffinity(0); print(len(own), any(c > own for c in watch(own)))"
    )
    assert printed_by(code, OMP_PLACES="threads", OPENBLAS_NUM_THREADS="1") == "1 True"


@pytest.mark.skipif(processor.thread_count(0) < 2, reason="needs two cores")
def test_nthread_overrides_the_default_of_the_environment():
    code = "from fastimpl.runtime.processor import thread_count as n; print(n(0), n(2))"
    assert printed_by(code, OMP_NUM_THREADS="1") == "1 2"


def test_thread_counts_follow_the_cores_and_threadpoolctl(monkeypatch):
    assert processor.thread_count(1000) == processor.MAX_THREADS
    monkeypatch.delenv(processor.OVERSUBSCRIBE_VARIABLE)
    assert processor.thread_count(1000) <= os.cpu_count()
    with threadpool_limits(1, user_api="openmp"):
        assert processor.thread_count(0) == processor.thread_count(3) == 1


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_default_thread_count_follows_affinity():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert processor.thread_count(0) == 1
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, processor.MAX_THREADS),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "1\n"}, processor.MAX_THREADS),
        ({}, processor.MAX_THREADS),
    ],
)
def test_container_quota(tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert processor.cpu_quota(tmp_path) == cores


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv(processor.ISA_VARIABLE, "sse9")
    with pytest.raises(ValueError, match=r"sse9.*portable"):
        fit()
