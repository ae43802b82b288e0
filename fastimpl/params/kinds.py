"""The kinds of value that a parameter can take. Each also reads XGBoost's text for its values."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Protocol

import numpy as np

INT32_MAX = 2**31 - 1


class Unsupported(ValueError):
    """Raised for a value that XGBoost accepts and this library does not."""


class Kind(Protocol):
    """A type of parameter value, which can validate values and describe itself."""

    def read(self, value: Any) -> Any:
        """Return the value as plain, immutable data, or raise ValueError or TypeError."""

    def __str__(self) -> str:
        """Describe the allowed values, for error messages and the manual."""


@dataclass(frozen=True)
class Real:
    """A number in an interval. `ends` holds the interval's brackets, such as "(]"."""

    low: float = -math.inf
    high: float = math.inf
    ends: str = "[)"

    def read(self, value: Any) -> float:
        number = float(value)
        above = number >= self.low if self.ends[0] == "[" else number > self.low
        below = number <= self.high if self.ends[1] == "]" else number < self.high
        if not (above and below):
            raise ValueError
        return number + 0.0

    def __str__(self) -> str:
        return f"a number in {self.ends[0]}{self.low:g}, {self.high:g}{self.ends[1]}"


@dataclass(frozen=True)
class Whole:
    """An integer from `low` to `high`, inclusive."""

    low: int = 0
    high: int = INT32_MAX

    def read(self, value: Any) -> int:
        number = int(value)
        if not self.low <= number <= self.high or (number != value and not isinstance(value, str)):
            raise ValueError
        return number

    def __str__(self) -> str:
        low, high = (
            f"{'-' * (end < 0)}2^{round(math.log2(abs(end)))}{' - 1' * (end > 0)}"
            if abs(end) >= INT32_MAX
            else f"{end:,}"
            for end in (self.low, self.high)
        )
        return f"a whole number from {low} to {high}"


class Flag:
    def read(self, value: Any) -> bool:
        return bool(("0", "1", "false", "true").index(str(value).lower()) % 2)

    def __str__(self) -> str:
        return "true or false"


@dataclass(frozen=True)
class Text:
    """One of `choices`, or any string if there are none, in which case another module checks it.

    `refused` lists XGBoost's values that are unsupported, and `synonyms` maps other spellings.
    """

    choices: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()
    synonyms: Mapping[str, str] = field(default_factory=dict)

    def read(self, value: Any) -> str:
        if not isinstance(value, str):
            raise TypeError
        if value in self.refused:
            raise Unsupported
        name = self.synonyms.get(value, str(value))
        if self.choices and name not in self.choices:
            raise ValueError
        return name

    def __str__(self) -> str:
        names = [*self.choices, *self.synonyms] if self.choices else []
        return " or ".join(map(repr, names)) or "a name"


@dataclass(frozen=True)
class Only:
    """A parameter of an unsupported feature, accepted only at the one value that is harmless."""

    kind: Kind
    value: Any

    def read(self, value: Any) -> Any:
        if self.kind.read(value) != self.value:
            raise Unsupported
        return self.value

    def __str__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Several:
    """One value or a sequence of values, read as a tuple."""

    kind: Kind

    def read(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, str) and not isinstance(self.kind, Text):
            value = re.findall(r"[^\s,()\[\]]+", value)
        items = _plain(value)
        several = isinstance(items, Iterable) and not isinstance(items, str)
        return tuple(self.kind.read(item) for item in (items if several else [items]))

    def __str__(self) -> str:
        return f"{self.kind}, or a list of them"


class Directions:
    """Monotone constraints: a tuple by position, or a dict by feature name."""

    def read(self, value: Any) -> tuple[int, ...] | dict[str, int]:
        direction = Whole(-1, 1)
        if isinstance(value, Mapping):
            return dict(sorted((str(name), direction.read(value[name])) for name in value))
        return Several(direction).read(value)

    def __str__(self) -> str:
        return "-1, 0 or 1 for each feature, as a sequence or a dict by name"


class Groups:
    """Interaction constraints: tuples of feature numbers or names."""

    def read(self, value: Any) -> tuple[tuple[int | str, ...], ...]:
        if isinstance(value, str):
            import json

            if not value:
                return ()
            value = json.loads(value)
        if any(isinstance(group, str) for group in value):
            raise TypeError
        # As in XGBoost, an empty list is a constraint too, under which no features interact.
        return tuple(tuple(map(self._feature, _plain(group))) for group in value) or ((),)

    @staticmethod
    def _feature(feature: Any) -> int | str:
        if not isinstance(feature, str | Integral):
            raise TypeError
        return str(feature) if isinstance(feature, str) else Whole().read(feature)

    def __str__(self) -> str:
        return "a list of lists of feature numbers or names"


def _plain(value: Any) -> Any:
    """Turn an array into a list, and a set into a sorted list, which no hash seed can reorder."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return value.tolist() if hasattr(value, "tolist") else value


def as_text(value: Any) -> str:
    """Return a value as XGBoost's configuration spells it."""
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, tuple):
        return f"[{','.join(map(as_text, value))}]"
    return str(value)
