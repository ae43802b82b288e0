from libc.math cimport NAN
from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t


cdef struct Node:
    float value  # a leaf's value or a numeric threshold
    int32_t feature
    int32_t left  # 0 in a leaf; the right child comes next
    int32_t missing_right
    int32_t set_start  # where its set of categories is in `Trees.sets`; 0 for a numeric split
    int32_t original  # its number in the Tree that it came from


cdef struct Trees:
    Py_ssize_t count
    Py_ssize_t n_features
    Py_ssize_t n_outputs
    const Node* nodes  # each tree breadth first, so a parent comes before its children
    const float* covers  # by node
    const int32_t* roots  # and one more entry, which ends the last tree
    const int32_t* outputs
    const int32_t* depths
    # Each set is: the number of codes, the number of words, the ascending codes, then the words
    # of a bit set. Scattered codes, whose bit set would be huge, have no words.
    const int32_t* sets


cdef struct Rows:
    Py_ssize_t count
    const float* values
    Py_ssize_t row_step
    Py_ssize_t column_step
    const int64_t* indptr  # NULL if dense
    const int32_t* indices


cdef struct Walker:  # one row on its way down one tree
    int32_t place  # the split that it has reached
    uint16_t row, result  # its row, counted from the first, and where to write its leaf


cdef class Forest:
    cdef Trees trees
    cdef readonly object nodes, covers, roots, outputs, depths, sets
    cdef readonly Py_ssize_t total_depth
    cdef Rows read(self, block) except *


cdef inline Py_ssize_t last_at_most(const int32_t* ascending, Py_ssize_t count,
                                    int32_t key) noexcept nogil:
    """Return the last index whose value is at most `key`, or else 0, without branching on data."""
    cdef Py_ssize_t position = 0, half
    while count > 1:
        half = count >> 1
        position += half if ascending[position + half] <= key else 0
        count -= half
    return position


cdef inline float sparse_value(const Rows* rows, Py_ssize_t row, int32_t feature) noexcept nogil:
    cdef Py_ssize_t entry = rows.indptr[row], count = rows.indptr[row + 1] - entry
    if count == 0:
        return NAN
    entry += last_at_most(rows.indices + entry, count, feature)
    return rows.values[entry] if rows.indices[entry] == feature else NAN


cdef inline float value_at(const Rows* rows, Py_ssize_t row, int32_t feature) noexcept nogil:
    if rows.indptr != NULL:
        return sparse_value(rows, row, feature)
    return rows.values[row * rows.row_step + feature * rows.column_step]


cdef inline int32_t category_code(float x) noexcept nogil:
    """Return `x` as a category code. Any other value gives -1, which no set holds."""
    return <int32_t>x if 0 <= x < 16777216 else -1


cdef inline bint in_set(const int32_t* members, int32_t code) noexcept nogil:
    cdef int32_t count = members[0], words = members[1]
    cdef uint32_t word = <uint32_t>code >> 5
    members += 2
    if words == 0:
        return members[last_at_most(members, count, code)] == code
    # The last word is 0, and answers for all the codes beyond it.
    return (<uint32_t>members[count + min(word, <uint32_t>words - 1)] >> (code & 31)) & 1


cdef inline int goes_right(const Trees* trees, const Node* node, float x) noexcept nogil:
    cdef int missing = (x != x) & node.missing_right
    if node.set_start:
        return missing | in_set(trees.sets + node.set_start, category_code(x))
    return missing | (x >= node.value)


cdef inline void* aligned(const void* address) noexcept nogil:
    """Round an address up to the start of a cache line."""
    return <void*>((<size_t>address + 63) & ~<size_t>63)


cdef void descend(const Trees* trees, const Rows* rows, Py_ssize_t first_row, Walker* walkers,
                  Py_ssize_t count, int32_t* leaves) noexcept nogil
