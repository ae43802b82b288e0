"""Hooks that run around each round of `train` and `cv`."""

import math
import os
import pickle
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fastimpl import direction
from fastimpl.booster import Booster, Metric
from fastimpl.foreign.callbacks import ForeignCallback, adapted
from fastimpl.matrix.protocol import Matrix
from fastimpl.runtime.compat import keywords_by_position
from fastimpl.runtime.files import PathLike, write_atomically

# `log[data set][metric]` has a value for each round: a float, or in `cv` the mean and the standard
# deviation over the folds.
type EvalsLog = TrainingCallback.EvalsLog

_print_line = partial(print, end="", flush=True)


class TrainingCallback:
    """The base class of callbacks. Override any of the four hooks.

    `model` is the booster, or in `cv` an object that stands for the boosters of all the folds.
    `epoch` counts rounds from 0 in each call of `train`, even when training resumes.
    `evals_log[data set][metric]` lists the metric's value after each round so far.
    """

    type EvalsLog = dict[str, dict[str, list[Any]]]

    def before_training(self, model: Any) -> Any:
        """Run before the first round, and return the model to train."""
        return model

    def after_training(self, model: Any) -> Any:
        """Run after the last round, and return the model that `train` should return."""
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Run before each round. Return True to stop training."""
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Run after each round and its evaluation. Return True to stop training."""
        return False


class _History(OrderedDict[str, dict[str, list[Any]]]):
    """The log of a training, which can also tell which way each of its metrics improves."""

    rises: Callable[[str, str], bool | None] = staticmethod(lambda _, name: direction.by_name(name))

    def __reduce__(self) -> tuple[Any, ...]:
        return OrderedDict, (list(self.items()),)


class CallbackContainer:
    """Evaluates the model after each round, keeps the `history` and calls the callbacks.

    Args:
        callbacks: The callbacks, in the order in which they run. Once one asks to stop, those after
            it are skipped for that round.
        metric: A custom metric, as `custom_metric` in `train`.
        output_margin: Give `metric` margins instead of predictions.
        is_cv: Whether the model is that of `cv`, which has its own evaluation sets.
    """

    def __init__(
        self,
        callbacks: Sequence[TrainingCallback],
        metric: Metric | None = None,
        output_margin: bool = True,
        is_cv: bool = False,
    ) -> None:
        callbacks = list(map(adapted, callbacks))
        if not all(isinstance(hooks, TrainingCallback | ForeignCallback) for hooks in callbacks):
            raise TypeError("Each callback must be an instance of `TrainingCallback`.")
        if metric is not None and not callable(metric):
            raise TypeError(
                f"A custom metric must be callable, not {metric!r}; name built-in metrics in the "
                "parameter eval_metric."
            )
        self.callbacks = list(dict.fromkeys(callbacks))
        self.metric, self.output_margin, self.is_cv = metric, output_margin, is_cv
        self.history = _History()

    def before_training(self, model: Any) -> Any:
        """Pass the model through each callback's `before_training`, and return the result."""
        return self._hand_along(model, "before_training")

    def after_training(self, model: Any) -> Any:
        """Pass the model through each callback's `after_training`, and return the result."""
        return self._hand_along(model, "after_training")

    def before_iteration(self, model: Any, epoch: int, dtrain: Matrix, evals: Any) -> bool:
        """Call the callbacks before a round, and return whether one asks to stop."""
        return any(hooks.before_iteration(model, epoch, self.history) for hooks in self.callbacks)

    def after_iteration(self, model: Any, epoch: int, dtrain: Matrix, evals: Any) -> bool:
        """Record the metrics, call the callbacks, and return whether one asks to stop."""
        if evals or self.is_cv:
            results = model.evaluate(evals, self.metric, self.output_margin)
            # A custom metric replaces a built-in one of its name, so a round has one entry.
            for (data, metric), value in {(a, b): value for a, b, value in results}.items():
                self.history.setdefault(data, OrderedDict()).setdefault(metric, []).append(value)
        self.history.rises = partial(self._rises, model, evals)
        try:
            return any(each.after_iteration(model, epoch, self.history) for each in self.callbacks)
        finally:
            del self.history.rises  # The log must not keep the model and the matrices alive.

    def _rises(self, model: Any, evals: Any, data: str, name: str) -> bool | None:
        if self.is_cv:
            model, evals = model.cvfolds[0].bst, model.cvfolds[0].watchlist
        matrix = {label: matrix for matrix, label in evals or ()}.get(data)
        return direction.of_metric(name, self.metric, model, matrix, self.output_margin)

    def _hand_along(self, model: Any, hook: str) -> Any:
        for callback in self.callbacks:
            model = getattr(callback, hook)(model=model)
            if not hasattr(model, "evaluate"):
                raise TypeError(f"{type(callback).__name__}.{hook} should return the model.")
        return model


