"""Finding cuts and turning feature values into bin numbers, on the CPU."""
