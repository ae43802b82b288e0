"""Conversion of a block to another schema, matching columns by name and categories by value."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from fastimpl.data.block import (
    MAX_CODE,
    Block,
    DeferredBlock,
    SparseBlock,
    array_module,
    columns_of,
    entries_by_column,
    from_csr,
    join_wide,
    keep_entries,
    on_own_card,
    split_wide,
    to_csr,
)
from fastimpl.data.levels import Level, is_text
from fastimpl.data.marks import recoded
from fastimpl.data.schema import Categories, Schema
from fastimpl.data.spelling import Spellings
from fastimpl.data.subnormals import keeping_subnormals
from fastimpl.data.wide import exact_form

type Recoder = Callable[[Any], Any]  # Converts the float32 values of one column.


@on_own_card
def match(block: Block, source: Schema, target: Schema, merged: bool = False) -> Block:
    """Convert a block from the `source` schema to the `target` schema, without modifying it.

    The result is fit for a back end. Pass `merged` if the block is one batch and `target` is the
    `Schema.merge` of all the batches.
    """
    block, remainders = split_wide(match_exactly(block, source, target, merged))
    if not (source.marks or target.marks):
        return block
    return recoded(block, remainders, target.marked_like(source).marks, target.marks)


def match_exactly(block: Block, source: Schema, target: Schema, merged: bool = False) -> Block:
    """Do what `match` does, but keep the remainders of wide values, and ignore marks."""
    if source is target:
        return block
    positions = target.positions_in(source)
    block, remainders = split_wide(block)
    if remainders is not None and positions != range(source.n_features):
        remainders = remainders.copy()
        remainders.resize(block.shape[0], max(source.n_features, target.n_features))
        remainders = remainders[:, list(positions)]
    if source.levels:
        remainders = _with_those_of_levels(remainders, block, source, target, positions)
    return join_wide(_match_singles(block, source, target, positions, merged), remainders)


def _with_those_of_levels(
    remainders: Any, block: Block, source: Schema, target: Schema, positions: Any
) -> Any:
    """Add to a table of remainders, or to None, those of the levels that become numbers."""
    for column in set(_numbered_by_level(source, positions)) - target.categorical_columns:
        levels = np.array(source.levels[positions[column]])
        if levels.dtype.kind in "iuf" and (table := exact_form(levels).imag).any():
            from scipy.sparse import csc_array

            for _, rows, codes in columns_of(block, [positions[column]]):
                rows, codes = rows[codes == codes], codes[codes == codes].astype(np.intp)
                places = rows, np.full(len(rows), column)
                own = csc_array((table[codes], places), (block.shape[0], target.n_features))
                remainders = own if remainders is None else remainders + own
    return remainders


def _match_singles(
    block: Block, source: Schema, target: Schema, positions: Any, merged: bool
) -> Block:
    recoders = {}
    for column in target.categorical_columns.union(_numbered_by_level(source, positions)):
        if merged and column in target.levels and positions[column] not in source.levels:
            # This batch's numbers are not among the merged levels, so they would become missing.
            recoders[column] = _refusal(
                f"{target.label(column)} is categorical in some batches and numeric in others; "
                "give it one type."
            )
        elif recoder := _recoder(source, positions[column], target, column):
            recoders[column] = recoder
    for column, position in enumerate(positions if source.times or target.times else ()):
        if (given := source.times.get(position)) != (known := target.times.get(column)):
            recoders[column] = _refusal(
                f"{(target if target.names else source).label(column)} holds {given or 'number'}s, "
                f"but held {known or 'number'}s, and their units may differ; give it the same type."
            )
    moved = not isinstance(positions, range)
    if isinstance(block, SparseBlock):
        if moved:
            block = from_csr(to_csr(block)[:, positions].sorted_indices())
        elif block.shape[1] != target.n_features:
            block = keep_entries(block, block.indices < target.n_features)
            block = replace(block, shape=(block.shape[0], target.n_features))
        if recoders:
            values = block.values.copy()
            for column, entries in entries_by_column(block, recoders):
                values[entries] = recoders[column](values[entries])
            block = keep_entries(replace(block, values=values), ~np.isnan(values))
        return block
    if not isinstance(block, DeferredBlock):
        return _match_dense(block, positions, recoders)
    if not (moved or recoders):
        return block
    return DeferredBlock(
        (block.shape[0], target.n_features),
        lambda rows, columns: _match_dense(block[rows], positions, recoders)[:, columns],
    )


def _match_dense(block: Any, positions: Any, recoders: dict[int, Recoder]) -> Any:
    is_moved = not isinstance(positions, range)
    matched = array_module(block).asfortranarray(block[:, positions]) if is_moved else block
    for column, recoder in recoders.items():
        values = matched[:, column]
        converted = recoder(values)
        if converted is not values:
            matched = block.copy(order="K") if matched is block else matched
            matched[:, column] = converted
    return matched


@on_own_card
def retype(block: Block, schema: Schema, feature_types: Any) -> tuple[Block, Schema]:
    """Apply the argument `feature_types`, and return the new block and schema.

    A categorical column that is made numeric holds the values of its levels, not their codes.
    """
    if isinstance(feature_types, Categories):
        target = feature_types.schema
    else:
        target = schema.with_types(feature_types)
        check_codes(block, target, target.categorical_columns - schema.categorical_columns)
        if target.levels == schema.levels:
            return block, target
    return match_exactly(block, schema, target), target


def check_codes(block: Block, schema: Schema, columns: frozenset[int]) -> None:
    """Raise a ValueError if one of these columns holds a value that is not a category code."""
    block = split_wide(block)[0]
    if isinstance(block, SparseBlock):
        found = ((f, block.values[entries]) for f, entries in entries_by_column(block, columns))
    else:
        found = ((f, block[:, f]) for f in columns)
    for column, values in found:
        largest = len(schema.levels[column]) - 1 if column in schema.levels else MAX_CODE
        invalid = values[_not_codes(values, largest)]
        if len(invalid):
            raise ValueError(
                f"Invalid categorical value {float(invalid[0]):g} in {schema.label(column)}: codes "
                f"are whole numbers from 0 to {largest:,}. Use NaN for a missing one."
            )


def _numbered_by_level(source: Schema, positions: Any) -> Iterable[int]:
    """Return the target's columns for which the source has levels."""
    if isinstance(positions, range):
        return source.levels
    return (column for column, position in enumerate(positions) if position in source.levels)


