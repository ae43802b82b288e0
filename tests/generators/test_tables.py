import gc
import os
import subprocess
import sys
import weakref
import zipfile
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import generators as gen

FINGERPRINT = """
import hashlib, pathlib, sys
sys.modules.update(pytest=None, fastimpl=None, xgboost=None)  # importing these now fails
import generators as gen
assert not any(pathlib.Path("..").glob("cache/*")), "importing made a cache"
X, y = gen.make_sparse_regression(300, 50, 0.9, False)
text = "".join(gen.unique_random_strings(50, 3)).encode()
print(hashlib.sha256(X.data.tobytes() + X.indices.tobytes() + y.tobytes() + text).hexdigest()[:12])
"""


@pytest.mark.parametrize("setting", ["1", "7"])
def test_a_fresh_process_gets_the_same_data_and_a_cache(tmp_path, setting):
    """The data do not depend on threads or the hash seed, and need neither pytest nor a booster.

    Results are cached in the user's cache folder, never in the working folder.
    """
    (cwd := tmp_path / "cwd").mkdir()
    root = str(Path(gen.__file__).parents[1])
    env = os.environ | {"PYTHONHASHSEED": setting, "OMP_NUM_THREADS": setting, "PYTHONPATH": root}
    printed = subprocess.check_output([sys.executable, "-c", FINGERPRINT], cwd=cwd, env=env)
    assert printed.split() == [b"b12680782a16"]
    assert len(list((tmp_path / "cache" / "lockstep").rglob("output.pkl"))) == 1
    assert not list(cwd.iterdir())


def test_changing_a_result_does_not_change_the_cache():
    """Each call of a cached generator returns arrays of its own."""
    for _ in range(3):
        X, _ = gen.get_cancer()
        assert X.any()
        X[:] = 0


def test_numpy_pairs():
    """The two sides of a pair hold the same values, and the pairs cover each supported type."""
    pairs = list(gen.np_dtypes(40, 30))
    for plain, typed in pairs:
        assert_array_equal(plain, np.asarray(typed))
    assert (pairs[0][0].shape, pairs[0][0].min(), pairs[0][0].max()) == ((40, 30), 0, 126)
    assert [type(typed) for _, typed in pairs[:3]] == [np.ndarray, list, pd.DataFrame]
    characters = {typed.dtype.char for _, typed in pairs if isinstance(typed, np.ndarray)}
    assert characters == set("bBhHiIlLqQefd?")


@pytest.mark.parametrize(
    ("pairs", "n_pairs", "n_types", "n_with_nulls"),
    [(gen.pd_dtypes, 41, 12, 41), (gen.pd_arrow_dtypes, 38, 11, 25)],
)
def test_pandas_pairs(pairs, n_pairs, n_types, n_with_nulls):
    """The two sides of a pair hold the same values, for every type and spelling of null."""
    names, with_nulls = [], 0
    for plain, typed in pairs():
        frame = pd.DataFrame(typed)
        names.append(frame.dtypes.iloc[0].name)
        with_nulls += frame.iloc[2].isna().all()
        if names[-1] == "category":
            frame = frame.apply(lambda column: column.cat.codes).replace(-1, np.nan)
        assert typed.shape in ((4, 2), (4,))
        assert_array_equal(frame.to_numpy(np.float32, na_value=np.nan), pd.DataFrame(plain))
    assert (len(names), len(set(names)), with_nulls) == (n_pairs, n_types, n_with_nulls)


def test_california_housing():
    """The table has the census table's scales, two-peaked coordinates and unrelated labels."""
    X, y = gen.get_california_housing()
    assert X.shape == (20640, 8)
    assert_allclose([y.mean(), y.std()], [2.07, 1.15], rtol=0.02)
    assert_allclose([X.std(axis=0).min(), X.std(axis=0).max()], [0.5, 1100], rtol=0.02)
    assert abs(np.corrcoef(X.T, y)[-1, :-1]).max() < 0.03
    for column in X.T[:2]:
        low, middle, high = np.histogram(column, column.mean() + np.linspace(-2.5, 2.5, 4))[0]
        assert middle < min(low, high)


def test_ames_housing():
    """Ten numeric and ten categorical columns are shuffled, and the price follows their sum."""
    frame, y = gen.get_ames_housing()
    levels, numbers = frame.select_dtypes("category"), frame.select_dtypes("float")
    assert levels.shape == numbers.shape == (1460, 10)
    assert set(frame.columns[:10]) not in (set(levels), set(numbers))
    assert numbers.notna().all(axis=None)
    assert levels.nunique().between(3, 8).all()
    assert_allclose(sorted(levels.isna().mean()), [0] * 6 + [0.005, 0.06, 0.47, 0.995], atol=1e-3)
    assert_allclose([y.mean(), y.std()], [180921, 79443])
    total = numbers.sum(axis=1) + sum(levels[name].cat.codes for name in levels)
    assert_allclose(np.corrcoef(total, y), 1, rtol=1e-12)


