"""Making the real XGBoost's objects from ours, for `to_xgboost`."""

from typing import Any

from fastimpl.foreign import differences
from fastimpl.foreign.library import real_xgboost
from fastimpl.formats import model_file
from fastimpl.model.ensemble import Model
from fastimpl.params import Params

_ADVICE = "Score it with this library, or train on data that XGBoost reads in the same way."
# Our callbacks are not XGBoost's, and its device names are not all ours.
_NOT_EXPORTED = ("callbacks", "device")


def booster(model: Model, params: Params) -> Any:
    """Return an `xgboost.Booster` that scores as the model does, or refuse."""
    library = real_xgboost()
    _refuse(model, params, is_classifier=False, n_markers=0)
    return library.Booster(model_file=model_file.encode(model, params, "ubj"))


def estimator(ours: Any, model: Model, params: Params) -> Any:
    """Return XGBoost's counterpart of a fitted estimator, or refuse.

    `model` and `params` are those that the estimator would save.
    """
    library = real_xgboost()
    _refuse(model, params, is_classifier=hasattr(ours, "classes_"), n_markers=1)
    names = (base.__name__ for base in type(ours).__mro__)
    theirs = getattr(library, next(name for name in names if name in library.__all__))()
    shared = theirs.get_params().keys() - _NOT_EXPORTED
    theirs.set_params(**{k: v for k, v in ours.get_params(deep=False).items() if k in shared})
    for marker in differences.markers_of(model):
        theirs.set_params(missing=marker)
    # XGBoost's name for the kind of a ranker varies with scikit-learn's version.
    model.attributes.pop("scikit_learn", None)
    theirs.load_model(model_file.encode(model, params, "ubj"))
    return theirs


def _refuse(model: Model, params: Params, is_classifier: bool, n_markers: int) -> None:
    reasons = differences.for_xgboost(model, params, is_classifier)
    differences.refuse("XGBoost", _ADVICE, *reasons, differences.markers(model, n_markers))
