"""Every kernel through NVRTC, which needs no card."""

import re

import pytest

from fastimpl.backends.gpu.cuda import compile_cuda
from fastimpl.backends.gpu.source import SHAPES, program_source, signatures

pytestmark = pytest.mark.nvrtc

PROGRAMS = sorted(
    {(s.program, shape) for s in signatures().values() for shape in SHAPES[: s.threads and 1]}
)
# An add or multiply without a rounding mode is one that the assembler may still fuse.
INEXACT = re.compile(r"\b(?:(?:fma|mad)(?:\.\w+)*|add|sub|mul)\.f(?:32|64)\b|\.ftz|\.approx|\.full")


def architectures():
    """The oldest from sm_70 on, the H100's and the newest. Others differ only after the PTX."""
    from cupy.cuda import nvrtc

    supported = [number for number in nvrtc.getSupportedArchs() if number >= 70]
    return [f"sm_{number}" for number in sorted({min(supported), 90, max(supported)})]


def ptx_of(source, architecture):
    """Asking for a real architecture assembles machine code too, within the card's limits."""
    ptx = compile_cuda(source, architecture, "PTX")
    return ptx.decode() if isinstance(ptx, bytes) else ptx


@pytest.mark.parametrize(("program", "shape"), PROGRAMS)
def test_arithmetic_is_exact_and_kernels_fit_a_gpu(program, shape):
    expected = {name: s for name, s in signatures().items() if s.program == program}
    for architecture in architectures():
        ptx = ptx_of(program_source(program, "cuda", shape), architecture)
        assert not INEXACT.findall(ptx)
        entries = re.findall(r"\.entry (\w+)\((.*?)\)(.*?)\n}", ptx, re.DOTALL)
        assert {name for name, _, _ in entries} == set(expected)
        for name, parameters, body in entries:
            widths = re.findall(r"\.param \.[a-z](\d+)", parameters)
            assert widths == ["64"] * len(expected[name].parameters)
            threads = expected[name].threads or shape.threads
            assert int(re.search(r"\.maxntid (\d+)", body)[1]) == threads
            assert sum(map(int, re.findall(r"\.shared [^;]*\[(\d+)\];", body))) <= 48 * 1024
            assert ".local" not in body, f"{name} keeps an array in slow memory"


@pytest.mark.parametrize("body", ["fma(*x, *x, *x)", "__fdividef(1.0f, *x)", "__expf(*x)"])
def test_inexact_arithmetic_would_be_noticed(body):
    assert INEXACT.search(ptx_of(f"__global__ void k(double *x) {{ *x = {body}; }}", "sm_90"))