def test_bundled_tables():
    """The digits and cancer tables have scikit-learn's shapes and classes."""
    found = [(X.shape, len(set(y))) for X, y in (gen.get_digits(), gen.get_cancer())]
    assert found == [((1797, 64), 10), ((569, 30), 2)]


def test_sparse_table():
    """Three quarters of the cells are missing, and the labels still follow the features."""
    X, y = gen.get_sparse()
    assert X.shape == (2000, 100)
    assert_allclose(np.isnan(X).mean(), 0.75, atol=0.005)
    assert np.corrcoef(np.nan_to_num(X).T, y)[-1, :-1].max() > 0.15


def write_mq2008(path, grade=2):
    with zipfile.ZipFile(path, "w") as archive:
        for number, name in enumerate(["train", "test", "vali"], 1):
            text = f"{grade} qid:{number} 1:0.5 {number + 1}:1 #docid = a\n" * number
            archive.writestr(f"MQ2008/Fold1/{name}.txt", text)
    return path


def test_mq2008_reads_the_archive_in_place(tmp_path):
    """An archive that is present is not fetched, and is read again when it is replaced."""
    for grade in (2, 1):
        write_mq2008(tmp_path / "MQ2008.zip", grade)
        values = gen.get_mq2008(tmp_path, source=tmp_path / "never opened")
        assert [X.shape for X in values[::3]] == [(1, 4), (2, 4), (3, 4)]
        assert_array_equal(values[0].toarray(), [[0.5, 1, 0, 0]])
        assert_array_equal(np.concatenate(values[1::3]), [grade] * 6)
        assert_array_equal(np.concatenate(values[2::3]), [1, 2, 2, 3, 3, 3])


def test_mq2008_fetches_an_absent_archive(tmp_path, monkeypatch):
    """The source may be a path, a URL or the default, and a wrong file leaves nothing behind."""
    source = write_mq2008(tmp_path / "source.zip")
    monkeypatch.setattr(gen.ranking, "MQ2008_URL", source.as_uri())
    for name, given in {"path": source, "url": source.as_uri(), "default": None}.items():
        assert len(gen.get_mq2008(tmp_path / name, given)) == 9
        assert (tmp_path / name / "MQ2008.zip").read_bytes() == source.read_bytes()
    source.write_text("an error page")
    with pytest.raises(ValueError, match="not the MQ2008 archive"):
        gen.get_mq2008(tmp_path / "wrong", source)
    assert not list((tmp_path / "wrong").iterdir())


def test_batches(monkeypatch):
    """Batches have the stated sizes and distributions, and the same values as CuPy arrays."""
    X, y, w = gen.make_batches(500, 3, 3, vary_size=True)
    assert [batch.shape for batch in X] == [(500, 3), (510, 3), (520, 3)]
    assert [len(batch) for batch in y + w] == [500, 510, 520] * 2
    assert_allclose([X[0].std(), y[0].std(), w[0].min(), w[0].max()], [1, 1, 0, 1], atol=0.08)
    assert not np.array_equal(X[0], gen.make_batches(500, 3, 1, random_state=0)[0][0])
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(asarray=np.ndarray.tolist))
    assert gen.make_batches(500, 3, 3, True, vary_size=True)[2][2] == w[2].tolist()


@pytest.mark.parametrize("sparsity", [0, Fraction(1, 2), 0.9, 1])
def test_sparse_regression(sparsity):
    """The CSR and the NaN-filled forms hold the same values and labels, at the stated density."""
    X, y = gen.make_sparse_regression(200, 30, sparsity, False)
    dense, dense_y = gen.make_sparse_regression(200, 30, sparsity, True)
    assert (X.format, X.shape, X.nnz) == ("csr", (200, 30), round(6000 * (1 - sparsity)))
    assert np.all((X.data > 0) & (X.data < 1))
    assert_array_equal(dense, np.where(X.toarray() == 0, np.nan, X.toarray()))
    assert_array_equal(y, dense_y)
    assert np.all(y <= 0.2 * np.nansum(dense, axis=1))
    assert_allclose(y.sum(), 0.1 * X.sum(), rtol=0.1)


def test_sparse_regression_costs_by_the_entry():
    """A table of 10^12 cells with few entries is cheap to make. A sparsity above 1 is refused."""
    assert gen.make_sparse_regression(10**4, 10**8, 1 - Fraction(1, 10**8), False)[0].nnz == 10**4
    with pytest.raises(ValueError, match="sparsity=2"):
        gen.make_sparse_regression(3, 3, 2, False)


def test_unique_random_strings():
    """The strings are distinct, have 8 letters and come in drawing order."""
    strings = gen.unique_random_strings(500, 1)
    assert len(set(strings)) == 500
    assert all(len(text) == 8 and text.isascii() and text.isalpha() for text in strings)
    assert strings[:20] == gen.unique_random_strings(20, 1) != gen.unique_random_strings(20, 2)


