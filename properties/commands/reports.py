"""The options `--json` and `--html`, which several commands share."""

import argparse
from pathlib import Path
from typing import Any


def add_options(parser: argparse.ArgumentParser, what: str) -> None:
    for name, form in (("--json", "JSON"), ("--html", "one web page")):
        parser.add_argument(name, type=_new_file, metavar="FILE", help=f"write {what} as {form}")


def write(options: argparse.Namespace, report: Any) -> None:
    if options.json:
        options.json.write_text(report.to_json(), encoding="utf-8")
    if options.html:
        options.html.write_text(report.to_html(), encoding="utf-8")


def _new_file(text: str) -> Path:
    """Refuse a path that cannot be written now, and not after a long run."""
    if Path(text).is_dir() or not Path(text).parent.is_dir():
        raise argparse.ArgumentTypeError(
            f"cannot write {text!r}; create its folder, and name a file"
        )
    return Path(text)
