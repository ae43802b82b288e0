"""Prediction on a device, against the CPU's."""

import numpy as np
import pytest

from fastimpl.backends.gpu import blocks, predictor
from fastimpl.backends.registry import host_backend
from fastimpl.formulas import losses

from ..prediction.conftest import Case
from .samples import assert_same


def assert_same_margins(gpu, cpu, n_rows, n_features, layout, leaves=(1, 2, 40, 9, 30)):
    case = Case.draw(n_features, n_features=n_features, leaves=list(leaves), n_outputs=3)
    block = case.block(case.rows(n_rows), layout)
    predictors = [backend.predictor(case.trees, n_features, 3) for backend in (gpu, cpu)]
    start = case.rng.normal(size=3 if layout == "C" else (n_rows, 3)).astype(np.float32)
    assert_same(*(predictor.margins(block, start) for predictor in predictors))


@pytest.mark.small
@pytest.mark.parametrize(
    ("n_rows", "n_features", "layout"),
    [(300, 1, "C"), (150, 49, "C"), (70, 5, "F"), (70, 48, "sparse"), (3, 3000, "C")],
)
def test_margins(gpu, cpu, monkeypatch, n_rows, n_features, layout):
    monkeypatch.setattr(blocks, "SLAB_BYTES", 28_000)
    monkeypatch.setattr(gpu.launcher, "resident_groups", 2)
    assert_same_margins(gpu, cpu, n_rows, n_features, layout)


@pytest.mark.parametrize("layout", ["C", "F", "sparse"])
@pytest.mark.parametrize("n_features", [1, 24, 48, 49, 700, 2816, 2817])
def test_margins_in_each_shape(gpu, cpu, monkeypatch, shape, n_features, layout):
    monkeypatch.setattr(gpu.launcher, "resident_groups", 2)
    for n_rows in 1, 50, 1100:
        assert_same_margins(gpu, cpu, n_rows, n_features, layout, [1, 2, 40, 9, 30] * 30)


def test_splits_whose_numbers_do_not_fit_a_step(gpu, cpu, monkeypatch):
    monkeypatch.setattr(predictor, "WAY_BITS", 6)
    assert_same_margins(gpu, cpu, 300, 20, "C")


@pytest.mark.small
def test_links(gpu):
    margins = np.random.default_rng(0).normal(scale=30, size=(50, 3)).astype(np.float32)
    for link in losses.LINKS.values():
        found = gpu.predictor([], 3, 3).margins(margins, margins, link)
        assert_same(found, host_backend(1).link(link)(margins))


def test_no_trees_and_no_rows(gpu):
    predictor, start = gpu.predictor([], 2, 1), np.float32([0.5])
    assert predictor.margins(np.zeros((3, 2), np.float32), start).tolist() == [[0.5]] * 3
    assert predictor.margins(np.zeros((0, 2), np.float32), start).shape == (0, 1)


def test_what_a_kernel_would_overrun_is_refused(gpu):
    case = Case.draw(0, n_features=4, leaves=[20])
    with pytest.raises(ValueError, match="feature"):
        gpu.predictor(case.trees, 1, 1)
    with pytest.raises(ValueError, match="4 columns"):
        gpu.predictor(case.trees, 4, 1).margins(np.zeros((3, 2), np.float32), np.float32([0]))
