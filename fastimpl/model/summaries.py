"""Feature importance, and other tables about a model's nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastimpl.model.listing import Kind, Legend, by_value, list_nodes
from fastimpl.model.tree import Tree
from fastimpl.model.usage import tally_splits
from fastimpl.model.vectors import shapes
from fastimpl.runtime.errors import XGBoostError

IMPORTANCE_TYPES = ("weight", "gain", "cover", "total_gain", "total_cover")

_THRESHOLDS = (Kind.THRESHOLD, Kind.WHOLE_THRESHOLD, Kind.WIDE_THRESHOLD)
_COLUMN_TYPES = {
    **dict.fromkeys(("Tree", "Target", "Node"), "Int64"),
    **dict.fromkeys(("ID", "Feature"), "string"),
    "Split": "Float64",
    **dict.fromkeys(("Yes", "No", "Missing"), "string"),
    **dict.fromkeys(("Gain", "Cover"), "Float64"),
    "Category": "object",
}


def importance(trees: Sequence[Tree], n_features: int, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the features that some split uses, ascending, and the float64 score of each."""
    if kind not in IMPORTANCE_TYPES:
        raise XGBoostError(
            f"Unknown feature importance type {kind!r}; use one of {', '.join(IMPORTANCE_TYPES)}."
        )
    counts, totals = tally_splits(shapes(trees), n_features, "cover" in kind)
    (used,) = counts.nonzero()
    if kind == "weight":
        return used, counts[used]
    return used, totals[used] if kind.startswith("total_") else totals[used] / counts[used]


def node_table(trees: Sequence[Tree], legend: Legend) -> Any:
    """Return a pandas frame with a row for each node. A leaf has its value in the column Gain.

    A vector leaf has a row for each output, and the splits above it have no Target.
    """
    import pandas as pd

    listed = list_nodes(trees, legend)
    listed["target"] = np.array([tree.output for tree in shapes(trees)], int)[listed["tree"]]
    if (vectors := listed.pop("vector", None)) is not None:
        in_vector = listed.pop("in_vector")
        is_vector = in_vector & (listed["kind"] == Kind.LEAF)
        listed["target"] = np.where(in_vector, np.nan, listed["target"])
        at, outputs = np.nonzero(is_vector[:, None] | (np.arange(vectors.shape[1]) == 0))
        listed = {name: column[at] for name, column in listed.items()}
        listed["value"] = np.where(is_vector[at], vectors[at, outputs], listed["value"])
        listed["target"] = np.where(is_vector[at], outputs, listed["target"])
    nodes = pd.DataFrame(listed).sort_values(["tree", "id", "target"], ignore_index=True)
    is_split, prefix = nodes["kind"] != Kind.LEAF, nodes["tree"].astype(str) + "-"
    table = {
        "Tree": nodes["tree"],
        "Target": nodes["target"],
        "Node": nodes["id"],
        "ID": prefix + nodes["id"].astype(str),
        "Feature": np.where(is_split, by_value(nodes["feature"].values, legend.name, "O"), "Leaf"),
        "Split": nodes["value"].where(nodes["kind"].isin(_THRESHOLDS)),
        **{
            side.title(): (prefix + nodes[side].astype(str)).where(is_split)
            for side in ("yes", "no", "missing")
        },
        "Gain": np.where(is_split, nodes["gain"], nodes["value"]),
        "Cover": nodes["cover"],
        "Category": nodes["codes"],
    }
    return pd.DataFrame(table).astype(_COLUMN_TYPES)


def threshold_histogram(
    trees: Sequence[Tree], legend: Legend, name: str, bins: int | None
) -> np.ndarray:
    """Return a histogram of the thresholds on the named feature.

    The result has a row for each bin that is not empty, which holds its upper edge and its count.
    """
    nodes = list_nodes(trees, legend)
    is_named = by_value(nodes["feature"], lambda feature: legend.name(feature) == name, bool)
    if (nodes["kind"][is_named] == Kind.CATEGORIES).any():
        raise ValueError(f"Split value histogram doesn't support categorical split: {name!r}.")
    thresholds = nodes["value"][is_named & np.isin(nodes["kind"], _THRESHOLDS)]
    # The lowest float only separates missing values from the rest, and would swamp the scale.
    thresholds = thresholds[thresholds > np.finfo(np.float32).min]
    n_distinct = len(np.unique(thresholds))
    counts, edges = np.histogram(thresholds, max(min(n_distinct, bins or n_distinct), 1))
    return np.column_stack([edges[1:], counts])[counts > 0]
