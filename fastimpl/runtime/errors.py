"""The library's error, and its warnings."""

import inspect
import warnings

from fastimpl.runtime.settings import settings


class XGBoostError(ValueError):
    """Raised wherever XGBoost raises the class of this name."""


class FileError(OSError, XGBoostError):
    """A file could not be read or written. Handlers of either base class catch it."""


def warn(message: str, category: type[Warning] = UserWarning, verbosity: int | None = None) -> None:
    """Warn from the user's own line, unless `verbosity`, or else the global setting, is 0."""
    if (settings.get()["verbosity"] if verbosity is None else verbosity) == 0:
        return
    depth, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "fastimpl":
        depth, frame = depth + 1, frame.f_back
    warnings.warn(message, category, stacklevel=depth)
