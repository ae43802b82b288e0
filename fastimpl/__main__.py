"""`python -m fastimpl`: run a program with this library standing in for XGBoost."""

import argparse
import os
import runpy
import sys

from fastimpl.dropin.switch import install


def main() -> None:
    """Run the script or module that the command line names, as `python` itself would."""
    parser = argparse.ArgumentParser(
        prog="python -m fastimpl",
        usage="%(prog)s [-h] (script | -m module) [argument ...]",
        description="Run a Python program in which `import xgboost` gives Lockstep.",
    )
    parser.add_argument("-m", action="store_true", help="run a module instead of a script")
    parser.add_argument("program", help="the script's path, or the module's name")
    # Whatever follows the program is its own, even if it looks like one of these options.
    count = 2 if sys.argv[1:2] == ["-m"] else 1
    options = parser.parse_args(sys.argv[1 : count + 1])
    sys.argv = sys.argv[count:]
    if options.m:
        install()
        runpy.run_module(options.program, run_name="__main__", alter_sys=True)
        return
    if not os.path.exists(options.program):
        parser.error(f"there is no file {options.program!r}")
    if not sys.flags.safe_path:  # A script imports from its own folder, not the current one.
        sys.path[0] = os.path.dirname(os.path.realpath(options.program))
    install()
    runpy.run_path(options.program, run_name="__main__")


if __name__ == "__main__":
    main()
