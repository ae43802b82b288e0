"""Validation of levels, which are the distinct values that a categorical column can take."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

type Level = str | int | float | bool

MAX_LEVELS = 1_000_000
# A few stray entries, such as "?" or "NA", make a file's reader take a column of numbers for text.
NUMERAL_SHARE = 0.9
SAMPLE_LEVELS = 1000
_AMOUNT = r"[-+\u2212($€£\s]*\d[\d.,'\s]*+[)%$€£\s]*"
_DATE = r"\s*\d{1,4}([-/])\d\d?\1\d{1,4}([ T]\d.*)?"


def checked_levels(levels: Sequence[Any], label: str) -> tuple[Level, ...]:
    """Return the levels as a tuple, after checking that they can be ordered and saved.

    They must be distinct, and either all text or all finite numbers.
    """
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"{label} has {len(levels):,} categories, past the limit of {MAX_LEVELS:,}; "
            "drop the column or group its rare levels."
        )
    kinds = set(map(type, levels))
    if any(issubclass(kind, np.generic) for kind in kinds):
        levels = [level.item() if isinstance(level, np.generic) else level for level in levels]
        kinds = set(map(type, levels))
    if kinds != {str} and not kinds <= {int, float, bool}:
        raise ValueError(
            f"{label} has categories of type {' and '.join(sorted(k.__name__ for k in kinds))}; "
            "make them all strings or all numbers."
        )
    if float in kinds and not all(math.isfinite(v) for v in levels if type(v) is float):
        raise ValueError(f"Input data contains `inf` or NaN as a category of {label}; remove it.")
    if len(set(levels)) < len(levels):
        raise ValueError(f"{label} lists a category twice; make its categories distinct.")
    return tuple(levels)


def is_text(levels: Sequence[Level]) -> bool:
    return bool(levels) and isinstance(levels[0], str)


def check_text(levels: Sequence[Any], label: str) -> None:
    """Refuse text that spells numbers or dates, which as categories would lose their order."""
    sample = levels[:: len(levels) // SAMPLE_LEVELS + 1]
    numerals = [text for text in sample if _is_numeral(text)]
    if len(numerals) > NUMERAL_SHARE * len(sample):
        stray = next((f", but for {text!r}" for text in levels if not _is_numeral(text)), "")
        raise ValueError(
            f"{label} is text that holds only numerals, such as {numerals[-1]!r}{stray}, which is "
            "ambiguous; convert it to a numeric type or to a categorical one."
        )


def _is_numeral(text: str) -> bool:
    """Tell whether the text is blank, or a number or date as programs and spreadsheets write it."""
    try:
        float(text.strip() or 0)
    except ValueError:
        return bool(re.fullmatch(f"{_DATE}|{_AMOUNT}", text))
    return True
