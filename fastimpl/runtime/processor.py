"""What this processor offers: instruction sets and cores."""

import importlib
import math
import os
from functools import cache
from pathlib import Path
from typing import Any

from fastimpl.runtime.threads import instruction_set_level, openmp_default

ISA_VARIABLE = "LOCKSTEP_ISA"
MAX_THREADS = 256


@cache
def instruction_sets() -> tuple[str, ...]:
    """Return the instruction sets that this processor can run, the fastest last."""
    return ("portable", "avx2", "avx512")[: instruction_set_level() + 1]


def instruction_set() -> str:
    """Return the instruction set in use: the fastest, unless `LOCKSTEP_ISA` names another."""
    name = os.environ.get(ISA_VARIABLE) or instruction_sets()[-1]
    if name not in instruction_sets():
        raise ValueError(
            f"{ISA_VARIABLE}={name!r} cannot run here; use one of {', '.join(instruction_sets())}."
        )
    return name


def kernels(package: str, module: str) -> Any:
    """Import `module` from the `kernels` folder of `package`, for the instruction set in use."""
    return _import_kernels(package, instruction_set(), module)


@cache
def _import_kernels(package: str, isa: str, module: str) -> Any:
    return importlib.import_module(f"{package}.kernels.{isa}.{module}")


def thread_count(nthread: int) -> int:
    """Return `nthread` if positive, or else what affinity, OpenMP and the CPU quota allow."""
    if nthread > 0:
        return min(nthread, MAX_THREADS)
    return min(openmp_default(), cpu_quota(Path("/sys/fs/cgroup")))


@cache
def cpu_quota(cgroup: Path) -> int:
    """Return the cores' worth of time that a container may use, by cgroup v2 or v1."""
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = " ".join((cgroup / name).read_text() for name in files).split()
        except OSError:
            continue
        if quota.isdigit():
            return min(math.ceil(int(quota) / int(period)), MAX_THREADS)
    return MAX_THREADS
