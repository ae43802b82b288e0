"""Giving our classes XGBoost's module names, which some tools check in place of the class."""

import copyreg
import pkgutil
from typing import Any

# This maps each renamed class to where it really is, as "module:name".
HOMES: dict[type, str] = {}


def rename(cls: type, module: str) -> None:
    """Make `cls` report that it comes from `module`. Pickles still name the class's real home.

    A pickle that named XGBoost's class would reach the real XGBoost in a later program, which
    cannot read our state.
    """
    home = HOMES[cls] = f"{cls.__module__}:{cls.__qualname__}"
    copyreg.pickle(cls, lambda self: (blank, (home,), self.__getstate__()))
    cls.__module__ = module


def blank(home: str) -> Any:
    """Return an instance with no state yet. Stored pickles name this function, so it must stay."""
    return object.__new__(pkgutil.resolve_name(home))
