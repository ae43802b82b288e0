"""The CPU back end.

In each subpackage, Python steers the Cython loops in a folder named `kernels`. Those are compiled
once for each instruction set, and `runtime.processor.kernels` loads the right build.
"""
