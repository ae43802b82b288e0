"""Planning a sweep, in which kernels/sweep.pyx applies each split to a tile of 512 rows at once.

Each row of the tile has a one-byte label for the node it has reached. A step is one split: rows
with its parent's label that go right take a new label, and those that go left keep theirs. The node
that a label stands for after a tree's last step is that label's exit.

Steps compare bytes, not floats. A source turns one feature into byte columns, once for each tile.
For a numeric feature, the byte is the value's rank among the thresholds that the trees use.
"""

from typing import Any, NamedTuple

import numpy as np

STEP = np.dtype(
    [
        ("column", "i4"),
        ("refill", "i4"),  # where in `bit_tables` the column's next contents are, or -1
        ("parent", "u1"),
        ("child", "u1"),
        ("threshold", "i1"),  # column > threshold goes right
        ("bit", "u1"),  # if not 0, column & bit goes right instead
    ]
)
SOURCE = np.dtype(
    [
        ("feature", "i4"),
        ("depth", "i4"),  # the depth of the search that ranks a value; 0 for category codes
        ("table", "i4"),  # where the search's thresholds start
        ("n_entries", "i4"),  # in each bit table of a categorical feature
        ("columns", "i4", 2),  # ranks with missing lowest, and highest, or -1; codes use the first
    ]
)
# A numeric node, for the rows that walk on. `way` is twice the feature, plus 1 if missing values go
# right. The left child is `jump` nodes on, and a leaf has 0.
PACKED = np.dtype([("value", "f4"), ("way", "u2"), ("jump", "u2")])
RANKS = 255  # the thresholds that one byte column tells apart
PADDING = 256  # floats that a vector look-up may read beyond a table


class SweepPlan(NamedTuple):
    steps: np.ndarray  # STEP
    step_starts: np.ndarray  # int32 (trees + 1,)
    exits: np.ndarray  # int32: the node of each label; a tree's start at its step start + its index
    exit_values: np.ndarray  # float32, likewise; -0, which changes no sum, where open
    open_exits: np.ndarray  # bool, likewise: not a leaf, so rows must walk on
    unfinished: np.ndarray  # bool (trees,): whether any exit is open
    sources: np.ndarray  # SOURCE, by feature
    first_source: np.ndarray  # int32, by feature: 1 + an index, or 0; it ends with a 0
    thresholds: np.ndarray  # float32: implicit search trees, each with its root at 1
    bit_tables: np.ndarray  # uint8
    n_columns: int
    most_depth: int
    packed: np.ndarray | None  # PACKED, by node, if there are open exits and all nodes fit


def plan_sweep(forest: Any, smallest_share: float) -> SweepPlan:
    """Plan a sweep of the splits that `Forest.top_splits` chooses."""
    splits, parents, children, step_starts, exits = forest.top_splits(smallest_share)
    steps = np.zeros(len(splits), STEP)
    steps["parent"], steps["child"] = parents, children
    nodes = forest.nodes[splits]
    numeric, coded = np.flatnonzero(nodes["set_start"] == 0), np.flatnonzero(nodes["set_start"])
    searches, thresholds, n_columns = _plan_ranks(nodes[numeric], steps, numeric)
    lookups, bit_tables = _plan_categories(nodes[coded], forest, steps, coded, n_columns)

    sources = np.concatenate([searches, lookups])
    sources = sources[np.argsort(sources["feature"], kind="stable")]
    features, firsts = np.unique(sources["feature"], return_index=True)
    first_source = np.zeros(features.max(initial=0) + 2, np.int32)
    first_source[features] = firsts + 1
    exit_nodes = forest.nodes[exits]
    open_exits = exit_nodes["left"] > 0
    exit_values = np.where(open_exits, np.float32(-0.0), exit_nodes["value"])
    exit_starts = (step_starts + np.arange(len(step_starts)))[:-1]
    return SweepPlan(
        steps,
        step_starts,
        exits,
        np.pad(exit_values, (0, PADDING)),
        open_exits,
        np.logical_or.reduceat(open_exits, exit_starts),
        sources,
        first_source,
        thresholds,
        bit_tables,
        n_columns + 3 * len(lookups),
        int(sources["depth"].max(initial=0)),
        _packed(forest.nodes) if open_exits.any() else None,
    )


def _packed(nodes: np.ndarray) -> np.ndarray | None:
    jumps = np.maximum(nodes["left"] - np.arange(len(nodes), dtype=np.int32), 0)
    ways = 2 * nodes["feature"] + nodes["missing_right"]
    if nodes["set_start"].any() or max(jumps.max(), ways.max()) >= 2**16:
        return None
    packed = np.empty(len(nodes), PACKED)
    packed["value"], packed["way"], packed["jump"] = nodes["value"], ways, jumps
    return packed


def _plan_ranks(
    nodes: np.ndarray, steps: np.ndarray, at: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """Fill in the numeric steps. A feature gets a source for every RANKS of its thresholds."""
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
    sources["table"] = np.cumsum(sizes) - sizes
    thresholds = np.full(sizes.sum() + PADDING, np.nan, np.float32)  # no value reaches NaN
    place = sizes[source_of] + rank + 1
    thresholds[sources["table"][source_of] + place // (2 * (place & -place))] = values

    variants = source_of[key_of], nodes["missing_right"]
    used = np.zeros((len(sources), 2), bool)
    used[variants] = True
    sources["columns"] = np.where(used, used.cumsum().reshape(-1, 2) - 1, -1)
    steps["column"][at] = sources["columns"][variants]
    steps["threshold"][at] = rank[key_of] - 128
    return sources, thresholds, int(used.sum())


def _plan_categories(
    nodes: np.ndarray, forest: Any, steps: np.ndarray, at: np.ndarray, first_column: int
) -> tuple[np.ndarray, np.ndarray]:
    """Fill in the categorical steps. Eight successive splits on a feature share a bit table.

    A table's entry 0 is for missing values, 1 for codes that no split names, and the rest for the
    codes. A feature takes three columns: the bits, and two that hold each row's 16-bit entry.
    """
    order = np.argsort(nodes["feature"], kind="stable")
    nodes, at = nodes[order], at[order]
    features, source_of = np.unique(nodes["feature"], return_inverse=True)
    set_starts = np.ascontiguousarray(nodes["set_start"])
    last_codes = forest.sets[set_starts + 1 + forest.sets[set_starts]]

    sources = np.zeros(len(features), SOURCE)
    sources["feature"] = features
    np.maximum.at(sources["n_entries"], source_of, last_codes + 3)
    columns = first_column + 3 * np.arange(len(features))
    sources["columns"][:, 0] = columns + 1
    bit = (1 << _place_in_run(source_of) % 8).astype(np.uint8)
    sizes = sources["n_entries"][source_of]
    starts = np.cumsum(sizes * (bit == 1)) - sizes
    tables = np.zeros(sizes[bit == 1].sum(), np.uint8)
    forest.mark_codes(set_starts, bit, tables, starts + 2)
    np.bitwise_or.at(tables, starts, bit * (nodes["missing_right"] > 0))

    steps["column"][at], steps["bit"][at] = columns[source_of], bit
    steps["refill"][at] = np.where(bit == 1, starts, -1)
    return sources, tables


def _place_in_run(ascending: np.ndarray) -> np.ndarray:
    """Count, for each entry, the equal ones that come before it."""
    places = np.arange(len(ascending))
    return places - np.maximum.accumulate(places * (np.diff(ascending, prepend=-1) != 0))
