"""What this processor offers: instruction sets and cores."""

import importlib
import math
import os
from functools import cache
from pathlib import Path
from typing import Any

from fastimpl.runtime.threads import (
    MAX_THREADS,
    instruction_set_level,
    openmp_default,
    openmp_limit,
)

ISA_VARIABLE = "LOCKSTEP_ISA"
OVERSUBSCRIBE_VARIABLE = "LOCKSTEP_OVERSUBSCRIBE"
_CGROUP = Path("/sys/fs/cgroup")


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
    """Return the threads to use: `nthread` if positive, within what the cores and limits allow.

    OMP_NUM_THREADS sets only the default, as Dask and joblib give every worker a low one.
    """
    if nthread == 1 or (nthread > 1 and os.environ.get(OVERSUBSCRIBE_VARIABLE)):
        return min(nthread, MAX_THREADS)
    wanted = min(nthread, openmp_limit()) if nthread > 0 else openmp_default()
    return min(wanted, cpu_quota(_CGROUP))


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
