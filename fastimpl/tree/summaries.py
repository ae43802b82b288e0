"""Feature importance, and other tables about a model's nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastimpl.errors import XGBoostError
from fastimpl.tree.dump import Legend, walk
from fastimpl.tree.nodes import join_nodes
from fastimpl.tree.tree import Tree

IMPORTANCE_TYPES = ("weight", "gain", "cover", "total_gain", "total_cover")

_COLUMN_TYPES = {
    **dict.fromkeys(("Tree", "Target", "Node"), "Int64"),
    **dict.fromkeys(("ID", "Feature"), "string"),
    "Split": "Float64",
    **dict.fromkeys(("Yes", "No", "Missing"), "string"),
    **dict.fromkeys(("Gain", "Cover"), "Float64"),
    "Category": "object",
}


def importance(trees: Sequence[Tree], kind: str) -> tuple[np.ndarray, np.ndarray]:
    """The features that some split uses, ascending, and the float64 score of each."""
    if kind not in IMPORTANCE_TYPES:
        raise XGBoostError(
            f"Unknown feature importance type {kind!r}; use one of {', '.join(IMPORTANCE_TYPES)}."
        )
    nodes, _ = join_nodes(trees)
    is_split = nodes["left"] >= 0
    features, which, counts = np.unique(
        nodes["feature"][is_split], return_inverse=True, return_counts=True
    )
    if kind == "weight":
        return features, counts.astype(np.float64)
    totals = np.bincount(which, nodes[kind.removeprefix("total_")][is_split])
    return features, totals if kind.startswith("total_") else totals / counts


def node_table(trees: Sequence[Tree], legend: Legend) -> Any:
    """A pandas frame with a row per node. A leaf has its value under Gain."""
    import pandas as pd

    rows: list[tuple[Any, ...]] = []
    for number, tree in enumerate(trees):
        for node in sorted(walk(tree, legend)):
            place = (number, tree.output, node.id, f"{number}-{node.id}")
            if node.feature < 0:
                rows.append((*place, "Leaf", None, None, None, None, node.value, node.cover, None))
                continue
            split, codes = (None, node.value) if type(node.value) is list else (node.value, None)
            children = (f"{number}-{child}" for child in (node.yes, node.no, node.missing))
            name = legend.name(node.feature)
            rows.append((*place, name, split, *children, node.gain, node.cover, codes))
    return pd.DataFrame(rows, columns=list(_COLUMN_TYPES)).astype(_COLUMN_TYPES)


def threshold_histogram(
    trees: Sequence[Tree], legend: Legend, name: str, bins: int | None
) -> np.ndarray:
    """(bins, 2): the upper edge and the count of each bin of thresholds that is not empty."""
    values = [
        node.value
        for tree in trees
        for node in walk(tree, legend)
        if node.feature >= 0 and node.value is not None and legend.name(node.feature) == name
    ]
    if any(isinstance(value, list) for value in values):
        raise ValueError(f"Split value histogram doesn't support categorical split: {name!r}.")
    thresholds = np.array(values, np.float64)
    # The lowest float only parts missing values from the rest, and would swamp the scale.
    thresholds = thresholds[thresholds > np.finfo(np.float32).min]
    n_distinct = len(np.unique(thresholds))
    counts, edges = np.histogram(thresholds, max(min(n_distinct, bins or n_distinct), 1))
    return np.column_stack([edges[1:], counts])[counts > 0]
