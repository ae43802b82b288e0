"""The decorator that declares a law, and the list of this package's laws."""

import importlib
import pkgutil
from collections.abc import Callable, Collection

from hypothesis import strategies as st

from properties.check import Law
from properties.problem import Problem


def law(
    *,
    examples: int = 20,
    needs: Collection[str] = (),
    trains: bool = True,
    applies_to: Callable[[Problem], bool] | None = None,
    slow: bool = False,
    **strategies: st.SearchStrategy,
) -> Callable[[Callable[..., None]], Law]:
    """Return a decorator that turns a function of a target and drawn values into a `Law`.

    The function raises where the law is broken, and the first line of its docstring states the law.

    Parameters
    ----------
    examples
        How many cases the quick profile draws, besides the simplest.
    needs
        Keys of `properties.targets.CAPABILITIES`. The law is skipped if the target lacks one.
    trains
        If true, the law fails unless some example grows a tree with a split.
    applies_to
        A function that tells whether a user's own problem can be passed as the argument `problem`.
        Without it, `properties.verify` leaves the law out.
    slow
        If true, the quick profile of `lockstep verify` skips the law unless `--law` names it.
    **strategies
        The Hypothesis strategy for each of the function's arguments after the target.
    """
    return lambda function: Law(
        function, strategies, examples, frozenset(needs), trains, applies_to, slow
    )


def all_laws() -> dict[str, Law]:
    """Return the laws in the `test_` modules of this package, by name."""
    package = importlib.import_module("properties")
    names = [m.name for m in pkgutil.iter_modules(package.__path__) if m.name.startswith("test_")]
    modules = [importlib.import_module(f"properties.{name}") for name in names]
    return {v.name: v for module in modules for v in vars(module).values() if isinstance(v, Law)}


def any_problem(problem: Problem) -> bool:
    """Accept every problem. Pass this as `applies_to` if a law holds for any user's data."""
    return True
