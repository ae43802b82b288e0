"""What a run found."""

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any

from properties.divergence import Divergence
from properties.page import render
from properties.script import summary

OWN = "your data"  # the label of the user's own problem


@dataclass
class Curve:
    """A training metric, by round."""

    label: str
    values: list[float]


@dataclass
class Result:
    """The verdict on one law on one device."""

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

    def record_case(self, case: dict[str, Any], script: str) -> None:
        self.counterexample, self.script = summary(case), script

    def figures(self) -> str:
        """For a cell of the table of laws."""
        if self.outcome == "skipped":
            return ""
        difference = f", differs by {self.difference:.1g}" if self.difference else ""
        return f"({self.examples_with_trees}/{self.examples}){difference}"

    def explain(self) -> str:
        """Why the law failed."""
        lines = [f"{self.property} on {self.device}: {self.statement}", str(self.reason)]
        if self.divergence:
            lines.append(f"First divergence: {self.divergence}")
        if self.counterexample:
            lines.append(f"Counterexample: {self.counterexample}")
        return "\n".join(lines)


@dataclass
class Report:
    target: str
    profile: str
    seed: int
    results: list[Result]
    environment: dict[str, str]

    @property
    def fingerprint(self) -> str | None:
        """Of the model of the user's own problem, on the first device."""
        return next((r.fingerprints[OWN] for r in self.results if OWN in r.fingerprints), None)

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.outcome == "failed"]

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def devices(self) -> list[str]:
        return list(dict.fromkeys(result.device for result in self.results))

    def by_law(self) -> dict[str, list[Result]]:
        """The rows of the table of laws by device, with those that never ran last."""
        rows: dict[str, list[Result]] = {}
        for result in self.results:
            rows.setdefault(result.property, []).append(result)
        return dict(
            sorted(rows.items(), key=lambda row: all(r.outcome == "skipped" for r in row[1]))
        )

    def skips(self) -> dict[str, list[str]]:
        """The names of the skipped laws, by reason."""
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
        content = asdict(self)
        for result in content["results"]:
            for curve in result["curves"]:  # JSON has no infinity and no NaN
                curve["values"] = [v if math.isfinite(v) else None for v in curve["values"]]
        return json.dumps(content, indent=1, allow_nan=False)

    def to_html(self) -> str:
        return render(self)
