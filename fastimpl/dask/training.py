"""`train`: the ordinary loop, run on the client, with rounds that outlive workers."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from distributed import Client

from fastimpl import training
from fastimpl.booster import Booster, CustomObjective, Evals, Metric
from fastimpl.callback import TrainingCallback
from fastimpl.compat import keywords_by_position
from fastimpl.dask.cluster import DataLostError, WorkerLost, blocking, client_or_default
from fastimpl.dask.matrix import DaskDMatrix
from fastimpl.dask.spread import Spread
from fastimpl.errors import warn
from fastimpl.params import RawParams
from fastimpl.prediction import shaped
from fastimpl.state import ModelSource

T = TypeVar("T")
MOST_ATTEMPTS = 5  # at one round; more would only go on killing workers that run out of memory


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
    """`fastimpl.train` on a cluster. Returns `{"booster": ..., "history": ...}`.

    Callbacks, `obj` and `custom_metric` run once, in this process, and see all the rows in order.
    If a worker is lost, the round is repeated on the others. If that cannot be done, the error is
    a `DataLostError`. `coll_cfg` has no effect, as there is no tracker to configure.
    """
    client = client_or_default(client)

    def fit() -> dict[str, Any]:
        history: dict[str, Any] = {}
        booster = Fit(client).run(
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


class Fit(TrainingCallback):
    """One training's hold on the workers. As a callback, it adapts the loop's booster."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._matrices: dict[DaskDMatrix, Spread] = {}
        self._booster: Booster | None = None

    def run(
        self, params: RawParams, dtrain: Any, n_rounds: int, evals: Any, callbacks: Any, **rest: Any
    ) -> Booster:
        """Takes the arguments of `fastimpl.train`."""
        self.dtrain = self._spread(dtrain, "dtrain", with_ref=True)
        evals = [(self._spread(matrix, "evals"), name) for matrix, name in evals or ()]
        try:
            for matrix in self._matrices.values():
                self.persist(matrix.open)
            hooks = [*(callbacks or ()), self]
            return training.train(
                params, self.dtrain, n_rounds, evals=evals, callbacks=hooks, **rest
            )
        finally:
            self._release()
            if self._booster is not None:
                self._booster.__class__ = Booster
                del vars(self._booster)["_fit"]

    def _spread(self, matrix: Any, argument: str, with_ref: bool = False) -> Spread:
        if not isinstance(matrix, DaskDMatrix):
            raise TypeError(
                f"Invalid type for the `{argument}`: {type(matrix).__name__}; wrap Dask "
                "collections in a DaskDMatrix."
            )
        if matrix not in self._matrices:
            ref = self._spread(matrix.ref, "ref", True) if with_ref and matrix.ref else None
            self._matrices[matrix] = Spread(self._client, matrix, ref)
        return self._matrices[matrix]

    def _release(self) -> None:
        for matrix in self._matrices.values():
            matrix.close()

    def before_training(self, model: Booster) -> Booster:
        # The same object, as other callbacks may have kept it.
        self._booster, model.__class__, vars(model)["_fit"] = model, _ClusterBooster, self
        return model

    def persist(self, step: Callable[[], T], forget: Callable[[], Any] = lambda: None) -> T:
        """Take a step, again on new shards whenever a worker is lost."""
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


class _ClusterBooster(Booster):
    """A round or an evaluation that fails leaves the model as it was, so it can be repeated."""

    _fit: Fit

    def update(self, dtrain: Any, iteration: int, fobj: CustomObjective | None = None) -> None:
        if self.params.subsample < 1 and not dtrain.is_sampled:
            dtrain.is_sampled = True
            self.reset()
        self._fit.persist(lambda: Booster.update(self, dtrain, iteration, fobj), self.reset)

    def evaluate(
        self, evals: Evals, feval: Metric | None = None, output_margin: bool = True
    ) -> list[tuple[str, str, float]]:
        def step() -> list[tuple[str, str, float]]:
            self._session_for(self._fit.dtrain, custom=True)
            return Booster.evaluate(self, evals, feval, output_margin)

        return self._fit.persist(step, self.reset)

    def predict(self, data: Any, **options: Any) -> np.ndarray:
        if not isinstance(data, Spread):
            return super().predict(data, **options)
        session = self._session_for(self._fit.dtrain, custom=True)
        margins = session.trainer.scores(data).margins()
        return shaped(margins, None if options["output_margin"] else session.objective, False)

    def _with_model(self, model: Any) -> Any:
        """Copies, slices and pickles are ordinary boosters."""
        other: Booster = super()._with_model(model)
        other.__class__ = Booster
        return other

    def _own_fields(self) -> dict[str, Any]:
        return {name: value for name, value in super()._own_fields().items() if name != "_fit"}

    def __reduce__(self) -> tuple:
        return Booster, (), self.__getstate__()
