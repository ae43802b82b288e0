"""What the laws ask of a library."""

from collections.abc import Collection
from typing import Any

from properties.divergence import Divergence, Skip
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
    """A library on a device. An adapter lists its capabilities and implements `build`."""

    capabilities: Collection[str] = ()
    objectives: Collection[str] | None = None  # None for all that the strategies know
    parameters: Collection[str] | None = None  # likewise
    exhaustive = True  # whether every node tries every feature
    library: Any = None  # the module, if it has XGBoost's API

    def __init__(self, name: str, device: str = "cpu") -> None:
        self.name, self.device = name, device
        self.forget()

    def build(self, problem: Problem, setup: Setup) -> Fitted:
        """Train. `setup` leaves its defaults only where the capabilities allow."""
        raise NotImplementedError

    def version(self) -> str:
        return getattr(self.library, "__version__", "")

    def devices(self) -> list[str]:
        """Those that can be used on this machine."""
        return ["cpu"]

    def check_device(self) -> None:
        """Raise ValueError if `device` cannot be used: no law may pass on another in its place."""
        if self.device not in self.devices():
            raise ValueError(
                f"device={self.device!r} is not available to {self.name}; pass one of "
                f"{', '.join(self.devices())}."
            )

    def locate(self, attempts: list[tuple[Problem, Setup]]) -> Divergence | None:
        """The first stage at which one of these runs goes wrong, if the target can tell."""
        return None

    @property
    def exact(self) -> bool:
        return "exact" in self.capabilities

    def require(self, *capabilities: str) -> None:
        if lacking := [CAPABILITIES[c] for c in sorted(capabilities) if c not in self.capabilities]:
            raise Skip(f"needs {' and '.join(lacking)}")

    def lacks(self, problem: Problem) -> list[str]:
        """What the problem uses that this target would not honour."""
        known = {"objective", *(problem.params if self.parameters is None else self.parameters)}
        lacking = [name for name in problem.params if name not in known]
        if self.objectives is not None and problem.objective not in self.objectives:
            lacking.append(problem.objective)
        used = {"categorical": problem.categorical.any(), "ranking": problem.qid is not None}
        return lacking + [CAPABILITIES[c] for c in used if used[c] and c not in self.capabilities]

    def forget(self) -> None:
        """Start the record of a new example."""
        self.attempts: list[tuple[Problem, Setup]] = []
        self.curves: dict[str, list[float]] = {}
        self.fingerprints: dict[str, str] = {}
        self.grew_tree, self.difference = False, 0.0

    def fit(self, problem: Problem, setup: Setup = Setup()) -> Fitted:  # noqa: B008
        """Train, and keep a record for the report."""
        self.attempts.append((problem, setup))
        fitted = self.build(problem, setup)
        self.grew_tree |= fitted.model.has_split
        return fitted

    def train(self, params: dict[str, Any], data: Any, rounds: int, **options: Any) -> Any:
        """The library's own `train`, on this device."""
        self.require("xgboost_api")
        params = {"device": self.device, "nthread": 1, **params}
        booster = self.library.train(params, data, rounds, **{"verbose_eval": False, **options})
        self.grew_tree = self.grew_tree or any("yes=" in tree for tree in booster.get_dump())
        return booster
