"""Training a stored model again from its table, to check where it came from."""
