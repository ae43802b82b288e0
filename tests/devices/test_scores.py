"""Every gradient, metric and statistic on a device, against the CPU's."""

import numpy as np
import pytest

from fastimpl.backends.cpu.losses.scores import CpuScores
from fastimpl.backends.gpu.scores import GpuScores
from fastimpl.backends.protocol import RowData
from fastimpl.formulas import losses

from .samples import EDGES, assert_same


def twins(gpu, n_rows, n_outputs, n_targets, weighted, extreme=False):
    rng = np.random.default_rng(n_rows)
    labels = np.where(rng.random((n_rows, n_targets)) < 0.8, rng.integers(1, 3, (n_rows, 1)), 0.37)
    weights = rng.choice(np.float32([0, 1e-42, 0.3, 7]), n_rows) if weighted else None
    margins = rng.normal(size=(n_rows, n_outputs)) * 10.0 ** rng.integers(-3, 3, (n_rows, 1))
    if extreme:
        margins[: len(EDGES), 0], labels[: len(EDGES), 0] = EDGES, np.abs(EDGES[::-1])
    rows = RowData(np.float32(labels), weights, n_outputs, 0)
    both = GpuScores(gpu.launcher, n_rows, rows), CpuScores(n_rows, rows, 1)
    for scores in both:
        scores.set_margins(np.float32(margins))
    return both


def assert_same_gradients(found, expected):
    assert_same(np.array(found.gradients()), np.array(expected.gradients()))
    assert_same(found.largest_gradients(), expected.largest_gradients())


def assert_same_totals(both, formula):
    found, expected = (repr(scores.totals(formula)) for scores in both)  # so that NaN is NaN
    assert found == expected


SHAPES = pytest.mark.parametrize(
    "shape", [(1000, 1, 1, False), (700, 3, 1, True, True), (300, 2, 2, True), (0, 1, 1, False)]
)


@SHAPES
@pytest.mark.parametrize("loss", losses.LOSSES)
def test_gradients(gpu, loss, shape):
    both = twins(gpu, *shape)
    for scores in both:
        scores.compute_gradients(losses.loss(loss, shape[1], np.linspace(0.3, 0.9, shape[1]), 0.2))
    assert_same_gradients(*both)


@SHAPES
@pytest.mark.parametrize("term", losses.TERMS)
def test_totals(gpu, term, shape):
    both = twins(gpu, *shape)
    for scores in both:
        scores.compute_gradients(losses.loss("logistic", shape[1], 1.0))
    is_metric = losses.TERMS[term] > losses.TERMS["hess"]
    for link in losses.LINKS if is_metric else ["identity"]:
        assert_same_totals(both, losses.terms(term, shape[1], 0.4, link))


@pytest.mark.small
def test_one_round_of_softmax(gpu):
    both = twins(gpu, 300, 2, 1, True)
    for scores in both:
        scores.compute_gradients(losses.loss("softmax", 2))
    assert_same_gradients(*both)
    assert_same_totals(both, losses.terms("mlogloss", 2, link="softmax"))


def test_custom_gradients_are_not_weighted_and_nan_shows(gpu):
    both = twins(gpu, 5000, 2, 1, True)
    grad, hess = np.random.default_rng(0).normal(size=(2, 5000, 2)).astype(np.float32)
    grad[4321, 1] = -np.nan
    for scores in both:
        scores.set_gradients(grad, hess)
    assert_same_gradients(*both)
    assert np.isnan(both[0].largest_gradients()).tolist() == [[False, False], [True, False]]


def test_margins_round_trip(gpu):
    scores, twin = twins(gpu, 500, 3, 1, False, extreme=True)
    assert_same(scores.margins(), twin.margins())
    scores.set_margins(EDGES[1:4])
    assert_same(scores.margins(), np.tile(EDGES[1:4], (500, 1)))


def test_shapes_that_a_kernel_would_overrun_are_refused(gpu):
    scores, _ = twins(gpu, 10, 3, 2, False)
    with pytest.raises(ValueError, match="label"):
        scores.compute_gradients(losses.loss("squared", 3))
    with pytest.raises(ValueError, match="shape"):
        scores.set_margins(np.zeros((9, 3), np.float32))
    with pytest.raises(ValueError, match="num_class"):
        twins(gpu, 10, 3, 1, False)[0].totals(losses.terms("squared", 2))
