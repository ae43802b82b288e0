"""Treelite, which reads the trees of a model file and nothing else in it."""

from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from fastimpl.booster import Booster
from fastimpl.dropin.tools.common import wrap
from fastimpl.foreign import differences
from fastimpl.formats.state import STATE


def adapt(frontend: ModuleType) -> None:
    """Refuse the models that Treelite would score differently, by whichever way they come."""
    wrap(frontend, "load_xgboost_model", _from_file)
    for name in ("from_xgboost_json", "from_xgboost_ubjson"):  # `from_xgboost` calls the second.
        wrap(frontend, name, _from_content)


def _from_file(original: Callable[..., Any], filename: Any, **options: Any) -> Any:
    result = original(filename, **options)
    _check(Path(filename).expanduser().read_bytes())
    return result


def _from_content(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    content = next(v for v in (*args, *kwargs.values()) if isinstance(v, str | bytes | bytearray))
    _check(content.encode() if isinstance(content, str) else content)
    return result


def _check(content: bytes | bytearray) -> None:
    if STATE.encode() in content:  # Otherwise it is XGBoost's own model, perhaps of another kind.
        model = Booster(model_file=content).model
        advice = "Train with NaN for missing values, or score it with this library."
        differences.refuse("Treelite", advice, differences.trees(model), differences.markers(model))
