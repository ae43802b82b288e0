"""Options of the test suite: `pytest properties --device D` checks what `lockstep verify` does."""

import os

import pytest

from fastimpl.runtime.processor import OVERSUBSCRIBE_VARIABLE
from properties.check import PROFILES

# Tests of several threads must get them on a small machine too.
os.environ[OVERSUBSCRIBE_VARIABLE] = "1"


def pytest_addoption(parser):
    group = parser.getgroup("lockstep")
    group.addoption("--device", default="cpu", help="the device that the laws train on")
    group.addoption("--target", default="fastimpl", help="the library that the laws are aimed at")
    group.addoption("--profile", default="quick", choices=PROFILES, help="how long to search")
    group.addoption("--seed", default=0, type=int, help="chooses the laws' examples")


@pytest.fixture(scope="session")
def lockstep_settings(request):
    return {
        name: request.config.getoption(name) for name in ("target", "device", "profile", "seed")
    }


@pytest.fixture(scope="session")
def device(request):
    return request.config.option.device
