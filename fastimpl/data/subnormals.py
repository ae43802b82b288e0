"""Keeps the values below float32's least normal number, which CuPy's own kernels flush to 0."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import numpy as np

from fastimpl.data.block import on_device, on_own_card, placed_like, to_host

_LEAST_NORMAL = float(np.finfo(np.float32).smallest_normal)
_EXPONENT_BITS, _FRACTION_BITS = 0x7F800000, 0x007FFFFF


@on_own_card
def would_flush(array: Any) -> bool:
    """Tell whether `array` is on a card, and has values that CuPy's arithmetic would lose."""
    if not on_device(array) or array.dtype not in (np.float32, np.float64):
        return False
    if array.dtype == np.float64:
        return bool(((array < _LEAST_NORMAL) & (array > -_LEAST_NORMAL) & (array != 0)).any())
    bits = array.view(np.int32)
    return bool(((bits & _EXPONENT_BITS == 0) & (bits & _FRACTION_BITS != 0)).any())


def keeping_subnormals[F: Callable[..., Any]](function: F) -> F:
    """Run a function from array to array on the host, if a card would lose some of its input."""

    @wraps(function)
    def call(array: Any, *arguments: Any) -> Any:
        if not would_flush(array):
            return function(array, *arguments)
        given = to_host(array)
        result = function(given, *arguments)
        return array if result is given else placed_like(array, result)

    return cast(F, call)
