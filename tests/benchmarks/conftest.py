import sys
from pathlib import Path

# The contenders' processes import `suite` too, and are given this path.
sys.path.insert(0, str(Path(__file__).parent))


RESULTS = Path(__file__).parents[2] / "benchmark-results.json"


def pytest_addoption(parser):
    group = parser.getgroup("lockstep benchmarks")
    group.addoption("--large", action="store_true", help="add the workloads that take minutes")
    group.addoption("--scale", type=float, default=1.0, help="multiply rows and rounds by this")
    group.addoption("--runs", type=int, default=7, help="the most runs of a contender")
    group.addoption("--threads", type=int, default=2, help="threads of every contender")
    group.addoption("--only-ours", action="store_true", help="reuse the others' recorded figures")
    group.addoption("--results", default=RESULTS, help="where figures accumulate")


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.getreports("passed"):
        for name, line in report.user_properties:
            if name == "race":
                terminalreporter.write_line(line)
