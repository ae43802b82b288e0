"""Which columns a tree and its nodes may use. See "Randomness" in docs/arithmetic.md."""

from collections.abc import Sequence

import numpy as np

from fastimpl.backends.column_draws import drawn_columns
from fastimpl.formulas.draws import Purpose
from fastimpl.formulas.functions import random_key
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
            self.tree_mask = self._draw([key], [np.arange(n_features)], params.colsample_bytree)[0]

    def allowed(self, nodes: Sequence[tuple[int, int, frozenset[int]]]) -> np.ndarray:
        """Return a uint8 (nodes, features) mask, given each node's depth, key and path."""
        candidates = [self._depth_columns(node[0]) for node in nodes]
        allowed = self._draw([node[1] for node in nodes], candidates, self.node_fraction)
        if self.groups is not None:
            for row, (_, _, path) in zip(allowed, nodes, strict=True):
                if path:
                    partners = np.zeros_like(row)
                    partners[list(path.union(*(g for g in self.groups if path <= g)))] = True
                    row &= partners
        return allowed

    def _depth_columns(self, depth: int) -> np.ndarray:
        depth = depth if self.depth_fraction < 1 else 0
        if depth not in self._by_depth:
            mask = self.tree_mask
            columns = np.arange(self._n_features) if mask is None else mask.nonzero()[0]
            if self.depth_fraction < 1:
                key = random_key(self.depth_key, depth)
                columns = self._draw([key], [columns], self.depth_fraction)[0].nonzero()[0]
            self._by_depth[depth] = columns
        return self._by_depth[depth]

    def _draw(self, keys: list[int], candidates: list[np.ndarray], fraction: float) -> np.ndarray:
        return drawn_columns(keys, candidates, fraction, self.weights, self._n_features)
