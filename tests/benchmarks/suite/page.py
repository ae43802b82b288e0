"""Writing measured tables into docs/accuracy.md."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs" / "accuracy.md"


def change(fraction):
    return f"{fraction:+.1%}"


def summary(mean, worst):
    return f"**{change(mean)}; {change(worst)}**"


def rewrite(heading, columns, rows):
    """Replace the first table under a heading. All its columns but the first hold numbers."""
    lines = [f"| {' | '.join(map(str, cells))} |\n" for cells in (columns, *rows)]
    lines.insert(1, "|---|" + "--:|" * (len(columns) - 1) + "\n")
    replace_table(heading, lines)


def replace_table(heading, lines):
    """Put these lines in place of the first table under a heading."""
    before, title, after = PAGE.read_text().partition(f"# {heading}\n")
    if not title:
        raise LookupError(f"{PAGE} has no heading {heading!r}.")
    after = re.sub(r"(?m)(^\|.*\n)+", lambda _: "".join(lines), after, count=1)
    PAGE.write_text(before + title + after)
