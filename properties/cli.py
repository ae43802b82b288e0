"""The `lockstep` command."""

import argparse
import signal
import sys
import traceback
from collections.abc import Sequence

from rich.console import Console

from properties.commands import models, verify


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv`, by default the process's arguments, and return its status."""
    parser = _parser()
    options = parser.parse_args(argv)
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    usual = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        return options.command(options, console)
    except (ValueError, OSError) as error:
        parser.exit(2, f"lockstep: {' '.join(str(error).split())}\n")
    except Exception:
        traceback.print_exc()
        return 2  # Python's own status would be 1, which is a verdict here.
    except KeyboardInterrupt:
        return 130
    finally:
        signal.signal(signal.SIGTERM, usual)


def _parser() -> argparse.ArgumentParser:
    description = "Check the laws of a boosting library, and where a model came from."
    parser = argparse.ArgumentParser("lockstep", description=description)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    verify.register(commands)
    models.register(commands)
    return parser
