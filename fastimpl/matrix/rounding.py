"""Checks on whether a matrix that keeps only bins gives the same results as its raw values.

Binning rounds each value to the smallest training value in its bin. A question is a test that a
split or a cut applies to a value. The bins answer a question correctly if it coincides with one of
their own cuts, or if no value in its column was changed by the rounding.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from fastimpl.data.block import SparseBlock
from fastimpl.data.cuts import Cuts
from fastimpl.data.marks import NO_MARKS, PLAIN
from fastimpl.data.matching import match
from fastimpl.data.schema import Categories, Schema
from fastimpl.model.nodes import join_nodes
from fastimpl.model.tree import Tree
from fastimpl.runtime.errors import XGBoostError

_LOWEST = np.finfo(np.float32).min  # This threshold only asks whether a value is missing.


class Questions(NamedTuple):
    """A list of tests on single columns.

    Test `i` asks whether `columns[i]` is below `values[i]`, or, for a categorical column, whether
    it has the code `values[i]`.
    """

    columns: np.ndarray  # int64
    values: np.ndarray  # float32

    @classmethod
    def of_trees(cls, trees: Sequence[Tree]) -> "Questions":
        """Return the questions that the splits of these trees ask."""
        nodes, _ = join_nodes(trees)
        is_numeric = (nodes["left"] >= 0) & (nodes["categories_end"] == 0)
        numeric = nodes[is_numeric & (nodes["value"] > _LOWEST)]
        columns, values = [numeric["feature"]], [numeric["value"]]
        for tree in (tree for tree in trees if len(tree.categories)):
            begins, ends = tree.nodes["categories_begin"], tree.nodes["categories_end"]
            columns.append(np.repeat(tree.nodes["feature"], ends - begins))
            values += [tree.categories[a:b] for a, b in zip(begins, ends, strict=True) if b > a]
        return cls(np.concatenate(columns, dtype="i8"), np.concatenate(values, dtype="f4"))

    @classmethod
    def of_cuts(cls, cuts: Cuts) -> "Questions":
        """Return the questions that assign a value to its bin.

        A numeric column's first cut is left out, since all values below the second share bin 0.
        """
        columns = np.repeat(np.arange(len(cuts.n_bins)), cuts.n_bins)
        asked = cuts.categorical[columns] | (np.arange(len(columns)) > cuts.indptr[columns])
        return cls(columns[asked], cuts.values[asked])

    def keys(self) -> np.ndarray:
        """Pack each question into one int64, with the column in the high half and -0 as 0."""
        return self.columns << 32 | (self.values + np.float32(0)).view(np.uint32)


class Rounded(NamedTuple):
    """The cuts by which a matrix's values were rounded. Copies of the matrix inherit this mark."""

    cuts: Cuts
    columns: np.ndarray  # bool (features,): where a bin may hold unequal values


class Rounding:
    """The set of questions that a matrix's bins answer just as its raw values would."""

    def __init__(self, rounded: Rounded, source: Schema, target: Schema) -> None:
        """Translate the matrix's cuts from its schema, `source`, to the model's, `target`."""
        self.source, self.target = source, target
        positions = np.asarray(target.positions_in(source), np.int64)
        absent = (0, target.n_features)  # An SVMlight file may lack the model's last columns.
        self._rounded = np.pad(rounded.columns, absent)[positions]
        is_alike = np.pad(source.categorical, absent)[positions] == target.categorical
        columns, values = Questions.of_cuts(rounded.cuts)
        shape = (len(values), source.n_features)
        one_per_row = SparseBlock(np.arange(len(values) + 1), columns.astype("i4"), values, shape)
        known = cast(SparseBlock, match(one_per_row, source.unmarked, target.unmarked))
        values, is_kept = known.values.copy(), is_alike[known.indices]
        old = target.marked_like(source).marks
        for column in {*old, *target.marks}:  # A cut is of no use if the target has no code for it.
            own, marks = known.indices == column, target.marks.get(column, NO_MARKS)
            exact = old.get(column, NO_MARKS).decode(values[own])
            values[own] = marks.encode(exact)
            is_kept[own] &= marks.decode(values[own]) == exact
        keys = Questions(known.indices.astype(np.int64), values).keys()[is_kept]
        self._known = np.append(np.sort(keys), np.iinfo(np.int64).max)

    def first_unanswered(self, questions: Questions) -> int | None:
        """Return the column of the first question that needs the raw values, or None."""
        in_doubt = self._rounded[questions.columns]
        for column, marks in self.target.marks.items():  # Bins keep no remainders but their cuts'.
            own = questions.columns == column
            in_doubt[own] |= marks.decode(questions.values[own]).imag > PLAIN
        keys = questions.keys()[in_doubt]
        unknown = keys[self._known[self._known.searchsorted(keys)] != keys]
        return int(unknown[0] >> 32) if len(unknown) else None


def retype_rounded(schema: Schema, feature_types: Any) -> Schema:
    """Apply `feature_types` to binned values, which cannot change between numbers and codes."""
    given = feature_types.schema if isinstance(feature_types, Categories) else None
    changed = given.with_marks(schema.marks) if given else schema.with_types(feature_types)
    if not changed.codes_alike(schema):
        raise XGBoostError(
            "feature_types cannot change which columns of a binned matrix are categorical, or "
            "their codes; pass feature_types when you build it."
        )
    return changed
