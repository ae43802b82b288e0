"""The grower, trees as arrays, and model files."""
