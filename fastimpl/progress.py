"""The progress bar of a long fit."""

import sys
import time
from typing import Any

from fastimpl.config import get_config

SECONDS_BEFORE_BAR = 2.0


class Progress:
    """Shows a bar once a fit has run for a while, on a terminal or in a notebook only."""

    def __init__(self, n_rounds: int) -> None:
        self._n_rounds = n_rounds
        self._due = time.monotonic() + SECONDS_BEFORE_BAR if _is_watched() else None
        self._bar: Any = None

    def advance(self, done: int) -> None:
        if self._bar is not None:
            self._bar.update()
        elif self._due is not None and time.monotonic() >= self._due and get_config()["verbosity"]:
            from tqdm import tqdm

            self._bar = tqdm(total=self._n_rounds, initial=done, unit="round", leave=False)

    def write(self, text: str) -> None:
        """Print without tearing the bar."""
        if self._bar is None:
            print(text, end="", flush=True)
        else:
            self._bar.write(text, file=sys.stdout, end="")

    def close(self) -> None:
        bar, self._bar = self._bar, None
        if bar is not None:
            bar.close()


def _is_watched() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or getattr(sys.stderr, "isatty", bool)()
