"""Lets a harness watch the stages of training, to find the first one that goes wrong."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from fastimpl.backends.protocol import GrowthObserver, Part


class Observer(GrowthObserver, Protocol):
    """Receives each stage of training as it happens. It may read the part, but not change it."""

    def gradients_computed(self, round: int, part: Part) -> None:
        """Receive the part that holds a round's gradients, before any rows are sampled."""


current_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


@contextmanager
def observing(observer: Observer | None) -> Iterator[None]:
    """Show `observer` all the training that this thread does inside the `with` block."""
    token = current_observer.set(observer)
    try:
        yield
    finally:
        current_observer.reset(token)
