from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import generators as gen


@pytest.fixture
def fold():
    """Interleaved queries, read-only so that a generator that modifies its arguments fails."""
    X, y, qid, _ = gen.make_ltr(900, 3, 5, 4, sort_qid=False)
    X = scipy.sparse.csr_matrix(X)
    for array in (X.data, X.indices, X.indptr, y, qid):
        array.flags.writeable = False
    return X, y, qid


@pytest.mark.parametrize("eta", [0, 1, 2])
def test_click_rates(eta):
    """The chance of a click is attraction times examination. Draws are seeded but never reused."""
    labels, position = np.repeat([[-1, 1, 2, 3, 4, 9], [0, 1, 2, 3, -2, 50]], 20_000, axis=1)
    model = gen.PBM(eta)
    clicks = model.sample_clicks_for_query(labels, position)
    examination = np.array([0.68, 0.61, 0.48, 0.34, 0.68, 0.06]) ** eta
    expected = examination * [0.1, 0.16, 0.28, 0.52, 1, 1]
    assert_allclose(clicks.reshape(6, -1).mean(axis=1), expected, atol=0.012)
    assert_array_equal(clicks, gen.PBM(eta).sample_clicks_for_query(labels, position))
    assert not np.array_equal(clicks, model.sample_clicks_for_query(labels, position))


def test_run_lengths():
    """Runs hold exactly equal values, with NaNs counting as equal."""
    indptr, lengths, values = gen.rlencode([1, 1, 1 + 1e-12, np.nan, np.nan, 1])
    assert (indptr.tolist(), lengths.tolist()) == ([0, 2, 3, 5, 6], [2, 1, 2, 1])
    assert_array_equal(values, [1, 1 + 1e-12, np.nan, 1])
    assert gen.rlencode([2**60, 2**60 + 1])[1].tolist() == [1, 1]
    assert [part.tolist() for part in gen.rlencode([])] == [[0], [], []]


def test_the_first_ranker_sees_a_sorted_sample(fold):
    """The chosen library's ranker fits a sample sorted by query, and scores every row in order."""
    _, y, qid = fold
    library = SimpleNamespace(XGBRanker=Mock())
    ranker = library.XGBRanker.return_value
    ranker.predict.side_effect = np.ravel
    scores = gen.init_rank_score(np.arange(900)[:, None], y, qid, 0.2, library=library)
    assert_array_equal(scores, np.arange(900))
    library.XGBRanker.assert_called_once_with(objective="rank:ndcg", tree_method="hist")
    (rows, labels), keywords = ranker.fit.call_args
    assert len(np.unique(rows)) == 180
    assert_array_equal(labels, y[rows[:, 0]])
    assert keywords["qid"].tolist() == qid[rows[:, 0]].tolist() == sorted(keywords["qid"])


def test_positions_follow_scores_within_interleaved_queries():
    """A row's position is its rank in its query, from 0, and the rows keep their input order."""
    fold = (np.eye(5), [0.0, 1, 2, 3, 4], [7, 3, 7, 3, 7])
    clicked = gen.simulate_one_fold(fold, [0.5, 0.1, 0.2, 0.3, 0.9])
    assert clicked.pos.tolist() == [1, 1, 2, 0, 0]
    assert clicked.qid.tolist() == fold[2]
    types = [getattr(clicked, name).dtype for name in ("y", "qid", "score", "click", "pos")]
    assert types == [np.int32, np.int32, np.float32, np.int32, np.int64]
    assert [gen.RelDataCV(fold, fold, top).is_binary() for top in (1, 4)] == [True, False]


def test_a_fold_is_clicked_by_position():
    """Results of the highest grade are clicked as often as their position is examined."""
    qid = np.arange(20_000) % 10_000
    clicked = gen.simulate_one_fold((None, np.full(20_000, 4), qid), np.arange(20_000))
    assert_allclose(clicked.click.reshape(2, -1).mean(axis=1), [0.61, 0.68], atol=0.015)


def test_each_fold_keeps_its_own_scores(fold, library):
    """The two folds are scored together, and each gets the scores of its own rows."""
    train, test = ([part[rows] for part in fold] for rows in (slice(600), slice(600, None)))
    scores = gen.init_rank_score(*fold, library=library)
    assert np.corrcoef(scores, fold[1])[0, 1] > 0.5
    clicked = gen.simulate_clicks(gen.RelDataCV(train, test, 4), library=library)
    assert [part.score.tolist() for part in clicked] == [list(scores[:600]), list(scores[600:])]


def test_sorting_applies_one_permutation(fold):
    """All arrays are sorted alike by query and position, and positions must start at 0."""
    X, y, qid = fold
    pos = gen.simulate_one_fold(fold, X[:, 0].toarray().ravel()).pos
    sorted_X, order, sorted_y, sorted_qid = gen.sort_ltr_samples(X, y, qid, np.arange(900), pos)
    assert order.tolist() == sorted(range(900), key=lambda row: (qid[row], pos[row]))
    assert_array_equal(sorted_X.toarray(), X.toarray()[order])
    assert_array_equal([sorted_y, sorted_qid], [y[order], qid[order]])
    with pytest.raises(ValueError, match="pos starts at 1 in query 2"):
        gen.sort_ltr_samples(X, y, qid, y, pos + (qid == 2))
