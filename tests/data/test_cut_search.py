"""Counting by leading bits finds the reference's cuts."""

import pickle
from functools import reduce
from operator import add

import numpy as np
import pytest

import refimpl
from fastimpl.data import cut_search
from fastimpl.data.block import to_sparse
from fastimpl.data.cut_search import CutSearch, summarise
from fastimpl.data.cuts import fixed_point_weights
from fastimpl.data.schema import Schema


def hard_columns(rng, rows):
    normal = rng.normal(size=rows)
    any_bits = rng.integers(2**32, size=rows, dtype=np.uint32).view(np.float32)
    columns = [
        normal,
        np.where(rng.random(rows) < 0.6, rng.choice([0.0, -0.0], rows), normal),
        np.where(rng.random(rows) < 0.3, np.nan, normal),
        np.where(rng.random(rows) < 0.5, normal.round(1), normal),
        np.where(np.isfinite(any_bits), any_bits, np.float32(0)),
        1 + rng.zipf(1.3, rows) % 5000 * 2.0**-23,  # heavy values among adjacent floats
        -rng.geometric(0.02, rows) * 1e-45,
        rng.integers(256, size=rows),
        rng.integers(257, size=rows),
        np.full(rows, np.finfo(np.float32).max),
        np.full(rows, np.nan),
        rng.integers(400, size=rows),
    ]
    return np.column_stack(columns).astype(np.float32), ("q",) * (len(columns) - 1) + ("c",)


def search(parts, schema, max_bin, n_entries):
    """As workers would: each answers a pickled request with a pickled summary."""
    searching, passes = CutSearch(schema, max_bin, n_entries), 0
    while searching.request is not None:
        request = pickle.loads(pickle.dumps(searching.request))
        answers = (pickle.dumps(summarise(request, [part], 2)) for part in parts)
        searching.advance(reduce(add, map(pickle.loads, answers)))
        passes += 1
    cuts = searching.cuts()
    return np.split(cuts.values, cuts.indptr[1:-1]), passes


@pytest.mark.parametrize("max_bin", [2, 7, 256, 1000])
@pytest.mark.parametrize("weighting", ["none", "counts", "skewed"])
@pytest.mark.parametrize("few_buckets", [False, True])
def test_cuts_are_the_references(max_bin, weighting, few_buckets, monkeypatch):
    if few_buckets:
        monkeypatch.setattr(cut_search, "MOST_BUCKETS", 1)
    rng = np.random.default_rng(max_bin)
    X, types = hard_columns(rng, 3000)
    weights = {"counts": rng.integers(3, size=3000), "skewed": rng.lognormal(0, 4, 3000)}
    weight = weights.get(weighting)
    steps = (
        None
        if weight is None
        else fixed_point_weights(np.float32(weight), np.float32(weight).max())
    )
    cases = [
        (0, 0, np.array),
        (0, 700, np.asfortranarray),
        (700, 1500, to_sparse),
        (1500, 3000, np.array),
    ]
    parts = [(layout(X[a:b]), None if steps is None else steps[a:b]) for a, b, layout in cases]
    found, _ = search(parts, Schema(len(types), types=types), max_bin, 3000)
    expected = refimpl.quantile_cuts(X, max_bin, weight=weight, feature_types=types)
    assert [cuts.tobytes() for cuts in found] == [cuts.tobytes() for cuts in expected]


def test_three_passes_suffice_for_a_few_columns():
    X = np.random.default_rng(0).normal(size=(200_000, 2)).astype(np.float32)
    found, passes = search([(X, None)], Schema(2), 256, X.size)
    assert [len(cuts) for cuts in found] == [256, 256]
    assert passes <= 3


def test_a_block_must_fit_the_request():
    request = CutSearch(Schema(2), 256, 10).request
    block = np.ones((3, 2), np.float32)
    with pytest.raises(ValueError, match="does not fit"):
        summarise(request, [(block.T, None)], 1)
    with pytest.raises(ValueError, match="2 weights for 3 rows"):
        summarise(request, [(block, np.ones(2, np.int32))], 1)
