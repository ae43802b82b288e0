"""Meta information: the labels, weights, base margins and query groups of a matrix."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from fastimpl.data import precision
from fastimpl.data.arrays import as_float32, as_numbers
from fastimpl.data.block import array_module, on_device, on_own_card, to_host
from fastimpl.data.frames import frame_adapter, frame_values
from fastimpl.data.schema import Schema
from fastimpl.data.subnormals import would_flush
from fastimpl.runtime.errors import XGBoostError

BOUNDS = ("label_lower_bound", "label_upper_bound")
PER_ROW = ("label", "base_margin", *BOUNDS)
FLOAT_FIELDS = (*PER_ROW, "weight", "feature_weights")
ARGUMENTS = (*FLOAT_FIELDS, "group", "qid")  # The constructors and `set_info` take these.
FIELDS = (*ARGUMENTS, "group_ptr")
_STAY_ON_A_CARD = ("label", "weight", "base_margin")


def _numbers(data: Any, field: str) -> Any:
    if adapter := frame_adapter(data):
        data = frame_values(adapter(data), field)
    elif hasattr(data, "toarray"):
        data = data.toarray()
    return as_numbers(data, field)


def host_numbers(data: Any, field: str) -> np.ndarray:
    """Return any container of numbers as a NumPy array, which may share the container's memory."""
    return to_host(_numbers(data, field))


@on_own_card
def count_nonzero(weights: Any) -> int:
    """Count the rows that have weight. Weights on a cluster or a card are counted there."""
    is_remote = hasattr(weights, "count_nonzero")
    return int(weights.count_nonzero() if is_remote else np.count_nonzero(weights))


