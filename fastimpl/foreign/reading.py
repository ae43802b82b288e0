"""Reading the real XGBoost's boosters and estimators, and the pickles of its boosters."""

import json
from typing import Any

from fastimpl.data.reading import missing_marker
from fastimpl.foreign.library import is_real
from fastimpl.formats import configuration, model_file, ubjson  # type: ignore[attr-defined]
from fastimpl.model.ensemble import Model
from fastimpl.params import Params, parse_params
from fastimpl.params.table import PORTABLE
from fastimpl.runtime.errors import XGBoostError, warn


def is_model(value: object) -> bool:
    """Tell whether `value` is a booster or an estimator of the real XGBoost."""
    return is_real(value, "Booster") or is_real(value, "XGBModel")


def load(source: Any) -> tuple[Model, Params]:
    """Read a model from a path, from bytes, or from a booster or an estimator of XGBoost's."""
    if not is_model(source):
        return model_file.load(source)
    if is_real(source, "Booster"):
        return model_file.load(source.save_raw())
    model, params = model_file.load(source.get_booster().save_raw())
    model.attributes["scikit_learn"] = json.dumps({"_estimator_type": source._get_type()})
    if (marker := missing_marker(source.missing)) == marker:
        model.estimator = model.estimator | {"missing": marker}
    return model, params


def unpickle(handle: bytearray | None) -> tuple[Model, Params]:
    """Read the field `handle` of a pickled `xgboost.Booster`, which holds a model and a config."""
    try:
        document = ubjson.loads(bytes(handle or b""), table_key="trees")
        raw, config = ubjson.dumps(document["Model"]), json.dumps(document["Config"])
    except (ValueError, LookupError, TypeError):
        raise XGBoostError(
            "This pickle is damaged, or older than XGBoost 1.6; open it in the XGBoost that wrote "
            "it, and use save_model with a name that ends in .json."
        ) from None
    model, params = model_file.decode(bytes(raw), "XGBoost's pickle")
    try:
        # The device is left out, as XGBoost too opens a GPU's pickle on a machine without one.
        settings = {k: v for k, v in configuration.read_config(config).items() if k in PORTABLE}
        return model, parse_params(settings | params.portable())
    except ValueError as error:
        warn(f"This pickle scores as it did, but its training parameters were dropped: {error}")
        return model, params
