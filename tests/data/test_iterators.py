"""Batches, in memory and on disk."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import fastimpl as xgb

from .support import (
    Batches,
    assert_same_cuts,
    assert_same_data,
    assert_same_trees,
    csr,
    history,
    kinds,
    numbers,
    split,
    train,
    words,
)

X, y = numbers(900, 5, missing=0.1)
PARTS = split(3, data=X, label=y)


@pytest.fixture(params=["DMatrix", "QuantileDMatrix", "ExtMemQuantileDMatrix"])
def stream(request, tmp_path):
    """Builds each class from batches; external memory puts each in a page under `tmp_path`."""
    prefix = str(tmp_path / "cache") if request.param.startswith("Ext") else None

    def build(source, **options):
        batches = Batches(source, cache_prefix=prefix, min_cache_page_bytes=0)
        return getattr(xgb, request.param)(batches, **options)

    return build


def test_batches_give_the_model_of_their_rows(stream, device):
    fields = {"label": y, "weight": np.arange(900) % 4 / 3, "base_margin": y[::-1]}
    parts = [{"data": X[:0]}, *split(4, data=X, **fields)]
    built, whole = stream(parts), xgb.DMatrix(X, **fields)
    params = {"subsample": 0.7, "max_depth": 3, "device": device}
    assert_same_trees(train(built, **params), train(whole, **params))
    assert_same_cuts(built, whole)
    pages = Batches(split(3, data=X, label=y, base_margin=y), min_cache_page_bytes=0)
    sets = [xgb.ExtMemQuantileDMatrix(pages, ref=built), xgb.DMatrix(X, y, base_margin=y)]
    paged, raw = history(built, sets, **params)
    assert paged == raw


@pytest.mark.parametrize("external", [False, True])
def test_mixed_densities_and_formats(place, external):
    """Batches of different densities and containers give the data of their concatenation."""
    parts = [
        numbers(rows, 16, share, rows)[0] for rows, share in ((128, 0), (256, 0.1), (512, 0.9))
    ]
    source = [{"data": place(part)} for part in parts]
    if place is np.asarray:
        source[1] = {"data": csr(parts[1])}
    built = (xgb.ExtMemQuantileDMatrix if external else xgb.QuantileDMatrix)(Batches(source))
    assert_same_data(built, xgb.QuantileDMatrix(np.concatenate(parts)))


def test_sparse_batches_join_in_order_from_one_buffer(stream):
    """Joining keeps empty rows and unused columns, and each batch may overwrite the last."""
    batch = sp.csr_matrix((np.ones(5, np.float32), [0, 1, 0, 1, 1], [0, 2, 4, 5, 5]), (4, 13))

    def source(_):
        for first in (1, 2):
            batch.data[:] = np.arange(first, first + 5)
            yield {"data": batch}
        batch.data[:] = -1

    joined = stream(source).get_data()
    assert joined.shape == (8, 13)
    assert joined.indptr.tolist() == [0, 2, 4, 5, 5, 7, 9, 10, 10]
    assert joined.data.tolist() == [1, 2, 3, 4, 5, 2, 3, 4, 5, 6]


def test_dense_batches_may_share_a_buffer(matrix):
    """A batch's memory may be overwritten once the next batch is requested."""
    buffer = np.empty((300, 5), np.float32)

    def source(_):
        for part in PARTS:
            buffer[:] = part["data"]
            yield {"data": buffer}

    assert_same_data(matrix(Batches(source)), matrix(X))


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        (lambda give: give(X), TypeError, "Keyword argument"),
        (lambda give: give(data=X, lable=y), ValueError, "Unknown key: 'lable'"),
        (lambda give: give(data=X), ValueError, "returned a false value"),
        (lambda give: [give(data=X), give(data=X)], ValueError, "twice"),
        (lambda give: True, ValueError, "without calling"),
        (lambda give: 0, ValueError, "no batch"),
    ],
)
def test_misuse_of_the_callback(matrix, step, error, message):
    """`next` passes one batch by keywords and returns true, or passes none and returns false."""
    source = Batches([])
    source.next = step
    with pytest.raises(error, match=message):
        matrix(source)


def test_batches_are_merged_by_name_and_by_value(stream):
    values, labels = words()
    whole = pd.DataFrame({"kind": values, "x": np.arange(100) % 3})
    parts = [kinds(values[:2]).assign(x=whole.x[:2]), whole[2:][["x", "kind"]]]
    built = stream([{"data": part, "label": labels[part.index]} for part in parts])
    assert_same_trees(train(built), train(xgb.DMatrix(whole, labels)))


