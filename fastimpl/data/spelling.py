"""Text levels that differ from a model's only in their spelling, or that overlap its intervals."""

import re
from collections.abc import Callable, Sequence

import numpy as np

_END = r"(-?inf|-?\d+\.?\d*(?:e[-+]?\d+)?)"
_INTERVAL = re.compile(rf"([(\[]){_END}, {_END}([)\]])")


def _plainest(text: str) -> str:
    """Drop letter case and surrounding spaces, and write the ends of an interval as floats."""
    text = text.strip().casefold()
    if found := _INTERVAL.fullmatch(text):
        return f"{found[1]}{float(found[2])}, {float(found[3])}{found[4]}"
    return text


# A column uses the first of these keys that keeps its own levels apart.
_KEYS: tuple[Callable[[str], str], ...] = (_plainest, str.strip, str.casefold, str)


class Spellings:
    """Finds the known level that an unseen text stands for.

    Letter case and surrounding spaces are ignored, unless the known levels differ in that way.
    """

    def __init__(self, levels: Sequence[str]) -> None:
        for key in _KEYS:
            self._key, self._codes = key, {key(level): code for code, level in enumerate(levels)}
            if len(self._codes) == len(levels):
                break
        self._intervals = [level for level in levels if _INTERVAL.fullmatch(level)]
        self._ends = np.array([*map(_ends_of, self._intervals)]).reshape(-1, 2)

    def code(self, text: str) -> float:
        """Return the code of the level that `text` spells, or NaN if there is none."""
        return self._codes.get(self._key(text), np.nan)

    def overlapped_by(self, text: str) -> str | None:
        """Return a known interval that overlaps `text`, if that is an interval too."""
        if not (self._intervals and (ends := _ends_of(text))):
            return None
        overlaps = (self._ends[:, 0] < ends[1]) & (ends[0] < self._ends[:, 1])
        return self._intervals[overlaps.argmax()] if overlaps.any() else None


def _ends_of(text: str) -> tuple[float, float] | None:
    found = _INTERVAL.fullmatch(text)
    return (float(found[2]), float(found[3])) if found else None
