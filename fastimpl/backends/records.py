"""What the grower and a back end say to each other. The dtypes mirror formulas/gain.h."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

RULES = np.dtype(
    [
        ("grad_unit", "f8"),  # the value of one integer step; a power of two
        ("hess_unit", "f8"),
        ("reg_lambda", "f8"),
        ("reg_alpha", "f8"),
        ("min_child_weight", "f8"),
        ("max_cat_to_onehot", "i4"),
        ("max_cat_threshold", "i4"),
    ]
)

NODE = np.dtype(
    [
        ("grad", "i8"),
        ("hess", "i8"),
        ("lower", "f8"),  # bounds on the weight, from max_delta_step and monotone constraints
        ("upper", "f8"),
        ("id", "i4"),  # the root is 0; ids count up without gaps
        ("parent", "i4"),  # -1 for the root
        ("may_have_grandchildren", "i4"),  # if not, nobody will subtract from its histogram
        ("unused", "i4"),
    ]
)

SPLIT = np.dtype(
    [
        ("left_grad", "i8"),
        ("left_hess", "i8"),
        ("score", "f8"),  # the children's summed scores
        ("node", "i4"),  # filled in by the grower, like `left`
        ("left", "i4"),  # the left child's id; the right child's is one more
        ("feature", "i4"),  # -1 where no split is allowed
        ("bin", "i4"),  # numeric: lower bins go left
        ("default_left", "i4"),  # always 1 for a categorical split
        ("n_levels", "i4"),  # categorical: how many bins go right; numeric: 0
    ]
)

LEVEL = np.dtype(np.int32)


class Splits(NamedTuple):
    """A batch of splits."""

    records: np.ndarray  # SPLIT (n,)
    levels: np.ndarray  # LEVEL (n, TreeSetup.max_levels): each row starts with its bins, ascending


@dataclass(slots=True)
class TreeSetup:
    """What stays fixed while one tree grows."""

    output: int
    rules: np.ndarray  # RULES (1,)
    monotone: np.ndarray  # int8 (features,)
    features: np.ndarray | None  # uint8 (features,): 1 where the tree may split; None for all
    max_levels: int  # the most bins that a categorical split can send right; 0 without categories
    subsample: float  # a row takes part when ls_uniform(row_key, its global number) is below this
    row_key: int
