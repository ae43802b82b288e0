"""Keep a finished tree's splits, and refresh its numbers on new rows or prune it."""

from dataclasses import replace

import numpy as np

from refimpl.arithmetic import saturate, to_fixed_point
from refimpl.params import Params
from refimpl.splitting import Bounds, Scorer
from refimpl.tree import Node, Tree


def renewed(tree: Tree, params: Params, X: np.ndarray, grad: np.ndarray, hess: np.ndarray) -> Tree:
    """Take a tree through the steps that `updater` lists, given the gradients of all outputs."""
    for step in params["updater"].split(","):
        if step == "prune":
            tree = pruned(tree, params)
        elif step == "refresh":
            tree = refreshed(tree, params, X, grad[:, tree.output], hess[:, tree.output])
    return tree


def refreshed(
    tree: Tree, params: Params, X: np.ndarray, grad: np.ndarray, hess: np.ndarray
) -> Tree:
    """Give each node the weight, cover and gain that growing it on these rows would have given."""
    (g, grad_unit), (h, hess_unit) = to_fixed_point(grad), to_fixed_point(hess, keep_positive=True)
    steps, scorer = np.column_stack([g, h]), Scorer(params, grad_unit, hess_unit)
    nodes, monotone = list(tree.nodes), dict(enumerate(params["monotone_constraints"]))

    def visit(node_id: int, rows: np.ndarray, bounds: Bounds) -> float:
        """Refresh a node and those below it, and return its score."""
        node, total = nodes[node_id], steps[rows].sum(axis=0)
        weight, cover = scorer.weight(total, bounds), scorer.as_floats(total)[1]
        score, gain = scorer.score(total, weight), 0.0
        if node.children:
            left = node.goes_left(X[rows, node.feature])
            sides = rows[left], rows[~left]
            sums = [steps[side].sum(axis=0) for side in sides]
            limits = scorer.child_bounds(sums, bounds, monotone.get(node.feature, 0))
            scores = list(map(visit, node.children, sides, limits))
            gain = scores[0] + scores[1] - score
        value = weight * _shrinkage(params) if params["refresh_leaf"] else node.value
        numbers = saturate(np.array([value, weight, cover, gain])).tolist()
        nodes[node_id] = replace(
            node, **dict(zip(("value", "weight", "cover", "gain"), numbers, strict=True))
        )
        return float(score)

    limit = params["max_delta_step"] or np.inf
    visit(0, np.arange(len(X)), (-limit, limit))
    return Tree(nodes, tree.output, 1.0 if params["refresh_leaf"] else tree.weight)


def pruned(tree: Tree, params: Params) -> Tree:
    """From the leaves up, undo each last split that is too deep or gains less than `gamma`."""
    nodes = dict(enumerate(tree.nodes))

    def visit(node_id: int, depth: int) -> bool:
        """Prune below a node, and tell whether it is now a leaf."""
        node = nodes[node_id]
        ends_tree = [visit(child, depth + 1) for child in node.children] == [True, True]
        if ends_tree and (node.gain < params["gamma"] or 0 < params["max_depth"] <= depth):
            for child in node.children:
                del nodes[child]
            value = float(saturate(node.weight * (_shrinkage(params) * tree.weight)))
            nodes[node_id] = Node(value, node.weight, node.cover)
        return not nodes[node_id].children

    visit(0, 0)
    new_ids = {old: new for new, old in enumerate(nodes)}
    kept = [replace(n, children=tuple(new_ids[c] for c in n.children)) for n in nodes.values()]
    return replace(tree, nodes=kept)


def _shrinkage(params: Params) -> float:
    return params["eta"] / params["num_parallel_tree"]
