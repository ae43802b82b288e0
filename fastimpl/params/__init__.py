"""Training parameters, validated against the table in table.py."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastimpl.config import get_config
from fastimpl.params.checks import check_unknown
from fastimpl.params.kinds import Unsupported
from fastimpl.params.table import (
    BY_ANY_NAME,
    LINEAR_DEFAULTS,
    PARAMETERS,
    PORTABLE,
    STEP_LIMITS,
    TREES,
    WITHOUT_EFFECT,
    Parameter,
)
from fastimpl.params.updater import grower_of, implied_by, steps_of
from fastimpl.runtime.errors import XGBoostError

type RawParams = Mapping[str, Any] | Iterable[tuple[str, Any]]

_DEFAULTS = {name: row.default for name, row in PARAMETERS.items()}
_NOT_A_SUBSET = "Constrained features are not a subset of training data feature names"


class Params:
    """Every training parameter as an attribute, under its canonical name. It is never modified.

    The canonical name is the `name` of the parameter's row in the table, as opposed to an alias.
    """

    def __init__(self, given: Mapping[str, Any]) -> None:
        """Take validated values by canonical name. For user input, call `parse_params`."""
        self.__dict__.update(_DEFAULTS)
        self.is_linear: bool = given.get("booster") == "gblinear"
        if self.is_linear:
            self.__dict__.update(LINEAR_DEFAULTS)
        self.__dict__.update(given)
        self.given = given
        self.updater_steps = steps_of(self.updater)
        self.nthread: int = max(given.get("nthread", 0), 0) or max(get_config()["nthread"], 0)
        if self.objective in STEP_LIMITS:
            self.max_delta_step: float = given.get("max_delta_step", STEP_LIMITS[self.objective])

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @property
    def has_dropout(self) -> bool:
        return not self.is_linear and (self.rate_drop > 0 or self.one_drop)

    def has_vector_leaves(self, n_outputs: int) -> bool:
        """Tell whether the outputs share their trees. A lone output's trees are ordinary ones."""
        return self.multi_strategy == "multi_output_tree" and n_outputs > 1 and not self.is_linear

    @property
    def refreshes_new_trees(self) -> bool:
        """Whether `refresh` follows a grower. A lone `prune` would find nothing to remove."""
        return self.process_type == "default" and "refresh" in self.updater_steps[1:]

    def __reduce__(self) -> tuple[Any, ...]:
        return Params, (self.given,)

    def updated(self, raw: RawParams) -> "Params":
        """Return a copy with the parameters in `raw` validated and set. None values are skipped."""
        changes, unknown = _read_all(raw.items() if isinstance(raw, Mapping) else raw)
        implied = {"objective": "multi:softmax"} if changes.get("num_class", 0) > 1 else {}
        params = Params({**implied, **self.given, **changes})
        if unknown and params.validate_parameters:
            check_unknown(unknown, params.verbosity)
        return params

    @property
    def most_bins(self) -> int:
        """The most bins of a numeric column. The exact method has one for each value."""
        return 2**31 - 1 if self.tree_method == "exact" else self.max_bin

    def portable(self) -> dict[str, Any]:
        """Return the parameters for a model file: those of PORTABLE that are not the default."""
        defaults = Params({"objective": self.objective, "booster": self.booster})
        kept = {
            name: getattr(self, name)
            for name in PORTABLE
            if getattr(self, name) != getattr(defaults, name)
        }
        if self.refreshes_new_trees:  # The grower's name must not tell of the device.
            steps = grower_of(self.tree_method), *self.updater_steps[1:]
            kept |= {"updater": ",".join(steps), "refresh_leaf": self.refresh_leaf}
        return kept

    def over(self, stored: "Params", keep_training: bool) -> "Params":
        """Combine a file's training parameters with this object's device and thread settings.

        Every parameter that files do not store is kept. With `keep_training`, the tree parameters
        and `eval_metric` that were set on this object also override the file's.
        """
        training = {"eval_metric", *(row.name for row in TREES)} if keep_training else set()
        kept = {k: v for k, v in self.given.items() if k not in PORTABLE or k in training}
        return Params({**stored.given, **kept})

    def changes_from(self, other: "Params") -> set[str]:
        """Return the names of the parameters whose values differ from those in `other`."""
        names = {"nthread", *self.given, *other.given}
        return {name for name in names if getattr(self, name) != getattr(other, name)}

    def monotone(self, names: Sequence[str] | None, n_features: int) -> np.ndarray:
        """Return each feature's monotone constraint (-1, 0 or 1), as int8 (features,).

        Features past the end of a short sequence are unconstrained, as in XGBoost.
        """
        given = self.monotone_constraints
        directions = np.zeros(n_features, np.int8)
        if isinstance(given, dict):
            directions[_positions(given, names, "monotone_constraints")] = list(given.values())
        elif len(given) > n_features:
            raise XGBoostError(
                f"monotone_constraints has {len(given)} entries, but the data has {n_features} "
                "features; pass one entry per feature."
            )
        else:
            directions[: len(given)] = given
        return directions

    def interaction_groups(
        self, names: Sequence[str] | None, n_features: int
    ) -> list[list[int]] | None:
        """Return each interaction group as ascending feature numbers, or None if there are none."""
        groups = self.interaction_constraints
        features = [feature for group in groups for feature in group]
        numbers = dict(
            zip(features, _positions(features, names, "interaction_constraints"), strict=True)
        )
        if max(numbers.values(), default=-1) >= n_features:
            raise XGBoostError(
                f"interaction_constraints names feature {max(numbers.values())}, but the data has "
                f"{n_features} features; count them from 0."
            )
        return [sorted({numbers[feature] for feature in group}) for group in groups] or None


