import math

import numpy as np
import pytest

from fastimpl.backends.cpu.losses.scores import CpuScores
from fastimpl.backends.protocol import RowData
from fastimpl.formulas import exact_sum, losses
from fastimpl.runtime.processor import ISA_VARIABLE, instruction_sets


@pytest.mark.parametrize(
    "exponents", [(0, 1), (-40, 40), (-1080, -1000), (-1080, 1010), (990, 1010)]
)
@pytest.mark.parametrize("count", [0, 1, 511, 513, 5000])
def test_total_equals_fsum(exponents, count):
    rng = np.random.default_rng(count)
    terms = np.ldexp(rng.normal(size=count), rng.integers(*exponents, count))
    assert exact_sum.total(terms) == math.fsum(terms)
    assert exact_sum.total(rng.permutation(np.r_[terms, -terms, 5e-324])) == 5e-324


def test_total_of_infinities():
    assert exact_sum.total(np.array([1, np.inf])) == np.inf
    assert exact_sum.total(np.array([1, -np.inf])) == -np.inf
    assert math.isnan(exact_sum.total(np.array([np.inf, -np.inf])))
    assert math.isnan(exact_sum.total(np.array([1, np.nan])))


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("n_threads", [1, 3])
def test_scores_total_and_measure_every_row(monkeypatch, isa, n_threads):
    monkeypatch.setenv(ISA_VARIABLE, isa)
    rng = np.random.default_rng(0)
    y, margins = np.ldexp(*rng.integers(-30, 30, (2, 2, 30_001, 2))).astype(np.float32)
    weights = rng.random(len(y), np.float32).round(1)
    scores = CpuScores(len(y), RowData(y, weights, 2, 0), n_threads)
    scores.set_margins(margins)
    expected = [math.fsum(column * weights) for column in y.T.astype(float)] + [math.fsum(weights)]
    for _ in range(2):  # the weight is cached by the first
        assert list(map(float, scores.totals(losses.terms("label", 2)))) == expected
    scores.compute_gradients(losses.loss("squared", 2, 1.0))
    grad, hess = scores.gradients()
    np.testing.assert_array_equal(grad, (margins - y) * weights[:, None].astype(float))
    np.testing.assert_array_equal(scores.largest_gradients().T, np.abs([grad, hess]).max(axis=1))
    margins[-1, 1] = np.nan
    scores.set_gradients(margins, y)
    assert np.isnan(scores.largest_gradients()).tolist() == [[False, False], [True, False]]


def test_scores_refuse_shapes_that_they_would_overrun():
    scores = CpuScores(4, RowData(np.zeros((4, 2), np.float32), None, 3, 0), 1)
    with pytest.raises(ValueError, match="label is of shape"):
        scores.compute_gradients(losses.loss("squared", 3))
    scores = CpuScores(4, RowData(np.zeros((4, 1), np.float32), None, 3, 0), 1)
    with pytest.raises(ValueError, match="the model has 3"):
        scores.totals(losses.terms("squared", 1))
