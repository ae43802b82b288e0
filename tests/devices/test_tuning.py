"""Choosing a kernel's shape by timing, and the cache on disk."""

import numpy as np
import platformdirs
import pytest

import fastimpl
from fastimpl.backends.gpu import tuning
from fastimpl.backends.gpu.disk_cache import cached


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path / name)
    return tmp_path / "lockstep"


def test_a_result_is_made_once_for_each_key(folder):
    assert [cached(key, lambda n=n: bytes([n])) for n, key in enumerate("aba")] == [
        b"\0",
        b"\1",
        b"\0",
    ]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_made_again(folder, damage):
    cached("key", lambda: b"old")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cached("key", lambda: b"new") == cached("key", lambda: b"newer") == b"new"


def test_a_folder_that_cannot_be_written_does_no_harm(folder):
    folder.write_text("a file in its place")
    assert cached("key", lambda: b"made") == b"made"


def test_the_fastest_shape_is_chosen_once_and_changes_no_byte(
    folder, launcher, device, monkeypatch
):
    if len(launcher.shapes) < 3:
        pytest.skip("this device offers too few shapes")
    timed, real = [], launcher.seconds_of

    def seconds_of(launch):
        timed.append(launch.name)
        return real(launch) + 100 * (launch.threads != launcher.shapes[1].threads)

    monkeypatch.setattr(launcher, "seconds_of", seconds_of)
    monkeypatch.setattr(tuning, "LEAST_WORK", 1000)
    X = np.random.default_rng(0).normal(size=(3000, 9))

    def fit(device):
        monkeypatch.setattr(launcher, "chosen_shapes", {})  # This is how a new process starts.
        booster = fastimpl.train({"device": device}, fastimpl.DMatrix(X, X[:, 0] * X[:, 1]), 3)
        return booster.save_raw(), booster.inplace_predict(X).tobytes()

    assert fit("cpu") == fit(device)
    assert set(timed) == {"sum_histograms", "predict_staged"}
    timed.clear()
    assert fit("cpu") == fit(device) and not timed
    assert list(launcher.chosen_shapes.values()) == [launcher.shapes[1]] * 2
