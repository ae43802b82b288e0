"""Check one law on one target: search for a counterexample, shrink it and locate its cause."""

import contextlib
import itertools
import math
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import hypothesis
from hypothesis import strategies as st
from hypothesis.errors import UnsatisfiedAssumption

from properties.divergence import Divergence, Mismatch, Refused, Skip
from properties.laws import Law
from properties.problem import Problem
from properties.report import Curve, Result
from properties.script import replay_script
from properties.targets import Target, load_target

MAX_CURVES = 6

# After ten examples, Hypothesis spends five in six on small variations of earlier ones. Many short
# searches cover more ground than one long one.
_BATCH = 8
_SETTINGS = hypothesis.settings(
    hypothesis.settings.get_profile("default"),
    deadline=None,
    database=None,
    phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    report_multiple_bugs=False,
    suppress_health_check=list(hypothesis.HealthCheck),
    verbosity=hypothesis.Verbosity.quiet,
)


@dataclass(frozen=True)
class Profile:
    """How hard a check searches."""

    effort: float  # examples, as a multiple of each law's own count
    shrink_seconds: float
    timeout: float  # seconds after which one example counts as hanging


PROFILES = {"quick": Profile(1, 2, 60), "thorough": Profile(130, 60, 300)}


class _Stop(BaseException):
    """Ends a search early. It is no `Exception`, which Hypothesis would take for a failure."""


@dataclass
class Check:
    """One search for a counterexample to a law. Call `run` to get the `Result`.

    Parameters
    ----------
    law
        A function decorated with `properties.law`.
    impl
        The library to check, such as `load_target` returns.
    profile, seed
        How long to search, and which examples to draw.
    problem
        The user's own problem, to use in place of drawn ones.
    announce
        Called with each example before it runs.
    announce_failure
        Called with a failed result before the search for its first divergence, which may crash.
    """

    law: Law
    impl: Target
    profile: Profile = PROFILES["quick"]
    seed: int = 0
    problem: Problem | None = None
    announce: Callable[[dict[str, Any]], None] = lambda case: None
    announce_failure: Callable[[Result], None] = lambda result: None

    def run(self) -> Result:
        """Check the law, and return whether it passed, failed or was skipped."""
        self.result = Result(self.law.name, self.law.statement, self.impl.device)
        self.failure: tuple[dict[str, Any], Exception, list] | None = None
        self.deadline = float("inf")
        began = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            try:
                self.impl.require(*self.law.needs)
                self._search()
            except Skip as skip:
                self.result.outcome, self.result.reason = "skipped", str(skip)
            else:
                self._judge()
        self.result.seconds = time.perf_counter() - began
        return self.result

    def _search(self) -> None:
        """Try the simplest case, and then drawn ones until there is a counterexample."""
        strategies, count = self.law.strategies, math.ceil(self.law.examples * self.profile.effort)
        if self.problem is not None:
            strategies, count = strategies | {"problem": st.just(self.problem)}, 2
        cases = st.fixed_dictionaries(strategies)
        for batch in itertools.count():
            before = self.result.examples
            self._search_batch(cases, batch, min(count - max(before - 1, 0), _BATCH))
            if self.failure or self.result.examples > count or self.result.examples == before:
                return

    def _search_batch(self, cases: st.SearchStrategy, batch: int, size: int) -> None:
        calls = itertools.count()

        @hypothesis.seed(f"{self.seed} {self.law.name} {batch}")
        @hypothesis.settings(_SETTINGS, max_examples=size + 1)
        @hypothesis.given(case=cases)
        def search(impl: Target, case: dict[str, Any]) -> None:  # `st.runner()` draws `impl`
            if next(calls) or not batch:  # Every batch opens with the same simplest case.
                self._try(case)

        try:
            search(self.impl)
        except _Stop as stop:
            if stop.__cause__:
                raise stop.__cause__ from None
        except Exception:
            if self.failure is None:
                raise

    def _try(self, case: dict[str, Any]) -> None:
        if time.monotonic() > self.deadline:
            raise _Stop
        self.announce(case)
        self.impl.forget()
        try:
            with contextlib.suppress(Refused):
                self.law(self.impl, **case)
        except UnsatisfiedAssumption:
            raise
        except Skip as skip:
            raise _Stop from (None if self.failure else skip)
        except Exception as error:
            self._count()
            # Shrinking only tries simpler cases, so the latest failure is the one to show.
            self.failure = case, error, self.impl.attempts
            self.deadline = min(self.deadline, time.monotonic() + self.profile.shrink_seconds)
            raise
        self._count()

    def _count(self) -> None:
        """Tally the example that has just run, unless it was a step of shrinking."""
        if self.failure is not None:
            return
        result = self.result
        result.examples += 1
        result.examples_with_trees += self.impl.grew_tree
        result.difference = max(result.difference, self.impl.difference)
        result.fingerprints |= self.impl.fingerprints
        for label, values in self.impl.curves.items():
            if len(result.curves) < MAX_CURVES and label not in (c.label for c in result.curves):
                result.curves.append(Curve(label, values))

    def _judge(self) -> None:
        """Record a failure in the result. A law that trains also fails if no tree ever split."""
        result = self.result
        if self.failure is not None:
            case, error, attempts = self.failure
            kind = "" if isinstance(error, AssertionError) else f"{type(error).__name__}: "
            result.outcome, result.reason = "failed", f"{kind}{error}".strip() or "it does not hold"
            if isinstance(error, Mismatch):
                result.divergence, result.difference = error.divergence, error.size
            script = replay_script(self.law.function, self.impl.name, self.impl.device, case)
            result.record_case(case, script)
            self.announce_failure(result)
            result.divergence = _locate(self.impl, attempts) or result.divergence
        elif self.law.trains and not result.examples_with_trees:
            result.outcome = "failed" if self.problem is None else "skipped"
            result.reason = "no example grew a tree with a split, so nothing was checked"


def _locate(impl: Target, attempts: list) -> Divergence | None:
    """Find the first divergence, or return None if that fails, so the counterexample is kept."""
    with contextlib.suppress(Exception):
        return impl.locate(attempts)
    return None


def replay(law: Law, target: str, device: str, case: dict[str, Any]) -> None:
    """Check `law` on one `case`, a dict of its arguments, with `load_target(target, device)`.

    If the law is broken, raise its error with a note of the first divergence. The replay scripts
    that `lockstep verify` writes call this function.
    """
    sys.path.append("")  # The target may be in the working folder, and not beside the script.
    impl = load_target(target, device)
    try:
        with contextlib.suppress(Refused):
            law(impl, **case)
    except Exception as error:
        if divergence := _locate(impl, impl.attempts) or getattr(error, "divergence", None):
            error.add_note(f"First divergence: {divergence}")
        raise
    print(f"{law.name} holds for this case.")
