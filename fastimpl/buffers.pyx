"""Small arrays, cheaply. A new array of records costs as much as splitting a small node."""

import numpy as np

cimport cython

cdef Py_ssize_t BLOCK_ROWS = 96


@cython.final
cdef class Stock:
    """Hands out runs of zeroed rows from larger blocks, and never the same row twice."""

    def __init__(self, dtype, *row_shape):
        self.dtype, self.row_shape, self.size = dtype, row_shape, -1

    cdef take(self, Py_ssize_t count):
        """An array of `count` rows, whose address is left in `start`."""
        if self.used + count > self.size:
            self.used, self.size = 0, max(count, BLOCK_ROWS)
            self.block = np.zeros((self.size, *self.row_shape), self.dtype)
            self.block_start = <char*>address(self.block)
            self.row_bytes = self.block.nbytes // self.size
        self.start = self.block_start + self.used * self.row_bytes
        self.used += count
        return self.block[self.used - count:self.used]
