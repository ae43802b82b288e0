"""Record the stages of an engine run and of a reference run, and find where they first differ.

The engine may work in another order than the reference. So trees are keyed by (round, tree of the
round), and nodes by their left and right turns from the root.

Each `in_` function compares one stage, and returns its first `Divergence` or None.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastimpl.backends.records import Splits, TreeSetup
from fastimpl.data.block import SparseBlock
from fastimpl.data.cuts import Cuts
from fastimpl.model.tree import Tree
from properties.differences import first_difference, history_difference, tree_difference
from properties.divergence import Divergence, first_unequal
from properties.fitted import Fitted
from properties.models import from_engine, from_reference
from properties.problem import Problem
from refimpl.binning import as_features, bin_features

_SUMS = ("gradient sum", "Hessian sum")


@dataclass
class ReferenceTrace:
    """The intermediate results that `refimpl.train` passes to `observe`, kept by tree."""

    trees: dict[tuple[int, int], dict[str, Any]] = field(default_factory=dict)

    def observe(self, stage: str, **facts: Any) -> None:
        if stage == "round":
            self.round = facts | {"margins": facts["margins"].copy()}
        elif stage == "tree":
            self.trees[self.round["round"], facts["tree"]] = self.round | facts | {"nodes": []}
        elif stage == "grown":
            self.trees[self.round["round"], facts["tree"]] |= facts
        else:
            assert stage == "node", stage
            self.trees[self.round["round"], facts["tree"]]["nodes"].append(facts)


class _TreeRecord:
    """What the engine worked out while one tree grew."""

    def __init__(self, part: Any, setup: TreeSetup, gradients: tuple[np.ndarray, ...]) -> None:
        self.setup, self.cuts, self.margins_before = setup, part.cuts, part.margins()
        self.grad, self.hess = gradients
        self.turns: dict[int, tuple[int, ...]] = {0: ()}
        self.searched: dict[tuple[int, ...], tuple[Any, ...]] = {}
        self.tree: Tree | None = None
        self.margins_after = self.margins_before


class EngineTrace:
    """An observer of the engine, which keeps a record of each tree."""

    def __init__(self) -> None:
        self.trees: dict[tuple[int, int], _TreeRecord] = {}

    def gradients_computed(self, round: int, part: Any) -> None:
        self._round, self._part, self._gradients = round, part, part.gradients()

    def tree_started(self, setup: TreeSetup) -> None:
        self._record = _TreeRecord(self._part, setup, self._gradients)
        self.trees[self._round, setup.number] = self._record

    def nodes_searched(self, nodes: np.ndarray, best: Splits, histograms: np.ndarray) -> None:
        for node, *facts in zip(*map(np.copy, (nodes, histograms, *best)), strict=True):
            self._record.searched[self._record.turns[node["id"]]] = (node, *facts)

    def nodes_split(self, splits: Splits) -> None:
        turns = self._record.turns
        for node, left in splits.records[["node", "left"]].tolist():
            turns |= {left + side: (*turns[node], side) for side in (0, 1)}

    def tree_grown(self, tree: Tree) -> None:
        self._record.tree, self._record.margins_after = tree, self._part.margins()


def _in_values(stage: str, what: str, found: Any, expected: Any, **where: Any) -> Divergence | None:
    """Compare two arrays. `what` describes an entry, with `{}` for the index that differs."""
    found, expected = np.asarray(found), np.asarray(expected)
    if found.shape != expected.shape:
        return Divergence(stage, "the shape", str(found.shape), str(expected.shape), **where)
    if (at := first_unequal(found, expected)) is None:
        return None
    return Divergence(stage, what.format(*at), str(found[at]), str(expected[at]), **where)


def in_cuts(cuts: Cuts, expected: list[np.ndarray]) -> Divergence | None:
    columns = np.split(cuts.values, cuts.indptr[1:-1])
    for feature, (found, wanted) in enumerate(zip(columns, expected, strict=True)):
        divergence = _in_values("cuts", "cut {}", found[: len(wanted)], wanted[: len(found)])
        divergence = divergence or _in_values("cuts", "the number of bins", len(found), len(wanted))
        if divergence:
            return replace(divergence, feature=feature)
    return None


def in_bins(pages: list[Any], problem: Problem, cuts: list[np.ndarray]) -> Divergence | None:
    """Compare the bin of every value in the engine's `pages` with the reference's."""
    decoded = np.concatenate([_dense(page.decode()) for page in pages])
    bins = bin_features(as_features(problem.X), cuts, problem.categorical)
    if decoded.shape != bins.shape:
        return _in_values("cuts", "", decoded, bins)
    for feature, column in enumerate(bins.T):
        expected = np.append(cuts[feature], np.float32(np.nan))[column]  # Missing is bin -1.
        what = "the cut of row {}'s bin"
        if divergence := _in_values("cuts", what, decoded[:, feature], expected, feature=feature):
            return divergence
    return None


def _dense(block: Any) -> np.ndarray:
    if not isinstance(block, SparseBlock):
        return block
    dense = np.full(block.shape, np.nan, np.float32)
    dense[np.repeat(np.arange(len(dense)), np.diff(block.indptr)), block.indices] = block.values
    return dense


def in_trees(trace: EngineTrace, wanted: ReferenceTrace, expected: Fitted) -> Divergence | None:
    """Compare each tree's inputs, nodes and resulting margins, in the reference's order."""
    reference = expected.booster
    for at, ((round_, tree), facts) in enumerate(wanted.trees.items()):
        if (seen := trace.trees.get((round_, tree))) is None:
            return None
        output = reference.trees[at].output
        if tree == 0:
            margins = facts["margins"].copy()
        found = _in_inputs(seen, facts, output, margins[:, output], expected.problem, at == 0)
        for node in facts["nodes"]:
            found = found or _in_node(seen, node, facts["data"].n_bins)
        if seen.tree is not None:
            if facts["data"].ranked:  # The two libraries number wide values in different ways.
                facts["grown"].add_to(margins, facts["data"].X)
            else:
                reference.trees[at].add_to(margins, facts["data"].X)
                trees = from_engine(seen.tree), from_reference(facts["grown"])
                found = found or tree_difference(*trees, at)
            after = seen.margins_after[:, output], margins[:, output]
            found = found or _in_values("leaf", "the margin of row {}", *after)
        if found:
            return replace(found, round=round_, tree=at)
    return None


def _in_inputs(
    seen: _TreeRecord, facts: dict, output: int, margins: np.ndarray, problem: Problem, first: bool
) -> Divergence | None:
    """Compare what a tree starts from: margins, gradients, cuts and fixed-point units.

    The `first` tree's margins come from the intercept. A later tree's margins were already compared
    after the tree before, so they can differ only if resuming has predicted them wrongly.
    """
    stage, before = "gradients" if first else "prediction", seen.margins_before[:, output]
    checks = [_in_values(stage, "the starting margin of row {}", before, margins)]
    for name, key in (("gradient", "grad"), ("Hessian", "hess")):
        # Adding 0 drops the sign of a zero, which no sum keeps.
        pair = (values[:, output] + 0.0 for values in (getattr(seen, key), facts[key]))
        checks.append(_in_values("gradients", f"the {name} of row {{}}", *pair))
    if not facts["data"].ranked:
        checks.append(in_cuts(seen.cuts, facts["data"].cuts))  # `approx` cuts anew in each round.
    # A gradient-based sample has units of its own.
    sampled = problem.params.get("sampling_method") == "gradient_based"
    stage = "histogram" if sampled and problem.params.get("subsample", 1) < 1 else "gradients"
    for key in ("grad_unit", "hess_unit"):
        checks.append(
            _in_values(stage, key, seen.setup.rules[key][0], getattr(facts["gradients"], key))
        )
    return next(filter(None, checks), None)


def _in_node(seen: _TreeRecord, facts: dict, n_bins: np.ndarray) -> Divergence | None:
    """Compare one node's sums, gradient histogram and best split."""
    if facts["leaf"].turns not in seen.searched:
        return None
    node, histogram, record, levels = seen.searched[facts["leaf"].turns]
    where, total, split = {"node": facts["leaf"].id}, facts["total"], facts["split"]
    checks = [
        _in_values("histogram", f"the node's {name}", node[key], total[at], **where)
        for at, (key, name) in enumerate(zip(("grad", "hess"), _SUMS, strict=True))
    ]
    usable = np.ones(len(n_bins), bool) if seen.setup.features is None else seen.setup.features
    exists = np.arange(facts["histogram"].shape[1]) < n_bins[:, None]
    (features, places), cells = np.nonzero(exists), facts["histogram"][exists]
    for cell, at in np.argwhere((histogram != cells) & (usable[features, None] > 0))[:1].tolist():
        what = f"the {_SUMS[at]} of bin {places[cell]}"
        pair = histogram[cell, at], cells[cell, at]
        checks.append(_in_values("histogram", what, *pair, feature=int(features[cell]), **where))
    if divergence := next(filter(None, checks), None):
        return divergence

    feature, found, expected = int(record["feature"]), "none", "none"
    if feature >= 0:
        where["feature"], bins = feature, levels[: record["n_levels"]].tolist()
        found = _describe(feature, record["bin"], record["default_left"], bins, record["score"])
        left = np.array([record["left_grad"], record["left_hess"]])
        if not bins and not _is_candidate(left, facts["histogram"][feature], total):
            # The search has its own histograms, which it may have got by subtraction.
            below = facts["histogram"][feature, : record["bin"]].sum(axis=0)
            return _in_values(
                "histogram", "a sum of the bins left of the split", left, below, **where
            )
    if split:
        bins = list(map(int, split.right_bins))
        expected = _describe(split.feature, split.bin, split.missing_left, bins, split.score)
    return _in_values("split", "the best split", found, expected, **where)


