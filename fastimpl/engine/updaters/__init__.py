"""Updaters, each of which turns a round's gradients into a change of the model."""

from fastimpl.engine.updaters.approx import ApproxUpdater
from fastimpl.engine.updaters.base import Updater
from fastimpl.engine.updaters.exact import ExactUpdater
from fastimpl.engine.updaters.hist import HistUpdater
from fastimpl.engine.updaters.renewing import GrowingAndRenewing, RenewingUpdater
from fastimpl.engine.updaters.vector import VectorUpdater
from fastimpl.matrix.protocol import Matrix, RunSetup
from fastimpl.params import Params

_BY_TREE_METHOD = {"hist": HistUpdater, "approx": ApproxUpdater, "exact": ExactUpdater}


def make_updater(dtrain: Matrix, setup: RunSetup, params: Params) -> Updater:
    """Return the updater that the parameters ask for, with the training rows prepared."""
    if params.process_type == "update":
        return RenewingUpdater(dtrain, setup, params)
    if params.has_vector_leaves(setup.n_outputs):
        return VectorUpdater(dtrain, setup, params)
    grower = _BY_TREE_METHOD[params.tree_method](dtrain, setup, params)
    return GrowingAndRenewing(grower) if params.refreshes_new_trees else grower
