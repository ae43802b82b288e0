"""`train` and `cv`: the loop over rounds."""

from collections.abc import Callable, Sequence
from contextlib import closing
from numbers import Integral
from typing import Any

from fastimpl.booster import Booster, CustomObjective, Metric
from fastimpl.callback import (
    CallbackContainer,
    EarlyStopping,
    EvalsLog,
    EvaluationMonitor,
    TrainingCallback,
)
from fastimpl.config import config_context, get_config
from fastimpl.engine.learner import Evals
from fastimpl.folds import CVPack, Folds, split_matrix
from fastimpl.formats.model_file import ModelSource
from fastimpl.matrix.protocol import Matrix, require_matrix
from fastimpl.params import RawParams, parse_params
from fastimpl.runtime.compat import frame_if_possible, keywords_by_position
from fastimpl.runtime.progress import Progress

__all__ = ["CVPack", "cv", "train"]


@keywords_by_position
def train(
    params: RawParams,
    dtrain: Matrix,
    num_boost_round: int = 10,
    *,
    evals: Evals | None = None,
    obj: CustomObjective | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: EvalsLog | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: Booster | ModelSource | None = None,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: Metric | None = None,
) -> Booster:
    """Train a model, and return its booster.

    If an exception ends the loop, Ctrl-C included, its attribute `booster` has the finished rounds.

    Args:
        params: Training parameters, as a mapping or as (name, value) pairs.
        dtrain: The training matrix.
        num_boost_round: The number of rounds to add.
        evals: (matrix, name) pairs, whose metrics are computed after every round.
        obj: A custom objective `obj(margins, dtrain)`, which returns gradients and Hessians.
        maximize: Whether early stopping seeks a higher score. By default, a custom metric is
            tried on made-up predictions to find out, unless its name tells.
        early_stopping_rounds: Stop once the last metric of the last of `evals` has not improved for
            this many rounds. The booster keeps all its rounds, and records `best_iteration`.
        evals_result: A dict to fill, so that `evals_result[name][metric]` lists each round's value.
        verbose_eval: Print the metrics after every round if True, or at this interval if a number.
        xgb_model: A model to continue: a path, the bytes of a file, or a booster, which is copied.
        callbacks: Instances of `callback.TrainingCallback`.
        custom_metric: A function `custom_metric(predictions, matrix)`, which returns a (name,
            value) pair or a list of them. It is given margins if `obj` is set.
    """
    evals = list(evals or ())
    require_matrix(dtrain, "dtrain")
    for matrix, _ in evals:
        require_matrix(matrix, "evals")
        matrix.check_reference(dtrain)
    if len({name for _, name in evals}) < len(evals):
        raise ValueError("Two sets in evals have the same name; give each its own.")
    booster = Booster(params, [dtrain, *(matrix for matrix, _ in evals)], xgb_model)
    if num_boost_round:  # An earlier fit's best round would hide the new rounds from estimators.
        booster.set_attr(best_iteration=None, best_score=None)
        booster._learner.set_rounds_aside()  # Callbacks must count renewed rounds from 0.

    progress = Progress()
    standard = _standard_callbacks(progress, verbose_eval, False, early_stopping_rounds, maximize)
    hooks = CallbackContainer([*(callbacks or ()), *standard], custom_metric, callable(obj))
    booster = hooks.before_training(booster)
    try:
        _run_rounds(booster, hooks, progress, num_boost_round, dtrain, evals, obj)
    except BaseException as error:
        vars(error)["booster"] = booster.reset()
        raise
    finally:
        if evals_result is not None:
            evals_result.update(hooks.history)
    return hooks.after_training(booster).reset()


