"""Assertions of sameness: bytes for an exact target, and up to rounding for any other."""

from itertools import zip_longest
from typing import Any

import numpy as np

from properties.divergence import Divergence, Mismatch, first_unequal
from properties.models import Model, Tree, read_model
from properties.targets.base import Fitted, Target

# float32 rounds to 6e-8 of a value, and a margin adds up tens of leaves that were each computed
# from sums in some order. A different split moves a prediction by far more than this.
ROUNDING = 1e-5

_NUMBER_FIELDS = {"gain": "split", "cover": "leaf", "weight": "leaf", "value": "leaf"}


def relative_difference(found: Any, expected: Any) -> float:
    """The largest difference, as a share of the largest magnitude; at most 2."""
    both = np.nan_to_num(np.array([found, expected], np.float64), posinf=1e300, neginf=-1e300)
    if (np.isnan(np.asarray(found, float)) != np.isnan(np.asarray(expected, float))).any():
        return 1.0
    return float(np.abs(both[0] - both[1]).max(initial=0) / np.abs(both).max(initial=5e-324))


def assert_same_values(
    impl: Target, found: Any, expected: Any, what: str = "predictions", tolerance: float = ROUNDING
) -> None:
    found, expected = np.asarray(found), np.asarray(expected)
    if found.shape != expected.shape:
        raise Mismatch(f"the {what} have shape {found.shape}, against {expected.shape}")
    if impl.exact and found.dtype != expected.dtype:
        raise Mismatch(f"the {what} have type {found.dtype}, against {expected.dtype}")
    if (at := first_unequal(found, expected)) is None:
        return
    size = relative_difference(found, expected)
    impl.difference = max(impl.difference, size)
    if impl.exact or size > tolerance:
        first = Divergence("prediction", f"entry {list(at)}", str(found[at]), str(expected[at]))
        message = f"the {what} differ by up to {size:.2g} of the largest"
        if what in ("predictions", "margins"):
            raise Mismatch(message, first, size)
        raise Mismatch(
            f"{message}; {first.what} is {first.found}, against {first.expected}", None, size
        )


def assert_same_model(impl: Target, found: Any, expected: Any) -> None:
    """Each is a `Fitted` or a booster.

    An exact target must give the same trees, node statistics and metrics. Any other may break
    ties and round as it likes, so long as the margins of the training rows agree.
    """
    fits = isinstance(found, Fitted) and isinstance(expected, Fitted)
    models = [m.model if isinstance(m, Fitted) else read_model(m) for m in (found, expected)]
    divergence = first_difference(*models, tolerance=0 if impl.exact else ROUNDING)
    if fits and (divergence or not impl.exact):
        X = expected.problem.X
        try:
            assert_same_values(impl, found.margins(X), expected.margins(X), "margins")
        except Mismatch as mismatch:
            raise Mismatch(
                f"the models differ: {mismatch}", divergence or mismatch.divergence, mismatch.size
            ) from None
    if divergence and (impl.exact or not fits):
        raise Mismatch("the models differ", divergence)
    if fits and impl.exact and (divergence := history_difference(found.history, expected.history)):
        raise Mismatch("the metrics differ", divergence)


def assert_same_predictions(impl: Target, found: Fitted, expected: Fitted) -> None:
    """On the training rows; for an exact target on unseen rows too, where ties would show."""
    X = expected.problem.X
    if impl.exact:
        unseen = expected.problem.unseen_rows()
        assert_same_values(impl, found.margins(unseen), expected.margins(unseen), "margins")
    if impl.exact or expected.problem.objective != "multi:softmax":  # rounding can flip a class
        assert_same_values(impl, found.predict(X), expected.predict(X))


def history_difference(found: dict[str, list], expected: dict[str, list]) -> Divergence | None:
    if list(found) != list(expected):
        return Divergence("metric", "the list of metrics", str(list(found)), str(list(expected)))
    for name in expected:
        for round_, (a, b) in enumerate(zip_longest(found[name], expected[name])):
            if repr(a) != repr(b):
                return Divergence("metric", name, repr(a), repr(b), round=round_)
    return None


def first_difference(found: Model, expected: Model, *, tolerance: float = 0) -> Divergence | None:
    """The first tree and node at which two models differ. With a tolerance, ids do not count."""
    if _differ(found.base_score, expected.base_score, tolerance):
        ours, theirs = (" ".join(map(str, model.base_score)) for model in (found, expected))
        return Divergence("gradients", "the intercept", ours, theirs)
    for at, (a, b) in enumerate(zip(found.trees, expected.trees, strict=False)):
        if divergence := tree_difference(a, b, at, tolerance):
            return divergence
    if len(found.trees) != len(expected.trees):
        return Divergence(
            "split", "the tree count", str(len(found.trees)), str(len(expected.trees))
        )
    return None


def tree_difference(a: Tree, b: Tree, tree: int, tolerance: float = 0) -> Divergence | None:
    if a.output != b.output:
        return Divergence("leaf", "the output", str(a.output), str(b.output), tree=tree)
    if a.nodes.tobytes() == b.nodes.tobytes() and a.right_levels == b.right_levels:
        return None
    pairs = [(0, 0)]
    for i, j in pairs:  # breadth first: the list grows as it is read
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
    ids = f", children {node['left']} and {node['right']}" if with_ids else ""
    return (
        f"[f{node['feature']} {test}, missing {'left' if node['missing_left'] else 'right'}{ids}]"
    )


def _differ(a: np.ndarray, b: np.ndarray, tolerance: float) -> bool:
    if a.shape != b.shape:
        return True
    return relative_difference(a, b) > tolerance if tolerance else first_unequal(a, b) is not None
