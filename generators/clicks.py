"""Clicks simulated from relevance grades, biased by the position at which a result is shown."""

import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from generators.batches import join
from generators.common import SEED, Library, check_fraction, resolve

type Fold = tuple[Any, np.ndarray, np.ndarray]  # CSR features, grades, query ids

ATTRACTION = (0.1, 0.16, 0.28, 0.52, 1.0)
EXAMINATION = (0.68, 0.61, 0.48, 0.34, 0.28, 0.20, 0.11, 0.10, 0.08, 0.06)


class RelDataCV(NamedTuple):
    """Search results with relevance grades from 0 to `max_rel`, for training and for testing.

    `train` and `test` are each a triple of CSR features, grades and query ids.
    """

    train: Fold
    test: Fold
    max_rel: int

    def is_binary(self) -> bool:
        """Tell whether the only grades are 0 and 1."""
        return self.max_rel == 1


@dataclass
class ClickFold:
    """Search results with their grades `y`, ranker scores, simulated clicks and positions.

    Each field has one entry per row. `pos` is the row's position in its query, 0 being the top.
    """

    X: Any
    y: np.ndarray  # int32
    qid: np.ndarray  # int32
    score: np.ndarray  # float32
    click: np.ndarray  # int32
    pos: np.ndarray  # int64


class PBM:
    """The position-based model: a result is clicked if it is both examined and attractive.

    The chance of examination falls with the position, and is raised to the power `eta`, so 0 means
    no position bias. Attraction rises with the grade. `random_state` is the seed.
    """

    def __init__(self, eta: float, *, random_state: int = SEED) -> None:
        self.click_prob = np.array(ATTRACTION)
        self.exam_prob = np.array([chance**eta for chance in EXAMINATION])
        self._rng = np.random.RandomState(random_state)

    def sample_clicks_for_query(self, labels: ArrayLike, position: ArrayLike) -> np.ndarray:
        """Draw an int32 click, 0 or 1, for each result with these grades and positions.

        Each call continues the random stream, so queries are independent.
        """
        chance = _nearest(self.click_prob, labels) * _nearest(self.exam_prob, position)
        return (self._rng.random_sample(chance.shape) < chance).astype(np.int32)


def _nearest(table: np.ndarray, indices: ArrayLike) -> np.ndarray:
    return table[np.rint(np.asarray(indices, np.float64).clip(0, len(table) - 1)).astype(int)]


def rlencode(x: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `(indptr, lengths, values)` of the runs of equal values in `x`.

    Run `i` is `x[indptr[i]:indptr[i + 1]]`. NaNs count as equal.
    """
    values = np.asarray(x)
    is_nan = values != values
    starts_run = np.ones(len(values), bool)
    starts_run[1:] = (values[1:] != values[:-1]) & ~(is_nan[1:] & is_nan[:-1])
    indptr = np.append(np.flatnonzero(starts_run), len(values))
    return indptr, np.diff(indptr), values[starts_run]


def init_rank_score(
    X: Any, y: ArrayLike, qid: ArrayLike, sample_rate: float = 0.1, library: Library = "fastimpl"
) -> np.ndarray:
    """Fit a ranker to a random sample of the rows, and return its score for every row.

    `X`, `y` and `qid` are features, grades and query ids, in any row order. `sample_rate` is the
    fraction of the rows to fit, and `library` supplies the `XGBRanker`.
    """
    y, qid = np.asarray(y), np.asarray(qid)
    n_sampled = max(1, int(check_fraction("sample_rate", sample_rate) * len(y)))
    rows = np.random.RandomState(SEED).permutation(len(y))[:n_sampled]
    rows = rows[np.argsort(qid[rows], kind="stable")]
    ranker = resolve(library).XGBRanker(objective="rank:ndcg", tree_method="hist")
    ranker.fit(_take_rows(X, rows), y[rows], qid=qid[rows])
    return ranker.predict(X)


def simulate_one_fold(fold: Fold, scores_fold: ArrayLike) -> ClickFold:
    """Show each query's rows by falling score, and return a `ClickFold` with simulated clicks.

    `fold` is `(X, y, qid)`, in which queries may be interleaved, and `scores_fold` has a score for
    each row. Ties are shown in input order. The result keeps the rows in input order.
    """
    X, y, qid = fold[0], np.array(fold[1], np.int32), np.array(fold[2], np.int32)
    if not np.array_equal(qid, fold[2]):
        raise ValueError("fold has query ids that are not int32 values; number them from 0.")
    order = np.lexsort((-np.asarray(scores_fold, np.float64), qid))
    indptr, lengths, _ = rlencode(qid[order])
    pos = np.empty(len(qid), np.int64)
    pos[order] = np.arange(len(qid)) - np.repeat(indptr[:-1], lengths)
    # The seed comes from the fold's content, so that two folds do not share their draws.
    model = PBM(1.0, random_state=zlib.crc32(np.append(qid, y).astype("<i4").tobytes()))
    clicks = model.sample_clicks_for_query(y, pos)
    return ClickFold(X, y, qid, np.array(scores_fold, np.float32), clicks, pos)


def simulate_clicks(
    cv_data: RelDataCV, library: Library = "fastimpl"
) -> tuple[ClickFold, ClickFold]:
    """Simulate clicks on the two folds of `cv_data`, and return a `ClickFold` for each.

    One `XGBRanker` of `library` scores the training and the test rows together.
    """
    train, test = cv_data.train, cv_data.test
    X, y, qid = (join(pair) for pair in zip(train, test, strict=True))
    train_scores, test_scores = np.split(
        init_rank_score(X, y, qid, library=library), [len(train[1])]
    )
    return simulate_one_fold(train, train_scores), simulate_one_fold(test, test_scores)


def sort_ltr_samples(
    X: Any, y: ArrayLike, qid: ArrayLike, clicks: ArrayLike, pos: ArrayLike
) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
    """Sort the rows by query and then by position, and return `(X, clicks, y, qid)`.

    Position debiasing needs this order. In each query, `pos` must start at 0.
    """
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
