"""Gradient boosting in plain NumPy: the executable form of docs/arithmetic.md."""