class LearningRateScheduler(TrainingCallback):
    """Changes the learning rate after each round.

    Args:
        learning_rates: A sequence of rates, or a function from the epoch to a rate. The rate for an
            epoch is set after that round, so the first round uses the `learning_rate` parameter.
    """

    def __init__(self, learning_rates: Callable[[int], float] | Sequence[float]) -> None:
        if isinstance(learning_rates, Sequence | np.ndarray):
            learning_rates = learning_rates.__getitem__
        if not callable(learning_rates):
            raise TypeError(
                f"Invalid learning rates {learning_rates!r}; pass a callable or a sequence."
            )
        self.learning_rates = learning_rates

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        model.set_param("learning_rate", self.learning_rates(epoch))
        return False


class EarlyStopping(TrainingCallback):
    """Stops training once a metric has stopped improving.

    The callback sets the model's `best_iteration` and `best_score`. It starts afresh in each
    training, so one object can serve many fits in turn.

    Args:
        rounds: Stop after this many rounds in a row without an improvement.
        metric_name: The metric to watch. The default is the last one.
        data_name: The evaluation set to watch. The default is the last one.
        maximize: Whether higher is better. By default, a custom metric is tried on made-up
            predictions to find out, unless its name tells.
        save_best: Drop the rounds after the best one from the model. `cv` does not allow this.
        min_delta: A score is an improvement only if it beats the best by more than this.
    """

    @keywords_by_position
    def __init__(
        self,
        *,
        rounds: int,
        metric_name: str | None = None,
        data_name: str | None = None,
        maximize: bool | None = None,
        save_best: bool | None = False,
        min_delta: float = 0.0,
    ) -> None:
        if not min_delta >= 0:
            raise ValueError(f"min_delta must be greater or equal to 0, not {min_delta}.")
        self.rounds, self.metric_name, self.data = rounds, metric_name, data_name
        self.maximize, self.save_best, self.min_delta = maximize, save_best, min_delta
        self._start(0)

    def _start(self, first_round: int) -> None:
        self.starting_round, self.current_rounds = first_round, 0
        self.stopping_history: EvalsLog = {}
        self.best_scores: EvalsLog = {}

    def before_training(self, model: Any) -> Any:
        if self.save_best and not isinstance(model, Booster):
            raise ValueError("`save_best` is not applicable to `cv`, which returns no model.")
        self._start(model.num_boosted_rounds())
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if not evals_log:
            raise ValueError("Must have at least 1 validation dataset for early stopping.")
        data = _choose(self.data, evals_log, "dataset")
        metric = _choose(self.metric_name, evals_log[data], "metric")
        latest = evals_log[data][metric][-1]
        self.stopping_history.setdefault(data, {}).setdefault(metric, []).append(latest)
        records = self.best_scores.setdefault(data, {}).setdefault(metric, [])
        if not records:
            self._rises = self.maximize
            if self._rises is None:
                self._rises = _should_rise(evals_log, data, metric)
        if not records or self._improves(_mean(latest), _mean(records[-1])):
            records.append(latest)
            model.set_attr(best_score=_mean(latest), best_iteration=epoch + self.starting_round)
            self.current_rounds = 0
        else:
            self.current_rounds += 1
        if math.isnan(_mean(records[-1])):  # No round is the best yet, so none may be dropped.
            model.set_attr(best_iteration=epoch + self.starting_round)
            if self.current_rounds >= self.rounds:
                raise ValueError(
                    f"Early stopping has no best round, as {metric} on {data} was NaN in every "
                    "one; give that set both classes and some weight, or watch another metric."
                )
        return self.current_rounds >= self.rounds

    def _improves(self, score: float, best: float) -> bool:
        if math.isnan(best):
            return not math.isnan(score)
        if self._rises:
            return score - self.min_delta > best
        return best - self.min_delta > score

    def after_training(self, model: Any) -> Any:
        if not (self.save_best and self.best_scores):
            return model
        best = model[: model.best_iteration + 1]
        best.set_attr(best_iteration=model.best_iteration, best_score=model.best_score)
        return best


