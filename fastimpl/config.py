"""Settings that apply to every call made from the current thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from typing import Any

_DEFAULTS = {"nthread": 0, "use_cuda_async_pool": False, "use_rmm": False, "verbosity": 1}
_settings: ContextVar[dict[str, Any]] = ContextVar("settings", default=_DEFAULTS)


def get_config() -> dict[str, Any]:
    """A copy of the current settings."""
    return dict(_settings.get())


def set_config(**new_config: Any) -> None:
    """Set `verbosity` (0 silences warnings and the progress bar) or the default `nthread`.

    `use_rmm` and `use_cuda_async_pool` are kept but change nothing. None leaves a setting alone.
    """
    from fastimpl.errors import XGBoostError  # which reads the verbosity from this module

    changes = {name: value for name, value in new_config.items() if value is not None}
    for name, value in changes.items():
        if name not in _DEFAULTS:
            raise XGBoostError(
                f"Unknown global parameters: {{ {name} }}; use one of {', '.join(_DEFAULTS)}."
            )
        if not isinstance(value, Integral):
            raise XGBoostError(f"{name}={value!r} is not a whole number; pass {_DEFAULTS[name]}.")
        changes[name] = type(_DEFAULTS[name])(value)
    if not 0 <= changes.get("verbosity", 0) <= 3:
        raise XGBoostError(f"verbosity={changes['verbosity']} is outside [0, 3]; pass 1.")
    _settings.set(_settings.get() | changes)


@contextmanager
def config_context(**new_config: Any) -> Iterator[None]:
    """`set_config` for the length of a `with` block."""
    before = _settings.get()
    set_config(**new_config)
    try:
        yield
    finally:
        _settings.set(before)
