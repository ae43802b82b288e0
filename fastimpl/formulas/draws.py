"""The purposes and the chances of random draws. See "Randomness" in docs/arithmetic.md."""

import math
from collections.abc import Callable
from enum import IntEnum


class Purpose(IntEnum):
    """The first counter of a random key, which keeps the draws of different purposes apart."""

    ROWS = 0
    TREE_COLUMNS = 1
    DEPTH_COLUMNS = 2
    NODE_COLUMNS = 3
    RANKING_PAIRS = 4
    VALIDATION_ROWS = 5
    COORDINATES = 6
    DROPOUT = 7


def sampling_threshold(
    n_rows: int, share: float, survey: Callable[[float], tuple[int, int, int]]
) -> tuple[float, int]:
    """Find how gradient-based sampling keeps that share of the rows, from their rounded sizes.

    `survey(limit)` gives the count, the sum and the largest (or -1) of the sizes up to a limit.
    Returns the size that divides a row's to give its chance, and the largest size that it divides.
    Larger rows are always kept.
    """
    threshold = math.inf
    while True:
        count, total, largest = survey(threshold)
        if count:
            room = share * n_rows - (n_rows - count)
            threshold = float(total) / room if room > 0 else math.inf
        if largest <= threshold:
            return threshold or 1.0, largest
