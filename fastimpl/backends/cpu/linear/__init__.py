"""Linear models, on the CPU."""
