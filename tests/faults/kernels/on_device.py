"""Mutants of the GPU kernels and the shared formulas, compiled by the SYCL CPU device's driver."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

from cases import NotBuilt
from rules import Mutant

import fastimpl
from fastimpl.backends.devices import DeviceError
from fastimpl.backends.gpu import opening, source
from fastimpl.backends.registry import get_backend

DEVICE = "sycl:cpu"
_PACKAGE = Path(fastimpl.__file__).parent


class OnDevice:
    """Knows which kernels a case launches and a mutant changes."""

    device = DEVICE

    def __init__(self) -> None:
        os.environ["DPCPP_CPU_NUM_CUS"] = "1"  # A driver without threads works on after a fork.
        os.environ["CL_CONFIG_USE_VECTORIZER"] = "False"  # It takes most of the compiler's time.
        self.launcher, self.used = get_backend(DEVICE).launcher, set()
        launch = self.launcher._launch
        self.launcher._launch = lambda what: (self.used.add(what.name), launch(what))

    def files(self) -> list[Path]:
        found = [*_PACKAGE.glob("backends/gpu/kernels/*.[ch]"), *_PACKAGE.glob("formulas/*.h")]
        return sorted(found)

    def reach(self, mutant: Mutant) -> set[str]:
        """Return the kernels whose code the mutant changes. Those for CUDA alone change none."""
        changed = set()
        for program in {signature.program for signature in source.signatures().values()}:
            usual = source.program_source(program, "opencl")
            with _reading(mutant):
                mutated = source.program_source(program, "opencl")
            if mutated != usual:
                before, after = _kernels_in(usual), _kernels_in(mutated)
                changed |= {name for name in before if before[name] != after.get(name)}
        return changed

    def install(self, mutant: Mutant, reach: set[str]) -> None:
        """Compile the mutant in place of the sound code, in every variant that the laws ran."""
        opening._owners.clear()
        launcher, programs = self.launcher, {source.signatures()[name].program for name in reach}
        stale = [key for key in launcher._kernels if key[0] in reach]
        launcher._programs = {k: v for k, v in launcher._programs.items() if k[0] not in programs}
        load = launcher._load
        for key in stale:
            del launcher._kernels[key]

        def load_mutant(*key: object) -> object:
            with _reading(mutant), _clock_stopped():
                try:
                    return load(*key)
                except DeviceError as error:
                    raise NotBuilt from error

        launcher._load = load_mutant


def _reading(mutant: Mutant):
    """Return a context in which the mutant's file reads as mutated."""
    read = Path.read_text
    return mock.patch.object(
        Path, "read_text", lambda path, *a: mutant.source if path == mutant.path else read(path, *a)
    )


@contextmanager
def _clock_stopped():
    """Keep the compiler's time from counting against a case."""
    left, _ = signal.setitimer(signal.ITIMER_PROF, 0)
    yield
    signal.setitimer(signal.ITIMER_PROF, left)


@cache
def _kernels_in(text: str) -> dict[str, frozenset[str]]:
    """Map each kernel to the preprocessed text of all the functions that it can reach."""
    run = subprocess.run(["cc", "-E", "-P", "-"], input=text, capture_output=True, text=True)
    parts = re.split(r"(?=\bstatic inline |\b__kernel )", run.stdout)[1:]
    bodies = {
        re.search(r"(\w+)\([^{]*\{", part.split("))", 1)[1].lstrip(")"))[1]: part for part in parts
    }

    def reached(name: str) -> frozenset[str]:
        names = [name]
        for caller in names:  # The list grows as it is read.
            names += set(re.findall(r"\w+", bodies[caller])).intersection(bodies).difference(names)
        return frozenset(map(bodies.__getitem__, names))

    return {name: reached(name) for name in bodies if bodies[name].startswith("__kernel")}
