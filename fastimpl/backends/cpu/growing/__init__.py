"""Building histograms, searching for splits and partitioning rows, on the CPU."""
