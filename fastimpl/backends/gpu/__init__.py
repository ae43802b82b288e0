"""CUDA and SYCL: one kernel source and one back end, over two thin launchers."""
