"""The training parameters that refer to columns, checked against the data."""

from typing import NamedTuple

import numpy as np

from fastimpl.data.cuts import Cuts
from fastimpl.data.schema import Schema
from fastimpl.matrix.protocol import Matrix
from fastimpl.params import Params
from fastimpl.runtime.errors import XGBoostError


class ColumnRules(NamedTuple):
    """Constraints and weights by column number, in the model's order."""

    monotone: np.ndarray  # int8 (features,)
    groups: list[frozenset[int]] | None  # The interaction constraints.
    feature_weights: np.ndarray | None
    max_levels: int  # The most category levels that one split can send right.


def column_rules(params: Params, schema: Schema, dtrain: Matrix, cuts: Cuts) -> ColumnRules:
    """Resolve column names to numbers, and refuse rules that do not fit the columns."""
    names, n_features = schema.names, schema.n_features
    monotone = params.monotone(names, n_features)
    unordered = np.flatnonzero(monotone * cuts.categorical)
    if len(unordered):
        column = names[unordered[0]] if names else int(unordered[0])
        raise XGBoostError(
            f"monotone_constraints constrains the categorical column {column!r}, whose levels "
            "have no order; set its constraint to 0, or give the column as numbers."
        )
    groups = params.interaction_groups(names, n_features)
    weights = dtrain.info.feature_weights
    fractions = params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode
    if weights is not None and len(weights) != n_features and min(fractions) < 1:
        raise XGBoostError(
            f"feature_weights has {len(weights)} values for {n_features} columns; "
            "give one for each column."
        )
    most_levels = int(cuts.n_bins[cuts.categorical].max(initial=0))
    return ColumnRules(
        monotone,
        None if groups is None else [frozenset(group) for group in groups],
        dtrain.info.weights_of(schema, dtrain.schema),
        min(max(params.max_cat_threshold, params.max_cat_to_onehot), most_levels),
    )
