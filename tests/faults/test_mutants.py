"""The tests that `tox -e mutation` runs on each mutant of the reference.

They are the quick profile's laws that compare the engine with the reference on small data. Their
cases are drawn once, before mutmut forks, so a mutant costs no drawing, shrinking or locating.
"""

from functools import cache

import pytest

from properties.check import Check
from properties.laws import all_laws
from properties.targets import load_target

LAWS = [
    "equal_models_in_corners",
    "equal_models",
    "every_objective_and_metric_equals_the_reference",
    "equal_ranking_models",
    "equal_categorical_models",
    "equal_custom_models",
    "equal_models_of_few_rows",
    "equal_deep_trees",
    "equal_models_with_many_bins",
    "equal_cuts",
]


@cache
def drawn(name):
    law, cases = all_laws()[name], []
    assert Check(law, load_target(), announce=cases.append).run().outcome == "passed"
    return law, cases


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", LAWS)
def test_the_law_still_holds(name):
    law, cases = drawn(name)
    for case in cases:
        law(load_target(), **case)
