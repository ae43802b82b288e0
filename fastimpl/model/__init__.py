"""Finished models: their trees, and the dumps and summaries that describe them."""
