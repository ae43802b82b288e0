"""Lets a harness watch the stages of training, to find the first one that goes wrong."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from fastimpl.backends.protocol import GrowthObserver, Part
from fastimpl.backends.records import TreeSetup
from fastimpl.model.tree import Tree


class Observer(GrowthObserver, Protocol):
    """Is told of each stage as it happens. It may read the part, but must not change it."""

    def gradients_computed(self, round: int, part: Part) -> None:
        """The part holds a round's gradients, from which no rows have been sampled yet."""

    def tree_started(self, tree: int, setup: TreeSetup) -> None:
        """The round's tree of this number is about to grow."""

    def tree_grown(self, tree: Tree) -> None:
        """The tree is finished, and the part's margins include it."""


current_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


@contextmanager
def observing(observer: Observer | None) -> Iterator[None]:
    """Show `observer` all the training that this thread does inside the `with` block."""
    token = current_observer.set(observer)
    try:
        yield
    finally:
        current_observer.reset(token)
