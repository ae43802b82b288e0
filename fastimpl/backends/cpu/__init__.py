"""The CPU back end: Python that steers the Cython loops in `kernels`."""
