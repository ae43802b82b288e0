"""Ctrl-C, a full disk, threads and forks each end cleanly, with nothing lost."""

import errno
import multiprocessing
import resource
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastimpl as xgb
from fastimpl.matrix.page_file import PageFile
from generators import IteratorForTest

SAMPLED = {"max_depth": 3, "subsample": 0.8, "colsample_bynode": 0.7}

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@contextmanager
def ctrl_c():
    """Expects the block to end by an alarm, which acts as Ctrl-C does."""
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            yield caught
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


class Alarm(xgb.callback.TrainingCallback):
    def __init__(self, delay):
        self.delay = delay

    def before_iteration(self, model, epoch, evals_log):
        if epoch == 1:
            signal.setitimer(signal.ITIMER_REAL, self.delay)


@contextmanager
def full_disk(match=None):
    """Expects the block to fail, as no file may pass 200 bytes."""
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        with pytest.raises(OSError, match=match) as caught:
            yield caught
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert caught.value.errno == errno.EFBIG


def paged(numbers, folder):
    X, y = (np.split(array, 3) for array in numbers)
    batches = IteratorForTest(X, y, None, cache=str(folder / "cache"), min_cache_page_bytes=1)
    return xgb.ExtMemQuantileDMatrix(batches)


def test_ctrl_c_at_any_moment_keeps_the_finished_rounds(dtrain):
    for delay in np.linspace(1e-5, 2e-3, 12):
        with ctrl_c() as caught:
            xgb.train(SAMPLED, dtrain, 10**6, callbacks=[Alarm(delay)])
        model = caught.value.booster
        model.update(dtrain, 0)
        assert model.save_raw() == xgb.train(SAMPLED, dtrain, model.num_boosted_rounds()).save_raw()


def test_ctrl_c_in_a_fit_keeps_the_earlier_model_and_hands_over_the_new_one(numbers):
    X, y = numbers
    model = xgb.XGBClassifier(n_estimators=2).fit(X, y > 0)
    before, labels = model.predict(X), np.where(y > 0, "up", "down")
    with ctrl_c() as caught:
        model.set_params(n_estimators=10**6, callbacks=[Alarm(1e-3)]).fit(X, labels)
    assert_array_equal(model.predict(X), before)
    model.load_model(caught.value.booster.save_raw())
    assert model.score(X, labels) > 0.8


def test_ctrl_c_while_paging_leaves_no_file(numbers, tmp_path, monkeypatch):
    write = PageFile._write

    def interrupted(file, page):
        write(file, page)
        signal.raise_signal(signal.SIGALRM)

    monkeypatch.setattr(PageFile, "_write", interrupted)
    with ctrl_c():
        paged(numbers, tmp_path)
    assert not list(tmp_path.iterdir())


def test_ctrl_c_while_saving_leaves_the_old_file(dtrain, tmp_path, monkeypatch):
    (tmp_path / "matrix").write_text("the old file")
    monkeypatch.setattr(
        dtrain, "_stored_blocks", lambda: map(signal.raise_signal, [signal.SIGALRM])
    )
    with ctrl_c():
        dtrain.save_binary(tmp_path / "matrix")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["the old file"]


@pytest.mark.measures_memory
def test_ctrl_c_ends_shap_values_that_would_take_minutes(numbers, dtrain, capped):
    forest = xgb.train({"num_parallel_tree": 1000}, dtrain, 1)
    rows = xgb.DMatrix(np.tile(numbers[0], (3000, 1)))

    def explain():
        with ctrl_c():
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            forest.predict(rows, pred_contribs=True)

    capped(explain)


@pytest.mark.parametrize("method", ["save_model", "dump_model", "save_binary"])
def test_a_full_disk_leaves_the_old_file(booster, dtrain, tmp_path, method):
    path = tmp_path / "old.json"
    path.write_text("the old file")
    with full_disk(r"old\.json"):
        getattr(dtrain if method == "save_binary" else booster, method)(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["the old file"]


@pytest.mark.parametrize("as_pickle", [False, True])
def test_a_full_disk_at_a_checkpoint_hands_over_the_model(booster, dtrain, tmp_path, as_pickle):
    saver = xgb.callback.TrainingCheckPoint(tmp_path, as_pickle=as_pickle, interval=5)
    with full_disk("model_5") as caught:
        xgb.train({"max_depth": 3}, dtrain, 9, callbacks=[saver])
    assert caught.value.booster.save_raw() == booster.save_raw()
    assert not list(tmp_path.iterdir())


def test_a_full_disk_while_paging_is_reported_and_leaves_no_file(numbers, tmp_path):
    with full_disk("cache_prefix"):
        paged(numbers, tmp_path)
    assert not list(tmp_path.iterdir())


def test_threads_may_train_on_one_matrix_with_different_bins(numbers, dtrain):
    def fit(matrix, max_bin):
        return xgb.train({"max_bin": max_bin}, matrix, 3).save_raw()

    sizes = [4, 9, 256] * 10
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda size: fit(dtrain, size), sizes))
    assert found == [fit(xgb.DMatrix(*numbers), size) for size in sizes]


def test_threads_may_train_save_and_predict_on_one_booster(numbers, dtrain):
    params = {"max_depth": 3, "subsample": 0.8}
    whole, model = xgb.train(params, dtrain, 21), xgb.train(params, dtrain, 1)
    stages = {whole[:n].predict(dtrain).tobytes() for n in range(1, 22)}
    calls = [
        lambda: model.update(dtrain, 0) or model.predict(dtrain),
        lambda: model.inplace_predict(numbers[0]),
        lambda: xgb.Booster(model_file=model.save_raw()).predict(dtrain),
        lambda: model.eval(dtrain) and model.predict(xgb.DMatrix(numbers[0])),
    ]
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda call: call().tobytes(), calls * 20)) <= stages
    assert model.save_raw() == whole.save_raw()


def test_a_fork_while_another_thread_trains_gets_the_finished_rounds(dtrain, booster):
    expected, inside, forked = booster.predict(dtrain), threading.Event(), threading.Event()

    def slow(margins, _):
        inside.set()
        forked.wait()
        return margins, np.ones_like(margins)

    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(booster.predict(dtrain), expected), daemon=True
    )
    with ThreadPoolExecutor(1) as pool:
        pool.submit(booster.update, dtrain, 6, slow)
        assert inside.wait(30)
        child.start()
        forked.set()
    child.join(30)
    assert child.exitcode == 0


@pytest.mark.measures_memory
def test_a_child_that_drops_a_paged_matrix_leaves_it_to_the_parent(numbers, tmp_path, capped):
    held = [paged(numbers, tmp_path)]
    expected = xgb.train({}, held[0], 2).save_raw()

    def child():
        assert xgb.train({}, held.pop(), 2).save_raw() == expected

    capped(child)
    assert xgb.train({}, held.pop(), 2).save_raw() == expected
    assert not list(tmp_path.iterdir())
