"""`tox -e faults`: the quick profile must catch each injected fault, and name its stage."""

from dataclasses import replace

import pytest

from properties.check import PROFILES, Check
from properties.laws import all_laws
from properties.targets import load_target

from .catalogue import FAULTS, inject


@pytest.mark.parametrize("name", FAULTS)
def test_the_quick_profile_catches_the_fault_and_names_its_stage(name, monkeypatch):
    stage, likeliest, *change = FAULTS[name]
    inject(monkeypatch, *change)
    profile = replace(PROFILES["quick"], shrink_seconds=0)
    laws = sorted(
        (law for law in all_laws().values() if not law.slow),
        key=lambda law: (law.name != likeliest, "equal" not in law.name),
    )
    results = (Check(law, load_target(), profile).run() for law in laws)
    failure = next((result for result in results if result.outcome == "failed"), None)
    assert failure, "every law held"
    assert failure.divergence and failure.divergence.stage in stage.split(), failure.explain()
    print(f"{failure.property}, example {failure.examples}: {failure.divergence}")
