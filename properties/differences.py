"""Find the first place where two models, or two metric histories, differ."""

import json
from dataclasses import asdict, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from properties.divergence import Divergence, first_unequal
from properties.fingerprinting import fingerprint
from properties.models import Model, Tree

_NUMBER_FIELDS = {"gain": "split", "cover": "leaf", "weight": "leaf", "value": "leaf"}
_MEANINGS = {
    "objective": "the objective",
    "names": "the list of feature names",
    "levels": "the list of categories",
    "exact_spelling": "whether categories must match in case",
    "markers": "the list of missing markers",
    "classes": "the list of class labels",
    "times": "the list of time columns",
    "best_trees": "the tree count at the best round",
}


def relative_difference(found: Any, expected: Any) -> float:
    """Return the largest difference as a share of the largest magnitude, which is at most 2."""
    both = np.nan_to_num(np.array([found, expected], np.float64), posinf=1e300, neginf=-1e300)
    if (np.isnan(np.asarray(found, float)) != np.isnan(np.asarray(expected, float))).any():
        return 1.0
    return float(np.abs(both[0] - both[1]).max(initial=0) / np.abs(both).max(initial=5e-324))


def history_difference(found: dict[str, list], expected: dict[str, list]) -> Divergence | None:
    if list(found) != list(expected):
        return Divergence("metric", "the list of metrics", str(list(found)), str(list(expected)))
    for name in expected:
        for round_, (a, b) in enumerate(zip_longest(found[name], expected[name])):
            if repr(a) != repr(b):
                return Divergence("metric", name, repr(a), repr(b), round=round_)
    return None


def first_difference(found: Model, expected: Model, *, tolerance: float = 0) -> Divergence | None:
    """Return the first tree and node at which two models differ, or None.

    With a tolerance, node ids and node statistics are ignored, and leaf values may differ by it.
    """
    if _differ(found.base_score, expected.base_score, tolerance):
        texts = (" ".join(map(str, model.base_score)) for model in (found, expected))
        return Divergence("gradients", "the intercept", next(texts), next(texts))
    ours, theirs = (np.zeros(0) if m.linear is None else m.linear for m in (found, expected))
    if _differ(ours, theirs, tolerance):
        return Divergence("leaf", "the linear weights", str(ours.ravel()), str(theirs.ravel()))
    for at, (a, b) in enumerate(zip(found.trees, expected.trees, strict=False)):
        if divergence := tree_difference(a, b, at, tolerance):
            return divergence
    if len(found.trees) != len(expected.trees):
        return Divergence(
            "split", "the tree count", str(len(found.trees)), str(len(expected.trees))
        )
    return None


def model_difference(found: Model, expected: Model) -> Divergence | None:
    """Return the first difference that a fingerprint would show, or None."""
    if divergence := first_difference(found, expected):
        names, feature = expected.usage.names, divergence.feature
        is_named = feature is not None and feature < len(names)
        return replace(divergence, feature_name=names[feature or 0] if is_named else None)
    ours, theirs = ({"objective": m.objective} | asdict(m.usage) for m in (found, expected))
    for name in theirs:
        a, b = (json.dumps(facts[name], sort_keys=True) for facts in (ours, theirs))
        if a != b:
            shared = next((at for at, (x, y) in enumerate(zip_longest(a, b)) if x != y), 0)
            start = max(shared - 60, 0)
            a, b = ("..." * bool(start) + text[start : start + 160] for text in (a, b))
            return Divergence("prediction", _MEANINGS.get(name, name), a, b)
    if fingerprint(found) != fingerprint(expected):  # Only nodes that no row reaches are left.
        return Divergence("split", "the fingerprint", fingerprint(found), fingerprint(expected))
    return None


def tree_difference(a: Tree, b: Tree, tree: int, tolerance: float = 0) -> Divergence | None:
    if a.output != b.output:
        return Divergence("leaf", "the output", str(a.output), str(b.output), tree=tree)
    same_tests = (a.right_levels, a.remainders) == (b.right_levels, b.remainders)
    if same_tests and a.nodes.tobytes() == b.nodes.tobytes():
        return None
    pairs = [(0, 0)]
    for i, j in pairs:  # The list grows as it is read, so the walk is breadth first.
        found, expected = _describe(a, i, not tolerance), _describe(b, j, not tolerance)
        feature = int(a.nodes[i]["feature"]) if a.nodes[i]["left"] >= 0 else None
        if found != expected:
            return Divergence("split", "the node", found, expected, None, tree, i, feature)
        for name, stage in _NUMBER_FIELDS.items():
            x, y = a.nodes[i][name], b.nodes[j][name]
            if _differ(x, y, tolerance) and (name == "value" or not tolerance):
                return Divergence(stage, f"the {name}", str(x), str(y), None, tree, i, feature)
        if feature is not None:
            pairs += [(int(a.nodes[i][side]), int(b.nodes[j][side])) for side in ("left", "right")]
    return None


def _describe(tree: Tree, at: int, with_ids: bool) -> str:
    node = tree.nodes[at]
    if node["left"] < 0:
        return "a leaf"
    test = (
        f"not in {tree.right_levels[at]}" if at in tree.right_levels else f"< {node['threshold']!s}"
    )
    test += f" {tree.remainders[at]:+}" if at in tree.remainders else ""
    ids = f", children {node['left']} and {node['right']}" if with_ids else ""
    return (
        f"[f{node['feature']} {test}, missing {'left' if node['missing_left'] else 'right'}{ids}]"
    )


def _differ(a: np.ndarray, b: np.ndarray, tolerance: float) -> bool:
    if a.shape != b.shape:
        return True
    return relative_difference(a, b) > tolerance if tolerance else first_unequal(a, b) is not None
