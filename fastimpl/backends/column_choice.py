"""Which columns a tree and its nodes may use. See "Randomness" in docs/arithmetic.md."""

from collections.abc import Sequence

import numpy as np

from fastimpl.formulas.draws import Purpose
from fastimpl.formulas.functions import column_ranks, columns_kept, random_key
from fastimpl.params import Params


class ColumnChoice:
    """One tree's column sampling and interaction constraints."""

    def __init__(
        self,
        params: Params,
        n_features: int,
        weights: np.ndarray | None,
        groups: Sequence[frozenset[int]] | None,
        place: tuple[int, int],
    ) -> None:
        """`place` is the round, and the tree's number within it."""
        self._n_features, self.weights, self.groups = n_features, weights, groups
        self.depth_fraction, self.node_fraction = params.colsample_bylevel, params.colsample_bynode
        self.depth_key = random_key(params.seed, Purpose.DEPTH_COLUMNS, *place)
        self._by_depth: dict[int, np.ndarray] = {}
        self.root_key = random_key(params.seed, Purpose.NODE_COLUMNS, *place)
        self.varies_by_node = (
            groups is not None or params.colsample_bylevel < 1 or params.colsample_bynode < 1
        )
        self.tree_mask: np.ndarray | None = None
        if params.colsample_bytree < 1:
            key = random_key(params.seed, Purpose.TREE_COLUMNS, *place)
            kept = self._draw([key], np.arange(n_features), params.colsample_bytree)
            self.tree_mask = kept[0].view(np.uint8)

    def allowed(self, nodes: Sequence[tuple[int, int, frozenset[int]]]) -> np.ndarray:
        """uint8 (nodes, features), from each node's depth, key and features on its path."""
        allowed = np.zeros((len(nodes), self._n_features), bool)
        for depth in {node[0] for node in nodes}:
            rows = [row for row, node in enumerate(nodes) if node[0] == depth]
            columns = self._depth_columns(depth)
            kept = self._draw([nodes[row][1] for row in rows], columns, self.node_fraction)
            allowed[np.array(rows)[:, None], columns] = kept
        if self.groups is not None:
            for row, (_, _, path) in zip(allowed, nodes, strict=True):
                if path:
                    partners = np.zeros_like(row)
                    partners[list(path.union(*(g for g in self.groups if path <= g)))] = True
                    row &= partners
        return allowed.view(np.uint8)

    def _depth_columns(self, depth: int) -> np.ndarray:
        if depth not in self._by_depth:
            mask = self.tree_mask
            columns = np.arange(self._n_features) if mask is None else np.flatnonzero(mask)
            key = random_key(self.depth_key, depth)
            kept = self._draw([key], columns, self.depth_fraction)
            self._by_depth[depth] = columns[kept[0]]
        return self._by_depth[depth]

    def _draw(self, keys: Sequence[int], columns: np.ndarray, fraction: float) -> np.ndarray:
        """bool (keys, columns): the columns that each key keeps."""
        if fraction == 1 or len(columns) == 0:
            return np.ones((len(keys), len(columns)), bool)
        count, ranks = (
            columns_kept(fraction, len(columns)),
            column_ranks(keys, columns, self.weights),
        )
        last_kept = np.partition(ranks, -count)[:, -count, None]
        above, tied = ranks > last_kept, ranks == last_kept
        room = count - above.sum(axis=1, keepdims=True)
        return (above | (tied & (tied.cumsum(axis=1) <= room))) & (ranks > -np.inf)