def test_categorical_frames():
    """Levels are declared even if unused, and labels are summed before cells are made missing."""
    options = {"onehot": False, "cat_ratio": 0.5, "cat_dtype": np.str_}
    frame, y = gen.make_categorical(40, 12, 50, **options)
    categorical = list(frame.select_dtypes("category"))
    assert list(frame) == [str(index) for index in range(12)]
    assert 2 < len(categorical) < 10
    for name in categorical:
        assert list(frame[name].cat.categories) == gen.unique_random_strings(50, int(name))
    codes = frame.apply(lambda column: column.cat.codes if column.name in categorical else column)
    assert_array_equal(y, 1 + codes.sum(axis=1))
    assert gen.make_categorical(7, 12, 50, **options)[0].dtypes.equals(frame.dtypes)

    blanked, same_y = gen.make_categorical(40, 12, 50, sparsity=0.75, shuffle=True, **options)
    assert list(blanked) != list(frame)
    assert_array_equal(same_y, y)
    assert_array_equal(blanked.isna().sum(), 30)
    assert blanked.isna().any(axis=1).all()
    assert (blanked[frame.columns] == frame).sum(axis=None) == 10 * 12

    indicators, _ = gen.make_categorical(40, 3, 5, onehot=True)
    assert indicators.shape == (40, 15)
    assert_array_equal(indicators.sum(axis=1), 3)


@pytest.mark.parametrize("device", ["cuda", "gpu"])
def test_categorical_frames_on_a_gpu_need_cudf(monkeypatch, device):
    """Without cuDF, asking for a GPU frame raises an error that names cuDF."""
    monkeypatch.setitem(sys.modules, "cudf", None)
    with pytest.raises(ImportError, match="cuDF"):
        gen.make_categorical(4, 2, 3, onehot=False, device=device)


@pytest.mark.parametrize("n_queries", [3, 90])
def test_ltr(n_queries):
    """Grades rise with the row sums, no query is empty, and the query weights span [0, 1]."""
    X, y, qid, w = gen.make_ltr(100, 3, n_queries, 5)
    assert (X.shape, y.dtype, qid.dtype) == ((100, 3), np.int32, np.int32)
    assert (y.min(), y.max(), w.min(), w.max()) == (0, 5, 0, 1)
    assert np.all(np.diff(y[np.argsort(X.sum(axis=1))]) >= 0)
    assert len(w) == len(set(qid)) == n_queries
    unsorted = gen.make_ltr(100, 3, n_queries, 5, sort_qid=False)[2]
    assert qid.tolist() == sorted(unsorted) != unsorted.tolist()


def test_iterator_feeds_a_library(library):
    """The iterator is the library's `DataIter`, and builds a matrix of the joined batches."""
    X, y, w = gen.make_batches(5, 2, 2)
    iterator = gen.IteratorForTest(X, y, w, cache=None, library=library)
    assert isinstance(iterator, library.DataIter)
    matrix = library.QuantileDMatrix(iterator)
    joined = iterator.as_arrays()
    assert_array_equal(joined[0], np.vstack(X))
    assert_array_equal([matrix.get_label(), matrix.get_weight()], np.float32(joined[1:]))
    with pytest.raises(ValueError, match="w has 1 batches"):
        gen.IteratorForTest(X, y, w[:1], cache=None, library=library)


def test_iterator_frees_its_copies_and_rewinds(library):
    """The iterator passes copies, so the caller's batches stay intact, and frees each at once."""
    X, y = [scipy.sparse.csr_matrix(np.eye(2))] * 2, [np.ones(2)] * 2
    iterator = gen.IteratorForTest(X, y, None, cache="prefix", library=library.__name__)
    passed = []

    def spoil(*, data, label, weight):
        data.data[:], data.cycle = 7, data
        passed.append(weakref.ref(data))

    gc.disable()
    try:
        assert [iterator.next(spoil) for _ in range(3)] == [True, True, False]
        assert [copy() for copy in passed] == [None, None]
    finally:
        gc.enable()
    iterator.reset()
    assert iterator.next(spoil)
    joined, _, w = iterator.as_arrays()
    assert (joined.format, joined.shape, joined.sum(), w) == ("csr", (4, 2), 4, None)
    assert iterator.cache_prefix == "prefix"


def test_joining_mixed_batches_keeps_absent_entries_missing(library):
    """Joining dense and sparse batches turns absent entries into NaN, not 0."""
    X, y = [np.zeros((1, 2)), scipy.sparse.csr_matrix([[0, 3]])], [np.ones(1)] * 2
    iterator = gen.IteratorForTest(X, y, None, cache=None, library=library)
    assert_array_equal(iterator.as_arrays()[0], [[0, 0], [np.nan, 3]])
