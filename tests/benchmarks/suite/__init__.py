"""The benchmark's workloads, and the race that times them."""
