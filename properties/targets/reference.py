"""The adapter for `refimpl`."""

from typing import Any

import refimpl
from properties.models import read_model
from properties.problem import Problem, Setup
from properties.targets.base import Fitted, Target, train_reference


class Reference(Target):
    capabilities = ("exact", "categorical", "ranking", "constraints")

    def build(self, problem: Problem, setup: Setup) -> Fitted:
        return fit_reference(problem, setup)


def fit_reference(problem: Problem, setup: Setup, **options: Any) -> Fitted:
    """Train `refimpl` on the problem. Of `setup`, it reads only what changes the results."""
    rows = {name: getattr(problem, name) for name in ("weight", "qid", "base_margin")}
    if setup.held_out:
        options["evals"] = {
            "test": refimpl.Dataset(problem.unseen_rows(), problem.reference_labels, **rows)
        }
    if first := setup.before_resuming:
        options["schedule"] = lambda round_: first if round_ < setup.resume_after else {}
    model = train_reference(problem, setup.renewal, **options)
    history = {
        f"{name}-{metric}": list(map(float, values))
        for name, metrics in model.history.items()
        for metric, values in metrics.items()
    }
    return Fitted(
        problem,
        setup,
        read_model(model),
        lambda X, output_margin: model.predict(X, output_margin=output_margin),
        history,
        model,
    )
