"""Awkward data, and comparison by bytes."""

import numpy as np

from fastimpl.data.block import SparseBlock

from ..prediction.conftest import Case

as_block = Case.block
EDGES = np.float32([0.0, -0.0, 1e-45, -1e-45, 1e-39, 3.4028235e38, -3.4028235e38])


def column(rng, kind, n_rows):
    """`kind` is a number of categorical levels, or the name of a numeric distribution."""
    if isinstance(kind, int):
        return rng.integers(kind, size=n_rows) * 3
    return {
        "normal": lambda: rng.normal(size=n_rows),
        "few": lambda: rng.integers(5, size=n_rows),
        "skewed": lambda: np.floor(rng.pareto(0.4, n_rows).clip(max=1e9)),
        "edges": lambda: rng.choice(EDGES, n_rows),
        "constant": lambda: np.ones(n_rows),
        "absent": lambda: np.full(n_rows, np.nan),
    }[kind]()


def table(rng, n_rows, kinds, missing=0.0):
    """The values and the categorical mask. Every other column has missing values."""
    X = np.column_stack([column(rng, kind, n_rows) for kind in kinds]).astype(np.float32)
    X[:, ::2][rng.random(X[:, ::2].shape) < missing] = np.nan
    return X, np.array([isinstance(kind, int) for kind in kinds])


def as_dense(block):
    if not isinstance(block, SparseBlock):
        return block
    X = np.full(block.shape, np.nan, np.float32)
    X[np.repeat(np.arange(len(X)), np.diff(block.indptr)), block.indices] = block.values
    return X


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)
    if expected.dtype.kind == "f":
        np.testing.assert_array_equal(*(np.signbit(a[a == a]) for a in (found, expected)))
