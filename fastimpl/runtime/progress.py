"""The progress bar of a long fit."""

import sys
from typing import Any

SECONDS_BEFORE_BAR = 2.0


class Progress:
    """Shows a bar once a fit has run for a while, on a terminal or in a notebook only."""

    def __init__(self) -> None:
        self._bar: Any = None

    def start(self, n_rounds: int) -> None:
        """Start the clock. Scripts that nobody watches are spared the import of tqdm."""
        if _is_watched():
            from tqdm import tqdm

            self._bar = tqdm(total=n_rounds, delay=SECONDS_BEFORE_BAR, unit="round", leave=False)

    def advance(self, n_rounds: int = 1) -> None:
        """Count finished rounds."""
        if self._bar is not None:
            self._bar.update(n_rounds)

    def write(self, text: str) -> None:
        """Print to standard output without tearing the bar."""
        # tqdm redraws its bar after a write, even a bar whose delay has not passed.
        if self._bar is not None and self._bar.format_dict["elapsed"] >= SECONDS_BEFORE_BAR:
            self._bar.write(text, file=sys.stdout, end="")
        else:
            print(text, end="", flush=True)

    def close(self) -> None:
        """Remove the bar from the screen."""
        bar, self._bar = self._bar, None
        if bar is not None:
            bar.close()


def _is_watched() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or getattr(sys.stderr, "isatty", bool)()
