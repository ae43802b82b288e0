"""The adapter for any module with XGBoost's API."""

import importlib
import json
import os
import tempfile
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from properties.models import read_model
from properties.problem import Problem, Setup
from properties.targets.base import Fitted, Target
from properties.targets.containers import CONTAINERS

# A module has each of these capabilities only if it has the names listed.
_NAMES = {"batches": ("DataIter", "QuantileDMatrix"), "resume": ("Booster",)}
_ALWAYS = {"xgboost_api", "threads", "devices", "sparse", "categorical", "ranking", "constraints"}


class XGBoostApi(Target):
    """The target for a module with XGBoost's API, which is imported as `module` or else `name`.

    Capabilities are inferred from the module's names. A subclass adds others, such as "exact", in
    `extra_capabilities`.
    """

    extra_capabilities: Collection[str] = ()

    def __init__(self, name: str, device: str = "cpu", module: str | None = None) -> None:
        super().__init__(name, device)
        self.library = importlib.import_module(module or name)
        if not (hasattr(self.library, "train") and hasattr(self.library, "DMatrix")):
            raise AttributeError("it has no `train` and `DMatrix`")
        found = {c for c, names in _NAMES.items() if all(hasattr(self.library, n) for n in names)}
        self.capabilities = {*_ALWAYS, *found, *self.extra_capabilities}

    def check_device(self) -> None:
        """Train once and ask which device ran, as XGBoost falls back to the CPU with a warning."""
        if self.device == "cpu":
            return
        booster = self.train({"verbosity": 0}, self.library.DMatrix(np.eye(2), [0, 1]), 1)
        used = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
        if not used.startswith(self.device):
            raise ValueError(f"{self.name} ran device={self.device!r} on {used!r}; pass that.")

    def build(self, problem: Problem, setup: Setup) -> Fitted:
        params = problem.params | {"nthread": setup.threads, "verbosity": 0}
        params["validate_parameters"] = False  # A problem may hold parameters that nothing reads.
        params["device"] = setup.device or self.device
        history: dict[str, list[float]] = {}
        with ExitStack() as cleanup:
            data = self.matrix(problem, setup, cleanup)
            evals = [(data, "train")]
            if setup.held_out:
                unseen = replace(problem, X=problem.unseen_rows())
                evals.append((self.matrix(unseen, setup, cleanup, ref=data), "test"))
            if setup.used_before is not None:
                self._train(problem, params | setup.used_before, evals, 1, None, {})
            booster = None
            if setup.resume_after:
                first = params | (setup.before_resuming or {})
                booster = self._train(problem, first, evals, setup.resume_after, None, history)
                booster = self.library.Booster(model_file=booster.save_raw())
            rounds = problem.rounds - setup.resume_after
            booster = self._train(problem, params, evals, rounds, booster, history)
            if setup.renewal is not None:
                evals = [
                    (self.matrix(replace(problem, X=problem.X[::-1]), setup, cleanup), "train")
                ]
                params, history = params | setup.renewal | {"process_type": "update"}, {}
                booster = self._train(problem, params, evals, problem.rounds, booster, history)
            del data, evals  # The matrices may hold files in the folder that `cleanup` removes.

        def predict(X: np.ndarray, output_margin: bool) -> np.ndarray:
            matrix = self.library.DMatrix(
                **self._features(problem, X, setup), nthread=setup.threads
            )
            return np.array(booster.predict(matrix, output_margin=output_margin))

        return Fitted(problem, setup, read_model(booster), predict, history, booster)

    def _train(
        self, problem: Problem, params: dict, evals: list, rounds: int, start: Any, history: dict
    ) -> Any:
        result: dict[str, dict[str, list[float]]] = {}
        booster = self.library.train(
            params,
            evals[0][0],
            rounds,
            evals=evals,
            evals_result=result,
            verbose_eval=False,
            xgb_model=start,
            obj=(lambda m, _: problem.custom_gradients(m)) if problem.custom_loss else None,
        )
        for name, metrics in result.items():
            for metric, values in metrics.items():
                history.setdefault(f"{name}-{metric}", []).extend(map(float, values))
        return booster

    def _features(self, problem: Problem, X: np.ndarray, setup: Setup) -> dict[str, Any]:
        return {"data": CONTAINERS[setup.container](X), "feature_types": problem.feature_types}

    def _arguments(self, problem: Problem, setup: Setup) -> dict[str, Any]:
        names = ("weight", "qid", "base_margin", "feature_weights")
        fields = problem.targets | {name: getattr(problem, name) for name in names}
        return self._features(problem, problem.X, setup) | fields

    def matrix(self, problem: Problem, setup: Setup, cleanup: ExitStack, ref: Any = None) -> Any:
        """Build the matrix that `setup` asks for. `cleanup` removes any files that it needs."""
        options: dict[str, Any] = {"nthread": setup.threads, "enable_categorical": True}
        if setup.matrix != "DMatrix":
            options |= {"max_bin": problem.params.get("max_bin", 256), "ref": ref}
        make = getattr(self.library, setup.matrix)
        if not setup.batch_ends:
            return make(**self._arguments(problem, setup), **options)
        paging: dict[str, Any] = {}
        if setup.matrix == "ExtMemQuantileDMatrix":
            prefix = os.path.join(cleanup.enter_context(tempfile.TemporaryDirectory()), "cache")
            paging = {"cache_prefix": prefix, "min_cache_page_bytes": 1}  # a page for each batch
        ends = pairwise([0, *setup.batch_ends, len(problem.X)])
        batches = [self._arguments(problem.take(slice(*rows)), setup) for rows in ends]
        return make(_iterator(self.library, batches, paging), **options)


def _iterator(library: Any, batches: list[dict[str, Any]], options: dict[str, Any]) -> Any:
    class Batches(library.DataIter):
        position = 0

        def reset(self) -> None:
            self.position = 0

        def next(self, input_data: Any) -> bool:
            if self.position == len(batches):
                return False
            input_data(**batches[self.position])
            self.position += 1
            return True

    return Batches(**options)