class MetaInfo:
    """The validated meta information of one matrix, in arrays that this object owns.

    A setter replaces an array and never writes into one. `version` rises with each change, so that
    caches can tell when they are stale. Arrays are read as NumPy's, except through `held`.
    """

    def __init__(self, n_rows: int) -> None:
        self.n_rows = n_rows
        self.version = 0
        self.fields = {}
        self.query_ids: np.ndarray | None = None  # one per query, if they came as `qid`
        self.has_blurred_labels = False  # Whether float32 has lost most of their differences.
        self._spread_weights: np.ndarray | None = None
        self._held: MetaInfo | None = None

    @cached_property
    def fields(self) -> dict[str, np.ndarray]:
        """FLOAT_FIELDS and "group_ptr". Those on a card are copied out when this is first read."""
        return {name: to_host(values) for name, values in self.held.fields.items()}

    @property
    def held(self) -> "MetaInfo":
        """The same fields, but labels, weights and margins from a card are CuPy arrays on it."""
        return self._held or self

    @property
    def labels(self) -> np.ndarray | None:
        """The labels, as float32 (rows, targets)."""
        return self.fields.get("label")

    @property
    def weights(self) -> np.ndarray | None:
        """The float32 weights as they were given: one per row, or one per query."""
        return self.fields.get("weight")

    @property
    def group_ptr(self) -> np.ndarray | None:
        """The first row of each query and then the row count, as int64 (queries + 1,)."""
        return self.held.fields.get("group_ptr")

    @property
    def base_margin(self) -> np.ndarray | None:
        """The base margins, as float32 flattened in row-major order."""
        margin = self.fields.get("base_margin")
        return None if margin is None else margin.ravel()

    @property
    def feature_weights(self) -> np.ndarray | None:
        return self.held.fields.get("feature_weights")

    def targets(self, fields: Sequence[str]) -> np.ndarray | None:
        """Return these per-row fields side by side as float32 columns, or None if one is unset."""
        arrays = [self.fields[name] for name in fields if name in self.fields]
        if len(arrays) < len(fields):
            return None
        return arrays[0] if len(arrays) == 1 else np.column_stack(arrays)

    def weights_of(self, target: Schema, own: Schema) -> np.ndarray | None:
        """Return `feature_weights`, reordered from the columns of `own` to those of `target`."""
        weights = self.feature_weights
        if weights is None or not len(weights) == own.n_features == target.n_features:
            return weights
        return weights[np.asarray(target.positions_in(own), np.int64)]

    @property
    def row_weights(self) -> np.ndarray | None:
        """The weight of each row, as float32 (rows,). A query's weight applies to all its rows.

        The number of weights is checked here, because groups may be set after weights.
        """
        weights, group_ptr = self.weights, self.group_ptr
        if weights is None:
            return None
        count = self.n_rows if group_ptr is None else len(group_ptr) - 1
        if len(weights) != count:
            raise XGBoostError(
                f"Size of weight must equal the number of rows, or of query groups if there are "
                f"any: it has {len(weights)} values; pass {count}."
            )
        if group_ptr is None:
            return weights
        if self._spread_weights is None:
            self._spread_weights = np.repeat(to_host(weights), np.diff(group_ptr))
        return self._spread_weights

    def update(self, **fields: Any) -> None:
        """Set each of the given fields whose value is not None."""
        if fields.get("group") is not None and fields.get("qid") is not None:
            raise ValueError("Either one of `group` or `qid` should be None.")
        for field, data in fields.items():
            if data is not None or field not in FIELDS:
                self.set(field, data)

    def set(self, field: str, data: Any) -> None:
        """Validate and store one field. None or an empty array clears the field."""
        _check_field(field)
        key = field if field in FLOAT_FIELDS else "group_ptr"
        values = None if data is None else _numbers(data, field)
        if on_device(values) and (field not in _STAY_ON_A_CARD or would_flush(values)):
            values = to_host(values)
        if values is None or (values.size == 0 and self.n_rows > 0):
            self._store(key, None)
        elif field in FLOAT_FIELDS:
            check = on_own_card(self._checked_floats) if on_device(values) else self._checked_floats
            self._store(key, check(values, field))
        else:
            self._store(key, self._checked_groups(field, _vector(values, field)))
        if key == "group_ptr":
            self.query_ids = np.unique(values) if field == "qid" and values is not None else None

    def _store(self, key: str, values: Any) -> None:
        if on_device(values) and not self._held:
            self._held = copy(self)
        held = self.held
        if values is None:
            held.fields.pop(key, None)
        else:
            held.fields[key] = values
        if self._held:
            vars(self).pop("fields", None)
        if key in ("weight", "group_ptr"):
            self._spread_weights = held._spread_weights = None
        self.version += 1

    def get(self, field: str) -> np.ndarray:
        """Return a copy of a field in XGBoost's shape and type, or an empty array if unset."""
        _check_field(field)
        if field in ("qid", "group"):
            raise XGBoostError(f"Retrieving `{field}` is not supported; use `group_ptr` instead.")
        values = self.fields.get(field, np.empty(0))
        values = values.astype(np.float32 if field in FLOAT_FIELDS else np.uint32)
        return values.ravel() if values.shape[1:] == (1,) else values

    def _checked_floats(self, given: Any, field: str) -> Any:
        values = array_module(given).ascontiguousarray(as_float32(np.atleast_1d(given), copy=True))
        rows = self.n_rows
        if field == "base_margin":
            if values.ndim > 2 or (values.size % rows if rows else values.size):
                raise _bad_shape(field, values, f"({rows},) or ({rows}, outputs)")
            values = values.reshape(rows, -1 if rows else 1)
        elif field == "label":
            if values.ndim == 1 or (values.shape == (1, rows) and rows > 1):
                values = values.reshape(-1, 1)
            if values.ndim > 2 or len(values) != rows:
                raise _bad_shape(field, given, f"({rows},) or ({rows}, targets)")
            self.has_blurred_labels = precision.check_labels(np.atleast_1d(given))
        else:
            values = _vector(values, field)
        if field in BOUNDS:
            if len(values) != rows:
                raise _bad_shape(field, values, f"({rows},)")
            return values
        _refuse(field, values, ~np.isfinite(values), "NaN, infinity or a value too large", "finite")
        if field in ("weight", "feature_weights"):
            fix = "0 or more. Weights must be positive values to count"
            _refuse(field, values, values < 0, "a negative value", fix)
        return values

    def _checked_groups(self, field: str, values: np.ndarray) -> np.ndarray:
        if values.dtype.kind == "f":
            fractional = ~np.isfinite(values) | (values != np.floor(values))
            _refuse(field, values, fractional, "a value that is not an integer", "an integer")
        if field == "qid":
            if len(values) != self.n_rows:
                raise _bad_shape(field, values, f"({self.n_rows},)")
            if (falls := values[1:] < values[:-1]).any():
                raise XGBoostError(
                    "`qid` must be sorted in non-decreasing order along with data, but falls at "
                    f"row {falls.argmax() + 1}. Sort the rows by query."
                )
            starts = np.flatnonzero(values[1:] != values[:-1]) + 1
            return np.unique(np.concatenate([[0], starts, [self.n_rows]]))
        outside = (values < 0) | (values > self.n_rows)
        _refuse(field, values, outside, "an impossible size", f"from 0 to {self.n_rows} rows")
        offsets = values.astype(np.int64)
        if field == "group":
            offsets = np.concatenate([[0], np.cumsum(offsets)])
        if (
            offsets[:1].tolist() != [0]
            or offsets[-1] != self.n_rows
            or (np.diff(offsets) < 0).any()
        ):
            raise XGBoostError(
                f"Invalid group structure: `{field}` must cover the {self.n_rows} rows once, in "
                "order. Pass sizes that add up to that."
            )
        return offsets

    def take(self, rows: np.ndarray) -> "MetaInfo":
        """Return the fields of these rows. Groups are dropped; a row keeps its query's weight."""
        taken = MetaInfo(len(rows))
        taken.fields = {name: self.fields[name][rows] for name in PER_ROW if name in self.fields}
        taken.has_blurred_labels = self.has_blurred_labels
        weights = self.row_weights
        taken.update(
            weight=None if weights is None else weights[rows], feature_weights=self.feature_weights
        )
        return taken


