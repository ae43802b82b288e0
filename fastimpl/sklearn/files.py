"""What an estimator adds to its booster's model file."""

import json

from fastimpl.booster import Booster
from fastimpl.engine.missing import MissingRule
from fastimpl.runtime.errors import XGBoostError


def annotated(booster: Booster, kind: str | None, rule: MissingRule) -> Booster:
    """Return a copy of the booster that records the kind of estimator and how it reads data."""
    booster = booster.copy()
    booster.set_attr(scikit_learn=json.dumps({"_estimator_type": kind}))
    notes = {k: v for k, v in booster.model.estimator.items() if k != "missing"}
    booster.model.estimator = notes | rule.notes() | {"zeros": rule.zeros}
    return booster


def check_kind(booster: Booster, kind: str | None) -> None:
    """Refuse a booster that another kind of estimator saved, and remove the record of its kind."""
    try:
        saved = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
    except (ValueError, AttributeError, RecursionError):
        raise XGBoostError("The model file's attribute scikit_learn is malformed.") from None
    if saved not in (None, kind):
        raise TypeError(
            f"Loading an estimator with different type. Expecting: {kind}, got: {saved}"
        )
    booster.set_attr(scikit_learn=None)