def _recoder(source: Schema, position: int, target: Schema, column: int) -> Recoder | None:
    """Choose how column `position` of `source` is converted to column `column` of `target`.

    Return None if its values can stay as they are. "Categories" in docs/data.md lists the cases.
    """
    given, known = source.levels.get(position), target.levels.get(column)
    label = (target if target.names else source).label(column)
    if given is not None and known is not None:
        if given == known:
            return None
        if given and known and is_text(given) != is_text(known):
            return _refusal(
                f"{label} has categories such as {given[0]!r}, but had ones such as {known[0]!r}; "
                "give them the same type."
            )
        codes = _codes_of(given, target.codes[column])
        if any(code != code for code in codes) and (spellings := target.spellings(column)):
            return _by_spelling(given, codes, spellings, label)
        return _by_table(codes)
    if given is not None:
        if column in target.categorical_columns:
            is_declared = is_text(given) and position not in source.plain_text
            in_use = target.codes_in_use
            if is_declared and in_use is not None and len(given) >= in_use.get(column, 0):
                return None
            if not _are_own_codes(given):
                return _refusal(
                    f"{label} has categories such as {given[0]!r}, but had bare category codes, so "
                    "which code each stands for is unknown; pass the codes as plain numbers."
                )
        if is_text(given):
            return _refusal(
                f"{label} has text categories such as {given[0]!r}, but was numeric; "
                "convert it to a numeric type."
            )
        return _by_table(given)
    if known is None:
        return None if position in source.categorical_columns else _codes_up_to(MAX_CODE)
    if position in source.categorical_columns or _are_own_codes(known):
        return _codes_up_to(len(known) - 1)
    if source.types is None and is_text(known):
        return _codes_up_to(len(known) - 1)  # An array cannot hold text, so it holds codes.
    if source.types is None:
        return _refusal(
            f"{label} had categories such as {known[0]!r}, so its numbers could be values or "
            "codes; pass a data frame of values, or a DMatrix of codes with feature_types."
        )
    if is_text(known) or not _distinct_in_float32(known):
        return _refusal(
            f"{label} is numeric, but had categories such as {known[0]!r}; "
            "convert it to a categorical type with such values."
        )
    return _by_value(known)


