import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_tables_with_categories():
    results = run("tables_with_categories")
    assert results["accuracy"] > 0.9
    assert results["answers"] == ["late", "on time"]


def test_ranking_from_clicks():
    quality = run("ranking_from_clicks")["quality"]
    assert quality[True] > quality[False]


def test_larger_than_memory():
    assert run("larger_than_memory")["same"]
