"""XGBoost's getters and setters of meta information, which every matrix class has."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastimpl.data.info import ARGUMENTS
from fastimpl.data.schema import Categories, Schema
from fastimpl.matrix.protocol import Matrix


class Accessors(Matrix):
    """Getters return copies on the host, which are empty for a field that is not set."""

    @abstractmethod
    def _rename(self, schema: Schema) -> None:
        """Take a schema that gives the same values another description."""

    @abstractmethod
    def _retype(self, feature_types: Sequence[str] | None) -> None: ...

    def num_row(self) -> int:
        return self.info.n_rows

    def num_col(self) -> int:
        return self.schema.n_features

    @property
    def feature_names(self) -> list[str] | None:
        return list(self.schema.names) if self.schema.names else None

    @feature_names.setter
    def feature_names(self, feature_names: Sequence[str] | None) -> None:
        self._rename(self.schema.with_names(feature_names))
        self.info.version += 1

    @property
    def feature_types(self) -> list[str] | None:
        """Each is "int", "float", "i" (indicator), "q" (quantity) or "c" (categorical)."""
        return list(self.schema.types) if self.schema.types else None

    @feature_types.setter
    def feature_types(self, feature_types: Sequence[str] | None) -> None:
        self._retype(feature_types)
        self.info.version += 1

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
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
        """Set each field that is not None, as the constructor does."""
        given = locals()
        self.info.update(**{name: given[name] for name in ARGUMENTS})
        if feature_names is not None:
            self.feature_names = feature_names
        if feature_types is not None:
            self.feature_types = feature_types

    def get_float_info(self, field: str) -> np.ndarray:
        return self.info.get(field)

    def set_float_info(self, field: str, data: Any) -> None:
        self.info.update(**{field: data})

    get_uint_info = get_float_info
    set_uint_info = set_float_info_npy2d = set_float_info

    def get_label(self) -> np.ndarray:
        return self.info.get("label")

    def set_label(self, label: Any) -> None:
        self.info.update(label=label)

    def get_weight(self) -> np.ndarray:
        return self.info.get("weight")

    def set_weight(self, weight: Any) -> None:
        """One per row, or one per query if the matrix has queries."""
        self.info.update(weight=weight)

    def get_base_margin(self) -> np.ndarray:
        return self.info.get("base_margin")

    def set_base_margin(self, margin: Any) -> None:
        """Each row's margin before the first tree, in place of `base_score`."""
        self.info.update(base_margin=margin)

    def get_group(self) -> np.ndarray:
        return np.diff(self.info.get("group_ptr"))

    def set_group(self, group: Any) -> None:
        """The number of rows in each query."""
        self.info.update(group=group)
