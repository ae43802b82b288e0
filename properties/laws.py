"""Declare a law, and list those of this package."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from hypothesis import strategies as st

from properties.problem import Problem
from properties.targets import Target


@dataclass(frozen=True)
class Law:
    """A function of a target and drawn values that raises where the target breaks the law."""

    function: Callable[..., None]
    strategies: dict[str, st.SearchStrategy]
    examples: int
    needs: frozenset[str]
    trains: bool
    applies_to: Callable[[Problem], bool] | None
    slow: bool

    @property
    def name(self) -> str:
        return self.function.__name__.removeprefix("test_")

    @property
    def statement(self) -> str:
        return (inspect.getdoc(self.function) or "").partition("\n")[0].replace("`", "")

    def __call__(self, impl: Target, **case: Any) -> None:
        self.function(impl, **case)


def law(
    *,
    examples: int = 20,
    needs: Collection[str] = (),
    trains: bool = True,
    applies_to: Callable[[Problem], bool] | None = None,
    slow: bool = False,
    **strategies: st.SearchStrategy,
) -> Callable[[Callable[..., None]], Law]:
    """Make a law of a function. Each further keyword is the strategy of one of its arguments.

    `examples` is the count in the quick profile, and `needs` the capabilities that a target must
    have. A law that `trains` fails unless some example grows a tree with a split. `applies_to`
    says which of a user's own problems can stand in for the argument `problem`. The command's
    quick profile skips a `slow` law unless it is named.
    """
    return lambda function: Law(
        function, strategies, examples, frozenset(needs), trains, applies_to, slow
    )


def all_laws() -> dict[str, Law]:
    """Those of the `test_` modules of this package, by name."""
    package = importlib.import_module("properties")
    names = [m.name for m in pkgutil.iter_modules(package.__path__) if m.name.startswith("test_")]
    modules = [importlib.import_module(f"properties.{name}") for name in names]
    return {v.name: v for module in modules for v in vars(module).values() if isinstance(v, Law)}


def any_problem(problem: Problem) -> bool:
    """The `applies_to` of a law that holds for whatever a user brings."""
    return True
