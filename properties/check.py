"""Check one law on one target: search for a counterexample, shrink it and locate its cause."""

import contextlib
import functools
import inspect
import itertools
import math
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import hypothesis
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable, UnsatisfiedAssumption

from properties.divergence import Divergence, Mismatch, Refused, Skip, Unsupported
from properties.problem import Problem
from properties.report import Curve, Result
from properties.targets import Target, load_target

MAX_CURVES = 6
SETTINGS_FIXTURE = "lockstep_settings"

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


@dataclass(eq=False)
class Law:
    """A function of a target and drawn values that raises where the target breaks the law.

    To pytest, a law looks like a test function, so any suite runs its laws without a plugin.
    """

    function: Callable[..., None]
    strategies: dict[str, st.SearchStrategy]
    examples: int
    needs: frozenset[str]
    trains: bool
    applies_to: Callable[[Problem], bool] | None
    slow: bool

    def __post_init__(self) -> None:
        functools.update_wrapper(self, self.function)
        request = inspect.Parameter("request", inspect.Parameter.KEYWORD_ONLY)
        self.__signature__, self.__test__ = inspect.Signature([request]), True

    @property
    def name(self) -> str:
        return self.function.__name__.removeprefix("test_")

    @property
    def statement(self) -> str:
        """The first line of the function's docstring, which reports show."""
        return (inspect.getdoc(self.function) or "").partition("\n")[0].replace("`", "")

    def __call__(self, impl: Target | None = None, **case: Any) -> None:
        """Check one case on `impl`. Without a target, search for a counterexample as a test."""
        if impl is None:
            _run_as_test(self, **_suite_settings(**case))
        else:
            self.function(impl, **case)


def _suite_settings(request: Any = None) -> dict[str, Any]:
    """Return the value of the suite's settings fixture, which it need not define."""
    import pytest  # The command and its workers are spared this import.

    try:
        return {} if request is None else request.getfixturevalue(SETTINGS_FIXTURE)
    except pytest.FixtureLookupError as error:
        if error.argname != SETTINGS_FIXTURE:
            raise
        return {}


def _run_as_test(
    law: Law, target: str = "fastimpl", device: str = "cpu", profile: str = "quick", seed: int = 0
) -> None:
    import pytest

    impl = load_target(target, device)
    impl.check_device()
    result = Check(law, impl, PROFILES[profile], seed).run()
    if result.outcome == "skipped":
        pytest.skip(str(result.reason))
    if result.outcome == "failed":
        pytest.fail(result.explain(), pytrace=False)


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
    include_data
        Whether a failure's counterexample and script may hold the values of `problem`.
    """

    law: Law
    impl: Target
    profile: Profile = PROFILES["quick"]
    seed: int = 0
    problem: Problem | None = None
    announce: Callable[[dict[str, Any]], None] = lambda case: None
    announce_failure: Callable[[Result], None] = lambda result: None
    include_data: bool = False

    def run(self) -> Result:
        """Check the law, and return whether it passed, failed or was skipped."""
        self.result = Result(self.law.name, self.law.statement, self.impl.device)
        self.failure: tuple[dict[str, Any], Exception, list] | None = None
        self.deadline = float("inf")
        self.unsupported: str | None = None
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
        except Exception as error:
            if isinstance(error, Unsatisfiable) and self.unsupported:
                raise Skip(self.unsupported) from None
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
        except UnsatisfiedAssumption as refusal:
            self.unsupported = refusal.reason if isinstance(refusal, Unsupported) else None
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
            if not isinstance(error, AssertionError) or not str(error):
                result.traceback = _traceback(error)
            is_private = self.problem is not None and not self.include_data
            result.record_case(self.law.function, self.impl.name, case, is_private)
            self.announce_failure(result)
            result.divergence = _locate(self.impl, attempts) or result.divergence
        elif self.law.trains and not result.examples_with_trees:
            result.outcome = "failed" if self.problem is None else "skipped"
            result.reason = "no example grew a tree with a split, so nothing was checked"


def _traceback(error: Exception) -> str:
    """Format an error's traceback from the law's own frame down."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code is not Law.__call__.__code__:
        frames = frames.tb_next
    frames = frames and frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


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
