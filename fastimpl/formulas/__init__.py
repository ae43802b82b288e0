"""Scalar formulas, in C headers that the CPU and every GPU back end compile."""

# Releases with the same number here train the same models. Model files record it.
ARITHMETIC_VERSION = 2
