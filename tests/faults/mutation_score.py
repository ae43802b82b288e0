"""Fail unless the laws and tests have killed nine in ten of the mutants that mutmut has run."""

import json
import sys
from pathlib import Path

counts = json.loads(Path("mutants/mutmut-cicd-stats.json").read_text())
killed = counts["killed"] + counts["timeout"] + counts["segfault"]
tried = killed + counts["survived"] + counts["no_tests"] + counts["suspicious"]
print(f"{killed} of {tried} mutants killed ({killed / tried:.1%}); there are {counts['total']}.")
sys.exit(killed < 0.9 * tried)
