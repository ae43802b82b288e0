"""`tox -e kernel-mutation`: the laws must kill nine in ten of a random sample of kernel mutants."""

import argparse
import sys
from collections import Counter
from functools import partial
from itertools import accumulate
from math import inf
from pathlib import Path

from cases import KILLED, attempt, likeliest_first, record
from on_device import OnDevice
from on_host import OnHost
from rules import mutants_of

from properties.targets import load_target

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cython", action="store_true", help="mutate the CPU's kernels instead")
parser.add_argument("--count", type=int, default=300, help="mutants to try (default: 300)")
parser.add_argument("--seed", type=int, default=0, help="chooses the mutants")
parser.add_argument(
    "--resume", type=Path, help="output whose verdicts are kept; delete any to retry"
)
parser.add_argument("--seconds", type=float, default=inf, help="of examples for each mutant")
parser.add_argument("--law", action="append", help="replay only this law; may be repeated")
options = parser.parse_args()

kernels = OnHost() if options.cython else OnDevice()
impl = load_target("fastimpl", kernels.device)
cases = record(impl, kernels.used, options.law)
everything = [mutant for path in kernels.files() for mutant in mutants_of(path)]
everything.sort(key=lambda mutant: mutant.rank(options.seed))
earlier = options.resume.read_text("utf-8").splitlines() if options.resume else []
known = {row[-1]: row for row in (line.split("\t") for line in earlier) if len(row) == 4}
# Each of these has been read, and cannot change a result. It is not run, and counts as surviving.
listed = Path(__file__).with_name("equivalent.txt").read_text("utf-8").splitlines()
equivalent = {line.split("\t")[1] for line in listed}


def try_out(mutant, reach):
    reaching = likeliest_first((case for case in cases if case.used & reach), mutant.path.name)
    count = sum(spent < options.seconds for spent in accumulate(c.seconds for c in reaching))
    return attempt(impl, partial(kernels.install, mutant, reach), reaching[: count + 1])


# If forking or building broke the sound code, every mutant would seem to be killed.
sample = next(mutant for mutant in everything if kernels.reach(mutant))
unchanged = sample._replace(replacement=sample.text[sample.start : sample.end])
if (control := try_out(unchanged, kernels.reach(sample)))[0] != "survived":
    sys.exit(f"The unchanged code has {control[0]}, in {control[1] and control[1].law.name}.")

fates = Counter()
for mutant in everything:
    if fates.total() == options.count:
        break
    if mutant.change in known:
        fate, law, *_ = known[mutant.change]
    elif not (reach := kernels.reach(mutant)):
        continue
    elif mutant.change in equivalent:
        fate, law = "equivalent", ""
    else:
        fate, case = try_out(mutant, reach)
        law = case.law.name if case else ""
        if case:
            case.kills[mutant.path.name] += 1
    if fate != "not built":
        fates[fate] += 1
    print(fate, law, f"line {mutant.line}", mutant.change, sep="\t", flush=True)

killed, count = sum(fates[fate] for fate in KILLED), fates.total()
print(f"{killed} of {count} mutants killed ({killed / count:.1%}): {dict(fates)}")
print(f"They were drawn from {len(everything):,}, and met up to {len(cases)} examples each.")
sys.exit(killed < 0.9 * count)
