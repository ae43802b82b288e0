"""oneDAL's boosting, at the settings that the other contenders get."""

import importlib

import numpy as np


def _library(n_jobs):
    daal4py = importlib.import_module("daal4py")
    daal4py.daalinit(n_jobs)
    return daal4py


def fit(table, params, rounds):
    """Return a function that fits a classifier, and one that predicts with its result."""
    daal4py = _library(params["n_jobs"])
    n_classes = params.get("num_class", 2)
    settings = {
        "maxIterations": rounds,
        "maxTreeDepth": params["max_depth"],
        "shrinkage": params["learning_rate"],
        "lambda_": params["reg_lambda"],
        "minObservationsInLeafNode": 1,
        "splitMethod": "inexact",
        "maxBins": 256,
        "minBinSize": 1,
    }

    def run():
        training = daal4py.gbt_classification_training(n_classes, fptype="float", **settings)
        return training.compute(table.X, table.y[:, None]).model

    def predict(model, X):
        options = {"fptype": "float", "resultsToEvaluate": "computeClassProbabilities"}
        found = daal4py.gbt_classification_prediction(n_classes, **options).compute(X, model)
        return np.squeeze(found.probabilities[:, int(n_classes == 2) :])

    return run, predict


def scorer(booster, n_jobs):
    """Return the prediction function of an XGBoost regressor or binary classifier, converted."""
    _library(n_jobs)
    model = importlib.import_module("daal4py.mb").convert_model(booster)
    return (lambda X: model.predict_proba(X)[:, 1]) if model.is_classifier_ else model.predict
