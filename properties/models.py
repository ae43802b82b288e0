"""One form for any library's model, so that models can be compared."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import fastimpl
import refimpl
from fastimpl.foreign import differences
from refimpl.wide import exact_features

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
    `remainders` has the splits that lie among the values of one float32; see `refimpl.wide`.
    """

    nodes: np.ndarray  # NODE; the root is first
    output: int = 0
    right_levels: dict[int, list[int]] = field(default_factory=dict)
    remainders: dict[int, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Clear the fields that mean nothing, which each library fills in its own way."""
        leaf = self.nodes["left"] < 0
        for name in ("feature", "threshold", "missing_left", "gain"):
            self.nodes[name][leaf] = 0
        self.nodes["value"][~leaf] = 0
        self.nodes["threshold"][list(self.right_levels)] = 0

    def leaf_values(self, X: np.ndarray) -> np.ndarray:
        """Return the value of each row's leaf, by moving all rows down one node at a time."""
        at, rows, exact = np.zeros(len(X), int), np.arange(len(X)), exact_features(X)
        while ((node := self.nodes[at])["left"] >= 0).any():
            x = exact[rows, node["feature"]]
            left = x.real < node["threshold"]
            for split, remainder in self.remainders.items():
                left |= (at == split) & (x.real == node["threshold"]) & (x.imag < remainder)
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


@dataclass(frozen=True)
class Usage:
    """What a model's predictions depend on besides its trees and its objective."""

    names: tuple[str, ...] = ()
    levels: Mapping[int, Sequence] = field(default_factory=dict)  # by column: each code's value
    exact_spelling: bool = False  # Text must match a level in case and spaces too.
    markers: tuple[float, ...] = ()  # These values are missing, like NaN.
    classes: tuple[Any, ...] = ()  # It is empty if the classes are 0, 1, 2 and so on.
    times: Mapping[int, str] = field(default_factory=dict)  # by column: "date" or the like
    best_trees: int | None = None  # An estimator scores with this many trees, if not with all.


@dataclass(eq=False)
class Model:
    """The intercept and the trees of a model from any library."""

    base_score: np.ndarray  # float32 (outputs,)
    trees: list[Tree]
    objective: str | None = None
    usage: Usage = Usage()
    linear: np.ndarray | None = None  # a linear model's float32 weights

    @property
    def has_split(self) -> bool:
        """Whether the model uses any feature."""
        if self.linear is not None:
            return bool(self.linear[:-1].any())
        return any(len(tree.nodes) > 1 for tree in self.trees)

    def with_usage(self, usage: Usage) -> "Model":
        """Return this model of a `Problem` in the terms of the table that the problem came from.

        A problem numbers each column's levels in order of value, and a table in its own order.
        """
        codes = {f: sorted(range(len(v)), key=v.__getitem__) for f, v in usage.levels.items()}

        def recoded(tree: Tree) -> Tree:
            sets = dict(tree.right_levels)
            for node, ranks in sets.items():
                if by_rank := codes.get(int(tree.nodes["feature"][node])):
                    sets[node] = sorted(by_rank[rank] for rank in ranks)
            return replace(tree, right_levels=sets)

        return replace(self, trees=list(map(recoded, self.trees)), usage=usage)


def read_model(model: Any) -> Model:
    """Convert a booster, an estimator or a `refimpl` model to a `Model`."""
    if isinstance(model, refimpl.Model):
        trees = [from_reference(tree) for tree in model.trees]
        return Model(
            model.base_score, trees, model.objective.params["objective"], linear=model.linear
        )
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if isinstance(booster, fastimpl.Booster):
        own = booster.model
        if booster is not model:  # An estimator's marker can be set after its fit.
            own = replace(own, estimator=own.estimator | model._missing_rule.notes())
        trees = list(map(from_engine, own.trees))
        return Model(own.base_score, trees, booster.params.objective, usage_of(own), own.linear)
    learner = json.loads(booster.save_raw("json"))["learner"]
    forest = learner["gradient_booster"]["model"]
    base_score = np.array(json.loads(learner["learner_model_param"]["base_score"]), "f4", ndmin=1)
    trees = list(map(_from_json, forest["trees"], forest["tree_info"]))
    return Model(base_score, trees, learner["objective"]["name"])


def usage_of(model: Any) -> Usage:
    """Return the `Usage` of a `fastimpl.model.ensemble.Model`."""
    schema, best = model.schema, model.attributes.get("best_iteration")
    n_rounds = len(model.rounds) if best is None else int(best) + 1
    has_text = any(isinstance(v, str) for levels in schema.levels.values() for v in levels[:1])
    return Usage(
        schema.names or (),
        dict(schema.levels),
        has_text and schema.legacy_levels,
        tuple(differences.markers_of(model)),
        tuple(model.estimator["classes"]) if differences.class_labels(model) else (),
        dict(schema.times),
        sum(map(len, model.rounds[:n_rounds])) if 0 < n_rounds < len(model.rounds) else None,
    )


def from_reference(tree: refimpl.Tree) -> Tree:
    """Convert a `refimpl.Tree` to this module's `Tree`."""
    rows = [
        (*(n.children or (-1, -1)), *(getattr(n, name) for name in tuple(NODE.fields or ())[2:]))
        for n in tree.nodes
    ]
    levels = {at: node.right_levels for at, node in enumerate(tree.nodes) if node.right_levels}
    remainders = _finite([node.remainder for node in tree.nodes])
    return Tree(np.array(rows, NODE), tree.output, levels, remainders)


def from_engine(tree: Any) -> Tree:
    """Convert a `fastimpl.model.tree.Tree` to this module's `Tree`."""
    nodes = np.zeros(len(tree.nodes), NODE)
    renamed = {"threshold": "value", "missing_left": "default_left"}
    for name in NODE.names or ():
        nodes[name] = tree.nodes[renamed.get(name, name)]
    ranges = enumerate(tree.nodes[["categories_begin", "categories_end"]].tolist())
    levels = {at: tree.categories[begin:end].tolist() for at, (begin, end) in ranges if begin < end}
    remainders = {} if tree.remainders is None else _finite(tree.remainders.tolist())
    return Tree(nodes, tree.output, levels, remainders)


def _finite(remainders: list[float]) -> dict[int, float]:
    return {at: value + 0.0 for at, value in enumerate(remainders) if value > -np.inf}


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
