"""Scalar formulas, in C headers that the CPU and every GPU back end compile."""
