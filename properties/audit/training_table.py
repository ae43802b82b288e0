"""Turn a table's columns into the matrix that trained a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from properties.audit import cells
from properties.audit.table_file import loosely
from properties.user_data import training_matrix


@dataclass(frozen=True)
class Columns:
    """The names of a table's columns that are not features."""

    label: Sequence[str]
    weight: str | None = None
    query: str | None = None
    margin: Sequence[str] = ()
    ignore: Sequence[str] = ()
    groups: str | None = None

    def names(self) -> list[str]:
        single = filter(None, (self.weight, self.query, self.groups))
        return [*self.label, *single, *self.margin, *self.ignore]


class Training(NamedTuple):
    """What a table gave."""

    matrix: Any
    groups: np.ndarray | None  # These numbers kept rows together in an automatic search.
    unused_columns: list[str]


def read_training(booster: Any, frame: pd.DataFrame, columns: Columns) -> Training:
    """Read the table as the model's own features, classes and missing markers say."""
    schema, classes = booster.model.schema, booster.model.estimator.get("classes")
    frame = _with_names(frame, [*columns.names(), *(schema.names or ())])
    _require(frame, columns.names())
    if not len(frame):
        raise ValueError("it has no rows.")
    features = _feature_names(frame, schema, columns)
    fields: dict[str, Any] = {"feature_types": schema.types}
    if columns.query:
        frame, fields["qid"] = _by_query(frame, columns.query)
    if columns.weight:
        fields["weight"] = _weights(frame[columns.weight], fields.get("qid"))
    if columns.margin:
        fields["base_margin"] = np.column_stack([_complete(frame[c]) for c in columns.margin])
    y = np.column_stack([_complete(frame[name], classes) for name in columns.label])
    if booster.params.objective == "survival:aft":
        fields |= {"label_lower_bound": y[:, 0], "label_upper_bound": y[:, -1]}
        y = y[:, 0]
    X = pd.DataFrame({name: _feature(frame[name], schema, at) for at, name in enumerate(features)})
    used = {*features, *columns.names()} - {*columns.ignore}
    groups = _ranks(frame[columns.groups]) if columns.groups else None
    unused = [name for name in frame if name not in used]
    return Training(training_matrix(booster, X, y, **fields), groups, unused)


def _with_names(frame: pd.DataFrame, wanted: list[str]) -> pd.DataFrame:
    """Rename the columns that differ from a wanted name only in case, spaces or the like."""
    absent = {loosely(name): name for name in wanted if name not in frame}
    return frame.rename(columns=lambda c: c if c in wanted else absent.pop(loosely(c), c))


def _require(frame: pd.DataFrame, names: Sequence[str]) -> None:
    if absent := [name for name in names if name not in frame]:
        raise ValueError(f"it lacks the columns {absent!r:.200}, and has {list(frame)!r:.300}.")


def _feature_names(frame: pd.DataFrame, schema: Any, columns: Columns) -> list[str]:
    """Match features by name, or by position if the model has no names of its own."""
    positions = tuple(map(str, range(schema.n_features)))
    if schema.names and (schema.names != positions or set(positions) <= set(frame)):
        _require(frame, schema.names)
        return list(schema.names)
    others = [name for name in frame if name not in columns.names()]
    if len(others) != schema.n_features:
        raise ValueError(
            f"the model has {schema.n_features} unnamed features, but the table has {len(others)} "
            f"other columns, {others!r:.300}; pass --ignore for each that is no feature."
        )
    return others


def _feature(column: pd.Series, schema: Any, at: int) -> Any:
    if (levels := schema.levels.get(at)) is not None:
        return pd.Categorical.from_codes(cells.codes(column, levels, "categories"), list(levels))
    if at in schema.times:
        return cells.times(column, schema.times[at])
    return cells.numbers(column, whole=bool(schema.types) and schema.types[at] == "int").array


def _complete(column: pd.Series, classes: Sequence[Any] | None = None) -> np.ndarray:
    """Return a column that may have no gaps, as numbers or else as places among `classes`."""
    if classes is None:
        values = cells.numbers(column).to_numpy(np.float64, na_value=np.nan)
    else:
        codes = cells.codes(column, classes, "classes")
        values = np.where(codes < 0, np.nan, codes)
    if np.isnan(values).any():
        cells.refuse(column, np.isnan(values), "is missing; drop the row, or fill it in")
    return values


def _by_query(frame: pd.DataFrame, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Number the queries. Rows keep their order, unless a query is scattered over the table."""
    ids = frame[name]
    numbered = pd.factorize(ids, use_na_sentinel=False)[0]
    if (np.diff(numbered) >= 0).all():
        return frame, numbered
    numbered = _ranks(ids)
    order = np.argsort(numbered, kind="stable")
    return frame.iloc[order], numbered[order]


def _ranks(ids: pd.Series) -> np.ndarray:
    """Number ids in ascending order, which is numeric if they are all numbers."""
    as_numbers = pd.to_numeric(ids, errors="coerce")
    return pd.factorize(ids if as_numbers.isna().any() else as_numbers, sort=True)[0]


def _weights(column: pd.Series, qid: np.ndarray | None) -> np.ndarray:
    weights = _complete(column)
    if qid is None:
        return weights
    _, firsts, query = np.unique(qid, return_index=True, return_inverse=True)
    if (differs := weights != weights[firsts][query]).any():
        cells.refuse(column, differs, "differs within its query; give each query one weight")
    return weights[firsts]