def join_infos(parts: Sequence[MetaInfo]) -> MetaInfo:
    """Join the fields of consecutive batches. A query id may continue into the next batch."""
    joined = MetaInfo(sum(part.n_rows for part in parts))
    joined.has_blurred_labels = any(part.has_blurred_labels for part in parts)
    for part in parts:
        joined.update(feature_weights=part.feature_weights)
    parts = [part for part in parts if part.n_rows] or parts[:1]
    for field in (*PER_ROW, "weight", "group_ptr"):
        arrays = [part.fields[field] for part in parts if field in part.fields]
        if arrays and (len(arrays) < len(parts) or len({a.shape[1:] for a in arrays}) > 1):
            name = "qid or group" if field == "group_ptr" else field
            raise ValueError(f"Batches differ in their {name}; give it to all alike, or to none.")
        if arrays and field != "group_ptr":
            joined.fields[field] = np.concatenate(arrays)
    if parts[0].group_ptr is not None:
        _join_queries(parts, joined)
    return joined


def _join_queries(parts: Sequence[MetaInfo], joined: MetaInfo) -> None:
    offsets = np.cumsum(np.concatenate([[0], *(np.diff(p.fields["group_ptr"]) for p in parts)]))
    known = [part.query_ids for part in parts if part.query_ids is not None]
    if len(known) == len(parts) and joined.n_rows:
        ids = np.concatenate(known)
        starts = np.concatenate([[True], ids[1:] != ids[:-1]])
        joined.query_ids = ids[starts]
        if len(np.unique(ids)) < starts.sum():
            raise XGBoostError(
                "A `qid` comes back in a later batch. Sort the rows by query, and give each query "
                "its own id across all batches."
            )
        offsets = offsets[np.append(starts, True)]
        if (weights := joined.weights) is not None and len(weights) == len(ids):
            if (weights[1:] != weights[:-1])[~starts[1:]].any():
                raise XGBoostError("A query that spans batches has two weights; give it one.")
            joined.fields["weight"] = weights[starts]
    joined.fields["group_ptr"] = offsets


def _check_field(field: str) -> None:
    if field not in FIELDS:
        raise XGBoostError(f"Unknown key: {field!r}; use one of {', '.join(FIELDS)}.")


def _vector(values: np.ndarray, field: str) -> np.ndarray:
    if values.ndim > 2 or (values.ndim == 2 and 1 not in values.shape):
        raise _bad_shape(field, values, "one dimension")
    return values.ravel()


def _bad_shape(field: str, values: np.ndarray, wanted: str) -> XGBoostError:
    return XGBoostError(f"Invalid size for `{field}`: it has shape {values.shape}; pass {wanted}.")


def _refuse(field: str, values: np.ndarray, bad: np.ndarray, fault: str, fix: str) -> None:
    if bad.any():
        values, bad = to_host(values), to_host(bad)
        where = np.unravel_index(bad.argmax(), bad.shape)
        raise XGBoostError(
            f"{field.capitalize()} contains {fault}: {field}[{where[0]}] is {values[where]}. "
            f"Make every value {fix}."
        )
