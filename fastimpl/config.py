"""Settings that apply to every call made from the current thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

from fastimpl.runtime.errors import XGBoostError
from fastimpl.runtime.settings import DEFAULTS, settings


def get_config() -> dict[str, Any]:
    """Return a copy of this thread's settings, which `set_config` describes."""
    return dict(settings.get())


def set_config(**new_config: Any) -> None:
    """Change settings for the current thread. A value of None leaves a setting as it is.

    Args:
        verbosity: From 0 to 3. At 0, warnings and the progress bar are silenced.
        nthread: The default number of threads, where 0 means all usable cores.
        use_rmm, use_cuda_async_pool: Are stored, but have no effect.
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
    """Apply `set_config` inside a `with` block, and restore the earlier settings afterwards."""
    before = settings.get()
    set_config(**new_config)
    try:
        yield
    finally:
        settings.set(before)