def _codes_of(given: tuple[Level, ...], codes: dict[Level, int]) -> list[float]:
    """Return the code of each given level, or NaN for an unseen one.

    A fractional level also matches a known level that is equal to it in float32.
    """
    found = [codes.get(level, np.nan) for level in given]
    unseen = [at for at, level in enumerate(given) if _is_fraction(level) and level not in codes]
    if unseen:
        narrowed = {np.float32(level): code for level, code in codes.items() if _is_fraction(level)}
        for at in unseen:
            found[at] = narrowed.get(np.float32(given[at]), np.nan)
    return found


def _by_spelling(given: Any, codes: list[float], spellings: Spellings, label: str) -> Recoder:
    """Return a recoder by `codes`, in which the unseen texts get a second look.

    An unseen interval that overlaps a known one was cut at other edges, so it is refused.
    """
    codes = [
        code if code == code else spellings.code(text)
        for text, code in zip(given, codes, strict=True)
    ]
    unseen = (at for at, code in enumerate(codes) if code != code)
    overlaps = {at: known for at in unseen if (known := spellings.overlapped_by(given[at]))}
    by_table = _by_table(codes)

    def recode(values: Any) -> Any:
        for at, known in overlaps.items():
            if (values == at).any():
                raise ValueError(
                    f"{label} has the interval {given[at]}, which overlaps the known category "
                    f"{known}; cut all the data at the same edges."
                )
        return by_table(values)

    return recode


def _is_fraction(level: Level) -> bool:
    return type(level) is float and not level.is_integer()


def _are_own_codes(levels: tuple[Level, ...]) -> bool:
    return all(level == code for code, level in enumerate(levels))


def _distinct_in_float32(levels: tuple[Level, ...]) -> bool:
    """Tell whether numeric levels can safely be matched by their float32 values.

    Levels beyond MAX_CODE cannot, because an unseen whole number could round to a known one.
    """
    values = np.array(levels, np.float64)
    exact = float(np.abs(values).max()) <= MAX_CODE
    return exact and len(set(values.astype(np.float32))) == len(levels)


@keeping_subnormals
def _not_codes(values: Any, largest: int) -> Any:
    return (values < 0) | (values > largest) | (values > array_module(values).floor(values))


def _codes_up_to(largest: int) -> Recoder:
    def recode(values: Any) -> Any:
        unseen = _not_codes(values, largest)
        return array_module(values).where(unseen, np.nan, values) if unseen.any() else values

    return recode


def _by_table(by_code: Iterable[Any]) -> Recoder:
    table = np.array([*by_code, np.nan], np.float32)

    def recode(codes: Any) -> Any:
        xp = array_module(codes)
        return xp.asarray(table)[xp.fmin(codes, len(table) - 1).astype(np.int32)]

    return recode


def _by_value(levels: tuple[Level, ...]) -> Recoder:
    @keeping_subnormals
    def recode(values: Any) -> Any:
        xp = array_module(values)
        table = xp.asarray(levels, np.float32)
        order = table.argsort()
        codes = order[xp.searchsorted(table[order][:-1], values)]
        return xp.where(table[codes] == values, codes, np.nan)

    return recode


def _refusal(message: str) -> Recoder:
    """Return a recoder that raises `message`, except for a wholly missing column, which fits."""

    def recode(values: Any) -> Any:
        if (values == values).any():
            raise ValueError(message)
        return values

    return recode
