"""Planning a sweep, in which kernels/sweep.pyx applies each split to a tile of 512 rows at once.

The work is done on masks, which have one bit for each row of the tile.

A step is one split, and an exit is a node at which a tree's steps end: a leaf, or else an open
exit, from which rows walk on. A tree's exits have labels from left to right, so those below a split
are a range, which its right child enters at some middle label. A step finds the rows whose label
is at least that: those beyond the range, and those in it that pass the split's test.

A source reads one feature, once for each tile. It gives each number a rank among the thresholds
that the trees use, which is taken as a high and a low digit. A digit's ladder has a mask for each
value, of the rows that reach it. Any test is then `high[1] | high[0] & low`, for some place in each
ladder. Masks 0 and 1 are full and empty, so a categorical split names them and a mask of its own.
"""

from typing import Any, NamedTuple

import numpy as np

from fastimpl.backends.cpu.predicting.sweep_steps import (
    choose_steps,
    distinct_tests,
    mark_codes,
    pack_subtrees,
)

# `refills` tells whether the next of `SweepPlan.refills` is due before the step.
STEP = np.dtype(
    [("high", "u4"), ("low", "u4")]
    + [(name, "u2") for name in ("first", "middle", "end", "refills")]
)
SOURCE = np.dtype(
    [
        ("feature", "i4"),
        ("depth", "i4"),  # the depth of the search that ranks a value; 0 for category codes
        ("table", "i4"),  # where the search's thresholds start
        ("n_entries", "i4"),  # in each bit table of a categorical feature
        # A column is the run of masks that takes the rows' ranks or entries, and then their tests.
        ("columns", "i4", 2),  # with missing values lowest, and highest; codes use the first
    ]
)
RANKS = 255  # the thresholds that one byte tells apart
PADDING = 256  # floats that a vector look-up may read beyond a table
BYTE_MASKS = 8  # These hold a byte for each row.
NO_COLUMN = -BYTE_MASKS
TABLE_SPLITS = 64  # The categorical splits that share a bit table.
# A step costs every row, and walking costs only those that reach the split, but 300 times as much.
# Finding those rows costs about as much again, so a tree with few rare splits is swept whole.
FEWEST_WALKED, SMALLEST_SHARE = 330, 1 / 300


class SweepPlan(NamedTuple):
    steps: np.ndarray  # STEP
    # int32 (tables, 4): a table's place in `bit_tables`, its column, and its first and last steps.
    refills: np.ndarray
    step_starts: np.ndarray  # int32 (trees + 1,)
    exits: np.ndarray  # int32: the node of each label; a tree's start at its step start + its index
    exit_values: np.ndarray  # float32, likewise; -0, which changes no sum, where open
    open_exits: np.ndarray  # bool, likewise
    unfinished: np.ndarray  # bool (trees,): whether any exit is open
    sources: np.ndarray  # SOURCE, by feature
    first_source: np.ndarray  # int32, by feature: 1 + an index, or 0; it ends with a 0
    thresholds: (
        np.ndarray
    )  # float32: by source, a search tree with its root at 1, then a sorted list
    bit_tables: np.ndarray  # uint64
    n_masks: int
    most_depth: int
    most_steps: int
    # The exits and the nodes below, if any is open and all fit, as pairs of words. The first is the
    # value. The second is 0 for a leaf. Otherwise it has the feature in 16 bits, a bit that sends
    # missing values right, and the distance to the left child.
    packed: np.ndarray | None
    packed_starts: np.ndarray | None  # int32, like `exits`: a place in `packed`


def plan_sweep(forest: Any) -> SweepPlan:
    """Plan a sweep of the splits that `choose_steps` picks."""
    splits, labels, step_starts, exits = choose_steps(forest, FEWEST_WALKED, SMALLEST_SHARE)
    places, test_of = distinct_tests(forest, splits)
    nodes, tests = forest.nodes.take(places), np.zeros(len(places), STEP)
    numeric, coded = np.flatnonzero(nodes["set_start"] == 0), np.flatnonzero(nodes["set_start"])
    searches, thresholds, n_masks = _plan_ranks(nodes.take(numeric), tests, numeric)
    lookups, bit_tables, refills = _plan_categories(nodes[coded], forest, tests, coded, n_masks)
    steps = tests.take(test_of)
    if len(refills):  # Tests are numbered in the order of their first steps.
        refills[:, 2:] = np.searchsorted(np.maximum.accumulate(test_of), refills[:, 2:])
    steps["first"], steps["middle"], steps["end"] = labels

    sources = np.concatenate([searches, lookups])
    sources = sources[np.argsort(sources["feature"], kind="stable")]
    features, firsts = np.unique(sources["feature"], return_index=True)
    first_source = np.zeros(features.max(initial=0) + 2, np.int32)
    first_source[features] = firsts + 1
    open_exits = forest.nodes["left"][exits] > 0
    exit_values = np.zeros(len(exits) + PADDING, np.float32)
    exit_values[: len(exits)] = np.where(open_exits, np.float32(-0.0), forest.nodes["value"][exits])
    exit_starts = (step_starts + np.arange(len(step_starts)))[:-1]
    return SweepPlan(
        steps,
        refills,
        step_starts,
        exits,
        exit_values,
        open_exits,
        np.logical_or.reduceat(open_exits, exit_starts),
        sources,
        first_source,
        thresholds,
        bit_tables,
        n_masks + (2 * BYTE_MASKS + TABLE_SPLITS) * len(lookups),
        int(sources["depth"].max(initial=0)),
        int(np.diff(step_starts).max(initial=0)),
        *(pack_subtrees(forest, exits) if open_exits.any() else (None, None)),
    )


