"""What random numbers are drawn for. See "Randomness" in docs/arithmetic.md."""

from enum import IntEnum


class Purpose(IntEnum):
    """The first counter of a random key, which keeps the draws of different purposes apart."""

    ROWS = 0
    TREE_COLUMNS = 1
    DEPTH_COLUMNS = 2
    NODE_COLUMNS = 3
    RANKING_PAIRS = 4
    VALIDATION_ROWS = 5
