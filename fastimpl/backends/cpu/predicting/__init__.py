"""Predictions, leaf indices and SHAP values, on the CPU."""
