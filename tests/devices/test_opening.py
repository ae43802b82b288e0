"""Naming devices, and refusing those that are absent or unfit."""

import os
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastimpl as xgb
from fastimpl.backends.devices import DeviceError, DeviceMemoryError, parse_device
from fastimpl.backends.gpu import launcher as launcher_module
from fastimpl.backends.gpu import opening, sycl
from fastimpl.backends.gpu.source import SHAPES, signatures
from fastimpl.backends.registry import get_backend, list_devices

from .samples import table


def fit(device, seed=0, kinds=("normal", "edges", 30)):
    rng = np.random.default_rng(seed)
    X, categorical = table(rng, 2000, kinds, missing=0.1)
    types = ["c" if is_categorical else "q" for is_categorical in categorical]
    matrix = xgb.QuantileDMatrix(X, rng.random(len(X)), feature_types=types)
    params = {"device": device, "max_depth": 3, "objective": "reg:logistic"}
    booster = xgb.train(params, matrix, 3)
    return booster.save_raw(), booster.inplace_predict(X).tobytes()


@pytest.fixture
def unopened(monkeypatch):
    monkeypatch.setattr(opening, "_launchers", {})


@pytest.fixture
def on_sycl(launcher):
    if not launcher.device.startswith("sycl"):
        pytest.skip("needs --device sycl")


@pytest.mark.parametrize(
    ("device", "canonical"),
    {
        "cpu": "cpu",
        "cuda": "cuda:0",
        "cuda:3": "cuda:3",
        "gpu:1": "cuda:1",
        "sycl": "sycl",
        "sycl:cpu": "sycl:cpu:0",
        "sycl:gpu:2": "sycl:gpu:2",
    }.items(),
)
def test_device_strings(device, canonical):
    """Each accepted spelling of a device has one canonical name."""
    assert str(parse_device(device)) == canonical


@pytest.mark.parametrize("device", ["", "CUDA", "cuda:", "cuda:-1", "cpu:0", "sycl:0", "cpu\n", 0])
def test_malformed_device_strings(device):
    with pytest.raises(ValueError, match="is not a device; pass 'cpu'"):
        parse_device(device)


@pytest.mark.parametrize("device", ["cuda:999", "sycl:gpu:999"])
def test_an_absent_device_is_an_error_that_names_the_extra(device):
    with pytest.raises(DeviceError, match=rf"'{device}' is not available.*\[{device[:4]}\]"):
        fit(device)


def test_without_the_extras_the_listing_says_what_to_install():
    script = (
        "import sys; sys.modules.update(cupy=None, dpctl=None)\n"
        "from fastimpl.backends.registry import list_devices\n"
        "for status in list_devices(): print(status.device, status.problem)"
    )
    cpu, *others = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert cpu == "cpu None"
    for platform, line in zip(["cuda", "sycl"], others, strict=True):
        assert line.startswith(platform) and f"pip install 'lockstep-boost[{platform}]'" in line


def test_a_device_without_float64_is_refused_by_name(monkeypatch):
    device = types.SimpleNamespace(
        name="Intel(R) Iris(R) Xe Graphics",
        backend=types.SimpleNamespace(name="level_zero"),
        has_aspect_fp64=False,
        has_aspect_atomic64=True,
        has_aspect_usm_device_allocations=True,
        local_mem_size=2**16,
        max_work_group_size=512,
    )
    monkeypatch.setattr(sycl, "_devices", lambda: {parse_device("sycl:gpu:7"): device})
    with pytest.raises(DeviceError, match=r"Iris.*lacks float64 arithmetic \(fp64\), which"):
        get_backend("sycl:gpu:7")


def test_the_listing_has_the_device(launcher):
    assert {status.device: status.problem for status in list_devices()}[launcher.device] is None


