"""What a model relies on that readers of XGBoost's files ignore, and so would score differently.

A reason is a clause for an error message, or None if the model has no such feature.
"""

from fastimpl.formats.levels import is_storable
from fastimpl.model.ensemble import Model
from fastimpl.model.vectors import has_vectors
from fastimpl.params import Params


def refuse(reader: str, advice: str, *reasons: str | None) -> None:
    """Raise a ValueError that gives the reasons why `reader` would go wrong, if there are any."""
    if found := list(filter(None, reasons)):
        raise ValueError(f"{reader} would misread this model: {'; '.join(found)}. {advice}")


def for_xgboost(model: Model, params: Params, is_classifier: bool) -> list[str | None]:
    """List the reasons that apply to XGBoost itself, apart from missing markers."""
    reasons = [_precision(model), levels(model)]
    if is_classifier:
        is_raw = params.objective == "binary:logitraw"
        reasons += [class_labels(model), "its classes part at a margin of 0" if is_raw else None]
    return reasons


def markers_of(model: Model) -> list[float]:
    """Return the values besides NaN that are missing to the estimator that fitted the model."""
    notes = model.estimator
    zeros = [0.0] if notes.get("zeros") == "missing" else []
    return sorted({value for value in (*zeros, notes.get("missing")) if value is not None})


def markers(model: Model, allowed: int = 0) -> str | None:
    """Report the missing markers, if there are more than the `allowed` number."""
    if len(values := markers_of(model)) <= allowed:
        return None
    cause = " after its fit on sparse data" if model.estimator.get("zeros") == "missing" else ""
    return f"it takes {' and '.join(f'{value:g}' for value in values)} as missing{cause}"


def class_labels(model: Model) -> str | None:
    """Report class labels other than 0, 1, 2 and so on. False and True count as 0 and 1."""
    classes = model.estimator.get("classes", [])
    if classes == list(range(len(classes))):
        return None
    return f"its classes are {classes!s:.80}, not numbers from 0"


def levels(model: Model) -> str | None:
    """Report categories that XGBoost's format cannot hold, and so cannot match by value."""
    schema = model.schema
    lost = (column for column, values in schema.levels.items() if not is_storable(values))
    if (column := next(lost, None)) is None:
        return None
    return f"the categories of {schema.label(column)} are neither text nor 64-bit integers"


def categorical_splits(model: Model) -> str | None:
    """Report splits on categories, for readers that know only thresholds."""
    return "it has categorical splits" if any(len(t.categories) for t in model.trees) else None


def trees(model: Model) -> str | None:
    """Report trees whose file, read as float32 thresholds, does not give the same margins."""
    if has_vectors(model.trees):
        return "it has vector leaves"
    return "it is linear, and has no trees" if model.linear is not None else _precision(model)


def _precision(model: Model) -> str | None:
    for tree in model.trees:
        if tree.remainders is not None:
            column = model.schema.label(int(tree.nodes["feature"][tree.remainders.argmax()]))
            return f"it splits {column} between values that are equal in float32"
    if times := model.schema.times:
        return f"{model.schema.label(min(times))} holds {times[min(times)]}s"
    return None
