"""The methods of `Booster` that describe its trees."""

import os
from typing import Any, TextIO

from fastimpl.compat import frame_if_possible
from fastimpl.files import PathLike, write_atomically
from fastimpl.state import State
from fastimpl.tree import summaries
from fastimpl.tree.dump import dump_trees, join_dumps


class Inspection(State):
    def get_dump(
        self, fmap: PathLike = "", with_stats: bool = False, dump_format: str = "text"
    ) -> list[str]:
        """Each tree as "text", "json" or "dot". `fmap` is a file of feature names and types."""
        model, _ = self._snapshot()
        return dump_trees(model.trees, model.legend(fmap), bool(with_stats), dump_format)

    def dump_model(
        self,
        fout: PathLike | TextIO,
        fmap: PathLike = "",
        with_stats: bool = False,
        dump_format: str = "text",
    ) -> None:
        """Write `get_dump` to a path or an open text file. Dumps cannot be loaded."""
        text = join_dumps(self.get_dump(fmap, with_stats, dump_format), dump_format)
        if isinstance(fout, str | os.PathLike):
            write_atomically(fout, text.encode())
        else:
            fout.write(text)

    def get_score(self, fmap: PathLike = "", importance_type: str = "weight") -> dict[str, float]:
        """Each used feature's count of splits ("weight"), or their mean or total gain or cover."""
        model, _ = self._snapshot()
        features, scores = summaries.importance(
            model.trees, model.schema.n_features, importance_type
        )
        names = map(model.legend(fmap).name, features.tolist())
        return dict(zip(names, scores.tolist(), strict=True))

    def get_fscore(self, fmap: PathLike = "") -> dict[str, float]:
        return self.get_score(fmap)

    def trees_to_dataframe(self, fmap: PathLike = "") -> Any:
        """A pandas frame with a row for each node."""
        model, _ = self._snapshot()
        return summaries.node_table(model.trees, model.legend(fmap))

    def get_split_value_histogram(
        self, feature: str, fmap: PathLike = "", bins: int | None = None, as_pandas: bool = True
    ) -> Any:
        """Upper edges and counts of the thresholds at which `feature` is split."""
        model, _ = self._snapshot()
        table = summaries.threshold_histogram(model.trees, model.legend(fmap), feature, bins)
        return frame_if_possible(table, ["SplitValue", "Count"]) if as_pandas else table
