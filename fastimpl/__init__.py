"""Gradient-boosted trees with XGBoost's API and the same model, byte for byte, everywhere."""