class EvaluationMonitor(TrainingCallback):
    """Prints a line of metrics during training.

    Args:
        rank: Has no effect, as callbacks run in one process only.
        period: Report every `period` rounds, and after the last round.
        show_stdv: In `cv`, add the standard deviation over the folds.
        logger: A function that receives each line, with its newline, instead of standard output.
    """

    def __init__(
        self,
        rank: int = 0,
        period: int = 1,
        show_stdv: bool = False,
        logger: Callable[[str], None] = _print_line,
    ) -> None:
        if period < 1:
            raise ValueError(f"period={period} is not positive; pass 1 to report every round.")
        self.period, self.show_stdv, self._logger = period, show_stdv, logger
        self._unreported: tuple[int, EvalsLog] | None = None

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if evals_log:
            self._unreported = epoch, evals_log
            if epoch % self.period == 0:
                self._report()
        return False

    def after_training(self, model: Any) -> Any:
        self._report()
        return model

    def _report(self) -> None:
        if self._unreported is None:
            return
        (epoch, evals_log), self._unreported = self._unreported, None
        line = f"[{epoch}]"
        for data, metrics in evals_log.items():
            for metric, values in metrics.items():
                line += f"\t{data}-{metric}:{_mean(values[-1]):.5f}"
                if self.show_stdv and isinstance(values[-1], tuple):
                    line += f"+{values[-1][1]:.5f}"
        self._logger(line + "\n")


class TrainingCheckPoint(TrainingCallback):
    """Saves the model at intervals during training. Each write is atomic.

    Args:
        directory: The folder for the files.
        name: Files are called `name_ROUND.ubj`, where ROUND is the model's last round, from 0.
        as_pickle: Write pickles, which end in `.pkl`, instead of model files.
        interval: Save after each epoch that is a positive multiple of this number.
    """

    default_format = "ubj"

    def __init__(
        self, directory: PathLike, name: str = "model", as_pickle: bool = False, interval: int = 100
    ) -> None:
        if interval < 1:
            raise ValueError(f"interval={interval} is not positive; pass 1 to save every round.")
        self._stem = os.path.join(directory, name)
        self._as_pickle, self._interval = as_pickle, interval

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if epoch and epoch % self._interval == 0:
            stem = f"{self._stem}_{model.num_boosted_rounds() - 1}"
            if self._as_pickle:
                write_atomically(f"{stem}.pkl", pickle.dumps(model))
            else:
                model.save_model(f"{stem}.{self.default_format}")
        return False


def _should_rise(log: EvalsLog, data: str, metric: str) -> bool:
    """Tell whether higher values of a metric are better, or ask for `maximize`."""
    rises = log.rises(data, metric) if isinstance(log, _History) else direction.by_name(metric)
    if rises is None:
        raise ValueError(
            f"Early stopping cannot tell whether a higher {metric} is better; pass `maximize` to "
            "train or cv, or use callbacks=[EarlyStopping(rounds=..., maximize=...)]."
        )
    return rises


def _choose(name: str | None, log: dict[str, Any], what: str) -> str:
    if name and name not in log:
        raise ValueError(f"No {what} named: {name}; use one of {', '.join(log)}.")
    return name or next(reversed(log))


def _mean(value: float | tuple[float, float]) -> float:
    return value[0] if isinstance(value, tuple) else value