def _is_candidate(left: np.ndarray, cells: np.ndarray, total: np.ndarray) -> bool:
    """Tell whether `left` is the sum of some leading bins, with or without the missing values."""
    below = np.cumsum(np.vstack([[0, 0], cells]), axis=0)
    return bool((np.vstack([below, below + total - below[-1]]) == left).all(axis=1).any())


def _describe(
    feature: int, bin: int, missing_left: int, right_bins: list[int], score: float
) -> str:
    test = f"bins {right_bins} right" if right_bins else f"bins below {bin} left"
    return (
        f"[f{feature}, {test}, missing {'left' if missing_left else 'right'}, score {float(score)}]"
    )


def in_results(found: Fitted, expected: Fitted) -> Divergence | None:
    """Compare the finished models, their predictions and their metric histories."""
    rows = {"training": expected.problem.X, "unseen": expected.problem.unseen_rows()}
    checks = [first_difference(found.model, expected.model)]
    for name, X in rows.items():
        for what, margin in (("margin", True), ("prediction", False)):
            pair = (fitted.predictor(X, margin) for fitted in (found, expected))
            checks.append(_in_values("prediction", f"the {what} of {name} row {{}}", *pair))
    checks.append(
        history_difference(found.history, expected.history)
    )  # Metrics follow predictions.
    return next(filter(None, checks), None)
