"""`train`: the ordinary loop, run on the client, which repeats a round if a worker is lost."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from distributed import Client

from fastimpl import training
from fastimpl.booster import Booster, CustomObjective, Metric
from fastimpl.callback import TrainingCallback
from fastimpl.dask.cluster import DataLostError, WorkerLost, blocking, client_or_default
from fastimpl.dask.cluster_matrix import ClusterMatrix
from fastimpl.dask.matrix import DaskDMatrix
from fastimpl.engine.learner import Evals, Evaluation, Learner
from fastimpl.engine.prediction import shaped
from fastimpl.engine.run import Gradients, TrainingRun
from fastimpl.formats.model_file import ModelSource
from fastimpl.matrix.protocol import Matrix
from fastimpl.params import RawParams
from fastimpl.runtime.compat import keywords_by_position
from fastimpl.runtime.errors import warn

# More attempts at one round would only go on killing workers that run out of memory.
MOST_ATTEMPTS = 5


@keywords_by_position
def train(
    client: Client | None,
    params: RawParams,
    dtrain: DaskDMatrix,
    num_boost_round: int = 10,
    *,
    evals: Evals | None = None,
    obj: CustomObjective | None = None,
    early_stopping_rounds: int | None = None,
    xgb_model: Booster | ModelSource | None = None,
    verbose_eval: bool | int | None = True,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: Metric | None = None,
    coll_cfg: Any = None,
    maximize: bool | None = None,
) -> Any:
    """Train on a Dask cluster, giving the model that one machine would make from the same rows.

    Callbacks, `obj` and `custom_metric` run once, in this process, and see all the rows in order.
    The arguments that are not listed here are as for `fastimpl.train`.

    Args:
        client: The Dask client, or None for the current one. If it is asynchronous, await the call.
        dtrain: The training matrix, a `DaskDMatrix`.
        evals: (`DaskDMatrix`, name) pairs, whose metrics are computed after every round.
        coll_cfg: Has no effect, as there is no tracker to configure.

    Returns:
        A dict with the "booster" and the "history", where `history[name][metric]` lists each
        round's value.

    Raises:
        DataLostError: A worker was lost, and the round could not be repeated on the others.
    """
    client = client_or_default(client)

    def fit() -> dict[str, Any]:
        history: dict[str, Any] = {}
        booster = ClusterTraining(client).run(
            params,
            dtrain,
            num_boost_round,
            evals=evals,
            obj=obj,
            maximize=maximize,
            early_stopping_rounds=early_stopping_rounds,
            evals_result=history,
            verbose_eval=verbose_eval,
            xgb_model=xgb_model,
            callbacks=callbacks,
            custom_metric=custom_metric,
        )
        return {"booster": booster, "history": history}

    return blocking(client, fit)


class ClusterTraining(TrainingCallback):
    """One call of `train` on a cluster. It starts the shards, replaces lost ones and frees them.

    It is also a callback, so that it can give the loop's booster a `_ClusterLearner`.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._matrices: dict[DaskDMatrix, ClusterMatrix] = {}
        self._booster: Booster | None = None

    def run(
        self, params: RawParams, dtrain: Any, n_rounds: int, evals: Any, callbacks: Any, **rest: Any
    ) -> Booster:
        """Call `fastimpl.train` with these arguments, whose matrices are `DaskDMatrix` objects."""
        self.dtrain = self._on_cluster(dtrain, "dtrain", with_ref=True)
        evals = [(self._on_cluster(matrix, "evals"), name) for matrix, name in evals or ()]
        try:
            for matrix in self._matrices.values():
                self.retry(matrix.open)
            hooks = [*(callbacks or ()), self]
            return training.train(
                params, self.dtrain, n_rounds, evals=evals, callbacks=hooks, **rest
            )
        finally:
            self._release()
            if self._booster is not None:
                self._booster._learner = Learner(self._booster.model, self._booster.params)

    def _on_cluster(self, matrix: Any, argument: str, with_ref: bool = False) -> ClusterMatrix:
        if not isinstance(matrix, DaskDMatrix):
            raise TypeError(
                f"Invalid type for the `{argument}`: {type(matrix).__name__}; wrap Dask "
                "collections in a DaskDMatrix."
            )
        if matrix not in self._matrices:
            ref = self._on_cluster(matrix.ref, "ref", True) if with_ref and matrix.ref else None
            self._matrices[matrix] = ClusterMatrix(self._client, matrix, ref)
        return self._matrices[matrix]

    def _release(self) -> None:
        for matrix in self._matrices.values():
            matrix.close()

    def before_training(self, model: Booster) -> Booster:
        # The booster stays the same object, as other callbacks may have kept it.
        self._booster, model._learner = model, _ClusterLearner(model._learner, self)
        return model

    def retry[T](self, step: Callable[[], T], forget: Callable[[], Any] = lambda: None) -> T:
        """Return `step()`. Whenever a worker is lost, call `forget` and try again on new shards."""
        for _ in range(MOST_ATTEMPTS):
            try:
                return step()
            except WorkerLost as error:
                loss = error
            forget()
            self._release()
            warn(f"A worker was lost ({loss}); going on from the last finished round.")
        raise DataLostError(
            f"Workers were lost {MOST_ATTEMPTS} times in one round; see their logs, give them more "
            "memory, and resume from this error's `booster`."
        ) from loss


class _ClusterLearner(Learner):
    """Repeats a round or an evaluation that a lost worker has cut short.

    Such a failure leaves the model as it was, so the repeat gives the same result.
    """

    def __init__(self, learner: Learner, owner: ClusterTraining) -> None:
        super().__init__(learner.model, learner.params)
        self._owner, self.unchecked = owner, learner.unchecked

    def boost(self, dtrain: Matrix, gradients: Callable[[], Gradients] | None = None) -> None:
        if self.params.subsample < 1 and not self._owner.dtrain.is_sampled:
            self._owner.dtrain.is_sampled = True
            self.end_run()
        self._owner.retry(lambda: Learner.boost(self, dtrain, gradients), self.end_run)

    def evaluate(self, evals: Evals) -> Evaluation:
        return self._with_run(lambda _: Learner.evaluate(self, evals))

    def predict(
        self,
        matrix: Matrix,
        iteration_range: Sequence[int],
        by_name: bool,
        raw: bool,
        strict_shape: bool,
    ) -> np.ndarray:
        if not isinstance(matrix, ClusterMatrix) or any(iteration_range):
            return super().predict(matrix, iteration_range, by_name, raw, strict_shape)

        def step(run: TrainingRun) -> np.ndarray:
            margins = run.scores(matrix).margins()
            return shaped(margins, None if raw else run.objective, strict_shape)

        return self._with_run(step)

    def margins_to_fit(self, dtrain: Matrix) -> np.ndarray:
        return self._with_run(lambda _: Learner.margins_to_fit(self, dtrain))

    def predict_for_metric(self, matrix: Matrix, raw: bool) -> np.ndarray:
        return self.predict(matrix, (0, 0), True, raw, False)

    def _with_run[T](self, step: Callable[[TrainingRun], T]) -> T:
        """Take a step that needs the workers' margins, which only a training run keeps."""
        dtrain = self._owner.dtrain
        return self._owner.retry(lambda: step(self.run_for(dtrain, custom=True)), self.end_run)
