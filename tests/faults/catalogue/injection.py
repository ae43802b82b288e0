"""A fault replaces one function of the engine, and receives the real one."""

from dataclasses import replace

import numpy as np

from fastimpl.backends.cpu.backend import CpuBackend
from fastimpl.backends.cpu.growing.part import CpuPart
from fastimpl.backends.parts import Parts
from fastimpl.data.block import SparseBlock

FAULTS = {}
SMALLEST_NORMAL = np.finfo(np.float32).tiny


def fault(stage, owner, name, likeliest="equal_models"):
    """The `likeliest` law is tried first, only to save time."""

    def register(broken):
        FAULTS[broken.__name__] = stage, likeliest, owner, name, broken

    return register


def flushed(values):
    return np.where(np.abs(values) < SMALLEST_NORMAL, 0, values).astype(values.dtype)


def with_values(block, change):
    """A block with `change` applied to its values."""
    if isinstance(block, SparseBlock):
        return replace(block, values=change(block.values))
    return np.ascontiguousarray(change(block), np.float32)


def inject(monkeypatch, owner, attribute, broken):
    real, make_part = getattr(owner, attribute), CpuBackend.part
    monkeypatch.setattr(owner, attribute, lambda *given, **named: broken(real, *given, **named))
    if (owner, attribute) == (CpuPart, "histograms"):
        # A lone part searches histograms that never leave its kernels; `Parts` asks for them.
        def part(self, bins, rows):
            return Parts([make_part(self, bins, rows)], [bins.n_rows], bins.cuts, 1)

        monkeypatch.setattr(CpuBackend, "part", part)
