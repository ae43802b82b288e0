"""The adapter for `fastimpl`, which can also trace a fit to find where it goes wrong."""

import os
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np

import refimpl
from fastimpl.backends.registry import get_backend, list_devices
from fastimpl.engine.observer import observing
from fastimpl.runtime.processor import ISA_VARIABLE, OVERSUBSCRIBE_VARIABLE
from properties import tracing
from properties.divergence import Divergence
from properties.problem import Problem, Setup
from properties.targets.base import Fitted
from properties.targets.reference import fit_reference
from properties.targets.xgboost_api import XGBoostApi


class Engine(XGBoostApi):
    extra_capabilities = ("lockstep", "exact", "instruction_sets")

    def __init__(self, name: str = "fastimpl", device: str = "cpu") -> None:
        super().__init__(name, device, module="fastimpl")

    def version(self) -> str:
        return self.library.build_info()["lockstep"] or ""

    def devices(self) -> list[str]:
        return [status.device for status in list_devices() if not status.problem]

    def check_device(self) -> None:
        get_backend(self.device)

    def build(self, problem: Problem, setup: Setup) -> Fitted:
        with _environment(setup):
            fitted = super().build(problem, setup)

        def predict(X: np.ndarray, output_margin: bool) -> np.ndarray:
            with _environment(setup):
                return fitted.predictor(X, output_margin)

        return replace(fitted, predictor=predict)

    def locate(self, attempts: list[tuple[Problem, Setup]]) -> Divergence | None:
        """Repeat each fit beside the reference, and return the first divergence.

        If two fits differ from each other, at least one of them differs from the reference.
        """
        for problem, setup in attempts:
            if found := self.locate_in_cuts(problem, setup) or self._locate_in_run(problem, setup):
                if found.feature is not None and problem.feature_names:
                    return replace(found, feature_name=problem.feature_names[found.feature])
                return found
        return None

    def locate_in_cuts(self, problem: Problem, setup: Setup) -> Divergence | None:
        """Return the first cut or bin of the problem's matrix that differs from the reference's."""
        max_bin, weight = problem.params.get("max_bin", 256), problem.row_weights
        expected = refimpl.quantile_cuts(
            problem.X, max_bin, weight=weight, feature_types=problem.feature_types
        )
        with _environment(setup), ExitStack() as cleanup:
            matrix = self.matrix(problem, setup, cleanup)
            if matrix.marked_schema(max_bin).marks:
                return None  # The two libraries number wide values in different ways.
            backend = get_backend(setup.device or self.device, setup.threads)
            pages = matrix.training_pages(backend, max_bin, matrix.schema)
            return tracing.in_cuts(pages[0].cuts, expected) or tracing.in_bins(
                pages, problem, expected
            )

    def _locate_in_run(self, problem: Problem, setup: Setup) -> Divergence | None:
        wanted = tracing.ReferenceTrace()
        expected, found = fit_reference(problem, setup, observe=wanted.observe), None
        trace = tracing.EngineTrace()
        with observing(trace), suppress(Exception):  # The run may fail after it diverges.
            found = self.build(problem, setup)
        has_histograms = problem.params.get("tree_method") != "exact" and not setup.renewal
        return (tracing.in_trees(trace, wanted, expected) if has_histograms else None) or (
            tracing.in_results(found, expected) if found else None
        )


def _environment(setup: Setup) -> Any:
    name = setup.instruction_set
    # A law may ask for more threads than there are cores.
    variables = {OVERSUBSCRIBE_VARIABLE: "1"} if setup.threads > 1 else {}
    variables |= {ISA_VARIABLE: name} if name else {}
    return mock.patch.dict(os.environ, variables) if variables else nullcontext()
