"""Laws in another project's pytest suite, which has none of this project's configuration."""

import subprocess
import sys

SUITE = """
import pytest
from properties import law

@law(trains=False)
def test_false(impl):
    assert 1 + 1 == 3

@law(trains=False)
def false_by_another_name(impl):
    assert False

@pytest.mark.xfail(strict=True)
@law(trains=False)
def test_marked(impl):
    assert False

@law(trains=False, needs={"threads"})
def test_true(impl):
    assert impl.name == "fastimpl"
"""
SETTINGS = """
@pytest.fixture
def lockstep_settings():
    return {"target": "refimpl"}
"""


def run(folder, source):
    (folder / "test_mine.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-q"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


def test_laws_run_with_no_set_up(tmp_path):
    output = run(tmp_path, SUITE)
    assert "2 failed, 1 passed, 1 xfailed" in output and "assert (1 + 1) == 3" in output


def test_a_fixture_aims_the_laws(tmp_path):
    assert "2 failed, 1 skipped, 1 xfailed" in run(tmp_path, SUITE + SETTINGS)
