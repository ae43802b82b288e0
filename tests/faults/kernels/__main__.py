"""`tox -e kernel-mutation`: the laws must kill nine in ten of a random sample of kernel mutants."""

import argparse
import sys
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from math import inf
from pathlib import Path

from cases import KILLED, Case, attempt, likeliest_first, record
from on_device import OnDevice
from on_host import OnHost
from rules import Mutant, mutants_of

from properties.targets import load_target

# Every mutant meets a second of examples first, and only those that survive meet more.
SECONDS = 1, 4, inf

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cython", action="store_true", help="mutate the CPU's kernels instead")
parser.add_argument("--count", type=int, default=300, help="mutants to try (default: 300)")
parser.add_argument("--seed", type=int, default=0, help="chooses the mutants")
parser.add_argument("--resume", type=Path, help="earlier output, whose kills are kept")
parser.add_argument("--law", action="append", help="replay only this law; may be repeated")
options = parser.parse_args()

kernels = OnHost() if options.cython else OnDevice()
impl = load_target("fastimpl", kernels.device)
cases = record(impl, kernels.used, options.law)
everything = [mutant for path in kernels.files() for mutant in mutants_of(path)]
everything.sort(key=lambda mutant: mutant.rank(options.seed))
earlier = options.resume.read_text("utf-8").splitlines() if options.resume else []
rows = (line.split("\t") for line in earlier)
known = {(row[2], row[3]): row[:2] for row in rows if row[0] in KILLED}
# Each of these has been read, and cannot change a result. It is not run, and counts as surviving.
listed = Path(__file__).with_name("equivalent.txt").read_text("utf-8").splitlines()
equivalent = {line.split("\t")[1] for line in listed}


@dataclass
class Trial:
    """A mutant, the code that it changes, and the cases that it has yet to meet."""

    mutant: Mutant
    reach: set[str]
    fate: str = "survived"
    law: str = ""

    def __post_init__(self) -> None:
        self.name = f"line {self.mutant.line}", self.mutant.change
        self.ahead: list[Case] = [case for case in cases if case.used & self.reach]

    def go_on(self, seconds: float) -> None:
        file = self.mutant.path.name
        ordered = likeliest_first(self.ahead, file)
        count = 1 + sum(spent < seconds for spent in accumulate(c.seconds for c in ordered))
        self.ahead = ordered[count:]
        install = partial(kernels.install, self.mutant, self.reach)
        self.fate, case = attempt(impl, install, ordered[:count])
        if case:
            self.law = case.law.name
            case.kills[file] += 1

    def show(self) -> None:
        print(self.fate, self.law, *self.name, sep="\t", flush=True)


def check_the_control() -> None:
    """Stop unless the sound code, forked and built likewise, passes every case that has killed."""
    sample = next(mutant for mutant in everything if kernels.reach(mutant))
    unchanged = sample._replace(replacement=sample.text[sample.start : sample.end])
    control = Trial(unchanged, kernels.reach(sample))
    control.ahead = [case for case in cases if case.kills]
    control.go_on(inf)
    if control.fate != "survived":
        sys.exit(f"The unchanged code has {control.fate}, in {control.law}.")


def draw() -> list[Trial]:
    """Draw mutants that build and change code on this device, and give each its first cases."""
    trials: list[Trial] = []
    for mutant in everything:
        if len(trials) == options.count:
            break
        if not (reach := kernels.reach(mutant)):
            continue
        trial = Trial(mutant, reach)
        if mutant.change in equivalent:
            trial.fate = "equivalent"
        elif verdict := known.get(trial.name):
            trial.fate, trial.law = verdict
        else:
            trial.go_on(SECONDS[0])
        trial.show()
        if trial.fate != "not built":
            trials.append(trial)
    return trials


def tally(trials: list[Trial]) -> float:
    """Print how the mutants have fared so far, and return the share that is killed."""
    check_the_control()
    fates = Counter(trial.fate for trial in trials)
    killed = sum(fates[fate] for fate in KILLED)
    print(
        f"{killed} of {len(trials)} killed ({killed / len(trials):.1%}): {dict(fates)}", flush=True
    )
    return killed / len(trials)


trials = draw()
for seconds in SECONDS[1:]:
    tally(trials)
    for trial in trials:
        if trial.fate == "survived" and trial.ahead:
            trial.go_on(seconds)
            trial.show()
print(f"They were drawn from {len(everything):,}, and met up to {len(cases)} examples each.")
sys.exit(tally(trials) < 0.9)