def _plan_ranks(
    nodes: np.ndarray, tests: np.ndarray, at: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """Fill in the numeric tests. A feature gets a source for every RANKS of its thresholds."""
    bits = (nodes["value"] + np.float32(0)).view(np.uint32)
    ascending = np.where(bits >> 31, ~bits, bits | 1 << 31)
    keys, key_of = np.unique(
        nodes["feature"].astype(np.int64) << 32 | ascending, return_inverse=True
    )
    values = np.empty(len(keys), np.float32)
    values[key_of] = nodes["value"]
    features = keys >> 32
    rank = _place_in_run(features) % RANKS
    source_of = np.cumsum(rank == 0) - 1

    sources = np.zeros(np.count_nonzero(rank == 0), SOURCE)
    sources["feature"] = features[rank == 0]
    sources["depth"] = np.frexp(np.bincount(source_of))[1]
    sizes = 1 << sources["depth"]
    sources["table"] = 2 * (np.cumsum(sizes) - sizes)
    thresholds = np.full(2 * sizes.sum() + PADDING, np.nan, np.float32)  # no value reaches NaN
    thresholds[(sources["table"] + sizes)[source_of] + rank] = values
    place = sizes[source_of] + rank + 1
    thresholds[sources["table"][source_of] + place // (2 * (place & -place))] = values

    variants = source_of[key_of], nodes["missing_right"]
    used = np.zeros((len(sources), 2), bool)
    used[variants] = True
    low_bits = sources["depth"] // 2
    ladders = (1 << low_bits) + (1 << sources["depth"] - low_bits) + 1
    lengths = used * np.maximum(ladders, BYTE_MASKS)[:, None]
    sources["columns"] = np.where(used, 2 + lengths.cumsum().reshape(-1, 2) - lengths, NO_COLUMN)
    columns, base = sources["columns"][variants], 1 << low_bits[variants[0]]
    high, low = np.divmod(rank[key_of] + 1, base)
    tests["high"][at], tests["low"][at] = columns + base + high, columns + low
    return sources, thresholds, 2 + int(lengths.sum())


def _plan_categories(
    nodes: np.ndarray, forest: Any, tests: np.ndarray, at: np.ndarray, first_mask: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fill in the categorical tests. Successive splits on a feature share a bit table.

    A table's entry 0 is for missing values, 1 for codes that no split names, and the rest for the
    codes. A feature's column has each row's 16-bit entry, and then the masks of one table.
    """
    order = np.argsort(nodes["feature"], kind="stable")
    nodes, at = nodes[order], at[order]
    features, source_of = np.unique(nodes["feature"], return_inverse=True)
    set_starts = np.ascontiguousarray(nodes["set_start"])
    last_codes = forest.sets[set_starts + 1 + forest.sets[set_starts]]

    sources = np.zeros(len(features), SOURCE)
    sources["feature"] = features
    np.maximum.at(sources["n_entries"], source_of, last_codes + 3)
    columns = first_mask + (2 * BYTE_MASKS + TABLE_SPLITS) * np.arange(len(features))
    sources["columns"][:, 0] = columns
    place = _place_in_run(source_of) % TABLE_SPLITS
    bit, is_first = np.uint64(1) << place.astype(np.uint64), place == 0
    sizes = sources["n_entries"][source_of]
    starts = np.cumsum(sizes * is_first) - sizes
    tables = np.zeros(sizes[is_first].sum(), np.uint64)
    mark_codes(forest, set_starts, bit, tables, starts + 2)
    np.bitwise_or.at(tables, starts, bit * (nodes["missing_right"] > 0))

    tests["low"][at], tests["refills"][at] = columns[source_of] + 2 * BYTE_MASKS + place, is_first
    spans = at[is_first], at[np.roll(is_first, -1)]
    refills = np.column_stack([starts[is_first], columns[source_of[is_first]], *spans])
    return sources, tables, refills[np.argsort(spans[0])].astype(np.int32)


def _place_in_run(ascending: np.ndarray) -> np.ndarray:
    """Count, for each entry, the equal ones that come before it."""
    places = np.arange(len(ascending))
    return places - np.maximum.accumulate(places * (np.diff(ascending, prepend=-1) != 0))
