"""A per-row formula of losses.h, as Python hands it to a back end."""

from typing import NamedTuple

import numpy as np

from fastimpl.runtime.errors import XGBoostError


class Formula(NamedTuple):
    """A loss, metric or statistic with its arguments. `formulas.losses` makes these by name."""

    kind: int
    arguments: np.ndarray  # float64, two for each output

    def check(self, n_rows: int, n_outputs: int, label_shape: tuple[int, ...] | None) -> None:
        """Refuse labels and arguments that losses.h would read past the end of."""
        widths = 1, max(n_outputs, 2)  # One output may have two labels, which are bounds.
        if n_rows and label_shape not in [(n_rows, width) for width in widths]:
            found = "missing" if label_shape is None else f"of shape {label_shape}"
            raise XGBoostError(
                f"Invalid shape of labels: label is {found}; pass {n_rows} rows for {n_outputs} "
                "output(s)."
            )
        if len(self.arguments) != 2 * n_outputs:
            raise ValueError(
                f"The objective has {len(self.arguments) // 2} output(s) but the model has "
                f"{n_outputs}; check num_class and the shape of label."
            )
