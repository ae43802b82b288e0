"""The state that XGBoost's layout has no place for, kept as JSON in an attribute of the file.

To keep something more, add an entry in `write_state`, and apply it where model_file.py builds the
model. Readers must not expect an entry, as earlier files lack it. If it describes particular trees,
put it under "of_trees", which `about_trees` drops once another program has changed the trees.
"""

import json
from typing import Any, NamedTuple

from fastimpl.formats import checksum
from fastimpl.formats.leaf_weights import write_weights
from fastimpl.formats.levels import is_storable
from fastimpl.formats.packing import require
from fastimpl.formats.records import Records
from fastimpl.formats.tree_state import write_remainders
from fastimpl.model.ensemble import Model
from fastimpl.params import Params

FORMAT_VERSION = 2

STATE, CHECKSUM = RESERVED_ATTRIBUTES = "lockstep", "lockstep_checksum"
_DAMAGED = (
    "it is damaged, as its checksum does not match; restore it from a copy or, if it was edited on "
    f"purpose, delete its attribute {CHECKSUM}"
)


class Stored(NamedTuple):
    """What a file holds in its attributes."""

    attributes: dict[str, str]  # These are the user's own.
    state: dict[str, Any]  # It is empty if this library never wrote the model.
    is_sealed: bool  # Whether the file is as this library wrote it.


def write_state(model: Model, params: Params, trees: Records) -> str:
    """Return the state as text, which keeps float64 values and big integers in both formats."""
    levels = model.schema.levels
    state: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "estimator": model.estimator,
        "levels": {f: values for f, values in levels.items() if not is_storable(values)},
        "params": params.portable(),
        "of_trees": {"checksum": checksum.of_trees(trees), "arithmetic": model.arithmetic},
    }
    if remainders := write_remainders(all_trees := model.trees):
        state["of_trees"] |= {"remainders": remainders}
    if any(tree.weight != 1 for tree in all_trees):
        state["of_trees"] |= {"weights": [tree.weight for tree in all_trees]}
    if any(tree.shows_values for tree in all_trees):
        state["of_trees"] |= {"leaf_weights": write_weights(all_trees)}
    if model.schema.times:
        state["times"] = model.schema.times
    if model.schema.legacy_levels:
        state["legacy_levels"] = True
    return json.dumps(state, sort_keys=True)


def sealed(learner: dict[str, Any], attributes: dict[str, str], state: str) -> dict[str, str]:
    """Return the attributes of a file: its checksum, the state, and then the user's own.

    XGBoost keeps attributes when it edits a model, but sorts them on saving. So the checksum holds
    only while it stands before the state, which is not its sorted place.
    """
    covered = {STATE: state, **dict(sorted(attributes.items()))}
    return {CHECKSUM: checksum.of_the_rest(learner, covered), **covered}


def read_state(document: dict[str, Any]) -> Stored:
    """Read the attributes and the state, and refuse a format that is later than this release's."""
    attributes = dict(document["learner"]["attributes"])
    require(all(type(value) is str for value in attributes.values()), "an attribute is not text")
    reserved = [key for key in attributes if key in RESERVED_ATTRIBUTES]
    require(reserved != [CHECKSUM], _DAMAGED)
    attributes.pop(CHECKSUM, None)
    if STATE in document:  # Version 1 had a key of its own, which XGBoost drops, and no checksum.
        state = json.loads(document[STATE]["state"])
        state |= {"format_version": document[STATE]["format_version"], "legacy_levels": True}
    elif reserved:
        # XGBoost's JSON turns an escaped control character into the character itself.
        state = json.loads(attributes.pop(STATE), strict=False)
    else:
        return Stored(attributes, {}, False)
    version = state["format_version"]
    require(
        version in range(1, FORMAT_VERSION + 1),
        f"it has format version {version}, and this release reads up to {FORMAT_VERSION}; upgrade",
    )
    return Stored(attributes, state, STATE in document or reserved == [CHECKSUM, STATE])


def about_trees(stored: Stored, learner: dict[str, Any], trees: Records) -> dict[str, Any]:
    """Refuse a damaged file, and return the state "of_trees" if these trees are still its own."""
    if not stored.state:
        return {}
    if stored.state["format_version"] == 1:
        return {"arithmetic": 1}
    facts = stored.state["of_trees"]
    are_same = facts["checksum"] == checksum.of_trees(trees)
    if stored.is_sealed:
        covered = dict(learner["attributes"])
        expected = covered.pop(CHECKSUM)
        require(are_same and expected == checksum.of_the_rest(learner, covered), _DAMAGED)
    return facts if are_same else {}
