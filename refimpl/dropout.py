"""Dropout: a round fits the model without some trees. See "Dropout" in docs/arithmetic.md."""

import math
from dataclasses import replace

import numpy as np

from refimpl.arithmetic import random_key, saturate, uniform
from refimpl.params import Params
from refimpl.tree import Tree

DROPOUT = 7  # the purpose of the random draws


def has_dropout(params: Params) -> bool:
    return params["rate_drop"] > 0 or bool(params["one_drop"])


def dropped_trees(params: Params, round_: int, trees: list[Tree]) -> list[int]:
    """Return the numbers of the trees that a round leaves out."""
    if not (trees and has_dropout(params)):
        return []
    # The outputs of a vector tree count as one tree, and are dropped together.
    names = [tree.part_of or at for at, tree in enumerate(trees)]
    weighted = params["sample_type"] == "weighted"
    weights = {n: tree.weight if weighted else 1.0 for n, tree in zip(names, trees, strict=True)}
    key = random_key(params["seed"], DROPOUT, round_)
    skip, pick, *draws = uniform(key, np.arange(len(weights) + 2))
    totals, expected = np.cumsum(list(weights.values())), params["rate_drop"] * len(weights)
    pairs = zip(weights, draws, strict=True)
    dropped = [name for name, draw in pairs if draw * totals[-1] < expected * weights[name]]
    if params["one_drop"] and not dropped:
        dropped = [list(weights)[(totals[:-1] <= pick * totals[-1]).sum()]]
    return [] if skip < params["skip_drop"] else [at for at, n in enumerate(names) if n in dropped]


def normalised(params: Params, old: list[Tree], dropped: list[int], new: list[Tree]) -> list[Tree]:
    """Return all the trees, shrunk so that the new ones do not repeat what the dropped ones do."""
    if not dropped:
        return old + new
    n_dropped = len({old[at].part_of or at for at in dropped})
    count = n_dropped if params["normalize_type"] == "tree" else 1
    total = count + params["eta"]
    old = [_scaled(tree, count / total) if at in dropped else tree for at, tree in enumerate(old)]
    return old + [_scaled(tree, 1 / total) for tree in new]


def _scaled(tree: Tree, factor: float) -> Tree:
    nodes = [replace(node, value=float(saturate(node.value * factor))) for node in tree.nodes]
    return replace(tree, nodes=nodes, weight=tree.weight * factor)


def exact_margins(
    start: np.ndarray, X: np.ndarray, trees: list[Tree], dropped: list[int]
) -> np.ndarray:
    """Return `start` plus the trees that are not dropped, added as integers in any order."""
    margins = np.empty_like(start)
    for output in range(start.shape[1]):
        own = {at: tree for at, tree in enumerate(trees) if tree.output == output}
        leaves = [abs(n.value) for tree in own.values() for n in tree.nodes if not n.children]
        unit = 2.0 ** (8 * math.ceil(math.frexp(max(leaves, default=0))[1] / 8) - 40)
        steps = np.zeros(len(X), np.int64)
        for tree in (tree for at, tree in own.items() if at not in dropped):
            values = np.array([node.value for node in tree.nodes])
            steps += np.rint(values[tree.leaves(X)] / unit).astype(np.int64)
        margins[:, output] = saturate(steps * unit + start[:, output])
    return margins
