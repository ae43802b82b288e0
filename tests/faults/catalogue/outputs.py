"""Faults in the use of finished trees."""

import numpy as np

from fastimpl.backends.cpu.backend import CpuBackend
from fastimpl.backends.cpu.growing.part import CpuPart
from fastimpl.backends.cpu.predicting.predictor import CpuPredictor

from .injection import fault, flushed, with_values


def with_nodes(trees, change):
    trees = [tree._replace(nodes=tree.nodes.copy()) for tree in trees]
    for tree in trees:
        nodes = tree.nodes
        change(nodes, (nodes["left"] >= 0) & (nodes["categories_begin"] == nodes["categories_end"]))
    return trees


# Metrics


@fault("metric", CpuPart, "replay")
def evaluation_set_swaps_the_last_two_leaves(real, self, output, batches, values):
    real(self, output, batches, np.concatenate([values[:-2], values[-2:][::-1]]))


@fault("metric", CpuPart, "replay")
def evaluation_set_gets_every_tree_in_output_0(real, self, output, *rest):
    real(self, 0, *rest)


# Predictions


@fault("prediction", CpuBackend, "predictor")
def threshold_is_inclusive(real, self, trees, *rest):
    def change(nodes, numeric):
        nodes["value"][numeric] = np.nextafter(nodes["value"][numeric], np.finfo("f4").max)

    return real(self, with_nodes(trees, change), *rest)


@fault("prediction", CpuBackend, "predictor")
def trees_added_in_reverse(real, self, trees, *rest):
    return real(self, list(trees)[::-1], *rest)


@fault("prediction", CpuBackend, "predictor", "margins_are_sums_of_leaves")
def trees_past_the_32nd_dropped(real, self, trees, *rest):
    return real(self, list(trees)[:32], *rest)


@fault("prediction", CpuPredictor, "margins")
def missing_values_read_as_zero(real, self, block, *rest):
    return real(self, with_values(block, np.nan_to_num), *rest)


@fault("prediction", CpuPredictor, "margins")
def denormal_inputs_flushed(real, self, block, *rest):
    return real(self, with_values(block, flushed), *rest)


@fault("prediction", CpuPredictor, "margins")
def column_major_input_read_by_rows(real, self, block, *rest):
    if isinstance(block, np.ndarray):
        block = block.ravel("K").reshape(block.shape)
    return real(self, block, *rest)


@fault("prediction", CpuPredictor, "margins")
def row_after_the_last_full_block_skipped(real, self, block, start):
    margins = real(self, block, start)
    if len(margins) > 64 and len(margins) % 64 == 1:
        margins[-1] = np.broadcast_to(start, margins.shape)[-1]
    return margins
