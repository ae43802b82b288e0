"""Splitting a matrix into folds for `cv`, and training the folds' boosters together."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastimpl.booster import Booster, CustomObjective, Metric
from fastimpl.matrix.dmatrix import DMatrix
from fastimpl.matrix.protocol import Matrix
from fastimpl.matrix.quantile import BinnedMatrix
from fastimpl.model.ensemble import BestRound
from fastimpl.params import Params, RawParams


class CVPack:
    """One fold of `cv`: the matrices `dtrain` and `dtest`, and the booster `bst`.

    Any other attribute is looked up on the booster.
    """

    def __init__(self, dtrain: Matrix, dtest: Matrix, param: RawParams) -> None:
        self.dtrain, self.dtest = dtrain, dtest
        self.watchlist = [(dtrain, "train"), (dtest, "test")]
        self.bst = Booster(param, [dtrain, dtest])

    def __getattr__(self, name: str) -> Any:
        if name == "bst":  # Unpickling looks up attributes before `bst` is set.
            raise AttributeError(name)
        return getattr(self.bst, name)

    def update(self, iteration: int, fobj: CustomObjective | None) -> None:
        """Boost one round on the fold's training rows, with the custom objective `fobj` if any."""
        self.bst.update(self.dtrain, iteration, fobj)

    def eval(self, iteration: int, feval: Metric | None, output_margin: bool) -> str:
        """Return the line that `Booster.eval_set` gives for the fold's two matrices."""
        return self.bst.eval_set(self.watchlist, iteration, feval, output_margin)


class Folds(BestRound):
    """The model that callbacks see in `cv`. It applies each change to every fold in `cvfolds`."""

    def __init__(self, cvfolds: list[CVPack]) -> None:
        self.cvfolds = cvfolds

    @property
    def params(self) -> Params:
        """The training parameters of the first fold."""
        return self.cvfolds[0].bst.params

    def update(self, dtrain: Matrix, iteration: int, fobj: CustomObjective | None) -> None:
        """Boost one round in each fold. `dtrain` is ignored, as the folds have their own rows."""
        for fold in self.cvfolds:
            fold.update(iteration, fobj)

    def evaluate(
        self, evals: None, feval: Metric | None, output_margin: bool
    ) -> Iterator[tuple[str, str, tuple[float, float]]]:
        """Yield (data set, metric, (mean, standard deviation)) over the folds, for each metric."""
        results = [fold.bst.evaluate(fold.watchlist, feval, output_margin) for fold in self.cvfolds]
        for in_each_fold in zip(*results, strict=True):
            data, metric, _ = in_each_fold[0]
            values = np.array([value for _, _, value in in_each_fold])
            yield data, metric, (float(values.mean()), float(values.std()))

    def attr(self, key: str) -> str | None:
        """Return an attribute of the first fold's booster, or None if it is not set."""
        return self.cvfolds[0].bst.attr(key)

    def set_attr(self, **kwargs: Any) -> None:
        """Set attributes on every fold's booster."""
        for fold in self.cvfolds:
            fold.bst.set_attr(**kwargs)

    def set_param(self, params: RawParams | str, value: Any = None) -> None:
        """Change parameters of every fold's booster."""
        for fold in self.cvfolds:
            fold.bst.set_param(params, value)

    def num_boosted_rounds(self) -> int:
        """Return the number of rounds, which is the same in every fold."""
        return self.cvfolds[0].bst.num_boosted_rounds()


def split_matrix(
    matrix: Matrix, nfold: int, stratified: bool, folds: Any, shuffle: bool, seed: int
) -> list[tuple[DMatrix, DMatrix]]:
    """Return the (train, test) matrices of each fold.

    A seed gives the same folds as in XGBoost, but NumPy's global random state is left alone.
    """
    if isinstance(matrix, BinnedMatrix) or not isinstance(matrix, DMatrix):
        raise ValueError("`QuantileDMatrix` is not yet supported by cv; pass a DMatrix.")
    group_ptr = matrix.info.group_ptr
    if folds is None and stratified:
        from sklearn.model_selection import StratifiedKFold

        folds = StratifiedKFold(nfold, shuffle=shuffle, random_state=seed if shuffle else None)
    if folds is None:
        bounds = np.arange(matrix.num_row() + 1) if group_ptr is None else group_ptr
        folds = _random_folds(bounds, nfold, shuffle, seed)
    elif hasattr(folds, "split"):
        folds = folds.split(matrix.get_label(), matrix.get_label())
    pairs = [(take_rows(matrix, fold[0]), take_rows(matrix, fold[1])) for fold in folds]
    if not pairs:
        raise ValueError("folds is empty; pass (train rows, test rows) pairs or a splitter.")
    return pairs


def _random_folds(
    bounds: np.ndarray, nfold: int, shuffle: bool, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each fold's (train, test) rows. The rows between two `bounds` stay together."""
    sizes = np.diff(bounds)
    if not 2 <= nfold <= len(sizes):
        raise ValueError(f"nfold={nfold} is outside [2, {len(sizes)}], the rows or queries.")
    order = np.random.RandomState(seed).permutation(len(sizes)) if shuffle else range(len(sizes))
    shares = np.array_split(np.asarray(order), nfold)

    def rows(runs: np.ndarray) -> np.ndarray:
        shifts = np.repeat(bounds[runs + 1] - np.cumsum(sizes[runs]), sizes[runs])
        return shifts + np.arange(len(shifts))

    for held_out, share in enumerate(shares):
        yield rows(np.concatenate(shares[:held_out] + shares[held_out + 1 :])), rows(share)


def take_rows(matrix: DMatrix, rows: Any) -> DMatrix:
    """Return a matrix of the given rows, still grouped by query and with the queries' weights."""
    group_ptr = matrix.info.group_ptr
    if group_ptr is None:
        return matrix.slice(rows)
    query = np.searchsorted(group_ptr, rows, side="right") - 1
    _, first_seen, which = np.unique(query, return_index=True, return_inverse=True)
    order = np.argsort(first_seen[which], kind="stable")
    query = query[order]
    starts = np.flatnonzero(np.diff(query, prepend=-1))
    part = matrix.slice(np.asarray(rows)[order], allow_groups=True)
    weights = matrix.info.weights
    part.set_info(
        group=np.diff(starts, append=len(query)),
        weight=None if weights is None else weights[query[starts]],
    )
    return part
