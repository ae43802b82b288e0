"""The seed, the disk cache and the argument checks that the generators share."""

import functools
import importlib
import importlib.metadata
from collections.abc import Callable
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import Any

import platformdirs

SEED = 1994
CACHE_LIMIT = "1G"

type Library = ModuleType | str


def resolve(library: Library) -> Any:
    return importlib.import_module(library) if isinstance(library, str) else library


def check_fraction(name: str, value: float | Real) -> float:
    if not 0 <= float(value) <= 1:
        raise ValueError(f"{name}={value} is outside [0, 1]; pass a fraction such as 0.5.")
    return float(value)


def cached[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a generator to keep its results on disk. No file is made before the first call."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return _on_disk(function, platformdirs.user_cache_path("lockstep"))(*args, **kwargs)

    return call


@functools.cache
def _on_disk(function: Callable[..., Any], root: Path) -> Callable[..., Any]:
    return _memory(root).cache(function)


@functools.cache
def _memory(root: Path) -> Any:
    import joblib

    # Environments share the cache, and releases of NumPy or SciPy may not share pickles.
    versions = [importlib.metadata.version(name) for name in ("numpy", "scipy")]
    memory = joblib.Memory(root / "-".join(["generators", *versions]), verbose=0)
    memory.reduce_size(bytes_limit=CACHE_LIMIT)
    return memory
