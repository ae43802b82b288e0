"""Chooses among the shapes of a kernel by timing them. They all give the same bytes."""

from collections.abc import Callable
from typing import Any

from fastimpl.backends.gpu.disk_cache import cached
from fastimpl.backends.gpu.launcher import Launch, Launcher
from fastimpl.backends.gpu.source import Shape, source_digest

LEAST_WORK = 2**24  # With fewer values to visit, the timing would be mostly that of a launch.
_REPEATS = 3


def fastest_shape(
    launcher: Launcher, kind: tuple[Any, ...], work: int, prepare: Callable[[Shape], Launch]
) -> Shape:
    """Return the shape in which this kind of job runs fastest.

    The first large job of a kind is run in every shape, so running it again must do no harm.
    """
    shapes = launcher.shapes
    if work < LEAST_WORK or len(shapes) == 1:
        return shapes[0]

    def time_each() -> bytes:
        launches = list(map(prepare, shapes))
        seconds = [launcher.seconds_of(launch) for launch in launches * _REPEATS]
        return bytes([seconds.index(min(seconds)) % len(shapes)])

    key = launcher.identity, source_digest(), tuple(shapes), kind
    if key not in launcher.chosen_shapes:
        launcher.chosen_shapes[key] = shapes[cached(key, time_each)[0]]
    return launcher.chosen_shapes[key]
