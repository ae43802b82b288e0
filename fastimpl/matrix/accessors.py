"""XGBoost's getters and setters of meta information, which every matrix class has."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastimpl.data.info import ARGUMENTS
from fastimpl.data.schema import Categories, Schema
from fastimpl.matrix.protocol import Matrix


class Accessors(Matrix):
    """The getters and setters that matrices in this process and on a cluster share.

    Getters return copies on the host, which are empty for a field that is not set.
    """

    @abstractmethod
    def _rename(self, schema: Schema) -> None:
        """Adopt a schema that describes the stored values anew without changing them."""

    @abstractmethod
    def _retype(self, feature_types: Sequence[str] | None) -> None: ...

    def num_row(self) -> int:
        """Return the number of rows."""
        return self.info.n_rows

    def num_col(self) -> int:
        """Return the number of columns, which is the number of features."""
        return self.schema.n_features

    @property
    def feature_names(self) -> list[str] | None:
        """The name of each column, or None if the columns are unnamed.

        Assign one unique string per column to rename the columns, or None to drop the names.
        """
        return list(self.schema.names) if self.schema.names else None

    @feature_names.setter
    def feature_names(self, feature_names: Sequence[str] | None) -> None:
        self._rename(self.schema.with_names(feature_names))
        self.info.version += 1

    @property
    def feature_types(self) -> list[str] | None:
        """The type of each column, or None if no types are known.

        A type is "int", "float", "i" (indicator), "q" (quantity) or "c" (categorical). Assign one
        per column to change them. A quantile matrix cannot change which columns are categorical.
        """
        return list(self.schema.types) if self.schema.types else None

    @feature_types.setter
    def feature_types(self, feature_types: Sequence[str] | None) -> None:
        self._retype(feature_types)
        self.info.version += 1

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        """Return the levels of the categorical columns. `to_arrow()` on the result lists them.

        `export_to_arrow` has no effect.
        """
        return Categories(self.schema)

    def set_info(
        self,
        *,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        feature_weights: Any = None,
    ) -> None:
        """Set several fields at once. The arguments are those of the `DMatrix` constructor.

        None leaves a field as it is, and an empty array clears a numeric field.
        """
        given = locals()
        self.info.update(**{name: given[name] for name in ARGUMENTS})
        if feature_names is not None:
            self.feature_names = feature_names
        if feature_types is not None:
            self.feature_types = feature_types

    def get_float_info(self, field: str) -> np.ndarray:
        """Return a copy of the named field, or an empty array if the field is not set.

        `field` is "label", "weight", "base_margin", "label_lower_bound", "label_upper_bound" or
        "feature_weights", which are float32, or else "group_ptr", which holds each query's first
        row and then the row count as uint32. `get_uint_info` is the same method.
        """
        return self.info.get(field)

    def set_float_info(self, field: str, data: Any) -> None:
        """Set the named field to `data`. An empty array clears the field.

        `field` is "group", "qid" or any name that `get_float_info` takes. `set_uint_info` and
        `set_float_info_npy2d` are the same method.
        """
        self.info.update(**{field: data})

    get_uint_info = get_float_info
    set_uint_info = set_float_info_npy2d = set_float_info

    def get_label(self) -> np.ndarray:
        """Return a float32 copy of the labels, or an empty array if there are none.

        The shape is (rows,) for one target, and otherwise (rows, targets).
        """
        return self.info.get("label")

    def set_label(self, label: Any) -> None:
        """Set the labels, which are finite numbers of shape (rows,) or (rows, targets)."""
        self.info.update(label=label)

    def get_weight(self) -> np.ndarray:
        """Return a float32 copy of the row or query weights, or an empty array if unset."""
        return self.info.get("weight")

    def set_weight(self, weight: Any) -> None:
        """Set the weights: one per row, or one per query if the matrix has queries.

        Weights must be finite and 0 or more. A quantile matrix keeps the cuts it was built with.
        """
        self.info.update(weight=weight)

    def get_base_margin(self) -> np.ndarray:
        """Return a float32 copy of the base margins, or an empty array if there are none.

        The shape is (rows,) for one output, and otherwise (rows, outputs).
        """
        return self.info.get("base_margin")

    def set_base_margin(self, margin: Any) -> None:
        """Set each row's margin before the first tree, in place of `base_score`.

        `margin` has shape (rows,) or (rows, outputs). A margin is a prediction before the
        objective's link, such as the log-odds for `binary:logistic`.
        """
        self.info.update(base_margin=margin)

    def get_group(self) -> np.ndarray:
        """Return the number of rows in each query, or an empty array if there are no queries."""
        return np.diff(self.info.get("group_ptr"))

    def set_group(self, group: Any) -> None:
        """Set the number of rows in each query, in order. The sizes must add up to the rows."""
        self.info.update(group=group)
