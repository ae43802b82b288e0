import pickle

import numpy as np
from numpy.testing import assert_array_equal

from fastimpl.dask.cluster import Parcel


def test_arrays_arrive_aligned_from_any_offset_of_a_message():
    buffers, sent = [], np.arange(9)
    stream = pickle.dumps(Parcel([sent]), 5, buffer_callback=buffers.append)
    shifted = [memoryview(bytearray(b"odd" + buffer.raw()))[3:] for buffer in buffers]
    (received,) = pickle.loads(stream, buffers=shifted).content
    assert shifted
    assert received.flags.aligned
    assert_array_equal(received, sent)
