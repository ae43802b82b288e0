"""How much a model's trees use each feature."""

import numpy as np

from fastimpl.runtime.buffers cimport address
from fastimpl.model.nodes cimport TreeNode


def tally_splits(trees, Py_ssize_t n_features, bint by_cover):
    """Return each feature's split count and total gain or cover, as float64 (2, features)."""
    result = np.zeros((2, n_features))
    cdef double[:, ::1] sums = result
    cdef const TreeNode* node
    for tree in trees:
        nodes = tree.nodes
        node = <const TreeNode*>address(nodes)
        for _ in range(len(nodes)):
            if node.left >= 0 and 0 <= node.feature < n_features:
                sums[0, node.feature] += 1
                sums[1, node.feature] += node.cover if by_cover else node.gain
            node += 1
    return result