def test_a_query_may_span_batches(stream):
    qid, weights = np.arange(900) // 200, np.array([1.0, 2, 0, 4, 5])
    parts = split(3, data=X, label=y > 0, qid=qid)
    built = stream([part | {"weight": weights[np.unique(part["qid"])]} for part in parts])
    assert_array_equal(built.get_group(), [200, 200, 200, 200, 100])
    assert_array_equal(built.get_weight(), weights)
    with pytest.raises(ValueError, match="`qid` comes back"):
        stream([parts[0], parts[0]])
    with pytest.raises(ValueError, match="two weights"):
        stream([part | {"weight": [1, 2]} for part in parts])


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"data": X[:, :4], "label": y}, "Batch 3 is unlike.*expected: 5, got 4"),
        ({"data": X}, "differ in their label"),
        ({"data": X, "label": y, "weight": y * y}, "differ in their weight"),
        ({"data": X, "label": y, "feature_types": ["c"] * 5}, "Invalid categorical value"),
        ({"data": abs(X).round(), "label": y, "feature_types": ["c"] * 5}, "Batch 3 is unlike"),
        ({"data": X, "label": y * np.nan}, "Label contains NaN"),
    ],
)
def test_unlike_batches_are_refused(stream, last, message):
    with pytest.raises(ValueError, match=message):
        stream([*PARTS, last])


def test_arguments_belong_to_the_batches(matrix):
    with pytest.raises(ValueError, match="pass `label` to `input_data`"):
        matrix(Batches(PARTS), y)


def _count_passes():
    source = Batches(PARTS)
    xgb.QuantileDMatrix(source)
    return source.passes


def open_files(folder):
    """Return a link to each file in the folder that this process has open, named or not."""
    links = Path("/proc/self/fd").iterdir()
    return [link for link in links if link.resolve().parent == folder.resolve()]


CHANGES = {
    "fewer": PARTS[:2],
    "more": [*PARTS, PARTS[0]],
    "reordered": PARTS[::-1],
    "rows shuffled": [PARTS[0] | {"data": X[299::-1]}, *PARTS[1:]],
    "one bit": [
        PARTS[0] | {"data": np.where(X[7, 0] == X, np.nextafter(X, 9), X)[:300]},
        *PARTS[1:],
    ],
    "labels": [PARTS[0] | {"label": -y[:300]}, *PARTS[1:]],
}


@pytest.mark.parametrize("changed", CHANGES.values(), ids=CHANGES)
def test_other_data_on_any_later_pass_is_refused_and_leaves_no_file(tmp_path, changed):
    for when in range(1, _count_passes()):
        source = Batches(
            lambda number, when=when: changed if number == when else PARTS,
            cache_prefix=str(tmp_path / "cache"),
        )
        with pytest.raises(ValueError, match="changed between passes") as caught:
            xgb.ExtMemQuantileDMatrix(source)
        assert caught.tb is not None and not open_files(tmp_path)


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_the_iterators_own_error_comes_through_and_leaves_no_file(tmp_path, error):
    last = _count_passes() - 1

    def source(number):
        yield from PARTS
        if number == last:
            assert open_files(tmp_path)
            raise error("mine")

    with pytest.raises(error, match="mine") as caught:
        xgb.ExtMemQuantileDMatrix(Batches(source, cache_prefix=str(tmp_path / "cache")))
    assert caught.tb is not None and not open_files(tmp_path)


def test_pages_are_private_and_go_with_their_matrix(tmp_path):
    prefix = str(tmp_path / "cache")
    first = xgb.ExtMemQuantileDMatrix(Batches(PARTS, cache_prefix=prefix))
    second = xgb.ExtMemQuantileDMatrix(Batches(PARTS[:1], cache_prefix=prefix))
    assert [file.stat().st_mode & 0o077 for file in open_files(tmp_path)] == [0, 0]
    assert not list(tmp_path.iterdir())  # With no name, a file cannot outlive a killed process.
    assert_same_data(first, xgb.QuantileDMatrix(X))
    model = train(first)
    del first, second
    gc.collect()
    assert not open_files(tmp_path)
    assert model.num_boosted_rounds() == 4


def test_misplaced_cache_is_refused(tmp_path):
    source = Batches(PARTS, cache_prefix=str(tmp_path / "absent" / "cache"))
    with pytest.raises(ValueError, match="no existing folder"):
        xgb.ExtMemQuantileDMatrix(source)
    with pytest.raises(ValueError, match="remove the cache_prefix"):
        xgb.QuantileDMatrix(source)


def test_threads_share_a_matrix_that_must_read_its_iterator_again():
    def slowly(number):
        for part in PARTS:
            time.sleep(0.001)  # This lets another thread run between two batches.
            yield part

    paged = xgb.ExtMemQuantileDMatrix(Batches(slowly, min_cache_page_bytes=0), max_bin=4)
    model = train(xgb.DMatrix(X, y))
    jobs = [lambda: model.predict(paged), lambda: train(paged, max_bin=4).predict(paged)] * 4
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda job: job(), jobs))
    assert_array_equal(found, [model.inplace_predict(X), jobs[1]()] * 4)


def test_an_interrupted_pass_does_not_block_the_next(monkeypatch):
    paged, model = xgb.ExtMemQuantileDMatrix(Batches(PARTS), max_bin=4), train(xgb.DMatrix(X, y))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError) as caught:
        patch.setattr("fastimpl.matrix.margins.to_host", lambda margins: 1 / 0)
        model.predict(paged)
    assert caught.tb is not None
    assert_array_equal(model.predict(paged), model.inplace_predict(X))
