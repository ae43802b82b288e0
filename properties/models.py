"""One form for any library's model, so that models can be compared and fingerprinted."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import fastimpl
import refimpl

NODE = np.dtype(
    [
        ("left", "<i4"),  # -1 in a leaf
        ("right", "<i4"),
        ("feature", "<i4"),  # 0 in a leaf, as are `threshold` and `missing_left`
        ("threshold", "<f4"),  # lower values go left; 0 in a categorical split
        ("missing_left", "<i4"),
        ("value", "<f4"),  # 0 in a split
        ("weight", "<f4"),
        ("gain", "<f4"),
        ("cover", "<f4"),
    ]
)


@dataclass(eq=False)
class Tree:
    """One tree: an array of `NODE` records, and the output whose margin the tree adds to.

    `right_levels` maps the id of each categorical split to the category codes that go right.
    """

    nodes: np.ndarray  # NODE; the root is first
    output: int = 0
    right_levels: dict[int, list[int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Clear the fields that mean nothing, which each library fills in its own way."""
        leaf = self.nodes["left"] < 0
        for name in ("feature", "threshold", "missing_left", "gain"):
            self.nodes[name][leaf] = 0
        self.nodes["value"][~leaf] = 0
        self.nodes["threshold"][list(self.right_levels)] = 0

    def leaf_values(self, X: np.ndarray) -> np.ndarray:
        """Return the value of each row's leaf, by moving all rows down one node at a time."""
        at, rows = np.zeros(len(X), int), np.arange(len(X))
        while ((node := self.nodes[at])["left"] >= 0).any():
            x = X[rows, node["feature"]]
            left = x < node["threshold"]
            for split in self.right_levels.keys() & set(at.tolist()):
                left[at == split] = ~np.isin(x[at == split], self.right_levels[split])
            left = np.where(np.isnan(x), node["missing_left"], left)
            at = np.where(node["left"] < 0, at, np.where(left, node["left"], node["right"]))
        return node["value"]

    def paths(self) -> dict[int, list[int]]:
        """Map each leaf's id to the features of the splits above it."""
        paths: dict[int, list[int]] = {}
        pending: list[tuple[int, list[int]]] = [(0, [])]
        while pending:
            node, features = pending.pop()
            left, right, feature, *_ = self.nodes[node].item()
            if left < 0:
                paths[node] = features
            else:
                pending += [(left, [*features, feature]), (right, [*features, feature])]
        return paths


@dataclass(eq=False)
class Model:
    """The intercept and the trees of a model from any library."""

    base_score: np.ndarray  # float32 (outputs,)
    trees: list[Tree]
    levels: Mapping[int, Sequence] = field(default_factory=dict)  # by column: each code's value

    @property
    def has_split(self) -> bool:
        return any(len(tree.nodes) > 1 for tree in self.trees)

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.base_score.astype("<f4").tobytes())
        for tree in self.trees:
            shape = [tree.output, len(tree.nodes), self._right_values(tree)]
            digest.update(json.dumps(shape).encode() + tree.nodes.tobytes())
        return digest.hexdigest()

    def _right_values(self, tree: Tree) -> list[tuple[int, list]]:
        """List the category levels that each categorical split sends right.

        Levels are given by value where the model knows their values, so that a fingerprint does not
        depend on how they were coded.
        """
        sets = []
        for node, codes in sorted(tree.right_levels.items()):
            levels = self.levels.get(int(tree.nodes["feature"][node]))
            sets.append((node, sorted(levels[code] for code in codes) if levels else codes))
        return sets


def fingerprint(model: Any) -> str:
    """Return the SHA-256, in hex, of a model's intercept, splits, leaves and node statistics.

    `model` is a booster, an estimator or a `refimpl` model. Feature names, parameters and
    attributes do not count.
    """
    return read_model(model).fingerprint()


def read_model(model: Any) -> Model:
    """Convert a booster, an estimator or a `refimpl` model to a `Model`."""
    if isinstance(model, refimpl.Model):
        return Model(model.base_score, [from_reference(tree) for tree in model.trees])
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if isinstance(booster, fastimpl.Booster):
        own = booster.model
        return Model(own.base_score, list(map(from_engine, own.trees)), own.schema.levels)
    learner = json.loads(booster.save_raw("json"))["learner"]
    forest = learner["gradient_booster"]["model"]
    base_score = json.loads(learner["learner_model_param"]["base_score"])
    trees = map(_from_json, forest["trees"], forest["tree_info"])
    return Model(np.array(base_score, np.float32, ndmin=1), list(trees))


def from_reference(tree: refimpl.Tree) -> Tree:
    """Convert a `refimpl.Tree` to this module's `Tree`."""
    rows = [
        (*(n.children or (-1, -1)), *(getattr(n, name) for name in tuple(NODE.fields or ())[2:]))
        for n in tree.nodes
    ]
    levels = {at: node.right_levels for at, node in enumerate(tree.nodes) if node.right_levels}
    return Tree(np.array(rows, NODE), tree.output, levels)


def from_engine(tree: Any) -> Tree:
    """Convert a `fastimpl.model.tree.Tree` to this module's `Tree`."""
    nodes = np.zeros(len(tree.nodes), NODE)
    renamed = {"threshold": "value", "missing_left": "default_left"}
    for name in NODE.names or ():
        nodes[name] = tree.nodes[renamed.get(name, name)]
    ranges = enumerate(tree.nodes[["categories_begin", "categories_end"]].tolist())
    levels = {at: tree.categories[begin:end].tolist() for at, (begin, end) in ranges if begin < end}
    return Tree(nodes, tree.output, levels)


_JSON_NAMES = {
    "left": "left_children",
    "right": "right_children",
    "feature": "split_indices",
    "threshold": "split_conditions",
    "missing_left": "default_left",
    "value": "split_conditions",
    "weight": "base_weights",
    "gain": "loss_changes",
    "cover": "sum_hessian",
}


def _from_json(tree: dict[str, Any], output: int) -> Tree:
    nodes = np.zeros(len(tree["left_children"]), NODE)
    for name, key in _JSON_NAMES.items():
        nodes[name] = tree[key]
    sets = (tree[f"categories_{key}"] for key in ("nodes", "segments", "sizes"))
    levels = {
        node: tree["categories"][start : start + size]
        for node, start, size in zip(*sets, strict=True)
    }
    return Tree(nodes, output, levels)
