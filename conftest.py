"""Lets pytest collect laws: `pytest properties --device D` checks what `lockstep verify` does."""

import pytest

from properties.check import PROFILES, Check
from properties.laws import Law
from properties.targets import load_target


def pytest_addoption(parser):
    group = parser.getgroup("lockstep")
    group.addoption("--device", default="cpu", help="the device that the laws train on")
    group.addoption("--target", default="fastimpl", help="the library that the laws are aimed at")
    group.addoption("--profile", default="quick", choices=PROFILES, help="how long to search")
    group.addoption("--seed", default=0, type=int, help="chooses the laws' examples")


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector, name, obj):
    if not isinstance(obj, Law):
        return None
    options = collector.config.option

    def check():
        impl = load_target(options.target, options.device)
        impl.check_device()
        result = Check(obj, impl, PROFILES[options.profile], options.seed).run()
        if result.outcome == "skipped":
            pytest.skip(result.reason)
        if result.outcome == "failed":
            pytest.fail(result.explain(), pytrace=False)

    return pytest.Function.from_parent(collector, name=name, callobj=check)


@pytest.fixture(scope="session")
def device(request):
    return request.config.option.device
