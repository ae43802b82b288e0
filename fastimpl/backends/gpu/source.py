"""The kernels' source, put together for a compiler, and their signatures."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

# Sizes that the kernels and the code that launches them must agree on.
THREADS = 256  # work items in a group, unless the kernel is shaped
SEARCH_THREADS = 64  # in a group that searches for a split
MOVE_TILE = 8 * THREADS  # rows that a group moves with one global atomic for each child
MOST_JOBS = 2048  # nodes in one step of a tree's growth
SORT_TILE = 15 * THREADS  # keys that a group ranks at once; a thread's 15 are counted in four bits

_CONSTANTS = {
    "THREADS": THREADS,
    "SEARCH_THREADS": SEARCH_THREADS,
    "MOVE_TILE": MOVE_TILE,
    "MOST_JOBS": MOST_JOBS,
    "SORT_TILE": SORT_TILE,
}
_KERNELS = Path(__file__).parent / "kernels"
_FORMULAS = Path(__file__).parents[2] / "formulas"


class Shape(NamedTuple):
    """A variant of the kernels whose group size is SHAPED. Every variant gives the same bytes."""

    threads: int
    arena_bytes: int  # of shared memory


# The first fits every device.
SHAPES = Shape(THREADS, 48 * 1024), Shape(512, 96 * 1024), Shape(1024, 96 * 1024)


class Signature(NamedTuple):
    program: str
    threads: int | None  # None where the shape decides
    parameters: tuple[str, ...]  # "buffer", "i64", "u64" or "double"


def _with_includes(path: Path) -> str:
    def included(match: re.Match[str]) -> str:
        own = _KERNELS / match[1]
        return _with_includes(own if own.exists() else _FORMULAS / match[1])

    return re.sub(r'^#include "(.+)"$', included, path.read_text("utf-8"), flags=re.MULTILINE)


def program_source(program: str, dialect: str, shape: Shape = SHAPES[0]) -> str:
    """kernels/<program>.c as one self-contained text, in the dialect "cuda" or "opencl"."""
    values = _CONSTANTS | {"SHAPED": shape.threads, "ARENA_BYTES": shape.arena_bytes}
    constants = "".join(f"#define {name} {value}\n" for name, value in values.items())
    files = _KERNELS / f"{dialect}.h", _KERNELS / f"{program}.c"
    return constants + "".join(map(_with_includes, files))


@cache
def source_digest() -> str:
    """Return a text that changes whenever any kernel does."""
    programs = sorted({signature.program for signature in signatures().values()})
    text = "".join(program_source(program, "cuda") for program in programs)
    return hashlib.sha256(text.encode()).hexdigest()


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
            found[name] = Signature(path.stem, _CONSTANTS.get(threads), tuple(kinds))
    return found
