"""Calling conventions that programs written for XGBoost rely on."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from fastimpl.runtime.errors import warn


def keywords_by_position[Function: Callable[..., Any]](function: Function) -> Function:
    """Let keyword-only arguments be passed by position, with XGBoost's FutureWarning.

    As there, a value given by position replaces one given by keyword.
    """
    code = function.__code__
    n_positional = code.co_argcount
    keywords = code.co_varnames[n_positional : n_positional + code.co_kwonlyargcount]

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not n_positional < len(args) <= n_positional + len(keywords):
            return function(*args, **kwargs)
        extra = dict(zip(keywords, args[n_positional:], strict=False))
        warn(f"Pass `{', '.join(extra)}` as keyword args.", FutureWarning)
        return function(*args[:n_positional], **kwargs | extra)

    return cast(Function, call)


def frame_if_possible(table: Any, columns: list[str] | None = None) -> Any:
    """Return `table` as a pandas frame, or unchanged if pandas is not installed."""
    try:
        import pandas as pd
    except ImportError:
        return table
    return pd.DataFrame(table, columns=columns)
