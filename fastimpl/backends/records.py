"""What a grower and a back end say to each other. The dtypes mirror structs in formulas/."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastimpl.params import Params

RULES = np.dtype(
    [
        ("grad_unit", "f8"),  # the value of one integer step; a power of two
        ("hess_unit", "f8"),
        ("reg_lambda", "f8"),
        ("reg_alpha", "f8"),
        ("min_child_weight", "f8"),
        ("cat_penalty", "f8"),
        ("max_cat_to_onehot", "i4"),
        ("max_cat_threshold", "i4"),
    ]
)

NODE = np.dtype(
    [
        ("grad", "i8"),
        ("hess", "i8"),
        ("tree_squares", "i8"),  # over the tree's rows; needed only with categorical columns
        ("tree_hess", "i8"),
        ("lower", "f8"),  # bounds on the weight, from max_delta_step and monotone constraints
        ("upper", "f8"),
        ("id", "i4"),  # the root is 0; ids count up without gaps
        ("parent", "i4"),  # -1 for the root
        ("may_have_grandchildren", "i4"),  # if not, nobody will subtract from its histogram
        ("slot", "i4"),  # where a GPU summed its histogram, or -1; other growers leave it alone
    ]
)

SPLIT = np.dtype(
    [
        ("left_grad", "i8"),
        ("left_hess", "i8"),
        ("score", "f8"),  # the children's summed scores, less any penalty
        ("node", "i4"),  # filled in by the grower, like `left`
        ("left", "i4"),  # the left child's id; the right child's is one more
        ("feature", "i4"),  # -1 where no split is allowed
        ("bin", "i4"),  # numeric: lower bins go left
        ("default_left", "i4"),  # always 1 for a categorical split
        ("n_levels", "i4"),  # categorical: how many bins go right; numeric: 0
    ]
)

LIMITS = np.dtype(
    [
        ("gamma", "f8"),
        ("shrinkage", "f8"),  # a leaf's value over its weight
        ("max_delta_step", "f8"),  # infinite for no limit
        ("max_depth", "i4"),  # UNLIMITED for no limit, like `max_leaves`
        ("max_leaves", "i4"),
        ("leafwise", "i4"),
        ("unused", "i4"),
    ]
)
UNLIMITED = 2**31 - 1

BRANCH = np.dtype(
    [("node", NODE), ("split", SPLIT), ("gain", "f8"), ("key", "u8")]
    + [(name, "i4") for name in ("depth", "can_split", "place", "urgency")]
)

LEVEL = np.dtype(np.int32)


def rules_of(params: Params) -> np.ndarray:
    """Return a RULES record whose units have yet to be set."""
    penalties = params.reg_lambda, params.reg_alpha, params.min_child_weight, params.cat_penalty
    return np.array([(0, 0, *penalties, params.max_cat_to_onehot, params.max_cat_threshold)], RULES)


def limits_of(params: Params) -> np.ndarray:
    """Return a LIMITS record."""
    shrinkage = params.learning_rate / params.num_parallel_tree
    sizes = (min(size or UNLIMITED, UNLIMITED) for size in (params.max_depth, params.max_leaves))
    limits = params.gamma, shrinkage, params.max_delta_step or np.inf, *sizes
    return np.array([(*limits, params.grow_policy == "lossguide", 0)], LIMITS)


class Splits(NamedTuple):
    """A batch of splits."""

    records: np.ndarray  # SPLIT (n,)
    levels: np.ndarray  # LEVEL (n, TreeSetup.max_levels): each row starts with its bins, ascending


@dataclass(slots=True)
class TreeSetup:
    """What stays fixed while one tree grows."""

    output: int
    number: int  # among the trees of its round
    rules: np.ndarray  # RULES (1,); `Part.grow_trees` fills in the two units
    limits: np.ndarray  # LIMITS (1,)
    monotone: np.ndarray  # int8 (features,)
    features: np.ndarray | None  # uint8 (features,): 1 where the tree may split; None for all
    max_levels: int  # the most bins that a categorical split can send right; 0 without categories
    subsample: float  # a row takes part when ls_uniform(row_key, its global number) is below this
    row_key: int
