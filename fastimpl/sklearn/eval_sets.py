"""The `eval_set` of `fit`, and the arguments that go with it."""

from collections.abc import Mapping, Sequence
from typing import Any

# This maps each field of an evaluation matrix to the argument of `fit` that gives it.
_EVAL_ARGUMENTS = {
    "weight": "sample_weight_eval_set",
    "base_margin": "base_margin_eval_set",
    "group": "eval_group",
    "qid": "eval_qid",
}


def evaluation_fields(
    training_fields: dict[str, Any],
    eval_set: Sequence[tuple[Any, Any]] | None,
    eval_fields: Mapping[str, Sequence[Any] | None],
) -> list[dict[str, Any]]:
    """Return the data, label and other fields of each evaluation set.

    A set that is the training set gets `training_fields` itself, so that one matrix serves both.
    """
    sets = [{"data": X, "label": y} for X, y in eval_set or ()]
    for field, values in eval_fields.items():
        if values is not None and len(values) != len(sets):
            raise ValueError(
                f"{_EVAL_ARGUMENTS[field]}'s length does not equal `eval_set`'s length, expecting "
                f"{len(sets)}, got {len(values)}" + ("." if sets else ": `eval_set` is not set.")
            )
        for number, fields in enumerate(sets):
            fields[field] = None if values is None else values[number]
    return [
        training_fields if all(v is training_fields[k] for k, v in fields.items()) else fields
        for fields in sets
    ]
