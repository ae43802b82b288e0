"""The CPU back end.

In each subpackage, Python steers the Cython loops in a folder named `kernels`. Those are compiled
once for each instruction set, and `runtime.processor.kernels` loads the right build.

These words recur. The file named beside each has the details.

    code     The integer stored for a value: its bin, or one past the last bin if it is missing.
    cell     One entry of a histogram: the gradient sum and the Hessian sum of one bin.
    bundle   Few-valued columns that share one code (binning/kernels/tiling.pyx).
    lane     One column or one bundle, in the row-major copy of the bins (binning/tiles.py).
    tile     Neighbouring lanes, whose histogram fits in cache (binning/tiles.py).
    shard    Up to 65,536 consecutive rows, partitioned on their own (growing/kernels/rows.pyx).
    sweep    Prediction that applies one split at a time to many rows (predicting/sweep_plan.py).
    level    One category of a categorical feature.

Losses and prediction read no bins. There, a tile is a run of rows that are processed together, and
a lane is one element of a vector register.
"""
