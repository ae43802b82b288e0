"""Settings that apply to every call made from the current thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

from fastimpl.runtime.errors import XGBoostError
from fastimpl.runtime.settings import DEFAULTS, settings


def get_config() -> dict[str, Any]:
    """A copy of the current settings."""
    return dict(settings.get())


def set_config(**new_config: Any) -> None:
    """Set `verbosity` (0 silences warnings and the progress bar) or the default `nthread`.

    `use_rmm` and `use_cuda_async_pool` are kept but change nothing. None leaves a setting alone.
    """
    changes = {name: value for name, value in new_config.items() if value is not None}
    for name, value in changes.items():
        if name not in DEFAULTS:
            raise XGBoostError(
                f"Unknown global parameters: {{ {name} }}; use one of {', '.join(DEFAULTS)}."
            )
        if not isinstance(value, Integral):
            raise XGBoostError(f"{name}={value!r} is not a whole number; pass {DEFAULTS[name]}.")
        changes[name] = type(DEFAULTS[name])(value)
    if not 0 <= changes.get("verbosity", 0) <= 3:
        raise XGBoostError(f"verbosity={changes['verbosity']} is outside [0, 3]; pass 1.")
    settings.set(settings.get() | changes)


@contextmanager
def config_context(**new_config: Any) -> Iterator[None]:
    """`set_config` for the length of a `with` block."""
    before = settings.get()
    set_config(**new_config)
    try:
        yield
    finally:
        settings.set(before)
