import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import fastimpl as xgb

from .support import Batches, csr, dense, numbers


def test_csr_rows():
    """CSR arrays are read as rows, in which an absent entry is missing."""
    X = sp.csr_matrix(([1, 2, 3, 4, 5], [0, 1, 0, 1, 1], [0, 2, 4, 5]))
    assert_array_equal(dense(xgb.DMatrix(X)), [[1, 2], [3, 4], [np.nan, 5]])


def test_csr_keeps_its_shape_and_arrays(matrix):
    """A CSR matrix keeps its declared shape, even if its last columns are empty."""
    X, _ = numbers(10, 100, missing=0.5)
    X[:, 90:] = np.nan
    given, built = csr(X), matrix(csr(X))
    assert (built.num_row(), built.num_col()) == (10, 100)
    for name in ("indptr", "indices", "data"):
        assert_array_equal(getattr(built.get_data(), name), getattr(given, name))


def test_csc_with_more_columns_than_rows(matrix):
    """A wide CSC matrix is read as its rows, with the columns ascending."""
    built = matrix(sp.csc_matrix((np.arange(1, 9), [0, 1] * 4, [0, 2, 4, 6, 8])))
    assert (built.num_row(), built.num_col(), built.num_nonmissing()) == (2, 4, 8)
    assert built.get_data().data.tolist() == [1, 3, 5, 7, 2, 4, 6, 8]


@pytest.mark.parametrize("kind", [sp.csr_matrix, sp.csr_array])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
def test_every_format(matrix, kind, form):
    X = np.array([[1, np.nan, 2], [np.nan] * 3, [3, 4, np.nan], [np.nan, 5, np.nan]])
    assert_array_equal(dense(matrix(kind(csr(X)).asformat(form))), X)


def test_repeated_and_unsorted_entries_mean_what_scipy_says(matrix):
    X = sp.csr_matrix(([1e8, 2.0, 1.0, -1e8], [2, 0, 2, 2], [0, 4]), shape=(1, 3))
    assert_array_equal(dense(matrix(X)), [[2, np.nan, 1]])
    assert X.indices.tolist() == [2, 0, 2, 2]


def test_a_stale_sorted_flag_is_not_trusted():
    X = sp.csr_matrix([[1.0, 2.0]])
    assert X.has_canonical_format
    X.indices[:] = [1, 0]
    assert xgb.DMatrix(X).get_data().data.tolist() == [2, 1]


@pytest.mark.parametrize("form", ["csr", "csc", "bsr"])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("indices", [0, 1, 3]),
        ("indices", [0, -1, 2]),
        ("indices", [0, 1, 2**32 + 1]),
        ("indices", [0, 1]),
        ("indices", [0.0, 1.0, 2.0]),
        ("indptr", [0, 2, 1, 3]),
        ("indptr", [1, 1, 2, 3]),
        ("indptr", [0, 1, 2, 9]),
        ("indptr", [0, 1, 3]),
    ],
)
def test_malformed_index_arrays_are_refused(form, name, values):
    X = sp.eye(3, format="csr").asformat(form)
    setattr(X, name, np.array(values))
    with pytest.raises(ValueError, match="malformed sparse matrix"):
        xgb.DMatrix(X)


def test_malformed_coordinates_and_lists_are_refused():
    coordinates, lists = sp.eye(3, format="coo"), sp.eye(3, format="lil")
    coordinates.row[0] = lists.rows[0][0] = 10**6
    for X in (coordinates, lists):
        with pytest.raises(ValueError, match="outside"):
            xgb.DMatrix(X)


@pytest.mark.parametrize("streamed", [False, True])
def test_memory_follows_the_entries(matrix, streamed):
    X = sp.random(5000, 100_000, 2e-5, "csr", random_state=np.random.default_rng(0))
    tracemalloc.start()
    built = matrix(Batches([{"data": X[:99]}, {"data": X[99:]}]) if streamed else X)
    assert built.get_data().nnz == X.nnz
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30e6
