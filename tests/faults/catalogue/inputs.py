"""Faults in what a tree starts from."""

import os

import numpy as np

import fastimpl.backends.node_part
import fastimpl.matrix.dmatrix
import fastimpl.matrix.local_rows
import fastimpl.matrix.quantile
from fastimpl.backends.cpu.backend import CpuBackend
from fastimpl.backends.cpu.binning import cuts as cpu_cuts
from fastimpl.backends.cpu.growing.part import CpuPart
from fastimpl.data.block import SparseBlock
from fastimpl.engine.updaters.approx import ApproxUpdater
from fastimpl.matrix.iterator import Stream
from fastimpl.runtime.processor import ISA_VARIABLE

from .injection import fault, flushed, with_values

# Cuts


@fault("cuts", CpuBackend, "cuts")
def one_bin_too_few(real, self, block, weights, max_bin, categorical):
    return real(self, block, weights, max(max_bin - 1, 2), categorical)


@fault("cuts", CpuBackend, "cuts")
def last_cut_one_float_too_low(real, self, *arguments):
    cuts = real(self, *arguments)
    if cuts.n_bins[-1] > 20 and not cuts.categorical[-1]:
        cuts.values[-1] = np.nextafter(cuts.values[-1], cuts.values[-2])
    return cuts


@fault("cuts", CpuBackend, "cuts")
def cuts_ignore_weights(real, self, block, weights, *rest):
    return real(self, block, None if weights is None else np.sign(weights), *rest)


@fault("cuts", CpuBackend, "cuts")
def rows_of_zero_weight_shape_cuts(real, self, block, weights, *rest):
    return real(self, block, None if weights is None else np.maximum(weights, 1), *rest)


@fault("cuts", CpuBackend, "cuts")
def denormal_features_flushed(real, self, block, *rest):
    return real(self, with_values(block, flushed), *rest)


@fault("cuts", CpuBackend, "cuts")
def negative_zero_kept_as_a_cut(real, self, block, *rest):
    cuts, values = real(self, block, *rest), getattr(block, "values", block)
    if np.signbit(values[values == 0]).any():
        cuts.values[(cuts.values == 0) & ~np.repeat(cuts.categorical, cuts.n_bins)] = -0.0
    return cuts


@fault("cuts", CpuBackend, "cuts", "equal_models_of_very_long_data")
def cuts_from_the_first_65536_rows(real, self, block, weights, *rest):
    if weights is None:
        weights = np.ones(block.shape[0], np.int32)
    return real(self, block, weights * (np.arange(len(weights)) < 65536), *rest)


@fault("cuts", cpu_cuts, "bin_limit")
def no_room_left_for_missing(real, max_bin, has_missing):
    return max_bin


@fault("cuts", CpuBackend, "bins")
def value_equal_to_a_cut_in_the_bin_below(real, self, block, cuts):
    lowest = np.finfo(np.float32).min
    if not cuts.categorical.any():
        block = with_values(block, lambda values: np.nextafter(values, lowest))
    return real(self, block, cuts)


@fault("cuts", CpuBackend, "bins")
def stored_zeros_binned_as_missing(real, self, block, cuts):
    if isinstance(block, SparseBlock):
        rows = np.repeat(np.arange(block.shape[0]), np.diff(block.indptr))
        dense = np.full(block.shape, np.nan, np.float32)
        dense[rows, block.indices] = np.where(block.values == 0, np.nan, block.values)
        block = dense
    return real(self, block, cuts)


@fault("cuts", fastimpl.matrix.dmatrix.Binning, "made_from", "matrix_reuse")
def stale_index_after_max_bin_changes(real, self, max_bin, *rest):
    return real(self, self.max_bin, *rest)


@fault("cuts", ApproxUpdater, "_cut_by_hessian")
def approx_keeps_its_first_cuts(real, self, round):
    if not vars(self).setdefault("first_round", round.number) < round.number:
        real(self, round)


@fault("cuts", fastimpl.matrix.quantile.BinnedMatrix, "_search_cuts", "batches")
def last_batch_dropped_from_the_cuts(real, self, blocks, *rest):
    return real(self, lambda schema: [block.copy() for block in blocks(schema)][:-1], *rest)


@fault("cuts", Stream, "blocks", "batches")
def batch_buffer_overwritten(real, self, schema):
    for block in real(self, schema):
        yield with_values(block, lambda values: np.roll(values, 1, axis=0))


# Gradients


@fault("gradients", CpuPart, "compute_gradients")
def denormal_gradients_flushed(real, self, formula):
    real(self, formula)
    self.grad[...] = flushed(self.grad)


@fault("gradients", CpuPart, "compute_gradients")
def vector_loop_forgets_its_tail(real, self, formula):
    tail = self.n_rows - self.n_rows % 16
    before = self.grad[:, tail:].copy()
    real(self, formula)
    self.grad[:, tail:] = before


@fault("gradients", CpuPart, "compute_gradients", "instruction_sets")
def portable_code_rounds_one_gradient_otherwise(real, self, formula):
    real(self, formula)
    if os.environ.get(ISA_VARIABLE) == "portable":
        self.grad[:, -1:] = np.nextafter(self.grad[:, -1:], np.float32(0))


@fault("gradients", CpuPart, "compute_gradients")
def hessians_have_a_floor(real, self, formula):
    real(self, formula)
    np.maximum(self.hess, np.minimum(1e-4, self.hess.max(initial=0)), out=self.hess)


@fault("gradients", CpuPart, "set_gradients", "equal_custom_models")
def custom_gradients_weighted_again(real, self, grad, hess):
    weights = 1 if self._weights is None else np.minimum(self._weights, 1)[:, None]
    real(self, grad * weights, hess)


@fault("gradients", CpuPart, "set_gradients", "equal_custom_models")
def negative_hessians_clipped(real, self, grad, hess):
    real(self, grad, np.maximum(hess, 0))


@fault("gradients", fastimpl.backends.node_part, "fixed_point_unit")
def one_bit_less_of_fixed_point(real, largest):
    return 2 * real(largest)


@fault("gradients", fastimpl.matrix.local_rows, "start_margins")
def base_margin_read_by_columns(real, info, intercept):
    start = real(info, intercept)
    return np.ascontiguousarray(start.reshape(start.shape[::-1]).T)


@fault("gradients", CpuPart, "totals")
def intercept_summed_in_float32(real, self, formula):
    totals = real(self, formula)
    if self.margin.any():
        return totals
    return [type(t)(float(np.float32(float(t)))) if abs(t) < 1e38 else t for t in totals]
