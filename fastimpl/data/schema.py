"""Schemas, which describe the columns of a data set or a model: names, types and categories."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from fastimpl.data.block import MAX_COLUMNS
from fastimpl.data.levels import Level, check_text, checked_levels, is_text
from fastimpl.data.marks import Marks
from fastimpl.data.spelling import Spellings
from fastimpl.data.times import TIME_KINDS
from fastimpl.data.wide import WIDE, pairs
from fastimpl.runtime.errors import XGBoostError

CATEGORICAL = "c"
FEATURE_TYPES = ("int", "float", "i", "q", CATEGORICAL)
INTEGER_DTYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_UNKNOWN_FIELDS = "training data did not have the following fields"  # as XGBoost words it


@dataclass(frozen=True)
class Schema:
    """The names, types and category levels of some columns. A schema is never modified.

    `levels[f][code]` is the value that `code` stands for in column `f`. A categorical column that
    is not in `levels` came as bare codes, which are numbers with no known values behind them.
    """

    n_features: int
    names: tuple[str, ...] | None = None
    types: tuple[str, ...] | None = None
    levels: Mapping[int, tuple[Level, ...]] = field(default_factory=dict)
    # XGBoost's files need the NumPy type that integer levels came in, so it is kept where known.
    level_dtypes: Mapping[int, str] = field(default_factory=dict, compare=False)
    # Models and files do not keep the next two fields, which record how the data came.
    # These columns were plain strings, not declared as categorical.
    plain_text: frozenset[int] = field(default=frozenset(), compare=False)
    # An SVMlight file states no column count, so its data fit a schema of any width.
    open_width: bool = field(default=False, compare=False)
    # XGBoost's models and those of format version 1 go on reading levels as they did. Their text
    # must match exactly. A column of bare codes takes declared levels by the input's own codes, if
    # there are at least as many as `codes_in_use` says that the trees need.
    legacy_levels: bool = False
    codes_in_use: Mapping[int, int] | None = field(default=None, compare=False)
    # The columns that count nanoseconds, each with one of `TIME_KINDS`.
    times: Mapping[int, str] = field(default_factory=dict)
    # Blocks in this schema have these columns coded by marks. A model's own schema has none.
    marks: Mapping[int, Marks] = field(default_factory=dict)

    @cached_property
    def categorical(self) -> np.ndarray:
        """A mask of the categorical columns, as bool (features,)."""
        if self.types is None:
            return np.zeros(self.n_features, bool)
        return np.array([kind == CATEGORICAL for kind in self.types], bool)

    @cached_property
    def categorical_columns(self) -> frozenset[int]:
        return frozenset(np.flatnonzero(self.categorical).tolist())

    @cached_property
    def codes(self) -> dict[int, dict[Level, int]]:
        """The code of each level, by column: the inverse of `levels`."""
        return {
            column: {level: code for code, level in enumerate(levels)}
            for column, levels in self.levels.items()
        }

    @cached_property
    def _spellings(self) -> dict[int, Spellings]:
        return {}

    def spellings(self, column: int) -> Spellings | None:
        """Return the column's `Spellings`, or None if its levels must match exactly."""
        levels: Sequence[Any] = self.levels[column]
        if self.legacy_levels or not is_text(levels):
            return None
        if column not in self._spellings:
            self._spellings[column] = Spellings(levels)
        return self._spellings[column]

    @cached_property
    def ranks(self) -> dict[int, np.ndarray]:
        """For each column with levels, the rank of each code with the levels sorted by value."""
        return {
            column: np.argsort(sorted(range(len(levels)), key=levels.__getitem__))
            for column, levels in self.levels.items()
        }

    @cached_property
    def unnamed(self) -> "Schema":
        """This schema without its names, so that columns are matched by position."""
        return replace(self, names=None)

    @property
    def unmarked(self) -> "Schema":
        """This schema without marks, in which a block holds the values' plain float32."""
        return self.with_marks({})

    def with_marks(self, marks: Mapping[int, Marks]) -> "Schema":
        return replace(self, marks=marks) if marks or self.marks else self

    def marked_like(self, data: "Schema") -> "Schema":
        """Return this schema with the marks that the same numeric columns have in `data`."""
        positions = enumerate(self.positions_in(data) if data.marks else ())
        found = ((f, data.marks[at]) for f, at in positions if at in data.marks)
        return self.with_marks({f: marks for f, marks in found if not self.categorical[f]})

    @property
    def has_real_names(self) -> bool:
        """Whether the columns have names, other than the positions that pandas gives by default."""
        return any(name != str(column) for column, name in enumerate(self.names or ()))

    def label(self, column: int) -> str:
        """Return the words by which an error message names the column."""
        return f"column {self.names[column]!r}" if self.names else f"column {column}"

    def with_names(self, names: Iterable[str] | None) -> "Schema":
        """Return a copy with these column names, which must be unique strings."""
        checked = self._one_per_column(names, "feature names")
        if checked and len(set(checked)) < len(checked):
            repeated = [name for name, count in Counter(checked).items() if count > 1]
            raise ValueError(f"feature_names must be unique. Duplicates found: {repeated}")
        return replace(self, names=checked, open_width=self.open_width and not checked)

    def with_types(self, types: Iterable[str] | None) -> "Schema":
        """Return a copy with these feature types.

        A column that stops being categorical loses its levels, so its codes become plain numbers.
        """
        checked = self._one_per_column(types, "feature types")
        if unknown := set(checked or ()).difference(FEATURE_TYPES):
            raise XGBoostError(
                f"All feature_types must be one of {{{', '.join(FEATURE_TYPES)}}}, "
                f"not {min(unknown)!r}."
            )
        levels = {f: v for f, v in self.levels.items() if checked and checked[f] == CATEGORICAL}
        dtypes = {f: dtype for f, dtype in self.level_dtypes.items() if f in levels}
        return replace(
            self,
            types=checked,
            levels=levels,
            level_dtypes=dtypes,
            plain_text=frozenset(),
            open_width=self.open_width and not checked,
        )

    def _one_per_column(self, given: Iterable[str] | None, what: str) -> tuple[str, ...] | None:
        if given is None:
            return None
        if not isinstance(given, Iterable):
            raise TypeError(f"Expecting a sequence of strings for {what}, got: {type(given)}")
        items = tuple(given)
        if len(items) != self.n_features:
            raise ValueError(
                f"{what} must have the same length as the number of data columns, "
                f"expected {self.n_features}, got {len(items)}"
            )
        for item in items:
            if not isinstance(item, str):
                raise ValueError(f"{what.replace(' ', '_')} must be strings, not {item!r}.")
        return tuple(map(str, items)) or None

    def positions_in(self, data: "Schema") -> Sequence[int]:
        """Return the position in `data` of each of this schema's columns.

        Columns are matched by name if both schemas have names, and otherwise by position.
        """
        if self.names and data.names and self.names != data.names:
            position = {name: column for column, name in enumerate(data.names)}
            absent = [name for name in self.names if name not in position]
            extra = sorted(position.keys() - set(self.names))
            if absent or extra:
                raise ValueError(
                    f"feature_names mismatch: the data lack the columns {absent} and have the "
                    f"unknown columns {extra}; pass the same columns as before, in any order."
                    + f"\nexpected {', '.join(absent):.500} in input data" * bool(absent)
                    + f"\n{_UNKNOWN_FIELDS}: {', '.join(extra):.500}" * bool(extra)
                )
            return [position[name] for name in self.names]
        if data.n_features != self.n_features and not data.open_width:
            raise XGBoostError(
                f"Feature shape mismatch, expected: {self.n_features}, got {data.n_features}. "
                "Number of columns does not match number of features in booster; pass the same "
                "columns."
            )
        return range(self.n_features)

    def codes_alike(self, data: "Schema") -> bool:
        """Tell whether a block in the schema `data` is valid in this schema without conversion."""
        return self is data or (
            self.n_features == data.n_features
            and (self.names == data.names or not (self.names and data.names))
            and self.categorical_columns == data.categorical_columns
            and (self.levels, self.times, self.marks) == (data.levels, data.times, data.marks)
        )

    def merge(self, other: "Schema") -> "Schema":
        """Return the joint schema of two parts of one data set, in this schema's column order.

        Levels keep their order where both parts have the same ones, and are otherwise sorted.
        """
        positions = self.positions_in(other)
        levels, dtypes = dict(self.levels), dict(self.level_dtypes)
        plain_text = set(self.plain_text)
        for column, position in enumerate(positions if other.levels else ()):
            if position not in other.levels:
                continue
            ours, theirs = levels.get(column), other.levels[position]
            levels[column] = ours or theirs
            if ours and theirs and ours != theirs:
                union = checked_levels(list({*ours, *theirs}), self.label(column))
                levels[column] = tuple(sorted(union))
            if theirs and dtypes.get(column) != other.level_dtypes.get(position):
                dtypes.pop(column, None)
            if position not in other.plain_text:
                plain_text.discard(column)
            elif ours is None:
                plain_text.add(column)
        types = self._merged_types(other, positions, levels)
        names = self.names or other.names
        places = enumerate(positions if other.times else ())
        times = {**{f: other.times[at] for f, at in places if at in other.times}, **self.times}
        text = frozenset(plain_text)
        return Schema(self.n_features, names, types, levels, dtypes, text, times=times)

    def _merged_types(
        self, other: "Schema", positions: Sequence[int], levels: Mapping[int, Any]
    ) -> tuple[str, ...] | None:
        if self.types == other.types and isinstance(positions, range):
            return self.types
        types = []
        for column, position in enumerate(positions):
            kinds = {
                s.types[f] if s.types else "float" for s, f in ((self, column), (other, position))
            }
            if column in levels:
                kinds = {CATEGORICAL}
            if len(kinds) > 1 and CATEGORICAL in kinds:
                raise ValueError(
                    f"{self.label(column)} is categorical in one part only; pass the same "
                    "feature_types with each."
                )
            types.append(kinds.pop() if len(kinds) == 1 else "float")
        return tuple(types)

    def extend(self, data: "Schema") -> "Schema":
        """Return a model's schema after it trains on `data` too. New levels follow known ones.

        Another spelling of a known level is not new, unless `data` tells the spellings apart.
        """
        levels = dict(self.levels)
        positions = self.positions_in(data)
        for column, known in self.codes.items():
            given: Sequence[Any] = data.levels.get(positions[column], ())
            new = [level for level in given if level not in known]
            levels[column] = checked_levels([*known, *new], self.label(column))
            if new and (spellings := self.spellings(column)):
                fewer = (*known, *(text for text in new if np.isnan(spellings.code(text))))
                codes = np.array([*map(Spellings(cast(Any, fewer)).code, given)])
                if len(np.unique(codes[codes == codes])) == len(given):
                    levels[column] = fewer
        if levels == self.levels:
            return self
        dtypes = {f: t for f, t in self.level_dtypes.items() if levels[f] == self.levels[f]}
        return replace(self, levels=levels, level_dtypes=dtypes)

    def refuse_numerals(self) -> None:
        """Refuse plain text columns that look numeric, before they are taken for categories."""
        for column in sorted(self.plain_text):
            check_text(self.levels[column], self.label(column))

    def to_plain(self) -> dict[str, Any]:
        """Return the schema as dicts and lists that JSON can hold."""
        return {
            "n_features": self.n_features,
            "names": self.names and list(self.names),
            "types": self.types and list(self.types),
            "levels": {str(column): list(levels) for column, levels in self.levels.items()},
            "level_dtypes": {str(column): dtype for column, dtype in self.level_dtypes.items()},
            "times": {str(column): kind for column, kind in self.times.items()},
            "marks": {str(f): marks.exact.view(float).tolist() for f, marks in self.marks.items()},
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Schema":
        """Rebuild a schema from `to_plain`, checking everything, since files may hold anything."""
        try:
            return cls._from_plain(plain)
        except (KeyError, TypeError, AttributeError, OverflowError) as error:
            raise ValueError(f"The description of the columns is malformed: {error!r}") from error

    @classmethod
    def _from_plain(cls, plain: Mapping[str, Any]) -> "Schema":
        n_features = plain["n_features"]
        if type(n_features) is not int or not 0 <= n_features <= MAX_COLUMNS:
            raise ValueError(f"{n_features!r} is not a column count from 0 to {MAX_COLUMNS:,}.")
        schema = cls(n_features).with_names(plain.get("names") or None)
        schema = schema.with_types(plain.get("types") or None)
        levels = {}
        for key, values in plain.get("levels", {}).items():
            if not schema.types or int(key) not in schema.categorical_columns:
                raise ValueError(f"column {key} has levels but is not categorical.")
            levels[int(key)] = checked_levels(values, schema.label(int(key)))
        dtypes = {int(key): dtype for key, dtype in plain.get("level_dtypes", {}).items()}
        for column, dtype in dtypes.items():
            if dtype not in INTEGER_DTYPES or np.array(levels[column], dtype).tolist() != [
                *levels[column]
            ]:
                raise ValueError(f"The levels of column {column} are not of type {dtype!r}.")
        times = {int(key): kind for key, kind in plain.get("times", {}).items()}
        marks = {int(key): _checked_marks(flat) for key, flat in plain.get("marks", {}).items()}
        if not all(0 <= f < n_features and f not in levels for f in (*times, *marks)):
            raise ValueError("A numeric column is described that does not exist.")
        if unknown := set(times.values()).difference(TIME_KINDS):
            raise ValueError(f"{unknown.pop()!r} is not a kind of time.")
        return replace(schema, levels=levels, level_dtypes=dtypes, times=times, marks=marks)


def _checked_marks(flat: Sequence[float]) -> Marks:
    exact = pairs(flat[::2], flat[1::2])
    is_valid = np.isfinite(exact).all() and (np.abs(exact.real) >= WIDE).all()
    if not (is_valid and (exact[1:] > exact[:-1]).all()):
        raise ValueError("A column's marks are not wide values in ascending order.")
    return Marks(exact)


class Categories:
    """The category levels of a matrix or a model, as returned by `get_categories`.

    Pass this object as `feature_types` to give a new matrix the same category codes.
    """

    def __init__(self, schema: Schema) -> None:
        self.schema = schema.unmarked

    def empty(self) -> bool:
        """Return True if no column has levels. A column of bare category codes has none."""
        return not self.schema.levels

    def to_arrow(self) -> list[tuple[str, Any]]:
        """Return a (name, levels) pair for each column. This needs pyarrow.

        The levels are an Arrow array in order of code, or None for a column without levels. Unnamed
        columns are called "0", "1" and so on.
        """
        import pyarrow as pa

        names = self.schema.names or map(str, range(self.schema.n_features))
        levels = self.schema.levels
        return [
            (name, pa.array(levels[f]) if f in levels else None) for f, name in enumerate(names)
        ]
