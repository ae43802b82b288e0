"""Write a counterexample as a script that needs only the installed package."""

import base64
import dataclasses
import io
import math
from collections.abc import Callable
from typing import Any

import numpy as np

MAX_LITERAL_SIZE = 600  # Arrays with more values are compressed.

_TEMPLATE = '''\
"""A counterexample to a law of Lockstep. Running it raises an error while the law is broken."""

import numpy as np
from numpy import inf, nan

{imports}

case = {case}

replay({law}, {target!r}, {device!r}, case)
'''


def replay_script(law: Callable[..., None], target: str, device: str, case: dict[str, Any]) -> str:
    """Return the source of a script that checks `law` on `case` again.

    Everything that came from the user is written by `repr`, so it cannot become code.
    """
    names = {("properties", "replay"), (law.__module__, law.__name__)}
    source = _source(case, names, "")
    imports = "\n".join(f"from {module} import {name}" for module, name in sorted(names))
    return _TEMPLATE.format(
        imports=imports, case=source, law=law.__name__, target=target, device=device
    )


def summary(case: dict[str, Any], is_private: bool = False) -> str:
    """Format a case for reading. Large arrays, or all if it is private, show only their shapes."""
    return _source(_withheld(case) if is_private else case, None, "")


def _withheld(case: dict[str, Any]) -> dict[str, Any]:
    """Replace the problem by its parameters and the shape of its table."""
    problem = case["problem"]
    facts = {"params": problem.params, "rounds": problem.rounds, "shape": problem.X.shape}
    return case | {"problem": facts}


def unpack(text: str) -> np.ndarray:
    """Decode a large array that a replay script holds as compressed text."""
    return np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False)["array"]


def _source(value: Any, imports: set[tuple[str, str]] | None, indent: str) -> str:
    """Return a Python expression for `value`, and add the names that it needs to `imports`.

    With `imports=None` the text is only for reading, and large arrays are abbreviated.
    """

    def lines(opening: str, items: dict[str, Any], closing: str) -> str:
        inner = indent + "    "
        body = "".join(f"{inner}{key}{_source(v, imports, inner)},\n" for key, v in items.items())
        return f"{opening}\n{body}{indent}{closing}" if items else opening + closing

    if isinstance(value, np.ndarray):
        return _array_source(value, imports, indent)
    if isinstance(value, np.generic):
        return f"np.{value.dtype.name}({value.item()!r})"
    if isinstance(value, dict):
        return lines("{", {f"{key!r}: ": item for key, item in value.items()}, "}")
    if type(value) in (list, tuple):
        items = ", ".join(_source(item, imports, indent) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    kind = value if isinstance(value, type) else type(value)
    if imports is not None and kind.__module__ != "builtins":
        imports.add((kind.__module__, kind.__name__))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [
            f.name for f in dataclasses.fields(value) if getattr(value, f.name) is not f.default
        ]
        return lines(
            f"{kind.__name__}(", {f"{name}=": getattr(value, name) for name in fields}, ")"
        )
    return value.__name__ if isinstance(value, type) else repr(value)


def _array_source(array: np.ndarray, imports: set[tuple[str, str]] | None, indent: str) -> str:
    if imports is None and array.size > 40:
        return f"<{array.dtype} array of shape {array.shape}>"
    if imports is not None and array.size > MAX_LITERAL_SIZE:
        imports.add((__name__, "unpack"))
        np.savez_compressed(buffer := io.BytesIO(), array=array)
        return f"unpack({base64.b64encode(buffer.getvalue()).decode()!r})"
    if not math.prod(array.shape):
        return f"np.empty({array.shape}, {str(array.dtype)!r})"
    text = np.array2string(
        array, 90, separator=", ", prefix=indent, threshold=array.size, formatter={"float": str}
    )
    return f"np.array({text}, {str(array.dtype)!r})"
