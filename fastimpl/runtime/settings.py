"""The global settings, which each thread has its own copy of. `fastimpl.config` changes them."""

from contextvars import ContextVar
from typing import Any

DEFAULTS = {"nthread": 0, "use_cuda_async_pool": False, "use_rmm": False, "verbosity": 1}
settings: ContextVar[dict[str, Any]] = ContextVar("settings", default=DEFAULTS)
