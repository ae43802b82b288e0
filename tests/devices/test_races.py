"""The small tests again under oclgrind, as the SYCL CPU device hides races and overruns."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fastimpl.backends.gpu.source import signatures

pytestmark = [
    pytest.mark.oclgrind,
    pytest.mark.skipif(not shutil.which("oclgrind"), reason="oclgrind is not installed"),
]

RACE = """
from oclgrind import OclgrindLauncher
launcher = OclgrindLauncher()
source = "__kernel void count(__global int *n) { *n += get_global_id(0); }"
launcher._launch(("count", launcher._compile(source, 0)("count"), 2, 4, 0, [launcher.empty(4)]))
"""


def under_oclgrind(log, *arguments):
    limits = "--local-mem-size", str(48 * 1024), "--max-wgsize", "256"
    command = "oclgrind", "--data-races", "--log", log, *limits, sys.executable, *arguments
    run = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def test_no_kernel_races_overruns_or_exceeds_the_limits_of_a_gpu(tmp_path):
    printed = under_oclgrind(tmp_path / "log", "-m", "pytest", "-sq", "-m", "small", ".")
    assert (tmp_path / "log").read_text()[:3000] == ""
    assert [name for name in signatures() if f"launched {name}\n" not in printed] == []


def test_a_race_would_be_noticed(tmp_path):
    under_oclgrind(tmp_path / "log", "-c", RACE)
    assert "data race" in (tmp_path / "log").read_text()
