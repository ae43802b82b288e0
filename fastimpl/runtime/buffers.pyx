"""Small arrays, cheaply. A new array of records costs as much as splitting a small node."""

import numpy as np

cimport cython

cdef Py_ssize_t BLOCK_BYTES = 4096


@cython.final
cdef class Arena:
    """Hands out runs of zeroed rows from larger blocks, and never the same row twice."""

    def __init__(self, dtype, width=None):
        """Rows are single items, or `width` of them."""
        self.dtype, self.row_shape, self.size = dtype, () if width is None else (width,), -1
        self.row_bytes = dtype.itemsize * (1 if width is None else width)

    cdef take(self, Py_ssize_t count):
        """An array of `count` rows, whose address is left in `start`."""
        if self.used + count > self.size:
            self.used, self.size = 0, max(count, BLOCK_BYTES // max(self.row_bytes, 1))
            self.block = np.zeros((self.size, *self.row_shape), self.dtype)
            self.block_start = <char*>address(self.block)
        self.start = self.block_start + self.used * self.row_bytes
        self.used += count
        return self.block[self.used - count:self.used]
