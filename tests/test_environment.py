"""Tests that compare with another library skip where it is absent, so this one fails there."""

import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))
NEEDED = list(map(Requirement, PROJECT["dependency-groups"]["test"]))


@pytest.mark.parametrize("needed", NEEDED, ids=str)
def test_the_libraries_that_other_tests_compare_with_are_installed(needed):
    assert metadata.version(needed.name) in needed.specifier
