"""The weights of leaves, which a file's `base_weights` may not hold.

XGBoost's `hist` and `approx` put a leaf's value there, and programs read it as that. Its `exact`
and `refresh` put the weight before the learning rate. Files do likewise here, so the weights of a
tree that `shows_values` go in the state, as text with a word for each tree.

The word of any other tree is empty. A weight is guessed from the leaf's value and from the ratio in
the leaf before it. A letter gives the guess's error in float32 steps, with "m" for none. If the
error is too large for that, "#" and the weight's bits as eight letters take its place.
"""

import numpy as np

from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcpy

from fastimpl.formulas.scalar cimport ls_saturate
from fastimpl.model.nodes cimport TreeNode
from fastimpl.runtime.buffers cimport address

cdef enum:
    MOST_ERROR = 12
    LONGEST_CODE = 9
    FIRST_LETTER = 97
    ESCAPE = 35
    SPACE = 32


cdef inline uint32_t bits_of(float value) noexcept:
    cdef uint32_t bits
    memcpy(&bits, &value, 4)
    return bits


cdef inline uint32_t guess(const TreeNode* leaf, double ratio) noexcept:
    return bits_of(ls_saturate(leaf.value * ratio))


cdef inline double next_ratio(const TreeNode* leaf, double ratio) noexcept:
    return <double>leaf.weight / leaf.value if leaf.value != 0 else ratio


def write_weights(trees):
    """Return the text that `read_weights` takes."""
    cdef Py_ssize_t i, size = sum([len(tree.nodes) for tree in trees])
    memory = np.empty(LONGEST_CODE * size + len(trees), np.uint8)
    cdef uint8_t* first = <uint8_t*>address(memory)
    cdef uint8_t* end = first
    cdef const TreeNode* nodes
    cdef double ratio = 1
    cdef uint32_t code
    cdef int digit
    for tree in trees:
        nodes = <const TreeNode*>address(tree.nodes)
        for i in range(len(tree.nodes) if tree.shows_values else 0):
            if nodes[i].left >= 0:
                continue
            code = bits_of(nodes[i].weight) - guess(nodes + i, ratio) + MOST_ERROR
            if code <= 2 * MOST_ERROR:
                end[0], end = FIRST_LETTER + code, end + 1
            else:
                end[0] = ESCAPE
                for digit in range(8):
                    end[1 + digit] = FIRST_LETTER + (bits_of(nodes[i].weight) >> 4 * digit & 15)
                end += LONGEST_CODE
            ratio = next_ratio(nodes + i, ratio)
        end[0], end = SPACE, end + 1
    return first[:end - first].decode("ascii")


def read_weights(trees, str text):
    """Return newly read trees with the weights that `text` holds. Their nodes change in place."""
    cdef bytes raw = text.encode("ascii")
    cdef const uint8_t* at = raw
    cdef const uint8_t* end = at + len(raw)
    cdef TreeNode* nodes
    cdef double ratio = 1
    cdef uint32_t bits
    cdef Py_ssize_t i
    cdef int digit
    result = []
    for tree in trees:
        if at[0] != SPACE:  # The bytes end in a zero, which fails the checks.
            tree = tree._replace(shows_values=True)
            nodes = <TreeNode*>address(tree.nodes)
            for i in range(len(tree.nodes)):
                if nodes[i].left >= 0:
                    continue
                if at[0] == ESCAPE and end - at >= LONGEST_CODE:
                    bits = 0
                    for digit in range(8):
                        bits |= <uint32_t>((at[1 + digit] - FIRST_LETTER) & 15) << 4 * digit
                    at += LONGEST_CODE
                elif FIRST_LETTER <= at[0] <= FIRST_LETTER + 2 * MOST_ERROR:
                    bits, at = guess(nodes + i, ratio) + at[0] - FIRST_LETTER - MOST_ERROR, at + 1
                else:
                    raise ValueError("its leaves' weights do not fit its trees")
                if bits & 0x7F800000 == 0x7F800000:
                    raise ValueError("a leaf's weight is not finite")
                memcpy(&nodes[i].weight, &bits, 4)
                ratio = next_ratio(nodes + i, ratio)
        if at[0] != SPACE:
            raise ValueError("its leaves' weights do not fit its trees")
        at += 1
        result.append(tree)
    return result
