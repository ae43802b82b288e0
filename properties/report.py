"""The results of checking laws, as objects, JSON and HTML."""

import json
import math
import platform
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from properties.divergence import Divergence
from properties.page import render
from properties.script import replay_script, summary

OWN = "your data"  # the label of the user's own problem


@dataclass
class Curve:
    """A training metric, by round."""

    label: str
    values: list[float]


@dataclass
class Result:
    """The verdict on one law on one device. docs/verify.md describes the fields."""

    property: str
    statement: str
    device: str
    outcome: str = "passed"  # or "failed" or "skipped"
    reason: str | None = None
    examples: int = 0
    examples_with_trees: int = 0
    difference: float = 0.0  # the largest relative difference, whether tolerated or not
    divergence: Divergence | None = None
    counterexample: str | None = None
    script: str | None = field(default=None, repr=False)
    curves: list[Curve] = field(default_factory=list, repr=False)
    fingerprints: dict[str, str] = field(default_factory=dict)
    seconds: float = 0.0
    traceback: str | None = field(default=None, repr=False)

    def record_case(
        self, law: Callable[..., None], target: str, case: dict[str, Any], is_private: bool
    ) -> None:
        """Keep a failing case. Of a private one, keep only the parameters and the table's shape."""
        self.counterexample = summary(case, is_private)
        self.script = None if is_private else replay_script(law, target, self.device, case)

    def figures(self) -> str:
        """Format the example counts and the largest difference for a cell of the table of laws."""
        if self.outcome == "skipped":
            return ""
        difference = f", differs by {self.difference:.1g}" if self.difference else ""
        return f"({self.examples_with_trees}/{self.examples}){difference}"

    def explain(self) -> str:
        """Describe a failure: the law, the reason, the first divergence and the counterexample."""
        lines = [f"{self.property} on {self.device}: {self.statement}", str(self.reason)]
        if self.traceback:
            lines.append(self.traceback)
        if self.divergence:
            lines.append(f"First divergence: {self.divergence}")
        if self.counterexample:
            lines.append(f"Counterexample: {self.counterexample}")
        return "\n".join(lines)


@dataclass
class Report:
    """The results of one run: a `Result` for each law on each device, and what was run."""

    target: str
    profile: str
    seed: int
    results: list[Result]
    environment: dict[str, str]

    @property
    def fingerprint(self) -> str | None:
        """The fingerprint of the model of the user's own data on the first device, or None."""
        return next((r.fingerprints[OWN] for r in self.results if OWN in r.fingerprints), None)

    @property
    def failures(self) -> list[Result]:
        """The results of the laws that failed."""
        return [result for result in self.results if result.outcome == "failed"]

    @property
    def passed(self) -> bool:
        """Whether some law passed and none failed. Skipped laws count as neither."""
        return not self.failures and any(result.outcome == "passed" for result in self.results)

    @property
    def devices(self) -> list[str]:
        return list(dict.fromkeys(result.device for result in self.results))

    def by_law(self) -> dict[str, list[Result]]:
        """Group the results by law, failures first, without the laws that every device skipped."""
        rows: dict[str, list[Result]] = {}
        for result in self.results:
            rows.setdefault(result.property, []).append(result)
        outcomes = {name: {result.outcome for result in row} for name, row in rows.items()}
        checked = [name for name in rows if outcomes[name] != {"skipped"}]
        return {
            name: rows[name] for name in sorted(checked, key=lambda n: "failed" not in outcomes[n])
        }

    def skips(self) -> dict[str, list[str]]:
        """Return the names of the skipped laws, grouped by device and reason."""
        names: dict[str, list[str]] = {}
        for result in self.results:
            if result.outcome == "skipped":
                names.setdefault(f"{result.device}: {result.reason}", []).append(result.property)
        return names

    def totals(self) -> str:
        outcomes = [result.outcome for result in self.results]
        counts = ", ".join(f"{outcomes.count(o)} {o}" for o in ("passed", "failed", "skipped"))
        examples = sum(result.examples for result in self.results)
        trees = sum(result.examples_with_trees for result in self.results)
        return f"{counts}; {examples:,} examples, of which {trees:,} grew a tree"

    def to_json(self) -> str:
        """Return the report as JSON text, with null for infinity and NaN in the curves."""
        content = asdict(self)
        for result in content["results"]:
            for curve in result["curves"]:  # JSON has no infinity and no NaN
                curve["values"] = [v if math.isfinite(v) else None for v in curve["values"]]
        return json.dumps(content, indent=1, allow_nan=False)

    def to_html(self) -> str:
        """Return the report as one web page that needs no scripts or other files."""
        return render("report.html", report=self)


def environment(version: str) -> dict[str, str]:
    """Describe this machine for a report. `version` is the target's."""
    return {
        "version": version,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "platform": platform.platform(),
    }
