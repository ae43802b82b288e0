"""Conversion of the user's data into float32 features, meta information and quantile cuts."""