def assert_refused(launcher, monkeypatch, program, old, new, symptom):
    """Reopen the device as if its compiler read `old` as `new` in one program."""
    source = launcher_module.program_source
    assert old in source(program, launcher.dialect)
    monkeypatch.setattr(launcher_module, "program_source", lambda *a: source(*a).replace(old, new))
    kept = {key: built for key, built in launcher._programs.items() if key[0] != program}
    monkeypatch.setattr(launcher, "_programs", kept)
    monkeypatch.setattr(launcher, "_kernels", {})
    platform = parse_device(launcher.device).platform
    monkeypatch.setitem(
        opening._PLATFORMS, platform, (opening._PLATFORMS[platform][0], lambda name: launcher)
    )
    for _ in range(2):  # a failed check must not leave the device open
        with pytest.raises(DeviceError, match=f"computes other {symptom}"):
            get_backend(launcher.device)


def test_a_driver_that_fuses_operations_is_refused(launcher, unopened, monkeypatch):
    """One fused operation, too slight to show in the trees."""
    plain, fused = "e * 0.6931471805599453 + (s + s) * p", "fma(s + s, p, e * 0.6931471805599453)"
    assert_refused(launcher, monkeypatch, "scores", plain, fused, "sums than")


def test_a_driver_that_flushes_denormals_is_refused(launcher, unopened, monkeypatch):
    flushed = "(fabs(value) < 1.1754944e-38f ? 0.0f : value) ? half_way"
    assert_refused(launcher, monkeypatch, "binning", "value ? half_way", flushed, "trees")


def test_the_spirv_for_level_zero_builds_the_same_model(launcher, on_sycl, unopened, monkeypatch):
    def spirv_launcher(name):
        made = sycl.SyclLauncher(name)
        made.uses_spirv = True
        return made

    monkeypatch.setitem(opening._PLATFORMS, "sycl", (sycl.find_devices, spirv_launcher))
    assert fit(launcher.device) == fit("cpu")
    backend = get_backend(launcher.device)
    backend.launcher.is_gpu = True
    X, categorical = table(np.random.default_rng(0), 5000, ["normal"])
    found, expected = (b.cuts(X, None, 9, categorical).values for b in (backend, get_backend()))
    assert found.tobytes() == expected.tobytes()
    assert backend.launcher.uses_spirv
    for name in signatures():
        assert backend.launcher._load(name, SHAPES[0]).get_function_name() == name


def test_an_allocation_that_is_too_large_is_a_clear_error(launcher):
    with pytest.raises(DeviceMemoryError, match=f"'{launcher.device}' is out of memory"):
        launcher.empty(2**50)
    assert fit(launcher.device) == fit("cpu")


def test_a_round_that_ran_out_of_memory_can_be_repeated(launcher, monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.random((300, 2)), rng.random((300, 2))
    expected = xgb.train({"max_depth": 2}, xgb.DMatrix(X, y), 1).save_raw()
    allocate, failed = launcher._allocate, True
    for failing in range(0, 1000, 2):
        calls = iter(range(10**6))
        monkeypatch.setattr(
            launcher,
            "_allocate",
            lambda n, c=calls, f=failing: None if next(c) == f else allocate(n),
        )
        matrix = xgb.DMatrix(X, y)
        booster = xgb.Booster({"max_depth": 2, "device": launcher.device}, [matrix])
        try:
            booster.update(matrix, 0)
            failed = False
        except DeviceMemoryError:
            booster.update(matrix, 0)
        assert booster.save_raw() == expected
        if not failed:
            break
    assert failing > 20 and not failed


def test_threads_share_a_device(launcher):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(fit, [launcher.device] * 8, range(8)))
    assert found == [fit("cpu", seed) for seed in range(8)]


def test_a_forked_child_gets_an_error_and_not_a_hang(launcher, monkeypatch):
    parent = os.getpid()
    monkeypatch.setattr(os, "getpid", lambda: parent + 1)
    with pytest.raises(DeviceError, match="forked process"):
        fit(launcher.device)
