"""Cheap small arrays, since a new NumPy array of records costs as much as splitting a node."""

import numpy as np

cimport cython

cdef Py_ssize_t BLOCK_BYTES = 4096


@cython.final
cdef class Arena:
    """Hands out runs of zeroed rows from larger blocks, and never the same row twice."""

    def __init__(self, dtype, width=None):
        """Each row is one item of `dtype`, or `width` items if that is given."""
        self.dtype, self.row_shape, self.size = dtype, () if width is None else (width,), -1
        self.row_bytes = dtype.itemsize * (1 if width is None else width)

    cdef take(self, Py_ssize_t count):
        """Return an array of `count` rows, and leave its address in `start`."""
        if self.used + count > self.size:
            self.used, self.size = 0, max(count, BLOCK_BYTES // max(self.row_bytes, 1))
            self.block = np.zeros((self.size, *self.row_shape), self.dtype)
            self.block_start = <char*>address(self.block)
        self.start = self.block_start + self.used * self.row_bytes
        self.used += count
        return self.block[self.used - count:self.used]