def parse_params(raw: RawParams | None = None) -> Params:
    """Validate a mapping or pairs, under any of XGBoost's names, and fill in the defaults."""
    return Params({}).updated(raw or {})


def _read_all(pairs: Iterable[tuple[str, Any]]) -> tuple[dict[str, Any], list[str]]:
    values: dict[str, Any] = {}
    spelled: dict[str, str] = {}
    unknown, wants_gpu = [], False
    for name, raw in pairs:
        row = BY_ANY_NAME.get(name)
        if raw is None or name in WITHOUT_EFFECT:
            continue
        if row is None:
            unknown.append(str(name))
            continue
        if name == "tree_method" and raw == "gpu_hist":
            raw, wants_gpu = "hist", True
        value = _read(row, name, raw)
        if name == "eval_metric":
            value = tuple(dict.fromkeys(values.get(name, ()) + value))
        elif spelled.get(row.name, name) != name and values[row.name] != value:
            raise XGBoostError(
                f"{spelled[row.name]}={values[row.name]!r} and {name}={value!r} are two names for "
                "one parameter; pass only one of them."
            )
        values[row.name], spelled[row.name] = value, name
    implied = implied_by(values.get("updater"))
    if implied["tree_method"]:  # As in XGBoost, `updater` overrides `tree_method`.
        values["tree_method"] = implied["tree_method"]
    if implied["device"] and not values.get("device", "").startswith(("cuda", "gpu")):
        values["device"] = implied["device"]
    if wants_gpu and not values.setdefault("device", "cuda").startswith(("cuda", "gpu")):
        raise XGBoostError(
            f"tree_method='gpu_hist' means device='cuda', but device={values['device']!r}; "
            "pass tree_method='hist'."
        )
    return values, unknown


def _read(row: Parameter, name: str, raw: Any) -> Any:
    try:
        return row.kind.read(raw)
    except Unsupported:
        note = f" {row.meaning}" if row.meaning.startswith("Use") else ""
        raise XGBoostError(f"{name}={raw!r} is not supported.{note}") from None
    except (ValueError, TypeError, OverflowError, RecursionError):
        advice = "valid values are" if getattr(row.kind, "choices", None) else "pass"
        raise XGBoostError(f"Invalid parameter {name}={raw!r:.200}; {advice} {row.kind}.") from None


def _positions(features: Iterable[Any], names: Sequence[str] | None, argument: str) -> list[int]:
    by_name = {name: position for position, name in enumerate(names or ())}
    try:
        return [by_name[feature] if isinstance(feature, str) else feature for feature in features]
    except KeyError as error:
        raise XGBoostError(f"{_NOT_A_SUBSET}: {argument} names {error}.") from None
