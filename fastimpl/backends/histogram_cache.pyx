"""Which gradient histograms to sum from rows, which to get by subtraction, and which to keep.

A parent's histogram is the sum of its children's. So if the parent's was kept, only the smaller
child is summed from its rows. Every back end follows this plan, and stores histograms its own way.
"""

import numpy as np

from fastimpl.runtime.buffers cimport address

CHOICE = np.dtype([("source", "i4"), ("keep", "i4")])


cdef class HistogramCache:
    """The histograms that a growing tree keeps. Any object may stand for one, such as a slot."""

    def __init__(self, Py_ssize_t capacity, double least_size=0):
        """Keep at most `capacity` histograms, and none of a node smaller than `least_size`."""
        self.kept, self.room, self.least_size = {}, capacity, least_size

    cdef object plan_family(self, const Node* nodes, int count, const int64_t* sizes,
                            const bint* wanted, Choice* choices):
        """Fill `choices` for the root or for two siblings, of which only some may be `wanted`.

        Return the parent's histogram, which the cache gives up, or None if it was not kept.
        """
        parent = self.kept.pop(nodes[0].parent, None)
        self.room += parent is not None
        cdef int i, larger = count == 2 and sizes[1] > sizes[0]
        for i in range(count):
            choices[i].source = SUMMED if wanted[i] else SKIPPED
            choices[i].keep = (wanted[i] and nodes[i].may_have_grandchildren
                               and sizes[i] >= self.least_size and self.room > 0)
            self.room -= choices[i].keep
        if parent is not None and wanted[larger]:
            choices[larger].source, choices[1 - larger].source = SUBTRACTED, SUMMED
        return parent

    def plan(self, nodes):
        """Plan a batch of NODE records that are all wanted, with Hessian sums as their sizes.

        Return a CHOICE record for each node, and for each family its parent's histogram or None.
        """
        cdef const Node* records = <const Node*>address(nodes)
        choices = np.empty(len(nodes), CHOICE)
        cdef Choice* out = <Choice*>address(choices)
        cdef int64_t sizes[2]
        cdef bint wanted[2]
        cdef Py_ssize_t at, count = min(len(nodes), 2)
        wanted[0] = wanted[1] = True
        parents = []
        for at in range(0, len(nodes), 2):
            sizes[0], sizes[1] = max(records[at].hess, 0), max(records[at + count - 1].hess, 0)
            parents.append(self.plan_family(records + at, count, sizes, wanted, out + at))
        return choices, parents

    cpdef keep(self, int node_id, histogram):
        """Store the histogram of a node that the plan said to keep."""
        self.kept[node_id] = histogram

    def pass_over(self, Py_ssize_t count):
        """Free the room of `count` nodes that the plan said to keep, but that will not split."""
        self.room += count

    def histograms(self):
        """Return the histograms that are still kept, so that their memory can be reused."""
        return list(self.kept.values())
