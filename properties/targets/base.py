"""What the laws ask of a library."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import refimpl
from properties.divergence import Divergence, Refused, Skip
from properties.fitted import Fitted
from properties.problem import Problem, Setup

CAPABILITIES = {
    "xgboost_api": "XGBoost's Python API",
    "lockstep": "Lockstep's additions to that API",
    "exact": "Lockstep's exact arithmetic",
    "threads": "a choice of thread count",
    "instruction_sets": "a choice of instruction set",
    "devices": "a choice of device",
    "sparse": "input in other containers than arrays",
    "batches": "input in batches",
    "resume": "resuming from a saved model",
    "categorical": "categorical features",
    "ranking": "ranking objectives",
    "constraints": "monotone and interaction constraints",
}


class Target:
    """A library on a device, as the laws see it.

    To adapt a library, subclass this, list its `capabilities` (keys of `CAPABILITIES`) and
    implement `build`. `objectives` and `parameters` hold the XGBoost names that `build` translates.
    The constructor takes the `name` that `load_target` was given, and the `device` to train on.
    """

    capabilities: Collection[str] = ()
    objectives: Collection[str] | None = None  # None means all that the strategies know.
    parameters: Collection[str] | None = None  # None means all that the strategies know.
    exhaustive = True  # whether every node tries every feature
    symmetric = False  # whether all the nodes at one depth share a split
    library: Any = None  # the module, whose version reports show

    def __init__(self, name: str, device: str = "cpu") -> None:
        self.name, self.device = name, device
        self.forget()

    def build(self, problem: Problem, setup: Setup) -> Fitted:
        """Train on `problem` in the way that `setup` says, and return the model.

        A field of `setup` differs from its default only if the target has the matching capability.
        """
        raise NotImplementedError

    def version(self) -> str:
        """Return the library's version, for reports."""
        return getattr(self.library, "__version__", "")

    def devices(self) -> list[str]:
        """Return the devices that the library can use on this machine."""
        return ["cpu"]

    def check_device(self) -> None:
        """Raise ValueError if `device` is unusable, so that no law passes on a fallback device."""
        if self.device not in self.devices():
            raise ValueError(
                f"device={self.device!r} is not available to {self.name}; pass one of "
                f"{', '.join(self.devices())}."
            )

    def locate(self, attempts: list[tuple[Problem, Setup]]) -> Divergence | None:
        """Return the first stage at which one of the fits goes wrong, or None if unknown."""
        return None

    @property
    def exact(self) -> bool:
        """Whether the library follows docs/arithmetic.md, and so is compared bit for bit."""
        return "exact" in self.capabilities

    def require(self, *capabilities: str) -> None:
        """Raise `Skip` unless the target has all of `capabilities`."""
        if lacking := [CAPABILITIES[c] for c in sorted(capabilities) if c not in self.capabilities]:
            raise Skip(f"needs {' and '.join(lacking)}")

    def takes(self, parameter: str) -> bool:
        """Tell whether the library has a counterpart of one of XGBoost's parameters."""
        return self.parameters is None or parameter in self.parameters

    def offered(self, objectives: Iterable[str]) -> list[str]:
        """Return those of the objectives that the library has."""
        return [name for name in objectives if self.objectives is None or name in self.objectives]

    def lacks(self, problem: Problem) -> list[str]:
        """List the parameters, objective and features of `problem` that this target ignores."""
        lacking = [name for name in problem.params if name != "objective" and not self.takes(name)]
        if not self.offered([problem.objective]):
            lacking.append(problem.objective)
        used = {"categorical": problem.categorical.any(), "ranking": problem.qid is not None}
        return lacking + [CAPABILITIES[c] for c in used if used[c] and c not in self.capabilities]

    def forget(self) -> None:
        """Clear what was recorded about the last example, before the next one runs."""
        self.attempts: list[tuple[Problem, Setup]] = []
        self.curves: dict[str, list[float]] = {}
        self.fingerprints: dict[str, str] = {}
        self.grew_tree, self.difference = False, 0.0

    def fit(self, problem: Problem, setup: Setup = Setup()) -> Fitted:  # noqa: B008
        """Train on `problem` with `setup`, record the fit for the report and return the model.

        Raise `Refused`, which ends the example, if the problem is one that must be refused.
        """
        self.attempts.append((problem, setup))
        try:
            fitted = self.build(problem, setup)
        except ValueError as error:
            if self.exact and (cause := _cause_for_refusal(problem, setup)) and cause in str(error):
                raise Refused(str(error)) from error
            raise
        self.grew_tree |= fitted.model.has_split
        return fitted

    def train(self, params: dict[str, Any], data: Any, rounds: int, **options: Any) -> Any:
        """Call the library's own `train` on this device, and return the booster.

        `data` is one of the library's matrices. Training uses one thread unless `params` says
        otherwise. The law is skipped if the library lacks XGBoost's API.
        """
        self.require("xgboost_api")
        params = {"device": self.device, "nthread": 1, **params}
        booster = self.library.train(params, data, rounds, **{"verbose_eval": False, **options})
        self.grew_tree = self.grew_tree or any("yes=" in tree for tree in booster.get_dump())
        return booster


def _cause_for_refusal(problem: Problem, setup: Setup) -> str | None:
    """Return the words with which the reference refuses the problem as unlearnable, if it does."""
    try:
        train_reference(problem, setup.renewal)
    except refimpl.Unlearnable as error:
        return str(error)
    return None


def train_reference(
    problem: Problem, renewal: dict[str, Any] | None = None, **options: Any
) -> refimpl.Model:
    """Call `refimpl.train` on the problem, with these further arguments and `Setup.renewal`."""
    if renewal is not None:
        options["renew"] = train_reference(problem)
        problem = replace(problem, X=problem.X[::-1]).with_params(**renewal)
    names = ("weight", "qid", "base_margin", "feature_types", "feature_weights")
    options |= {name: getattr(problem, name) for name in names}
    obj = problem.custom_gradients if problem.custom_loss else None
    return refimpl.train(
        problem.params, problem.X, problem.reference_labels, problem.rounds, obj=obj, **options
    )
