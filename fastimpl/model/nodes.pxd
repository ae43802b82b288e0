from libc.stdint cimport int32_t

ctypedef struct TreeNode:  # This mirrors TREE_NODE of tree.py.
    int32_t left, right, feature
    float value
    int32_t default_left, categories_begin, categories_end
    float weight, gain, cover
