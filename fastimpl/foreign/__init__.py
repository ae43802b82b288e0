"""Exchanging objects with the real XGBoost: its models, pickles and callbacks."""