@keywords_by_position
def cv(
    params: RawParams,
    dtrain: Matrix,
    num_boost_round: int = 10,
    *,
    nfold: int = 3,
    stratified: bool = False,
    folds: Any = None,
    metrics: str | Sequence[str] = (),
    obj: CustomObjective | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    fpreproc: Callable[..., Any] | None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Sequence[TrainingCallback] | None = None,
    shuffle: bool = True,
    custom_metric: Metric | None = None,
) -> Any:
    """Cross-validate a set of parameters, by training a booster on each fold.

    The arguments that are not listed here are as for `train`. Early stopping watches the mean of
    the last metric over the folds' test rows.

    Args:
        dtrain: The `DMatrix` to split into folds.
        nfold: The number of folds. Unless they are stratified, each query stays in one fold.
        stratified: Keep the proportions of the labels in each fold. This needs scikit-learn.
        folds: A scikit-learn splitter or (train rows, test rows) pairs, to use instead of `nfold`.
        metrics: The names of metrics, to use instead of the parameter `eval_metric`.
        fpreproc: A function `fpreproc(dtrain, dtest, params)`, which is called for each fold and
            returns those three as the fold should use them.
        as_pandas: Return a pandas frame if pandas is installed.
        show_stdv: Include standard deviations in the lines that `verbose_eval` prints.
        seed: The seed for shuffling.
        shuffle: Shuffle the rows or queries before dividing them into folds.

    Returns:
        A frame or a dict of lists, with columns such as "test-rmse-mean" and "test-rmse-std" and a
        row for each round. After early stopping, the last row is that of the best round.
    """
    require_matrix(dtrain, "dtrain")
    pairs = list(params.items() if hasattr(params, "items") else params)
    settings = dict(pairs)
    if named := metrics or parse_params(p for p in pairs if p[0] == "eval_metric").eval_metric:
        settings["eval_metric"] = named
    packs = [
        CVPack(*(fpreproc(*fold, dict(settings)) if fpreproc else (*fold, settings)))
        for fold in split_matrix(dtrain, nfold, stratified, folds, shuffle, seed)
    ]

    progress = Progress()
    standard = _standard_callbacks(
        progress, verbose_eval, show_stdv, early_stopping_rounds, maximize
    )
    hooks = CallbackContainer([*(callbacks or ()), *standard], custom_metric, callable(obj), True)
    model = hooks.before_training(Folds(packs))
    stopped = _run_rounds(model, hooks, progress, num_boost_round, dtrain, None, obj)
    end = model.best_iteration + 1 if stopped and model.attr("best_iteration") else None
    hooks.after_training(model)
    table = {
        f"{data}-{metric}-{statistic}": [pair[which] for pair in values[:end]]
        for data, log in hooks.history.items()
        for metric, values in log.items()
        for which, statistic in enumerate(("mean", "std"))
    }
    return frame_if_possible(table) if as_pandas else table


def _standard_callbacks(
    progress: Progress,
    verbose_eval: bool | int | None,
    show_stdv: bool,
    early_stopping_rounds: int | None,
    maximize: bool | None,
) -> list[TrainingCallback]:
    callbacks: list[TrainingCallback] = []
    if verbose_eval:
        callbacks.append(EvaluationMonitor(0, int(verbose_eval), show_stdv, progress.write))
    if early_stopping_rounds:
        callbacks.append(EarlyStopping(rounds=early_stopping_rounds, maximize=maximize))
    return callbacks


def _run_rounds(
    model: Any,
    hooks: CallbackContainer,
    progress: Progress,
    n_rounds: int,
    dtrain: Matrix,
    evals: Evals | None,
    obj: CustomObjective | None,
) -> bool:
    """Boost up to `n_rounds` rounds, and return whether a callback stopped the training."""
    if not isinstance(n_rounds, Integral) or n_rounds < 0:
        raise ValueError(f"Cannot boost {n_rounds!r} rounds; pass a whole number, 0 or more.")
    with closing(progress), config_context(verbosity=model.params.verbosity):
        if get_config()["verbosity"]:
            progress.start(n_rounds)
        for epoch in range(n_rounds):
            if hooks.before_iteration(model, epoch, dtrain, evals):
                return True
            model.update(dtrain, epoch, obj)
            if hooks.after_iteration(model, epoch, dtrain, evals):
                return True
            progress.advance()
    return False
