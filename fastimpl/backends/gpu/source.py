"""The kernels' source, put together for a compiler, and their signatures."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

# Sizes that the kernels and the code that launches them must agree on.
THREADS = 256  # work items in a group; no kernel has more
SEARCH_THREADS = 64  # in a group that searches for a split
SHARED_CELLS = 3072  # histogram cells in 48 KiB of shared memory
PARTITION_TILE = 8 * THREADS  # rows that a group moves with one pair of global atomics
SORT_TILE = 16 * THREADS  # keys that a group ranks at once

_CONSTANTS = {
    "THREADS": THREADS,
    "SEARCH_THREADS": SEARCH_THREADS,
    "SHARED_CELLS": SHARED_CELLS,
    "PARTITION_TILE": PARTITION_TILE,
    "SORT_TILE": SORT_TILE,
}
_KERNELS = Path(__file__).parent / "kernels"
_FORMULAS = Path(__file__).parents[2] / "formulas"


class Signature(NamedTuple):
    program: str
    threads: int
    parameters: tuple[str, ...]  # "buffer", "i64", "u64" or "double"


def _with_includes(path: Path) -> str:
    def included(match: re.Match[str]) -> str:
        own = _KERNELS / match[1]
        return _with_includes(own if own.exists() else _FORMULAS / match[1])

    return re.sub(r'^#include "(.+)"$', included, path.read_text("utf-8"), flags=re.MULTILINE)


def program_source(program: str, dialect: str) -> str:
    """kernels/<program>.c as one self-contained text, in the dialect "cuda" or "opencl"."""
    constants = "".join(f"#define {name} {value}\n" for name, value in _CONSTANTS.items())
    files = _KERNELS / f"{dialect}.h", _KERNELS / f"{program}.c"
    return constants + "".join(map(_with_includes, files))


@cache
def signatures() -> dict[str, Signature]:
    """Every kernel by name. Drivers take arguments on trust, so launchers convert them by these."""
    found = {}
    for path in sorted(_KERNELS.glob("*.c")):
        text = _with_includes(path).replace("\\\n", "")
        for name, parameters in re.findall(r"^#define (\w+_PARAMETERS) (.*)$", text, re.MULTILINE):
            text = text.replace(name, parameters)
        for name, threads, parameters in re.findall(r"KERNEL\((\w+), (\w+)\)\(([^{]*)\) {", text):
            kinds = ("buffer" if "(" in p else p.split()[0] for p in parameters.split(","))
            found[name] = Signature(path.stem, _CONSTANTS[threads], tuple(kinds))
    return found
