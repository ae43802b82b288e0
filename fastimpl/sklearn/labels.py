"""Converting class labels of any type to the numbers that training needs, and back."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import column_or_1d

from fastimpl.data.block import as_cupy, on_device, on_own_card, placed_like, to_host
from fastimpl.data.subnormals import would_flush
from fastimpl.params.table import MAX_OUTPUTS
from fastimpl.runtime.errors import XGBoostError

_NUMBER = int | float | np.number | np.bool_


def read_labels(y: Any) -> np.ndarray:
    """Check `y` and return it as an array of shape (rows,), or (rows, labels) if multi-label."""
    if np.ma.is_masked(y):
        raise ValueError("Input y has masked values; drop the rows that have no label.")
    y = y.collect() if hasattr(y, "collect") else y
    y = y.to_numpy() if type(y).__module__.startswith("cudf") else y
    y = y.toarray() if sparse.issparse(y) else np.asarray(to_host(y))
    y = y.astype(object) if y.dtype.kind == "T" else y
    if y.dtype == object and set(map(type, y.flat)) != {str}:
        kinds = set(map(type, y.flat))
        if not any(all(issubclass(kind, family) for kind in kinds) for family in (_NUMBER, str)):
            names = " and ".join(sorted(kind.__name__ for kind in kinds))
            raise ValueError(f"Unknown label type: y holds {names}; pass all text or all numbers.")
        y = np.array(y.tolist())
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported as labels; pass strings or whole numbers.")
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise ValueError("Input y contains NaN or infinity; drop the rows that have no label.")
    if y.dtype.kind not in "biufUSOM" or (y.dtype.kind == "f" and (y != np.floor(y)).any()):
        raise ValueError(f"Unknown label type: continuous {y.dtype}; use a regressor for such a y.")
    return y if y.ndim == 1 or (y.ndim == 2 and y.shape[1] > 1) else column_or_1d(y, warn=True)


class Labels:
    """A checked `y`. If it is a vector on a card, only its distinct values come to the host."""

    def __init__(self, y: Any) -> None:
        array = as_cupy(y) if hasattr(y, "__dlpack_device__") and on_device(y) else None
        stays = array is not None and array.ndim == 1 and not would_flush(array)
        self._on_card = array if stays else None
        self.values = read_labels(y if self._on_card is None else _distinct(self._on_card))

    def encoded(self, classes: np.ndarray) -> Any:
        """Return each row's index in `classes`, in the memory that `y` came in."""
        codes = encode(self.values, classes)
        return codes if self._on_card is None else _looked_up(self._on_card, self.values, codes)


@on_own_card
def _distinct(y: Any) -> np.ndarray:
    return to_host(np.unique(y))


@on_own_card
def _looked_up(y: Any, distinct: np.ndarray, codes: np.ndarray) -> Any:
    return placed_like(y, codes.astype(np.float32))[np.searchsorted(placed_like(y, distinct), y)]


def find_classes(y: np.ndarray, num_class: int) -> np.ndarray:
    """Return the classes of `y` in ascending order.

    Labels that are already class numbers keep those numbers, even if `y` lacks some of the classes
    from 0 to `num_class` - 1, or one of 0 and 1.
    """
    classes = np.array(sorted(set(y.flat)), object) if y.dtype == object else np.unique(y)
    numbered = np.arange(max(num_class, len(classes), 2))
    if classes.dtype.kind in "iuf" and np.isin(classes, numbered).all():
        classes = numbered
    elif classes.dtype.kind == "b":
        classes = np.array([False, True])
    if y.ndim == 2 and not np.array_equal(classes, [0, 1]):
        raise ValueError("A y with several columns must hold 0 and 1; fit other ones one by one.")
    if not 2 <= len(classes) <= MAX_OUTPUTS or num_class not in (0, 1, len(classes)):
        wanted = f"num_class={num_class}" if num_class else f"2 to {MAX_OUTPUTS:,}"
        raise ValueError(f"y has {len(classes)} class(es), but the classifier needs {wanted}.")
    return classes


def encode(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each label's index in `classes`."""
    kinds = {y.dtype.kind, classes.dtype.kind}
    if kinds <= set("biuf") or (len(kinds) == 1 and kinds != {"O"}):
        codes = np.searchsorted(classes[:-1], y)
        unknown = classes[codes] != y
    else:
        places = {label: place for place, label in enumerate(classes.tolist())}
        codes = np.array([places.get(label, -1) for label in y.ravel().tolist()], np.intp)
        unknown = codes.reshape(y.shape) < 0
    if unknown.any():
        raise ValueError(
            f"Invalid classes: y holds {y[unknown].tolist()[0]!r}, which is not among the "
            f"model's classes, {classes}."
        )
    return codes.reshape(y.shape)


def write_classes(classes: np.ndarray) -> dict[str, Any]:
    """Return the notes that record the classes in a model. Classes 0, 1, 2 and so on need none."""
    if classes.dtype.kind == "i" and np.array_equal(classes, np.arange(len(classes))):
        return {}
    is_text = classes.dtype.kind in "SM"
    kind = classes.dtype.kind if classes.dtype.kind in "US" else classes.dtype.name
    return {"classes": (classes.astype(str) if is_text else classes).tolist(), "class_type": kind}


def read_classes(notes: dict[str, Any], n_classes: int) -> np.ndarray:
    """Return the classes that `write_classes` recorded."""
    if "classes" not in notes:
        return np.arange(n_classes)
    try:
        kind = np.dtype(notes["class_type"])
        if kind.itemsize <= 8 and len(notes["classes"]) == n_classes:
            return np.array(notes["classes"], kind).reshape(n_classes)
    except (ValueError, TypeError, LookupError, OverflowError, SyntaxError):
        pass
    raise XGBoostError("The model file's class labels are malformed.")
