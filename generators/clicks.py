"""Clicks simulated from relevance grades, biased by the position at which a result is shown."""

import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from generators.batches import join
from generators.common import SEED, Library, check_fraction, resolve

Fold = tuple[Any, np.ndarray, np.ndarray]  # CSR features, grades, query ids

ATTRACTION = (0.1, 0.16, 0.28, 0.52, 1.0)
EXAMINATION = (0.68, 0.61, 0.48, 0.34, 0.28, 0.20, 0.11, 0.10, 0.08, 0.06)


class RelDataCV(NamedTuple):
    """Graded results for training and for testing."""

    train: Fold
    test: Fold
    max_rel: int

    def is_binary(self) -> bool:
        return self.max_rel == 1


@dataclass
class ClickFold:
    """Graded results, with each one's score, click and position in its query."""

    X: Any
    y: np.ndarray  # int32
    qid: np.ndarray  # int32
    score: np.ndarray  # float32
    click: np.ndarray  # int32
    pos: np.ndarray  # int64


class PBM:
    """The position-based model: a result is clicked if it is both examined and attractive."""

    def __init__(self, eta: float, *, random_state: int = SEED) -> None:
        self.click_prob = np.array(ATTRACTION)
        self.exam_prob = np.array([chance**eta for chance in EXAMINATION])
        self._rng = np.random.RandomState(random_state)

    def sample_clicks_for_query(self, labels: ArrayLike, position: ArrayLike) -> np.ndarray:
        """int32 zeros and ones. Each call continues the stream, so queries are independent."""
        chance = _nearest(self.click_prob, labels) * _nearest(self.exam_prob, position)
        return (self._rng.random_sample(chance.shape) < chance).astype(np.int32)


def _nearest(table: np.ndarray, indices: ArrayLike) -> np.ndarray:
    return table[np.rint(np.asarray(indices, np.float64).clip(0, len(table) - 1)).astype(int)]


def rlencode(x: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`(indptr, lengths, values)` of the runs of equal values. NaNs count as equal."""
    values = np.asarray(x)
    is_nan = values != values
    starts_run = np.ones(len(values), bool)
    starts_run[1:] = (values[1:] != values[:-1]) & ~(is_nan[1:] & is_nan[:-1])
    indptr = np.append(np.flatnonzero(starts_run), len(values))
    return indptr, np.diff(indptr), values[starts_run]


def init_rank_score(
    X: Any, y: ArrayLike, qid: ArrayLike, sample_rate: float = 0.1, library: Library = "fastimpl"
) -> np.ndarray:
    """Every row's score from a ranker that is fitted to a random fraction of the rows."""
    y, qid = np.asarray(y), np.asarray(qid)
    n_sampled = max(1, int(check_fraction("sample_rate", sample_rate) * len(y)))
    rows = np.random.RandomState(SEED).permutation(len(y))[:n_sampled]
    rows = rows[np.argsort(qid[rows], kind="stable")]
    ranker = resolve(library).XGBRanker(objective="rank:ndcg", tree_method="hist")
    ranker.fit(_take_rows(X, rows), y[rows], qid=qid[rows])
    return ranker.predict(X)


def simulate_one_fold(fold: Fold, scores_fold: ArrayLike) -> ClickFold:
    """Show each query's rows by falling score, ties in input order, and draw the clicks."""
    X, y, qid = fold[0], np.array(fold[1], np.int32), np.array(fold[2], np.int32)
    if not np.array_equal(qid, fold[2]):
        raise ValueError("fold has query ids that are not int32 values; number them from 0.")
    order = np.lexsort((-np.asarray(scores_fold, np.float64), qid))
    indptr, lengths, _ = rlencode(qid[order])
    pos = np.empty(len(qid), np.int64)
    pos[order] = np.arange(len(qid)) - np.repeat(indptr[:-1], lengths)
    # Seeded by the fold, so that two folds do not share their draws.
    model = PBM(1.0, random_state=zlib.crc32(np.append(qid, y).astype("<i4").tobytes()))
    clicks = model.sample_clicks_for_query(y, pos)
    return ClickFold(X, y, qid, np.array(scores_fold, np.float32), clicks, pos)


def simulate_clicks(
    cv_data: RelDataCV, library: Library = "fastimpl"
) -> tuple[ClickFold, ClickFold]:
    """Score the training and test rows with one ranker, and simulate clicks on each."""
    train, test = cv_data.train, cv_data.test
    X, y, qid = (join(pair) for pair in zip(train, test, strict=True))
    train_scores, test_scores = np.split(
        init_rank_score(X, y, qid, library=library), [len(train[1])]
    )
    return simulate_one_fold(train, train_scores), simulate_one_fold(test, test_scores)


def sort_ltr_samples(
    X: Any, y: ArrayLike, qid: ArrayLike, clicks: ArrayLike, pos: ArrayLike
) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
    """`(X, clicks, y, qid)`, ordered by query and then by position."""
    qid, pos = np.asarray(qid), np.asarray(pos)
    order = np.lexsort((pos, qid))
    first_rows = order[rlencode(qid[order])[0][:-1]]
    if len(late := first_rows[pos[first_rows] != 0]):
        raise ValueError(
            f"pos starts at {pos[late[0]]} in query {qid[late[0]]}; count each query from 0."
        )
    return _take_rows(X, order), np.asarray(clicks)[order], np.asarray(y)[order], qid[order]


def _take_rows(X: Any, rows: np.ndarray) -> Any:
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]
